"""How many of a gang's pods fit on a node, once some of its pods have gone."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.cluster.pods.reservations import Purpose
from lambdag.filters.filter import Filter, NodeDryRun, SlackFilter
from lambdag.filters.plugins.resources import Fit
from lambdag.filters.pod_filters import Filters
from lambdag.kernels.jit import Ints
from lambdag.model.gangs.spec import MAX_SIZE
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.capacity import CapacityBound, distinct, signature_for_slots
from lambdag.planner.gangs.cleared import ClearedNodes
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.preemption.node_victims import free_on, would_evict_for_another


class Needs:
    """The slots that each pod set of a gang needs, and the most that each node could give it."""

    def __init__(self, filters: Filters, sub_gang: SubGang, pod_sets: list[list[Pod]]) -> None:
        """The largest pods come first in `pod_sets`."""
        self.cluster = filters.cluster
        self.sub_gang = sub_gang
        self.pod_sets = pod_sets
        self.samples = [pods[0] for pods in pod_sets]
        self.members = {pod.uid: pod for pod in sub_gang.pods}
        # By uid. They are valid until the cluster changes, so the search clears them at each yield.
        self.filters_for = functools.cache(lambda uid: filters.for_pod(self.members[uid]))
        bound = CapacityBound(filters, evicts=True)
        self.most = [self._where_it_may_evict(pods[0], bound.slots(pods)) for pods in pod_sets]
        today = map(CapacityBound(filters).slots, pod_sets)
        self.today = [np.minimum(*pair) for pair in zip(today, self.most, strict=True)]
        # Where members differ, or open nodes for each other, only a trial can tell their conflicts.
        self._are_alike = [
            not (pod.pvcs or pod.inter_pod.affinity or pod.inter_pod.hard_spread)
            and len(distinct(signature_for_slots(self.cluster), pods)) == 1
            for pod, pods in zip(self.samples, pod_sets, strict=True)
        ]
        self.only_fit = [
            are_alike and all(type(each) is Fit for each in self.filters_for(pod.uid).filters)
            for pod, are_alike in zip(self.samples, self._are_alike, strict=True)
        ]
        self.counts = list(map(self._count, range(len(pod_sets))))

    def slots(self, at: int, row: int, free: Mapping[str, int], gone: Sequence[Pod]) -> int:
        """At most how many pods of one set fit on the node. It is exact if only requests matter."""
        pod = self.samples[at]
        count = min(self.most[at].item(row), _copies(pod, free))
        if not count or self.only_fit[at]:
            return count
        pod_filters = self.filters_for(pod.uid)
        if self._are_alike[at]:
            conflicts = [each for each in pod_filters.filters if isinstance(each, SlackFilter)]
            if not _passes(conflicts, row, pod_filters.reserved_on(row), gone):
                return 0
        if (match := pod_filters.devices) is None or not match.unallocated:
            return count
        freed = resource_claims.freed_for(self.cluster, pod, gone)
        if match.has_own_claims:
            return match.slots_on(row, count, freed)
        return count if match.fits(row, freed=freed) else 0

    def _where_it_may_evict(self, pod: Pod, slots: Ints) -> Ints:
        """These slots, less the nodes on which victims would make room for a lone pod too."""
        slots = slots.copy()
        for each in self.cluster.reservations.by_uid.values():
            if each.purpose is Purpose.POD and would_evict_for_another(self.cluster, pod, each.row):
                slots[each.row] = 0
        return slots

    def _count(self, at: int) -> int:
        optional = sum(len(part.pods) - part.needed for part in self.sub_gang.parts)
        optional = min(optional, len(self.sub_gang.pods) - self.sub_gang.needed)
        count = len(self.pod_sets[at]) - optional
        # A larger member on the same nodes takes the slots of as many of these as fit in it.
        for other, pods in enumerate(
            self.pod_sets[:at] if self.only_fit[at] and not optional else ()
        ):
            if not self.most[other][self.most[at] == 0].any():
                count += len(pods) * _copies(self.samples[at], dict(pods[0].requests))
        return count


class NodeSlots:
    """One node's slots, as its pods are taken off it in `cleared` and put back."""

    def __init__(self, needs: Needs, cleared: ClearedNodes, row: int) -> None:
        self._row = row
        self._needs = needs
        self._cleared = cleared
        self._reserved = needs.filters_for(needs.samples[0].uid).reserved_on(row)
        self.free: Counter[str] = free_on(needs.cluster, row, self._reserved, cleared.gone(row))

    def shift(self, pod: Pod, sign: int) -> None:
        self._cleared.shift(pod, self._row, sign)
        for name, amount in pod.requests:
            self.free[name] -= sign * amount

    def gone(self) -> list[Pod]:
        return self._cleared.gone(self._row)

    def slots(self, at: int) -> int:
        gone = () if self._needs.only_fit[at] else self.gone()
        return self._needs.slots(at, self._row, self.free, gone)

    def still_holds(self, members: list[Pod], gone_then: list[Pod]) -> bool:
        """Whether these members, which fitted without `gone_then`, fit beside those put back."""
        needs, gone = self._needs, self.gone()
        still_gone = {pod.uid for pod in gone}
        if not (returned := [pod for pod in gone_then if pod.uid not in still_gone]):
            return True
        if any(pod.holds_devices for pod in returned):
            needs_devices = needs.cluster.needs_devices
            claimants = sum(map(needs_devices, members))
            sets = (at for at, pod in enumerate(needs.samples) if needs_devices(pod))
            if claimants and any(self.slots(at) < claimants for at in sets):
                return False
        for pod in members:
            filters = [
                each
                for each in needs.filters_for(pod.uid).filters
                if type(each) is Fit or any(map(each.is_affected_by, returned))
            ]
            others = [each for each in members if each is not pod]
            if not _passes(filters, self._row, self._reserved + others, gone):
                return False
        return True


def _copies(pod: Pod, room: Mapping[str, int]) -> int:
    """How many times the pod's requests fit in this room."""
    return max(min((room.get(name, 0) // n for name, n in pod.requests if n), default=MAX_SIZE), 0)


def _passes(filters: Sequence[Filter], row: int, added: list[Pod], gone: Sequence[Pod]) -> bool:
    dry_run = NodeDryRun(filters, row, added)
    for pod in gone:
        dry_run.shift(pod, -1)
    return dry_run.passes()
