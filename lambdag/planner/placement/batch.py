"""Plans the pods that wait together: places them, improves the plan, and places what now fits.

Each priority is finished before the next begins, so no pod ever costs a higher one its place.
"""

from lambdag.cluster.state import Cluster
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.kernels.jit import Mask
from lambdag.planner import actions
from lambdag.planner.gangs.scheduler import GangScheduler
from lambdag.planner.placement.failures import FailureHandler
from lambdag.planner.placement.place_pod import PodPlacer
from lambdag.planner.placement.plan import BatchPlan
from lambdag.planner.placement.signature_cache import SignatureCache
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.queue import Queue, QueuedPod, SubQueue
from lambdag.scoring.profiles import Profiles

# How often a plan is improved, if each time lets another pod in.
MAX_ROUNDS = 3


class BatchScheduler:
    def __init__(
        self,
        filters: Filters,
        profiles: Profiles,
        queue: Queue,
        attempts: PodPlacer,
        refusals: FailureHandler,
        preemption: Preemption,
        gang_turns: GangScheduler,
    ) -> None:
        self._cluster: Cluster = filters.cluster
        self._filters = filters
        self._profiles = profiles
        self._queue = queue
        self._placer = attempts
        self._refusals = refusals
        self._preemption = preemption
        self._gang_turns = gang_turns

    def plan(self, limit: int, now: float, *, is_patient: bool) -> list[actions.Action]:
        planned: list[actions.Action] = []
        examined = self._preemption.search.nodes_examined
        # A search for victims is slow, so it ends the plan: events and writes must go on.
        while limit > 0 and self._preemption.search.nodes_examined == examined:
            if (first := self._queue.next_active()) is None:
                break
            if first.pod.gang is None:
                limit -= self._plan_priority(first.pod.priority, limit, now, planned, is_patient)
            else:
                for_gang = self._gang_turns.take(first.pod.gang, now, is_patient=is_patient)
                planned += for_gang
                limit -= len(for_gang)
        return planned

    def _plan_priority(
        self, priority: int, limit: int, now: float, planned: list[actions.Action], is_patient: bool
    ) -> int:
        """Returns how many pods had their turn."""
        plan, left_over, turns = BatchPlan(self._cluster, self._profiles), list[QueuedPod](), 0
        precedents = SignatureCache(self._filters, self._profiles, plan)
        has_company = limit > 1 and self._queue.size(SubQueue.ACTIVE) > 1
        while turns < limit and (queued := self._queue.next_active()):
            if queued.pod.priority != priority or queued.pod.gang is not None:
                break
            turns += 1
            if (
                is_patient
                and queued.pod.resource_claims
                and self._placer.awaits_claims(queued, now)
            ):
                self._placer.put_off(queued)
                continue
            planned += self._placer.begin(queued, now)
            if has_company and (seat := self._placer.book_by_precedent(queued, precedents)):
                plan.add(seat)
                continue
            pod_filters = self._filters.for_pod(queued.pod)
            if seat := self._placer.book(queued, pod_filters, now, plan if has_company else None):
                plan.add(seat)
            elif not plan.can_change:
                planned += self._announce(plan, now)
                planned += self._refusals.make_room(queued, pod_filters, now)
                return turns
            else:
                self._queue.set_aside(queued)
                left_over.append(queued)
                if (resolvable := self._preemptible_nodes(pod_filters)) is not None:
                    # Neither moves nor later pods may take the room that it would count on.
                    plan.closed = resolvable
                    break

        left_over = self._improve(plan, left_over, now)
        planned += self._announce(plan, now)
        for queued in left_over:
            pod_filters = self._filters.for_pod(queued.pod)
            if seat := self._placer.book(queued, pod_filters, now, None):
                planned += self._placer.announce(seat, now)
            else:
                planned += self._refusals.make_room(queued, pod_filters, now)
        return turns

    def _improve(self, plan: BatchPlan, left_over: list[QueuedPod], now: float) -> list[QueuedPod]:
        """Returns the pods that are still left over."""
        for rounds_left in reversed(range(MAX_ROUNDS)):
            seat_count = len(plan.seats)
            has_moved = plan.improve()
            if not (left_over and rounds_left):
                break
            if has_moved:
                left_over = self._book_what_fits(plan, left_over, now)
            waiting = [self._filters.for_pod(queued.pod) for queued in left_over]
            if waiting and plan.clear_room(waiting):
                left_over = self._book_what_fits(plan, left_over, now)
            elif len(plan.seats) == seat_count:
                break
        return left_over

    def _book_what_fits(
        self, plan: BatchPlan, entries: list[QueuedPod], now: float
    ) -> list[QueuedPod]:
        left_over = []
        for queued in entries:
            if seat := self._placer.book(queued, self._filters.for_pod(queued.pod), now, plan):
                plan.add(seat)
            else:
                left_over.append(queued)
        return left_over

    def _announce(self, plan: BatchPlan, now: float) -> list[actions.Action]:
        return [action for seat in plan.seats for action in self._placer.announce(seat, now)]

    def _preemptible_nodes(self, pod_filters: PodFilters) -> Mask | None:
        """None if the pod will neither preempt nor wait for its victims."""
        pod, preemption = pod_filters.pod, self._preemption
        if not (preemption.is_nominee(pod.uid) or preemption.search.may_search(pod)):
            return None
        resolvable = pod_filters.resolvable()
        return resolvable if preemption.is_nominee(pod.uid) or resolvable.any() else None
