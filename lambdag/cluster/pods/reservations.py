"""The pods that room is held for. They are on no node yet, and in no census."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.counts import RowCounts
from lambdag.cluster.nodes.tensors import MAX_AMOUNT, ResourceTensors
from lambdag.cluster.pods.by_node import Placement, PodsByNode
from lambdag.kernels.jit import Ints
from lambdag.model.pods.pod import Pod


class ReservedGroup(NamedTuple):
    """Awaited pods that no rule can tell apart."""

    pod: Pod
    is_ours: bool
    rows: Ints
    counts: Ints


class Reservations(PodsByNode):
    def __init__(self, tensors: ResourceTensors) -> None:
        super().__init__(tensors)
        self.ours: set[str] = set()  # The uids of the pods that we have nominated.
        self._cohorts: dict[tuple[Hashable, bool], tuple[Pod, RowCounts]] = {}

    def hold(self, pod: Pod, row: int, *, is_ours: bool) -> None:
        self.add(pod, row)
        if is_ours:
            self.ours.add(pod.uid)
        self._cohorts.setdefault((pod.footprint, is_ours), (pod, RowCounts()))[1].add(row, +1)

    def remove(self, uid: str) -> Placement | None:
        if (placement := super().remove(uid)) is not None:
            key = (placement.pod.footprint, uid in self.ours)
            self.ours.discard(uid)
            self._cohorts[key][1].add(placement.row, -1)
            if not self._cohorts[key][1]:
                del self._cohorts[key]
        return placement

    def facing(self, pod: Pod) -> Iterator[ReservedGroup]:
        """The other pods whose room this one must leave alone."""
        own = self.by_uid.get(pod.uid)
        own_cohort = own and self._cohorts[own.pod.footprint, pod.uid in self.ours][1]
        for (_, is_ours), (other, tally) in self._cohorts.items():
            if other.is_preemptible_by(pod.priority):
                continue
            counts = tally.counts
            if own is not None and tally is own_cohort:
                counts = counts - (tally.rows == own.row)
            if tally is not own_cohort or counts.any():
                yield ReservedGroup(other, is_ours, tally.rows, counts)

    def added_to(self, used: Ints, priority: int) -> Ints:
        """`used`, with the room that is held against this priority."""
        if not self.by_uid:
            return used
        total: Ints = used + np.minimum(self.unpreemptible_usage(priority), MAX_AMOUNT - used)
        return total
