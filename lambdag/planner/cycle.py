"""The scheduling cycle: what the planner does for each `Plan` event."""

import itertools
import math
from dataclasses import dataclass, field
from functools import partial

from lambdag.cluster.changes import Changed
from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import GangId
from lambdag.planner import actions, events
from lambdag.planner.attempt import Attempt
from lambdag.planner.binding.assume import AssumeCache
from lambdag.planner.binding.cycle import BindingCycle
from lambdag.planner.binding.prebind_results import PreBindResults
from lambdag.planner.gangs.followers.room import FollowerRoom
from lambdag.planner.gangs.inferred import InferredGangs
from lambdag.planner.gangs.scheduler import GangScheduler
from lambdag.planner.gangs.stale import StaleGangEviction
from lambdag.planner.gangs.unschedulable import UnschedulableGangs
from lambdag.planner.moves.automatic.automatic import AutomaticMoves
from lambdag.planner.moves.running.runner import PlanRunner
from lambdag.planner.placement.batch import BatchScheduler
from lambdag.planner.placement.overtaking import Overtaking
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.queue import Queue, SubQueue
from lambdag.planner.queue.waiting_list import WaitingList
from lambdag.planner.repeats import Repeats
from lambdag.planner.reserving.lone_pods import PodReserver
from lambdag.planner.reserving.turns import Turns
from lambdag.planner.steps import Budget, Steps, finish
from lambdag.planner.warnings import DevicePoolWarnings, HyperNodeWarnings, of_priority_classes

_OVERTAKING_SHARE = 0.25
_MOVES_SHARE = 0.5
# Scheduling goes on after this many passes over the waiting list, even if changes keep coming.
_PASSES_AMID_CHANGES = 3
_WORK_PER_NOMINEE = 30


