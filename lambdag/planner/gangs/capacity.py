"""How many of a gang's pods each node and domain could hold: a bound that spares most trials."""

from collections.abc import Hashable

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.claims.volumes import volume_claims
from lambdag.cluster.changes import Topic
from lambdag.filters.pod_filters import Assessment, Rules
from lambdag.kernels import fit
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.node import HOSTNAME
from lambdag.model.pods.exclusive import NO_USE
from lambdag.model.pods.membership import MAX_SIZE
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.sub_gangs import Unit, kind_of


class Survey:
    """Valid until the cluster changes. With `evicts`, pods of lower priority count as gone."""

    def __init__(self, rules: Rules, *, evicts: bool = False) -> None:
        self._rules = rules
        self._cluster = rules.cluster
        self._evicts = evicts
        self._by_kind: dict[Hashable, tuple[Ints, Ints]] = {}

    def slots(self, pod: Pod) -> Ints:
        """By node: how many pods of this kind."""
        return self._count(pod)[0]

    def domain_slots(self, pod: Pod) -> Ints:
        return self._count(pod)[1]

    def most_placed(self, unit: Unit) -> Ints:
        """By domain."""
        bounds = [np.minimum(self.domain_slots(kind[0]), len(kind)) for kind in unit.kinds]
        most: Ints = sum(bounds[1:], bounds[0])
        if len(bounds) > 1 and not self._evicts:  # Each kind was counted as if it were alone.
            capacity, used = self._cluster.topology.totals()
            columns, amounts = self._cluster.tensors.request(unit.requests)
            is_short = (capacity[columns] - used[columns] < amounts[:, None]).any(axis=0)
            most = np.minimum(most, len(unit.pods) - is_short)
        return most

    def has_hope(self, unit: Unit) -> bool:
        domains = unit.domains(self._cluster.topology.tree)
        return bool((self.most_placed(unit)[domains] >= unit.needed).any())

    def _count(self, pod: Pod) -> tuple[Ints, Ints]:
        key = kind_of(pod), pod.claims and pod.uid
        if key not in self._by_kind:
            cluster, assessment = self._cluster, self._rules.assess(pod)
            # The gang's own pods can open nodes for these, or each pod has nodes of its own.
            has_claims = pod.claims or pod.device_claims
            is_open = self._evicts or has_claims or pod.peers.affinity or pod.peers.hard_spread
            mask = assessment.with_verdict() if is_open else assessment.feasible_given_room()
            evicts = self._evicts and pod.may_preempt
            used = cluster.placed.firm_usage(pod.priority) if evicts else cluster.tensors.used
            slots = count_slots(assessment, mask, cluster.awaited.added_to(used, pod.priority))
            limit_by_devices(assessment, slots, when_idle=evicts)
            self._by_kind[key] = slots, cluster.topology.tree.totals(slots)
        return self._by_kind[key]


def count_slots(assessment: Assessment, mask: Mask, used: Ints) -> Ints:
    pod, cluster = assessment.pod, assessment.cluster
    stays_alone = pod.ports != NO_USE or any(
        term.topology_key == HOSTNAME and cluster.census.matches(term.pods, pod)
        for term in pod.peers.anti_affinity
    )
    slots = mask * (1 if stays_alone else MAX_SIZE)
    fit.count_slots(
        cluster.tensors.allocatable, used, *cluster.tensors.request(pod.requests), slots
    )
    return slots


def limit_by_devices(assessment: Assessment, slots: Ints, *, when_idle: bool) -> None:
    """Members that name one claim share its devices, so only a template makes a limit."""
    match = assessment.devices
    if match is None or not match.unallocated:
        return
    if match.has_own_claims:
        match.limit_slots(slots, match.idle_stock() if when_idle else match.stock)
    else:
        slots *= match.has_any(match.idle_stock() if when_idle else match.stock)


def topics_of(assessment: Assessment) -> set[Topic]:
    """What could let the pod in, besides room that opens."""
    of_claims = volume_claims.topics(assessment.cluster.storage, assessment.pod)
    of_claims += resource_claims.TOPICS if assessment.pod.device_claims else ()
    return {*of_claims, *(topic for check in assessment.checks for topic in check.topics)}
