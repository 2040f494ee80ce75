"""Numbers for the distinct sets of nodes that volumes or capacities reach."""

from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.selection import Selection
from lambdag.cluster.nodes.table import NodeTable
from lambdag.kernels.jit import Ints
from lambdag.model.values.selectors import NodeTerms


class Members(NamedTuple):
    """The rows of the first `group_count` groups, and beside each its group's number."""

    rows: Ints
    groups: Ints
    overlap: bool  # Whether some node is in more than one group.
    group_count: int
    generation: int  # Of the nodes.


_NO_MEMBERS = Members(np.zeros(0, np.int64), np.zeros(0, np.int64), False, 0, -1)


class NodeGroups:
    """Node selectors by number, with the rows that each selects. Numbers are never taken back."""

    def __init__(self, table: NodeTable, selection: Selection) -> None:
        self._clock = table.clock
        self._selection = selection
        self._numbers: dict[NodeTerms, int] = {}
        self._terms: list[NodeTerms] = []
        self._last_members = _NO_MEMBERS

    def __len__(self) -> int:
        return len(self._terms)

    def number(self, terms: NodeTerms) -> int:
        if (number := self._numbers.setdefault(terms, len(self._terms))) == len(self._terms):
            self._terms.append(terms)
        return number

    def members(self) -> Members:
        if (known := self._last_members).generation != self._clock.generation:
            known = _NO_MEMBERS
        if known.group_count < len(self):
            reaches = [self._selection.reach(terms) for terms in self._terms[known.group_count :]]
            numbers = np.repeat(np.arange(known.group_count, len(self)), list(map(len, reaches)))
            rows = np.concatenate([known.rows, *reaches])
            overlap = bool(np.bincount(rows).max(initial=0) > 1)
            groups = np.concatenate([known.groups, numbers])
            self._last_members = Members(rows, groups, overlap, len(self), self._clock.generation)
        return self._last_members
