"""How many of a gang's pods each node and domain could hold: a bound that spares most trials."""

import math
from collections.abc import Hashable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.claims.volumes import volume_claims
from lambdag.cluster.changes import ChangeKey
from lambdag.cluster.nodes.table import widened
from lambdag.cluster.state import Cluster
from lambdag.cluster.topology.domains import Domains
from lambdag.filters import signatures
from lambdag.filters.plugins.resources import Fit
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.kernels import fit
from lambdag.kernels.jit import Ints, Mask
from lambdag.model import catalog
from lambdag.model.gangs.spec import MAX_SIZE
from lambdag.model.node import HOSTNAME
from lambdag.model.pods.exclusive import NO_USE
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.steps import Steps

_WORK_PER_POD_SET = 5


class _Slots(NamedTuple):
    by_node: Ints
    by_domain: Ints
    is_narrowed: bool  # By more than the requests and static filters, which a pod set shares.


class CapacityBound:
    """An upper bound on the pods that fit. It is valid until the cluster changes.

    With `evicts`, the pods of lower priority count as gone, or as many as `used` leaves out.
    With `allowed_nodes`, no other node has room.
    """

    def __init__(
        self,
        filters: Filters,
        *,
        evicts: bool = False,
        used: Ints | None = None,
        allowed_nodes: Mask | None = None,
    ) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._evicts = evicts
        self._used = used
        self._allowed_nodes = allowed_nodes
        self._signature = signature_for_slots(filters.cluster)
        self._reserved_terms = filters.cluster.reservations.anti_affinity_terms()
        self._by_signature: dict[Hashable, _Slots] = {}

    def only_on(self, nodes: Mask) -> "CapacityBound":
        return CapacityBound(
            self._filters, evicts=self._evicts, used=self._used, allowed_nodes=nodes
        )

    def slots(self, pod_set: Sequence[Pod]) -> Ints:
        """By node: at most how many pods of this set."""
        return self._loosest(pod_set).by_node

    def domain_slots(self, pod_set: Sequence[Pod]) -> Ints:
        return self._loosest(pod_set).by_domain

    def most_placed(self, sub_gang: SubGang, domains: Domains) -> Ints:
        """For each of these domains: at most how many of its pods."""
        pairs = zip(self._samples(sub_gang), sub_gang.pod_sets, strict=True)
        bounds = [np.minimum(self._in(domains, samples), len(pods)) for samples, pods in pairs]
        most: Ints = sum(bounds[1:], bounds[0])
        if len(bounds) > 1 and not self._evicts:  # Each set was counted as if it were alone.
            columns, amounts = self._cluster.tensors.request(sub_gang.requests)
            capacity, used = self._cluster.topology.totals_of(domains, columns)
            is_short = (capacity - used < amounts[:, None]).any(axis=0)
            most = np.minimum(most, len(sub_gang.pods) - is_short)
        return most

    def may_fit(self, sub_gang: SubGang) -> bool:
        most = self.most_placed(sub_gang, sub_gang.domains(self._cluster))
        return bool((most >= sub_gang.needed).any())

    def _in(self, domains: Domains, pod_set: Sequence[Pod]) -> Ints:
        slots = self._loosest(pod_set)
        if domains.labels:
            return domains.totals(slots.by_node)
        return slots.by_domain[domains.enclosing]

    def _samples(self, sub_gang: SubGang) -> list[list[Pod]]:
        """One pod of each signature in each set. A waiting gang keeps them, since it asks often."""
        cluster = self._cluster
        terms = (
            cluster.existing_constraints.anti_affinity_counts.generation,
            self._reserved_terms,
            cluster.objects.of(catalog.NAMESPACES).get(sub_gang.pods[0].namespace),
        )
        if sub_gang.samples is None or sub_gang.samples[0] != terms:
            sub_gang.samples = terms, [self._distinct(pods) for pods in sub_gang.pod_sets]
        return sub_gang.samples[1]

    def _distinct(self, pod_set: Sequence[Pod]) -> list[Pod]:
        """The pods to count. The first will do if only what the set shares limits it."""
        is_narrowed = self._count(pod_set[0]).is_narrowed
        return distinct(self._signature, pod_set) if is_narrowed else [pod_set[0]]

    def _loosest(self, pod_set: Sequence[Pod]) -> _Slots:
        """The most that any of the pods gets. They can differ in labels and claims."""
        if len(pod_set) == 1 or len(pods := self._distinct(pod_set)) == 1:
            return self._count(pod_set[0])
        slots = np.max([self._count(pod).by_node for pod in pods], axis=0)
        return _Slots(slots, self._cluster.topology.tree.totals(slots), True)

    def _count(self, pod: Pod) -> _Slots:
        if (key := self._signature(pod)) not in self._by_signature:
            cluster, pod_filters = self._cluster, self._filters.for_pod(pod)
            # The gang's own pods can open nodes for these, or each pod has nodes of its own.
            has_claims, rules = pod.pvcs or pod.resource_claims, pod.inter_pod
            if self._evicts or has_claims or rules.affinity or rules.hard_spread:
                mask = pod_filters.with_static_result()
            else:
                mask = pod_filters.feasible_given_room()
            evicts = self._evicts and pod.may_preempt
            used = (
                cluster.placed.unpreemptible_usage(pod.priority) if evicts else cluster.tensors.used
            )
            used = used if self._used is None else np.maximum(used, self._used)
            used = cluster.reservations.added_to(used, pod.priority)
            slots = count_slots(pod_filters, mask, used)
            if (allowed := self._allowed_nodes) is not None:
                slots *= widened(allowed, len(slots))[: len(slots)]  # Nodes may have come since.
            limit_by_devices(pod_filters, slots, when_idle=evicts)
            is_narrowed = [type(each) for each in pod_filters.filters] != [Fit]
            self._by_signature[key] = _Slots(
                slots, cluster.topology.tree.totals(slots), is_narrowed
            )
        return self._by_signature[key]


