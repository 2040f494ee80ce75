"""Whether a gang would fit once every pod that ends by itself had ended."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lambdag.cluster.pods.by_node import RowSummary
from lambdag.cluster.state import Cluster
from lambdag.filters.pod_filters import Filters
from lambdag.kernels.jit import Ints
from lambdag.model.pods.pod import LOWEST_PRIORITY, Pod
from lambdag.model.pods.priority import Priority
from lambdag.planner.attempt import Attempt
from lambdag.planner.gangs.cleared import ClearedNodes
from lambdag.planner.gangs.followers import placeholders
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.queue.queue import QueuedPod
from lambdag.planner.steps import Steps
from lambdag.scoring.profiles import Profiles

# Filters look past only the pods and reservations that a pod outranks, so the members get this.
_TOP = Priority(2**31 - 1, True, "")


def _ends(pod: Pod) -> bool:
    return not pod.is_long_running and pod.priority != _TOP.value


class _IdleNodes(ClearedNodes):
    """The nodes with only the trial's pods, and the long-running ones that it cannot preempt."""

    def __init__(self, cluster: Cluster, usage: RowSummary, member: Pod) -> None:
        self._priority = member.priority if member.may_preempt else LOWEST_PRIORITY
        super().__init__(cluster, lambda pod: _ends(pod) or pod.is_preemptible_by(self._priority))
        self._usage = usage

    def gone(self, row: int) -> list[Pod]:
        return list(filter(self._is_leaving, self._cluster.placed.on(row)))

    def used(self) -> Ints:
        staying, placed = (
            self._usage.current(self._cluster.tensors.used.shape),
            self._cluster.placed,
        )
        if not placed.has_preemptible(self._priority):
            return staying
        return np.minimum(staying, placed.unpreemptible_usage(self._priority))


class IdleTrial:
    """Places a gang on top of the pods that will end, as on top of victims, and undoes that."""

    def __init__(self, filters: Filters, profiles: Profiles, entries: dict[str, QueuedPod]) -> None:
        self._filters = filters
        self._profiles = profiles
        self._entries = entries
        placed, total = filters.cluster.placed, filters.cluster.tensors.total
        self._usage = RowSummary(
            placed.clock, lambda row: total(p.requests for p in placed.on(row) if not _ends(p))
        )

    def fits(self, attempt: Attempt, sub_gang: SubGang) -> Steps[bool]:
        cluster = self._filters.cluster
        yield from self._usage.catch_up(cluster.tensors.used.shape)
        raised = _with_pods(sub_gang, {pod.uid: pod.with_priority(_TOP) for pod in sub_gang.pods})
        yield len(raised.pods) // 2
        entries = ChainMap(self._entries, placeholders.entries_for(raised.pods))
        with attempt.trial() as transaction:
            placer = GangPlacer(self._filters, self._profiles, transaction, entries)
            placer.cleared = _IdleNodes(cluster, self._usage, sub_gang.pods[0])
            fits = yield from DomainSearch(placer, len(raised.pods)).place(raised)
            yield from transaction.rollback_in_steps(transaction.start)
        return fits


def _with_pods(sub_gang: SubGang, pods: Mapping[str, Pod]) -> SubGang:
    parts = [_with_pods(each, pods) for each in sub_gang.parts]
    own = [pods[each.uid] for each in sub_gang.pods]
    return replace(sub_gang, pods=own, parts=parts, samples=None)
