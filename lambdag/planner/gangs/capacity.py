"""How many of a gang's pods each node and domain could hold: a bound that spares most trials."""

from collections.abc import Hashable

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.claims.volumes import volume_claims
from lambdag.cluster.changes import ChangeKey
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.kernels import fit
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.node import HOSTNAME
from lambdag.model.pods.exclusive import NO_USE
from lambdag.model.pods.membership import MAX_SIZE
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.sub_gangs import SubGang, kind_of


class CapacityBound:
    """Valid until the cluster changes. With `evicts`, pods of lower priority count as gone."""

    def __init__(self, filters: Filters, *, evicts: bool = False) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._evicts = evicts
        self._by_kind: dict[Hashable, tuple[Ints, Ints]] = {}

    def slots(self, pod: Pod) -> Ints:
        """By node: how many pods of this kind."""
        return self._count(pod)[0]

    def domain_slots(self, pod: Pod) -> Ints:
        return self._count(pod)[1]

    def most_placed(self, sub_gang: SubGang) -> Ints:
        """By domain."""
        bounds = [np.minimum(self.domain_slots(kind[0]), len(kind)) for kind in sub_gang.pod_sets]
        most: Ints = sum(bounds[1:], bounds[0])
        if len(bounds) > 1 and not self._evicts:  # Each kind was counted as if it were alone.
            capacity, used = self._cluster.topology.totals()
            columns, amounts = self._cluster.tensors.request(sub_gang.requests)
            is_short = (capacity[columns] - used[columns] < amounts[:, None]).any(axis=0)
            most = np.minimum(most, len(sub_gang.pods) - is_short)
        return most

    def may_fit(self, sub_gang: SubGang) -> bool:
        domains = sub_gang.domains(self._cluster.topology.tree)
        return bool((self.most_placed(sub_gang)[domains] >= sub_gang.needed).any())

    def _count(self, pod: Pod) -> tuple[Ints, Ints]:
        key = kind_of(pod), pod.pvcs and pod.uid
        if key not in self._by_kind:
            cluster, pod_filters = self._cluster, self._filters.for_pod(pod)
            # The gang's own pods can open nodes for these, or each pod has nodes of its own.
            has_claims = pod.pvcs or pod.resource_claims
            is_open = (
                self._evicts or has_claims or pod.inter_pod.affinity or pod.inter_pod.hard_spread
            )
            mask = (
                pod_filters.with_static_result() if is_open else pod_filters.feasible_given_room()
            )
            evicts = self._evicts and pod.may_preempt
            used = (
                cluster.placed.unpreemptible_usage(pod.priority) if evicts else cluster.tensors.used
            )
            slots = count_slots(
                pod_filters, mask, cluster.reservations.added_to(used, pod.priority)
            )
            limit_by_devices(pod_filters, slots, when_idle=evicts)
            self._by_kind[key] = slots, cluster.topology.tree.totals(slots)
        return self._by_kind[key]


def count_slots(pod_filters: PodFilters, mask: Mask, used: Ints) -> Ints:
    pod, cluster = pod_filters.pod, pod_filters.cluster
    stays_alone = pod.ports != NO_USE or any(
        term.topology_key == HOSTNAME and cluster.selector_counts.matches(term.pods, pod)
        for term in pod.inter_pod.anti_affinity
    )
    slots = mask * (1 if stays_alone else MAX_SIZE)
    fit.count_slots(
        cluster.tensors.allocatable, used, *cluster.tensors.request(pod.requests), slots
    )
    return slots


def limit_by_devices(pod_filters: PodFilters, slots: Ints, *, when_idle: bool) -> None:
    """Members that name one claim share its devices, so only a template makes a limit."""
    match = pod_filters.devices
    if match is None or not match.unallocated:
        return
    if match.has_own_claims:
        match.limit_slots(slots, match.idle_devices() if when_idle else match.free_devices)
    else:
        slots *= match.has_any(match.idle_devices() if when_idle else match.free_devices)


def change_keys_of(pod_filters: PodFilters) -> set[ChangeKey]:
    """What could let the pod in, besides room that opens."""
    of_claims = volume_claims.change_keys(pod_filters.cluster.storage, pod_filters.pod)
    of_claims += resource_claims.CHANGE_KEYS if pod_filters.pod.resource_claims else ()
    return {
        *of_claims,
        *(change_key for filter_ in pod_filters.filters for change_key in filter_.change_keys),
    }
