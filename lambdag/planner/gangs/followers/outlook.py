"""Whether a gang that lacks room could ever have it, by counting."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.filters.pod_filters import Filters
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pods.exclusive import NO_USE
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature
from lambdag.planner.gangs.capacity import count_slots
from lambdag.planner.gangs.device_room import DeviceRoom
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.steps import Steps

_WORK_PER_COUNT = 30
_PARTS_TO_COUNT = 64


def _stays_held(pod: Pod) -> bool:
    return pod.is_follower and pod.is_long_running


_HELD = Signature({"requests", "priority", "controller"}, controller=_stays_held)


class Slots(NamedTuple):
    """By node, how many such pods fit."""

    today: Ints
    later: Ints  # When the jobs that end by themselves have ended.


class Outlook:
    """The room for a gang today, and when all jobs have ended."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._slots: dict[Hashable, Slots] = {}

    def has_room(self, whole: SubGang) -> Steps[tuple[bool, bool]]:
        """Today, and later. Either may be true though no arrangement exists."""
        alike, samples = Counter[Hashable](), dict[Hashable, SubGang]()
        for each in whole.walk():
            if each is whole or each.limit.is_hard:
                shapes = frozenset(_counts(each).items())
                key: Hashable = each is whole, each.limit, tuple(each.bound_rows), shapes
                alike[key] += 1
                samples.setdefault(key, each)
                yield len(each.pod_sets)
        has_room = np.ones(2, np.bool_)
        for key, count in alike.most_common(_PARTS_TO_COUNT):
            yield _WORK_PER_COUNT * len(samples[key].pod_sets)
            self._slots.clear()  # Nodes may have come meanwhile.
            has_room &= [self._copies(samples[key], when) >= count for when in (0, 1)]
        return bool(has_room[0]), bool(has_room[1])

    def slots(self, pod: Pod) -> Slots:
        if (key := _shape(pod)) not in self._slots:
            self._slots[key] = self._count(pod)
        return self._slots[key]

    def _copies(self, sub_gang: SubGang, when: int) -> int:
        """At most how many such sub-gangs fit side by side."""
        domains, counts = sub_gang.domains(self._cluster).widest(), _counts(sub_gang)
        pods = {_shape(pod_set[0]): pod_set[0] for pod_set in sub_gang.pod_sets}
        slots = {shape: self.slots(pod)[when] for shape, pod in pods.items()}
        copies = np.full(len(domains), MAX_AMOUNT)
        for shape, pod in pods.items():
            # A pod that can use only this one's nodes takes as many of its slots as fit in it.
            needed = counts[shape] + sum(
                counts[other] * _fits_within(pod, pods[other])
                for other in pods
                if other != shape and not slots[other][slots[shape] == 0].any()
            )
            copies = np.minimum(copies, domains.totals(slots[shape]) // needed)
        return int(copies.sum())

    def _count(self, pod: Pod) -> Slots:
        cluster, rules = self._cluster, pod.inter_pod
        # The gang's own pods can open nodes for these rules.
        loose = replace(pod, inter_pod=replace(rules, affinity=(), hard_spread=()))
        pod_filters, staying = self._filters.for_pod(loose), self._staying(pod)
        used = cluster.reservations.added_to(cluster.tensors.used, pod.priority)
        allowed = pod_filters.feasible_given_room()
        may_open = self._near(np.asarray((used > staying).any(axis=0))[: len(allowed)], pod)
        allowed_later = allowed | (pod_filters.with_static_result() & may_open)
        today = count_slots(pod_filters, allowed, used)
        later = count_slots(pod_filters, allowed_later, staying)
        DeviceRoom(self._filters.allocator, ()).limit(pod, today, later)
        return Slots(today, later)

    def _staying(self, pod: Pod) -> Ints:
        """[resource, node]: what no job's end will free, and no preemption."""
        cluster, tensors = self._cluster, self._cluster.tensors
        staying = cluster.placed.long_running_usage().copy()
        if pod.may_preempt:
            staying = np.minimum(staying, cluster.placed.unpreemptible_usage(pod.priority))
        for held in cluster.reservations.groups_against(pod, _HELD):
            if _stays_held(held.pod):
                columns, amounts = tensors.request(held.pod.requests)
                staying[np.ix_(columns, held.rows)] += np.outer(amounts, held.counts)
        return staying

    def _near(self, nodes: Mask, pod: Pod) -> Mask:
        """These nodes, and those that the pod's anti-affinity to a pod on them could rule out."""
        near = nodes.copy()
        for key in {term.topology_key for term in pod.inter_pod.anti_affinity}:
            codes = self._cluster.attributes.label(key).codes()
            near |= np.isin(codes, codes[nodes])
        return near


def _shape(pod: Pod) -> Hashable:
    """Equal for a gang's pods that take each other's slots."""
    claims = tuple(use.template or use.key for use in pod.resource_claims)
    return pod.requests, pod.constraints, pod.ports, claims


def _counts(sub_gang: SubGang) -> Counter[Hashable]:
    counts = Counter[Hashable]()
    for pod_set in sub_gang.pod_sets:
        counts[_shape(pod_set[0])] += len(pod_set)
    return counts


def _fits_within(pod: Pod, other: Pod) -> int:
    """How many of the pod's slots the other certainly takes, on a node that both can use."""
    if pod.ports != NO_USE or pod.inter_pod.anti_affinity or pod.resource_claims:
        return 0  # More than its requests limit its slots.
    room = dict(other.requests)
    return min((room.get(name, 0) // amount for name, amount in pod.requests if amount), default=0)