def signature_for_slots(cluster: Cluster) -> Signature:
    """Equal for pods that get the same slots, whatever their gangs. Valid until a change."""

    def pvcs(pod: Pod) -> Hashable:
        return pod.pvcs and volume_claims.find_problem(cluster.storage, pod) is None

    def devices(pod: Pod) -> Hashable:
        if not pod.resource_claims or resource_claims.find_problem(cluster, pod):
            return bool(pod.resource_claims)
        return tuple(
            (claim.spec, claim.controller_uid == pod.uid)
            for claim in resource_claims.found(cluster, pod)
            if cluster.allocations.choice_for(claim) is None
        )

    fields = (signatures.READS | {"may_preempt"}) - {"namespace"}
    labels = signatures.labels_as_filtered(cluster)
    return Signature(fields, labels=labels, pvcs=pvcs, resource_claims=devices)


def distinct(signature: Signature, pods: Sequence[Pod]) -> list[Pod]:
    """One pod of each signature."""
    return list({signature(pod): pod for pod in pods}.values())


def count_slots(pod_filters: PodFilters, mask: Mask, used: Ints) -> Ints:
    """By node: how many such pods fit beside `used`, on the nodes of `mask`."""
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


def idle_slots(pod_filters: PodFilters) -> Ints:
    """By node: how many such pods would fit if it were empty."""
    nothing = np.zeros_like(pod_filters.cluster.tensors.used)
    slots = count_slots(pod_filters, pod_filters.with_static_result(), nothing)
    limit_by_devices(pod_filters, slots, when_idle=True)
    return slots


def nodes_needed(filters: Filters, sub_gang: SubGang) -> Steps[int]:
    """How many empty nodes it would fill, of the roomiest that its pods may use. 0 if none will do.

    One that is below its minimum also counts the nodes on which its bound members wait.
    """
    total = Fraction()
    for pod_set in sub_gang.pod_sets:
        if not (most := int(idle_slots(filters.for_pod(pod_set[0])).max(initial=0))):
            return 0
        total += Fraction(len(pod_set), most)
        yield _WORK_PER_POD_SET
    return math.ceil(total) + (0 if sub_gang.is_enough([]) else len(set(sub_gang.bound_rows)))


def limit_by_devices(pod_filters: PodFilters, slots: Ints, *, when_idle: bool) -> None:
    """Lower the slots to what devices allow. Members that name one claim share its devices."""
    match = pod_filters.devices
    if match is None or not match.unallocated:
        return
    if match.has_own_claims:
        match.limit_slots(slots, match.idle_devices() if when_idle else match.free_devices)
    else:
        slots *= match.has_any(match.idle_devices() if when_idle else match.free_devices)


def change_keys_of(pod_filters: PodFilters) -> set[ChangeKey]:
    """What could let the pod in, besides room that opens."""
    pod = pod_filters.pod
    return {
        *volume_claims.change_keys(pod_filters.cluster.storage, pod),
        *(resource_claims.CHANGE_KEYS if pod.resource_claims else ()),
        *(key for filter_ in pod_filters.filters for key in filter_.change_keys),
    }
