"""Whether a gang would fit once other pods had ended."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from lambdag.cluster.nodes.table import widened
from lambdag.cluster.pods.by_node import RowSummary
from lambdag.cluster.state import Cluster
from lambdag.cluster.transaction import Transaction
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.pod import LOWEST_PRIORITY, Pod
from lambdag.model.pods.priority import TOP
from lambdag.planner.attempt import Attempt
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.cleared import ClearedNodes
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.gangs.trials import GangTrials
from lambdag.planner.steps import Steps


class _Staying:
    """The pods that do not end, a trial's own among them, and what they take of each node."""

    def __init__(self, cluster: Cluster, stays: Callable[[Pod], bool]) -> None:
        self._stays = stays
        placed, total = cluster.placed, cluster.tensors.total
        self.usage = RowSummary(
            placed.clock, lambda row: total(p.requests for p in placed.on(row) if self.has(p))
        )

    def has(self, pod: Pod) -> bool:
        return pod.priority == TOP.value or self._stays(pod)


class _IdleNodes(ClearedNodes):
    """The nodes with only the gang's own pods, and the staying ones that it cannot preempt."""

    def __init__(self, cluster: Cluster, staying: _Staying, member: Pod) -> None:
        super().__init__(cluster, self.has_ended)
        self._staying, self._gang = staying, member.gang
        self._priority = member.priority if member.may_preempt else LOWEST_PRIORITY
        own = cluster.gangs[member.gang].placements() if member.gang else []
        self._own = [(pod, row) for pod, row in own if not staying.has(pod)]
        self._held = [
            (each.pod, each.row)
            for each in cluster.reservations.by_uid.values()
            if each.pod.is_follower and each.pod.gang != member.gang and staying.has(each.pod)
            if not each.pod.is_preemptible_by(member.priority)
        ]
        self._totals: dict[tuple[int, ...], list[Ints]] = {}

    def has_ended(self, pod: Pod) -> bool:
        if pod.gang == self._gang and not pod.terminating:
            return False
        return not self._staying.has(pod) or pod.is_preemptible_by(self._priority)

    def gone(self, row: int) -> list[Pod]:
        return list(filter(self.has_ended, self._cluster.placed.on(row)))

    def used(self) -> Ints:
        placed, shape = self._cluster.placed, self._cluster.tensors.used.shape
        if shape not in self._totals:  # It can grow during a suspension.
            self._totals[shape] = [self._total(pods) for pods in (self._own, self._held)]
        own, held = self._totals[shape]
        used: Ints = self._staying.usage.current(shape) + own
        if placed.has_preemptible(self._priority):
            used = np.minimum(used, placed.unpreemptible_usage(self._priority))
        return used + held

    def _total(self, pods: list[tuple[Pod, int]]) -> Ints:
        tensors = self._cluster.tensors
        total = np.zeros(tensors.used.shape, np.int64)
        for pod, row in pods:
            columns, amounts = tensors.request(pod.requests)
            total[columns, row] += amounts
        return total


class IdleTrial:
    """Places a gang on top of the pods that will end, as on top of victims, and undoes that."""

    def __init__(self, trials: GangTrials) -> None:
        self._trials = trials
        self._filters = trials.filters
        self._cluster = cluster = trials.filters.cluster
        self._services = _Staying(cluster, lambda pod: pod.is_long_running)
        self._daemons = _Staying(cluster, lambda pod: pod.belongs_to_node)

    def fits(self, attempt: Attempt, sub_gang: SubGang, *, when_empty: bool = False) -> Steps[bool]:
        """Once all jobs have ended, or `when_empty`, all pods but the nodes' own."""
        staying = self._daemons if when_empty else self._services
        yield from staying.usage.catch_up(self._cluster.tensors.used.shape)
        with attempt.trial() as transaction:
            fits = yield from self._place(transaction, sub_gang, staying)
            yield from transaction.rollback_in_steps(transaction.start)
        return fits

    def nodes_to_start_on(
        self, gang: GangId, attempt: Attempt, whole: SubGang, first: SubGang, allowed: Mask
    ) -> Steps[Mask | None]:
        """Nodes that take `first` today, so that the rest of `whole` fits once jobs have ended."""
        table, rows = self._cluster.table, list[int]()
        with attempt.trial() as transaction:
            yield from self._trials.lift(transaction, gang)
            placer = self._trials.placer(transaction, first)
            placer.allowed_nodes = widened(allowed, len(table))[: len(table)]
            if (yield from DomainSearch(placer, len(first.pods)).place(first)):
                placed = {
                    uid: (each.pod, each.row) for uid, each in transaction.assignments.items()
                }
                if (yield from self._place(transaction, _rest(whole, placed), self._services)):
                    rows = [row for _, row in placed.values()]
            yield from transaction.rollback_in_steps(transaction.start)
        return np.isin(np.arange(len(table)), rows) if rows else None

    def slots(self, pod: Pod) -> Ints:
        """By node, at most how many such pods fit once all jobs have ended."""
        return self._bound(pod).slots([pod.with_priority(TOP)])

    def may_fit(self, sub_gang: SubGang) -> bool:
        """Like `fits`, by counting alone. It may be true though no arrangement exists."""
        bound, domains = self._bound(sub_gang.pods[0]), sub_gang.domains(self._cluster)
        most = sum(
            np.minimum(domains.totals(bound.slots([pods[0].with_priority(TOP)])), len(pods))
            for pods in sub_gang.pod_sets
        )
        return bool(np.any(most >= sub_gang.needed))

    def _bound(self, member: Pod) -> CapacityBound:
        used = _IdleNodes(self._cluster, self._services, member).used()
        return CapacityBound(self._filters, evicts=True, used=used)

    def _place(self, transaction: Transaction, sub_gang: SubGang, staying: _Staying) -> Steps[bool]:
        raised = _with_pods(sub_gang, {pod.uid: pod.with_priority(TOP) for pod in sub_gang.pods})
        yield len(raised.pods) // 2
        nodes = _IdleNodes(self._cluster, staying, sub_gang.pods[0])
        placer = self._trials.placer(transaction, raised)
        placer.filters, placer.cleared = self._filters.looking_past(nodes.has_ended), nodes
        return (yield from DomainSearch(placer, len(raised.pods)).place(raised))


def _with_pods(sub_gang: SubGang, pods: Mapping[str, Pod]) -> SubGang:
    parts = [_with_pods(each, pods) for each in sub_gang.parts]
    own = [pods[each.uid] for each in sub_gang.pods]
    return replace(sub_gang, pods=own, parts=parts, samples=None)


def _rest(sub_gang: SubGang, placed: Mapping[str, tuple[Pod, int]]) -> SubGang:
    """What is left of it once these pods, by uid, have these rows."""
    own = [placed[pod.uid] for pod in sub_gang.pods if pod.uid in placed]
    pods, parts = [pod for pod, _ in own], (_rest(each, placed) for each in sub_gang.parts)
    return replace(
        sub_gang,
        pods=[pod for pod in sub_gang.pods if pod.uid not in placed],
        needed=max(sub_gang.needed - len(own), 1),
        is_enough=lambda others: sub_gang.is_enough(pods + others),
        bound_rows=sub_gang.bound_rows + [row for _, row in own],
        bound_pods=[*sub_gang.bound_pods, *pods],
        parts=[each for each in parts if each.pods],
        samples=None,
    )
