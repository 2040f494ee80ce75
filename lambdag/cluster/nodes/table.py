"""Gives each node a row, and tracks which rows changed."""

import heapq
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from lambdag.kernels.jit import Ints
from lambdag.model.node import Node

Scalar = TypeVar("Scalar", bound=np.generic)


def widened(array: NDArray[Scalar], rows: int) -> NDArray[Scalar]:
    """`array`, or a copy padded with zeros, whose last axis holds at least `rows`."""
    width = array.shape[-1]
    if rows <= width:
        return array
    # With a power of two, all of a node's numbers would compete for one set of the CPU's cache.
    wider = np.zeros((*array.shape[:-1], max(rows, 2 * width + 24)), array.dtype)
    wider[..., :width] = array
    return wider


class RowClock:
    """Remembers when each row last changed."""

    def __init__(self) -> None:
        self.generation = 0
        self._generations = np.zeros(0, np.int64)

    def touch(self, row: int) -> None:
        self.generation += 1
        if row >= len(self._generations):
            self._generations = widened(self._generations, row + 1)
        self._generations[row] = self.generation

    def changed_since(self, generation: int) -> Ints:
        return np.flatnonzero(self._generations > generation)


class NodeTable:
    """The nodes by row. A row belongs to a name, and has no node while only pods know of it."""

    def __init__(self) -> None:
        self.rows: dict[str, int] = {}
        self.names: list[str] = []
        self.nodes: list[Node | None] = []
        self.node_count = 0
        self._with_provider = 0
        self.with_features = 0  # How many nodes declare some.
        self.clock = RowClock()
        self.reuses_rows = True  # False while a suspended trial may remember the row's last node.
        self._vacant: list[int] = []

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def may_grow(self) -> bool:
        """False if no autoscaler can be at work."""
        return self._with_provider > 0

    def claim_row(self, name: str) -> int:
        if name not in self.rows:
            if self._vacant and self.reuses_rows:
                self.rows[name] = heapq.heappop(self._vacant)
                self.names[self.rows[name]] = name
            else:
                self.rows[name] = len(self.nodes)
                self.names.append(name)
                self.nodes.append(None)
            self.put(self.rows[name], None)
        return self.rows[name]

    def vacate(self, row: int) -> None:
        if self.rows.get(self.names[row]) == row:
            del self.rows[self.names[row]]
            heapq.heappush(self._vacant, row)

    def put(self, row: int, node: Node | None) -> None:
        self.node_count += (node is not None) - (self.nodes[row] is not None)
        for each, sign in ((node, +1), (self.nodes[row], -1)):
            self._with_provider += sign * (each is not None and each.has_provider)
            self.with_features += sign * bool(each and each.features)
        self.nodes[row] = node
        self.clock.touch(row)


class PerRow(Generic[Scalar]):
    """One value per row, derived from the node and recomputed only where a node changed."""

    def __init__(
        self, table: NodeTable, dtype: type[Scalar], compute: Callable[[Ints], Any]
    ) -> None:
        self._table = table
        self._compute = compute
        self._values: NDArray[Scalar] = np.zeros(0, dtype)
        self._generation = 0

    def current(self) -> NDArray[Scalar]:
        table = self._table
        if self._generation != table.clock.generation:
            rows = table.clock.changed_since(self._generation)
            self._values = widened(self._values, len(table))
            self._values[rows] = self._compute(rows)
            self._generation = table.clock.generation
        return self._values[: len(table.nodes)]
