"""The nodes as they would be without some victims, for the trial of a gang that preempts."""

from collections.abc import Callable, Container, Sequence

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.cluster.nodes.table import RowClock
from lambdag.cluster.pods.by_node import RowSummary
from lambdag.cluster.state import Cluster
from lambdag.cluster.transaction import Assignment
from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels import fit
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.choices import Choices
from lambdag.model.pods.pod import Pod
from lambdag.scoring.profiles import Profiles


class ClearedNodes:
    """The victims stay in the cluster's state, so a trial can be suspended like any other.

    The members are placed on top of them, and each is checked in a dry run without them.
    """

    def __init__(self, cluster: Cluster, is_leaving: Callable[[Pod], bool]) -> None:
        self._cluster = cluster
        self._is_leaving = is_leaving
        self.victims: Container[str] = ()  # Uids that count as gone too, on any node.
        self._gone: dict[int, dict[str, Pod]] = {}
        self._clock = RowClock()
        self._freed = RowSummary(
            self._clock, lambda row: cluster.tensors.total(pod.requests for pod in self.gone(row))
        )
        self.prices = np.zeros(len(cluster.table))  # By node. Of equal fits, the cheapest wins.
        self._refusals = np.zeros(len(cluster.table), np.int64)

    def shift(self, pod: Pod, row: int, sign: int) -> None:
        """Take the pod off its node (-1), or put it back (+1)."""
        if sign < 0:
            self._gone.setdefault(row, {})[pod.uid] = pod
        else:
            del self._gone[row][pod.uid]
        self._clock.touch(row)

    def gone(self, row: int) -> list[Pod]:
        """The pods that count as gone from this node, and have not really gone."""
        there = self._cluster.placed.by_row.get(row, {})
        return [there[uid] for uid in self._gone.get(row, ()) if uid in there]

    def _is_gone(self, pod: Pod) -> bool:
        is_shifted = pod.uid in self._gone.get(self._cluster.placements[pod.uid].row, ())
        return is_shifted or self._is_leaving(pod) or pod.uid in self.victims

    def used(self) -> Ints:
        used = self._cluster.tensors.used
        left: Ints = np.maximum(used - self._freed.current(used.shape), 0)
        return left

    def may_take(self, pod_filters: PodFilters, rows: Ints) -> Mask:
        """Which of these nodes take the pod. For one with claims it is only a superset."""
        cluster, pod, mask = self._cluster, pod_filters.pod, pod_filters.resolvable()
        used = cluster.reservations.added_to(self.used(), pod.priority)
        fit.keep_fitting(
            cluster.tensors.allocatable, used, *cluster.tensors.request(pod.requests), mask
        )
        if not (pod.pvcs or pod.resource_claims):
            for row in rows[(mask & ~pod_filters.feasible_given_room())[rows]].tolist():
                is_cleared = row in self._gone or self.gone(row)
                mask[row] = bool(is_cleared) and pod_filters.will_fit(row, self._is_gone)
        return mask[rows]

    def assign(
        self, pod_filters: PodFilters, profiles: Profiles, choices: Sequence[Ints]
    ) -> Assignment | None:
        """A node of the first choice that has one. It is scored only once the victims have gone."""
        cluster, pod, mask = self._cluster, pod_filters.pod, pod_filters.resolvable()
        used = cluster.reservations.added_to(self.used(), pod.priority)
        request = cluster.tensors.request(pod.requests)
        fit.keep_fitting(cluster.tensors.allocatable, used, *request, mask)
        room = (cluster.tensors.allocatable - used)[request.columns]
        for choice in choices:
            rows = choice[mask[choice]]
            free = room[:, rows]
            copies = (free / np.maximum(request.amounts, 1)[:, None]).min(axis=0, initial=np.inf)
            # The tightest fit goes first, but a node that refused one member will refuse most.
            for row in rows[np.lexsort((self.prices[rows], copies, self._refusals[rows]))]:
                if pod_filters.will_fit(row := int(row), self._is_gone):
                    freed = resource_claims.freed_for(cluster, pod, self.gone(row))
                    devices = profiles.context(pod).devices.choices(row, freed)
                    return Assignment(pod, row, Choices(pod_filters.volume_choices(row), devices))
                mask[row] = False
                self._refusals[row] += 1
        return None
