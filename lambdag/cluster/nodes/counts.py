"""A number per node, for things that most nodes have none of."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.table import widened
from lambdag.kernels.jit import Ints


class RowCounts:
    """A count by row. It holds only those that are not zero, in arrays that a kernel can read."""

    __slots__ = ("_entries", "_positions")

    def __init__(self) -> None:
        self._positions: dict[int, int] = {}
        self._entries = np.zeros((2, 1), np.int64)

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, row: int) -> int:
        return int(self._entries[1, self._positions[row]]) if row in self._positions else 0

    @property
    def rows(self) -> Ints:
        return self._entries[0, : len(self._positions)]

    @property
    def counts(self) -> Ints:
        return self._entries[1, : len(self._positions)]

    def add(self, row: int, amount: int) -> None:
        size = len(self._positions)
        if (position := self._positions.setdefault(row, size)) == size:
            self._entries, total = widened(self._entries, size + 1), amount
        else:
            total = self._entries.item(1, position) + amount
        if total:
            self._entries[0, position], self._entries[1, position] = row, total
            return
        del self._positions[row]
        if position != len(self):
            self._entries[:, position] = self._entries[:, len(self)]
            self._positions[int(self._entries[0, position])] = position


class NetCounts(NamedTuple):
    """A sum of `RowCounts`, as they were when it was taken. It too holds no zeros."""

    rows: Ints
    counts: Ints


Counts = RowCounts | NetCounts


def net(parts: Sequence[tuple[int, RowCounts]]) -> Counts:
    """The sum of these counts, each times its sign."""
    parts = [part for part in parts if part[1]]
    if len(parts) == 1 and parts[0][0] == 1:
        return parts[0][1]
    totals = np.zeros(max((int(each.rows.max()) + 1 for _, each in parts), default=0), np.int64)
    for sign, each in parts:
        totals[each.rows] += sign * each.counts
    rows = np.flatnonzero(totals)
    return NetCounts(rows, totals[rows])
