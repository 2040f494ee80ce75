"""The groups of nodes that are equal in capacity and usage, while a batch's pods are placed."""

import numpy as np

from lambdag.kernels.jit import Ints
from lambdag.kernels.scores import equal_nodes
from lambdag.scoring.packing import Packing

Groups = tuple[Ints, Ints, int]  # Their amounts, each node's group, and how many there are.
NO_GROUPS: Groups = np.zeros((3, 0, 0), np.int64), np.zeros(0, np.int64), 0
# Grouping costs about as much as it saves this many pods.
_PODS_BEFORE_GROUPING = 4
_MOST_GROUPS_PER_NODE = 0.5  # With more, it saves too little.


class EqualNodes:
    """Forms the groups when they are first worth it, and then follows `placed_rows`."""

    def __init__(self, placed_rows: list[int]) -> None:
        self._placed_rows = placed_rows
        self._seen = self._asked = self._formed = 0
        self._groups = NO_GROUPS

    def current(self, packing: Packing) -> Groups:
        self._asked += 1
        if self._asked == _PODS_BEFORE_GROUPING:
            self._form(packing)
        amounts, group_of, count = self._groups
        if count and (rows := self._placed_rows[self._seen :]):
            given = amounts, group_of, np.array(rows), self._formed, count
            if count + len(rows) <= len(group_of):
                self._groups = amounts, group_of, equal_nodes.set_apart(packing.tensors, *given)
            else:
                self._groups = NO_GROUPS
        self._seen = len(self._placed_rows)
        return self._groups

    def _form(self, packing: Packing) -> None:
        size = len(packing.cluster.table)
        amounts, group_of = (
            np.empty((3, len(packing.used), size), np.int64),
            np.empty(size, np.int64),
        )
        most = int(size * _MOST_GROUPS_PER_NODE)
        self._formed = equal_nodes.form(packing.tensors, amounts, group_of, most)
        self._seen = len(self._placed_rows)
        if self._formed <= most:
            self._groups = amounts, group_of, self._formed