@dataclass
class SchedulingCycle:
    """Start with `run`. Each step's details are in the part that it calls."""

    cluster: Cluster
    queue: Queue
    cache: AssumeCache
    waiting_list: WaitingList
    unschedulable_gangs: UnschedulableGangs
    reserver: PodReserver
    turns: Turns
    batches: BatchScheduler
    gangs: GangScheduler
    overtaking: Overtaking
    preemption: Preemption
    binding: BindingCycle
    prebind_results: PreBindResults
    stale_gangs: StaleGangEviction
    inferred_gangs: InferredGangs
    followers: FollowerRoom
    hypernode_warnings: HyperNodeWarnings
    pool_warnings: DevicePoolWarnings
    repeats: Repeats
    moves: PlanRunner
    automatic: AutomaticMoves
    _had_nodes: bool = False
    # What the waiting list has yet to hear of. It hears nothing while an attempt is suspended.
    _unheard: Changed = field(default_factory=lambda: Changed(set(), set()))
    # At most one of these two is suspended.
    _waking: Steps[None] | None = None
    _attempt: Attempt | None = None
    _is_behind: bool = False  # Whether the last cycle left work undone.
    _planned: list[actions.Action] = field(default_factory=list)
    _budget: Budget = field(default_factory=lambda: Budget(0))
    _now: float = -math.inf

    def run(self, plan: events.Plan, now: float) -> list[actions.Action]:
        self._budget = budget = _budget_of(plan)
        self._now = now
        if self.cluster.topology.has_source:
            self.cluster.expected_gangs.advance(now)
        # 1. Keep room on new nodes for their DaemonSets' pods, and take up unfinished evictions.
        self.cache.daemons.review(now)
        self._planned += self.cache.evictions.take_due(now)
        # 2. Take a plan of moves a step on, bind the pods whose claims are ready, and hold room for
        # the pods that will follow a gang's first members.
        if self._attempt is None:
            self._planned += self.moves.take_due(_budget_of(plan), now)
        opened_rows = self._note_changes()
        if self._attempt is None and (review := self.followers.review(now)):
            self._go_on(review, _budget_of(plan))
        # 3. If there is more work than one cycle can do, let pods that cannot harm it go first.
        if self._is_behind and not plan.skips_backoff:
            self._overtake(Budget(plan.work * _OVERTAKING_SHARE))
        if self._attempt is not None:
            # 4. Go on with the attempt that outlasted the last cycle.
            self._yield_to_urgent_pods(self._attempt, opened_rows)
            self._go_on(self._attempt, budget)
        elif self._wake_up(budget):
            # 5. Queue the pods that a change helps, and those whose pause or backoff has ended.
            self._planned += self.repeats.take_due(now)
            self.inferred_gangs.timers.wake_due(now)
            self.gangs.lone_leaders.timers.wake_due(now)
            self.queue.activate_due(now, backoffs_until=math.inf if plan.skips_backoff else now)
            # 6. Report broken HyperNodes and device pools, and PodGroups whose class is ignored.
            self._planned += self.hypernode_warnings.review(now) + self.pool_warnings.review()
            self._planned += of_priority_classes(self.cluster, self.queue)
            # 7. Search for automatic moves. Then filter, score and assume, in order of priority.
            # What fits nowhere waits for that search, and then may preempt.
            self._planned += self.automatic.go_on(Budget(plan.work * _MOVES_SHARE), now)
            self._planned += self.moves.take_due(budget, now)  # A new plan holds its room at once.
            self._schedule(plan)
        self._is_behind = self._has_unfinished_work() or self.queue.size(SubQueue.ACTIVE) > 0
        # 8. Evict the gangs that have stayed below their minimum for too long.
        planned, self._planned = self._planned + self.stale_gangs.take_due(now), []
        # 9. Ask after the bound pods that the informer has not shown.
        return planned + [actions.Verify(pod) for pod in self.cache.take_unconfirmed(now)]

    def next_deadline(self) -> float:
        """When `run` next has work to do. Any event can bring this forward."""
        if self.cluster.changes or any(self._unheard) or self._has_unfinished_work():
            return -math.inf
        of_pods = self.queue, self.cache, self.cache.daemons, self.cache.evictions, self.repeats
        others = self.stale_gangs, self.hypernode_warnings, self.automatic
        of_jobs = self.inferred_gangs.timers, self.followers, self.gangs.lone_leaders.timers
        of_room = self.moves, self.reserver, self.turns
        return min(each.next_deadline() for each in (*of_pods, *others, *of_jobs, *of_room))

    def end_attempt(self) -> None:
        """Cancel a suspended attempt, or else finish it. The next cycle returns its actions."""
        if self._attempt is not None:
            self._attempt.cancel()
            self._go_on(self._attempt, Budget(math.inf))

    def _has_unfinished_work(self) -> bool:
        return bool(self._attempt or self._waking or self.binding.permits or self._planned)

    def _note_changes(self) -> set[int]:
        """Act on what has changed, but for the waiting list. Returns the rows that have opened."""
        changed = self.cluster.changes.take()
        self.cache.prebind.collisions.note_opened(changed.opened_rows)
        self._planned += self.prebind_results.wake_claimants(changed.keys)
        self._planned += self.binding.review(changed.keys, self._budget, self._now)
        for key in changed.keys:
            if isinstance(key, GangId):
                self.stale_gangs.note(key, self._now)
                self.inferred_gangs.note(key)
        self.followers.note(changed)
        self._unheard.update(changed)
        return changed.opened_rows

    def _overtake(self, budget: Budget) -> None:
        if self._attempt is not None and self._attempt.head.pod.is_follower:
            return  # Any pod could take the room that is about to be held.
        head, but = self.queue.next_active(), None
        if head and head.pod.gang is None and not (self._attempt or self._waking):
            but = None if self.automatic.holds_back(self._now) else head.pod.namespace
        self._planned += self.overtaking.take_turns(budget, self._attempt, self._now, but=but)
        if self.cluster.changes:
            self._note_changes()

    def _wake_up(self, budget: Budget) -> bool:
        """Go on waking the pods that the changes help. True once that is done."""
        self.unschedulable_gangs.forget_bounds()
        self._waking = self._waking or self._follow_changes()
        if budget.spend_on(self._waking):
            self._waking = None
        return self._waking is None

    def _follow_changes(self) -> Steps[None]:
        for passes in itertools.count(1):
            changed, self._unheard = self._unheard, Changed(set(), set())
            self._reserve(changed)
            yield from self._wake(changed)
            if self.cluster.changes:  # Giving up a pod frees room, which others must hear of first.
                self._note_changes()
            elif not any(self._unheard) or passes >= _PASSES_AMID_CHANGES:
                return

    def _reserve(self, changed: Changed) -> None:
        """Bring the reservations of those that have waited long up to date, and start the next."""
        self.turns.expire(self._now)
        self.reserver.review(changed, self._now)
        self.unschedulable_gangs.review(changed, self._now)
        self.turns.give(changed, self._now)
        self.reserver.follow_nodes(self._now)  # A higher priority may have reserved a pod's node.

    def _wake(self, changed: Changed) -> Steps[None]:
        yield from self.waiting_list.wake(changed, self.queue)
        # The waiting list counts reserved room as taken, so nominees hear of their nodes here.
        for nominee in self.cache.nominator.nominees_on(changed.opened_rows):
            if nominee.gang is None and (queued := self.queue.entries.get(nominee.uid)):
                if self.preemption.is_done_waiting(queued.pod):
                    self.queue.wake(nominee.uid, at_once=True)
                yield _WORK_PER_NOMINEE
        had_nodes, self._had_nodes = self._had_nodes, self.cluster.table.node_count > 0
        if self._had_nodes and not had_nodes:  # "No nodes" is no longer anyone's reason.
            for uid in self.queue.parked():
                self.queue.wake(uid, at_once=self.preemption.is_nominee(uid))
                yield 1

    def _schedule(self, plan: events.Plan) -> None:
        """Attempt pods, with a budget of their own: a small batch would pack badly."""
        budget = _budget_of(plan)
        now, limit, search = self._now, plan.limit, self.preemption.search
        # A new pod may wait a moment for its claims or its gang, unless the clock stands still.
        examined, may_wait = search.nodes_examined, not plan.skips_backoff
        # A search for victims ends the cycle, so that they can begin to leave.
        while limit > 0 and not budget.is_spent and search.nodes_examined == examined:
            if (head := self.queue.next_active()) is None or self.automatic.holds_back(now):
                break
            if review := self.followers.review(now):
                self._go_on(review, budget)
            elif (gang := head.pod.gang) is None:
                batch = self.batches.schedule(
                    head.pod.priority, limit, budget, now, may_wait=may_wait
                )
                self._planned += batch.planned
                limit -= batch.size
                if batch.unfinished is not None:
                    self._go_on(batch.unfinished, budget)
            else:
                self.stale_gangs.note(gang, now)
                work = partial(self.gangs.schedule, gang, now=now, may_wait=may_wait)
                limit -= self._go_on(Attempt(self.cluster, self.queue, head, work), budget)

    def _go_on(self, attempt: Attempt, budget: Budget) -> int:
        """Work on the attempt, and keep it if it has not ended. Returns the number of actions."""
        self._attempt = None if attempt.go_on(budget, self._now) else attempt
        planned, attempt.planned = attempt.planned, []
        self._planned += planned
        return len(planned)

    def _yield_to_urgent_pods(self, attempt: Attempt, opened: set[int]) -> None:
        """Cancel it for a more important pod. Only once, or a stream of them would starve it."""
        if attempt.head.has_yielded or attempt.is_decided:
            return
        head = self.queue.next_active()
        is_outranked = head is not None and head.pod.priority > attempt.priority
        if not is_outranked and opened and attempt.transaction is not None:
            self.unschedulable_gangs.forget_bounds()
            is_outranked = finish(self.waiting_list.may_wake_above(attempt.priority, opened))
        if is_outranked:
            attempt.head.has_yielded = True
            attempt.cancel()


def _budget_of(plan: events.Plan) -> Budget:
    return Budget(math.inf if plan.skips_backoff else plan.work)
