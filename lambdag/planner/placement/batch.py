"""Plans the pods that wait together: places them, improves the plan, and places what now fits.

Each priority is finished before the next begins, so no pod ever costs a higher one its place.
"""

from lambdag.cluster.state import Cluster
from lambdag.filters.pod_filters import Assessment, Rules
from lambdag.kernels.jit import Mask
from lambdag.planner import actions
from lambdag.planner.gangs.scheduler import Turns
from lambdag.planner.placement.failures import Refusals
from lambdag.planner.placement.place_pod import Attempts
from lambdag.planner.placement.plan import Draft
from lambdag.planner.placement.signature_cache import Precedents
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.queue import Entry, Queue, Stage
from lambdag.scoring.profiles import Policy

# How often a plan is improved, if each time lets another pod in.
MAX_ROUNDS = 3


class Batches:
    def __init__(
        self,
        rules: Rules,
        policy: Policy,
        queue: Queue,
        attempts: Attempts,
        refusals: Refusals,
        preemption: Preemption,
        gang_turns: Turns,
    ) -> None:
        self._cluster: Cluster = rules.cluster
        self._rules = rules
        self._policy = policy
        self._queue = queue
        self._attempts = attempts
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
        draft, left_over, turns = Draft(self._cluster, self._policy), list[Entry](), 0
        precedents = Precedents(self._rules, self._policy, draft)
        has_company = limit > 1 and self._queue.size(Stage.ACTIVE) > 1
        while turns < limit and (entry := self._queue.next_active()):
            if entry.pod.priority != priority or entry.pod.gang is not None:
                break
            turns += 1
            if is_patient and entry.pod.device_claims and self._attempts.awaits_claims(entry, now):
                self._attempts.put_off(entry)
                continue
            planned += self._attempts.begin(entry, now)
            if has_company and (seat := self._attempts.book_by_precedent(entry, precedents)):
                draft.add(seat)
                continue
            assessment = self._rules.assess(entry.pod)
            if seat := self._attempts.book(entry, assessment, now, draft if has_company else None):
                draft.add(seat)
            elif not draft.can_change:
                planned += self._announce(draft, now)
                planned += self._refusals.make_room(entry, assessment, now)
                return turns
            else:
                self._queue.set_aside(entry)
                left_over.append(entry)
                if (curable := self._preemptible_nodes(assessment)) is not None:
                    # Neither moves nor later pods may take the room that it would count on.
                    draft.closed = curable
                    break

        left_over = self._improve(draft, left_over, now)
        planned += self._announce(draft, now)
        for entry in left_over:
            assessment = self._rules.assess(entry.pod)
            if seat := self._attempts.book(entry, assessment, now, None):
                planned += self._attempts.announce(seat, now)
            else:
                planned += self._refusals.make_room(entry, assessment, now)
        return turns

    def _improve(self, draft: Draft, left_over: list[Entry], now: float) -> list[Entry]:
        """Returns the pods that are still left over."""
        for rounds_left in reversed(range(MAX_ROUNDS)):
            seat_count = len(draft.seats)
            has_moved = draft.improve()
            if not (left_over and rounds_left):
                break
            if has_moved:
                left_over = self._book_what_fits(draft, left_over, now)
            waiting = [self._rules.assess(entry.pod) for entry in left_over]
            if waiting and draft.clear_room(waiting):
                left_over = self._book_what_fits(draft, left_over, now)
            elif len(draft.seats) == seat_count:
                break
        return left_over

    def _book_what_fits(self, draft: Draft, entries: list[Entry], now: float) -> list[Entry]:
        left_over = []
        for entry in entries:
            if seat := self._attempts.book(entry, self._rules.assess(entry.pod), now, draft):
                draft.add(seat)
            else:
                left_over.append(entry)
        return left_over

    def _announce(self, draft: Draft, now: float) -> list[actions.Action]:
        return [action for seat in draft.seats for action in self._attempts.announce(seat, now)]

    def _preemptible_nodes(self, assessment: Assessment) -> Mask | None:
        """None if the pod will neither preempt nor wait for its victims."""
        pod, preemption = assessment.pod, self._preemption
        if not (preemption.is_nominee(pod.uid) or preemption.search.may_search(pod)):
            return None
        curable = assessment.curable()
        return curable if preemption.is_nominee(pod.uid) or curable.any() else None
