"""Plans the lone pods that wait together: places them, improves the plan, and places what now fits.

A batch has one priority, so no pod ever costs a more important one its place.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from lambdag.cluster.transaction import Transaction
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.kernels.jit import Mask
from lambdag.planner import actions
from lambdag.planner.attempt import Attempt
from lambdag.planner.binding.cycle import BindingCycle
from lambdag.planner.placement import reordering
from lambdag.planner.placement.failures import FailureHandler
from lambdag.planner.placement.place_pod import PodPlacer, work_on_nodes
from lambdag.planner.placement.plan import BatchPlan
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.queue import Queue, QueuedPod, SubQueue
from lambdag.planner.steps import Budget, Steps, finish
from lambdag.scoring.profiles import Profiles

# How often a plan is improved, if each time lets another pod in.
MAX_ROUNDS = 3
# A cycle's budget covers a full batch of pods whose only filter is their fit, on any cluster.
_WORK_PER_POD, _WORK_PER_FILTER, _WORK_PER_CLAIM, _WORK_PER_FAILURE = 15, 5, 40, 30


class Batch(NamedTuple):
    """What a batch has done."""

    planned: list[actions.Action]
    size: int
    unfinished: Attempt | None  # Of its last pod, which did not fit. The caller must see to it.


@dataclass
class BatchScheduler:
    """Schedules the lone pods at the head of the queue."""

    filters: Filters
    profiles: Profiles
    queue: Queue
    placer: PodPlacer
    binding: BindingCycle
    preemption: Preemption
    failures: FailureHandler

    def schedule(
        self, priority: int, limit: int, budget: Budget, now: float, *, may_wait: bool
    ) -> Batch:
        """Attempt up to `limit` pods, or as many as the budget allows."""
        planned, left_over, count = list[actions.Action](), list[QueuedPod](), 0
        with Transaction(cluster := self.filters.cluster) as transaction:
            is_batch = limit > 1 and self.queue.size(SubQueue.ACTIVE) > 1
            plan = BatchPlan(transaction, self.profiles, self.queue, is_batch=is_batch)
            for queued in itertools.islice(self._lone_pods(priority), limit):
                if count and budget.is_spent:
                    break
                count += 1
                budget.left -= _WORK_PER_POD
                if queued.pod.extended_requests and self.placer.leftovers.has_any(queued.pod):
                    planned += self.placer.leftovers.put_off([queued], now)
                    continue
                if not cluster.inventory.has_kernels and self.placer.awaits_kernels([queued]):
                    planned += self.placer.put_off_for_kernels([queued], now)
                    continue
                if (
                    may_wait
                    and queued.pod.resource_claims
                    and self.placer.awaits_claims(queued, now)
                ):
                    # Without a word, since a write to its status would only slow its Binding.
                    self.queue.retry_later(queued, queued.queued_at)
                    continue
                if may_wait and queued.pod.job and self.placer.put_off_for_owner(queued, now):
                    continue
                planned += self.placer.begin(queued, now)
                pod_filters = self.filters.for_pod(queued.pod)
                budget.left -= _work_of(pod_filters)
                if self.placer.place(queued, pod_filters, plan):
                    continue
                budget.left -= _WORK_PER_FAILURE
                self.queue.set_aside(queued)
                if not plan.can_change:  # No move can let it in.
                    planned += self._commit(plan, now)
                    fail = partial(self.failures.handle, queued, pod_filters, now)
                    return Batch(planned, count, Attempt(cluster, self.queue, queued, fail))
                left_over.append(queued)
                # Neither moves nor later pods may take the room that it would preempt for.
                plan.closed = self._preemptible_nodes(pod_filters)
                if plan.closed is not None:
                    break
            left_over = self._improve(plan, left_over)
            planned += self._commit(plan, now)
        for queued in left_over[:-1]:  # A pod that may preempt has ended the batch.
            planned += finish(self._schedule_alone(queued, now))
        if not left_over:
            return Batch(planned, count, None)
        last = partial(self._schedule_alone, left_over[-1], now)
        return Batch(planned, count, Attempt(cluster, self.queue, left_over[-1], last))

    def _lone_pods(self, priority: int) -> Iterator[QueuedPod]:
        """The head of the queue, for as long as it is a lone pod of this priority."""
        while (queued := self.queue.next_active()) is not None:
            if queued.pod.priority != priority or queued.pod.member is not None:
                break
            yield queued

    def _schedule_alone(
        self, queued: QueuedPod, now: float, attempt: Attempt | None = None
    ) -> Steps[list[actions.Action]]:
        pod_filters = self.filters.for_pod(queued.pod)
        with Transaction(self.filters.cluster) as transaction:
            plan = BatchPlan(transaction, self.profiles, self.queue, is_batch=False)
            if self.placer.place(queued, pod_filters, plan):
                return self._commit(plan, now)
        return (yield from self.failures.handle(queued, pod_filters, now, attempt))

    def _improve(self, plan: BatchPlan, left_over: list[QueuedPod]) -> list[QueuedPod]:
        """Move the plan's pods to pack better and let more in. Returns those still left over."""
        for rounds_left in reversed(range(MAX_ROUNDS)):
            size = len(plan.pods)
            has_moved = plan.improve()
            if not (left_over and rounds_left):
                break
            if has_moved:
                left_over = self._place_what_fits(plan, left_over)
            waiting = [self.filters.for_pod(queued.pod) for queued in left_over]
            if waiting and plan.clear_room(waiting):
                left_over = self._place_what_fits(plan, left_over)
            elif len(plan.pods) == size:
                break
        size, place = len(plan.pods), partial(self._place, plan)
        if left_over:
            left_over = reordering.place_first(plan, self.filters, place, left_over)
            if left_over:
                place_on = partial(self._place_on, plan)
                left_over = reordering.fit_all(plan, self.filters, place, place_on, left_over)
            if len(plan.pods) > size:
                plan.improve()
        reordering.place_last(plan, place)
        return left_over

    def _place(self, plan: BatchPlan, queued: QueuedPod) -> bool:
        return self.placer.place(queued, self.filters.for_pod(queued.pod), plan)

    def _place_on(self, plan: BatchPlan, queued: QueuedPod, row: int) -> bool:
        pod_filters = self.filters.for_pod(queued.pod)
        only = pod_filters.feasible()
        only[:row] = only[row + 1 :] = False
        is_placed = self.placer.place(queued, pod_filters, plan, only)
        profile = self.profiles.profile_name(queued.pod)
        queued.reason = f"profile {profile}: placed so that all the pods that waited with it fit"
        return is_placed

    def _place_what_fits(self, plan: BatchPlan, waiting: list[QueuedPod]) -> list[QueuedPod]:
        """Add the pods that fit now to the plan. Returns the others."""
        return [each for each in waiting if not self._place(plan, each)]

    def _commit(self, plan: BatchPlan, now: float) -> list[actions.Action]:
        return [action for each in plan.commit() for action in self.binding.start(*each, now)]

    def _preemptible_nodes(self, pod_filters: PodFilters) -> Mask | None:
        """Where eviction may help. None if the pod will neither preempt nor wait for victims."""
        pod, preemption = pod_filters.pod, self.preemption
        if not (preemption.is_nominee(pod.uid) or preemption.search.may_search(pod)):
            return None
        resolvable = pod_filters.resolvable()
        return resolvable if preemption.is_nominee(pod.uid) or resolvable.any() else None


def _work_of(pod_filters: PodFilters) -> int:
    """Beyond that of a pod whose only filter is its fit."""
    pod, cluster, others = pod_filters.pod, pod_filters.cluster, len(pod_filters.filters) - 1
    if others <= 0 and pod.uid not in cluster.reservations.by_uid:
        return 0
    claims = len(pod.pvcs) + (len(pod.resource_claims) or pod_filters.devices is not None)
    return work_on_nodes(cluster) + _WORK_PER_FILTER * max(others, 0) + _WORK_PER_CLAIM * claims
