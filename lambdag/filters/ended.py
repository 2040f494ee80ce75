"""Placed pods that a trial takes to have ended, on whichever node they are."""

from collections.abc import Callable, Hashable

import numpy as np

from lambdag.cluster.pods.by_node import PodsByNode
from lambdag.kernels.jit import Ints
from lambdag.model.pods.pod import Pod


class EndedPods:
    """Anti-affinity looks past them. A dry run on one node could not, for a wider domain."""

    def __init__(self, placed: PodsByNode, has_ended: Callable[[Pod], bool]) -> None:
        self._placed = placed
        self.has_ended = has_ended
        self._known: dict[Hashable, dict[tuple[int, int], int]] = {}

    def staying(
        self, key: Hashable, rows: Ints, counts: Ints, is_counted: Callable[[Pod], bool]
    ) -> Ints:
        """These counts by node, without the ended pods. `key` stands for `is_counted`."""
        known = self._known.setdefault(key, {})
        pairs = list(zip(rows.tolist(), counts.tolist(), strict=True))
        for row, count in set(pairs) - known.keys():
            pods = self._placed.on(row)
            known[row, count] = sum(not self.has_ended(pod) and is_counted(pod) for pod in pods)
        return np.array([known[each] for each in pairs], np.int64)
