"""Node labels and taints as columns of integer codes, so that filters are array operations."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from lambdag.cluster.nodes.table import NodeTable, PerRow
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.node import Node

Value = TypeVar("Value", bound=Hashable)
MISSING = 0
_CACHED_LABELS = 256


class Attribute(Generic[Value]):
    """One property of every node, as a code. `MISSING` stands for no value, or no node."""

    _sorted_at: int  # The generation for which the rows were sorted by code.

    def __init__(self, table: NodeTable, read: Callable[[Node], Value | None]) -> None:
        self._table = table
        self._read = read
        self._reset()

    def codes(self) -> NDArray[np.int32]:
        # Values of departed nodes pile up under an autoscaler.
        if len(self._values) > 2 * len(self._table) + 1:
            self._reset()
        return self._codes.current()

    def is_one_of(self, values: Iterable[Value], rows: Ints) -> Mask:
        codes = self.codes()[rows]
        wanted = np.zeros(len(self._values), np.bool_)
        wanted[[self._code_of[value] for value in values if value in self._code_of]] = True
        return wanted[codes]

    def satisfies(self, test: Callable[[Value], bool], rows: Ints) -> Mask:
        """Which of these nodes pass the test. A missing value fails."""
        return self.measured(test, rows).astype(np.bool_)

    def measured(self, measure: Callable[[Value], int], rows: Ints) -> Ints:
        """Calls `measure` once per distinct value. A missing value measures 0."""
        codes = self.codes()[rows]
        measures = np.zeros(len(self._values), np.int64)
        for code in np.flatnonzero(np.bincount(codes)).tolist():
            if (value := self._values[code]) is not None:
                measures[code] = measure(value)
        return measures[codes]

    def rows_with(self, value: Value) -> Ints:
        if self._sorted_at != self._table.clock.generation:
            codes = self.codes()
            self._sorted_rows = np.argsort(codes, kind="stable")
            self._starts = [0, *np.bincount(codes, minlength=len(self._values)).cumsum().tolist()]
            self._sorted_at = self._table.clock.generation
        if (code := self._code_of.get(value)) is None:
            return self._sorted_rows[:0]
        return self._sorted_rows[self._starts[code] : self._starts[code + 1]]

    def domains(self) -> tuple[NDArray[np.int32], int]:
        """The codes, and a number above them all."""
        return self.codes(), len(self._values)

    def is_present(self, rows: Ints) -> Mask:
        return np.not_equal(self.codes()[rows], MISSING)

    def _reset(self) -> None:
        self._values: list[Value | None] = [None]
        self._code_of: dict[Value | None, int] = {None: MISSING}
        self._codes = PerRow(self._table, np.int32, self._encode)
        self._sorted_at = -1

    def _encode(self, rows: Ints) -> list[int]:
        codes = []
        for row in rows.tolist():
            node = self._table.nodes[row]
            value = None if node is None else self._read(node)
            if value not in self._code_of:
                self._code_of[value] = len(self._values)
                self._values.append(value)
            codes.append(self._code_of[value])
        return codes


class NodeAttributes:
    """The attributes that filters read: name, cordon, taints, declared features and each label."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self.name = Attribute(table, lambda node: node.name)
        self.cordoned = Attribute(table, lambda node: node.cordoned)
        self.taints = Attribute(table, lambda node: node.taints)
        self.features = Attribute(table, lambda node: node.features)
        self.label = functools.lru_cache(_CACHED_LABELS)(self._label)

    def _label(self, key: str) -> Attribute[str]:
        return Attribute(self._table, lambda node: node.labels.get(key))
