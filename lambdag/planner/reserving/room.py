"""The room that a waiting pod would have on a node, once the jobs there have ended."""

import functools
from collections.abc import Container

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.cluster.changes import PodQuery
from lambdag.cluster.pods.reservations import Purpose, Reservation
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.kernels import fit
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.model.choices import Choices
from lambdag.model.dra.claims import DeviceChoice
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.priority import TOP
from lambdag.model.values.quantity import PODS


class ComingRoom:
    """One pod's prospects on each node. It is valid until the cluster changes.

    `lasting` has the uids of pods that count as long-running, though no controller says so.
    """

    def __init__(self, filters: Filters, pod: Pod, lasting: Container[str] = ()) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._pod = pod
        self._lasting = lasting
        self.awaited: set[str] = set()  # The uids of the pods that `will_open` counted as ended.

    def large_enough(self) -> Mask:
        """The nodes that the pod may use, and that have its requests beside their services."""
        cluster, tensors = self._cluster, self._cluster.tensors
        mask = self._today.with_static_result()
        request = tensors.request(self._pod.requests)
        fit.keep_fitting(tensors.allocatable, cluster.placed.long_running_usage(), *request, mask)
        return mask

    def within_reach(self) -> Mask:
        """The nodes that other pods' leaving may open. It misses none."""
        return self._filters.for_pod(self._pod.with_priority(TOP)).resolvable()

    def will_open(self, row: int) -> bool:
        """Whether every filter passes once the node's jobs, or all but its partners, have ended.

        Other nodes count as they are: a pod that waits for those does not wait for room.
        """
        return self._will_open(row, None) or (
            bool(terms := self._pod.inter_pod.affinity)
            and self._will_open(row, PodQuery(tuple(term.pods for term in terms)))
        )

    def pods_in_the_way(self, rows: Ints) -> Floats:
        """For each of these nodes: about how many of its pods must end."""
        cluster, tensors = self._cluster, self._cluster.tensors
        columns, amounts = tensors.request(self._pod.requests)
        own = np.ix_(columns, rows)
        lacking = amounts[:, None] - (tensors.allocatable[own] - tensors.used[own])
        ending = tensors.used[:, rows] - cluster.placed.long_running_usage()[:, rows]
        share = (lacking / np.maximum(ending[columns], 1)).max(axis=0, initial=0)
        if self._today.devices is not None and (cards := cluster.cards.by_node()) is not None:
            share = np.maximum(share, cards[1][rows] / np.maximum(cards[0][rows], 1))
        count: Floats = share * ending[tensors.request(((PODS, 1),)).columns[0]]
        return count

    def reservation(self, row: int) -> Reservation:
        """With devices, but no volumes: one that suits many nodes would be lost to them all."""
        return Reservation(Purpose.POD, self._pod, row, Choices(devices=self._devices(row)))

    @functools.cached_property
    def _today(self) -> PodFilters:
        return self._filters.for_pod(self._pod)

    def _ends(self, other: Pod) -> bool:
        return not (other.is_long_running or other.uid in self._lasting)

    def _will_open(self, row: int, partners: PodQuery | None) -> bool:
        counts = self._cluster.selector_counts.counts
        ended = {
            other.uid
            for other in self._cluster.placed.on(row)
            if self._ends(other) and not (partners and counts(partners, other))
        }
        self.awaited |= ended
        later = self._filters.for_pod(self._pod.with_priority(TOP))
        return later.will_fit(row, lambda other: other.uid in ended)

    def _devices(self, row: int) -> tuple[DeviceChoice, ...]:
        """The node's free devices first, and then those of the jobs that came first."""
        cluster, match = self._cluster, self._today.devices
        if match is None:
            return ()
        users = [each for each in cluster.placed.on(row) if each.holds_devices and self._ends(each)]
        for count in range(len(users) + 1):
            freed = resource_claims.freed_for(cluster, self._pod, users[:count])
            if (choices := match.choices(row, freed=freed)) is not None:
                return choices
        return ()


def has_one_node(filters: Filters, pod: Pod) -> bool:
    """Whether the pod is tied to one node, as by a local volume."""
    return int(np.count_nonzero(ComingRoom(filters, pod).within_reach())) == 1
