"""Lets lone pods go out of turn while long work is ahead of them, where that can do no harm."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lambdag.cluster.transaction import Transaction
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.kernels.jit import Mask
from lambdag.planner import actions
from lambdag.planner.attempt import Attempt
from lambdag.planner.binding.cycle import BindingCycle
from lambdag.planner.placement.place_pod import PodPlacer, work_on_nodes
from lambdag.planner.placement.plan import BatchPlan
from lambdag.planner.placement.pods_ahead import PodsAhead
from lambdag.planner.queue.queue import Queue, QueuedPod
from lambdag.planner.steps import Budget
from lambdag.scoring.profiles import Profiles

# A namespace with more pods than this gets one turn in a cycle, since they pack better in batches.
_FEW_PODS = 32
_NODES_TO_EXAMINE = 8
_WORK_PER_TURN = 40


@dataclass
class Overtaking:
    """Gives the namespaces turns. A pod that finds no harmless node just stays in the queue."""

    filters: Filters
    profiles: Profiles
    queue: Queue
    placer: PodPlacer
    binding: BindingCycle
    _refusals: int = 0

    def take_turns(
        self, budget: Budget, attempt: Attempt | None, now: float, *, but: str | None = None
    ) -> list[actions.Action]:
        """`attempt` is the one that is suspended, and `but` a namespace whose turn it is anyway."""
        by_namespace, planned = self.queue.active_lone_pods, list[actions.Action]()
        namespaces = [each for each in by_namespace if each != but]
        if not (namespaces and self.queue.backlog.catch_up(Budget(4 * budget.left))):
            return planned
        head = self.queue.next_active()
        if attempt and head and head.pod.gang is None and head.pod.priority > attempt.priority:
            planned += self._place(head, budget, attempt, now) or []
        for namespace in filter(by_namespace.__contains__, namespaces):
            if budget.is_spent:
                break
            # Whoever has had a turn goes last, among the namespaces and within its own.
            pods = by_namespace[namespace] = by_namespace.pop(namespace)
            turns = 1 if len(pods) > _FEW_PODS else len(pods)
            for queued in list(itertools.islice(pods.values(), turns)):
                pods[queued.pod.uid] = pods.pop(queued.pod.uid)
                found = self._place(queued, budget, attempt, now)
                planned += found or []
                if found is None or budget.is_spent:
                    break
        return planned

    def _place(
        self, queued: QueuedPod, budget: Budget, attempt: Attempt | None, now: float
    ) -> list[actions.Action] | None:
        """The pod's first writes, or None if it must wait for its turn."""
        pod, cluster = queued.pod, self.filters.cluster
        budget.left -= _WORK_PER_TURN + 2 * work_on_nodes(cluster)
        is_nominated = pod.nominated_node or pod.uid in cluster.reservations.by_uid
        if is_nominated or queued.failed_nodes or (attempt and pod.uid in attempt.uids):
            return None
        if self.placer.awaits_kernels([queued]) or self.placer.leftovers.has_any(pod):
            return None
        if pod.job is not None and self.placer.put_off_for_owner(queued, now):
            return []
        pod_filters = self.filters.for_pod(pod)
        in_trial = attempt.transaction.assignments if attempt and attempt.transaction else {}
        if not (harmless := self._harmless_nodes(pod_filters, in_trial, budget)).any():
            return None
        warnings = self.placer.begin(queued, now)
        with Transaction(cluster) as transaction:
            plan = BatchPlan(transaction, self.profiles, self.queue, is_batch=False)
            self.placer.place(queued, pod_filters, plan, harmless)
            ((_, assignment),) = plan.commit()
        return warnings + self.binding.start(queued, assignment, now)

    def _harmless_nodes(
        self, pod_filters: PodFilters, in_trial: Mapping[str, object], budget: Budget
    ) -> Mask:
        pod, feasible = pod_filters.pod, pod_filters.feasible()
        if not feasible.any():
            return feasible
        ahead = PodsAhead(self.filters, self.queue.backlog, pod, in_trial)
        harmless = np.zeros_like(feasible)
        if not ahead.conflict():
            context = self.profiles.context(pod, pod_filters.devices)
            best = self.profiles.pipeline(pod).best(context, feasible).row
            allowed = feasible & self._no_worse_than(best, pod_filters)
            harmless = ahead.uncontested(allowed)
            if harmless[best] or ahead.leaves_enough(best):
                harmless[best] = True
            elif not harmless.any():
                for row in self._unlike_rows(allowed):
                    harmless[row] = ahead.leaves_enough(row)
        budget.left -= ahead.work
        return harmless

    def _no_worse_than(self, best: int, pod_filters: PodFilters) -> Mask:
        """Going early is worth no preference of the pod's, and no GPU node's CPUs."""
        pod, cluster = pod_filters.pod, pod_filters.cluster
        if pod.preferred_nodes or pod.inter_pod.preferred or pod.inter_pod.soft_spread:
            return np.asarray(np.arange(len(cluster.table)) == best)
        allocatable = cluster.tensors.allocatable[:, : len(cluster.table)]
        return np.asarray(~allocatable[allocatable[:, best] == 0].any(axis=0))

    def _unlike_rows(self, among: Mask) -> list[int]:
        """A few of these nodes that differ in their free room, and others the next time."""
        tensors, rows = self.filters.cluster.tensors, np.flatnonzero(among)
        free = (tensors.allocatable - tensors.used)[:, rows]
        _, firsts = np.unique(np.arange(1, len(free) + 1) @ free, return_index=True)
        self._refusals += 1
        turned = np.roll(rows[firsts], -self._refusals * _NODES_TO_EXAMINE)
        return list(turned[:_NODES_TO_EXAMINE].tolist())
