"""Searches for the goals in `rebalance.automatic`, and has the plans run. Start here."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from lambdag.filters.pod_filters import Filters
from lambdag.model import catalog
from lambdag.model.gangs.spec import GangId
from lambdag.model.moves.plan import Goal, MovePlan
from lambdag.model.moves.progress import Progress
from lambdag.planner import actions, events
from lambdag.planner.gangs.unschedulable import UnschedulableGangs
from lambdag.planner.moves.automatic import freeing
from lambdag.planner.moves.automatic.budgets import MoveBudgets
from lambdag.planner.moves.automatic.limits import AutomaticProtections
from lambdag.planner.moves.automatic.opening import OpeningRoom
from lambdag.planner.moves.automatic.pace import Pace
from lambdag.planner.moves.automatic.pending import PendingPods, Waiters
from lambdag.planner.moves.automatic.storing import StoredHistory
from lambdag.planner.moves.running.runner import PlanRunner
from lambdag.planner.moves.search.request import MoveRequest
from lambdag.planner.moves.search.search import MoveSearch
from lambdag.planner.queue.queue import Queue, QueuedPod, SubQueue
from lambdag.planner.steps import Budget, Steps

_INTERVALS: dict[Goal, float] = {"pending": 5, "spare-gpu-nodes": 30, "empty-nodes": 30}
_WORK_PER_KIND = 30
_AVOID_SECONDS = 600
_CHANGES = (
    *(events.BoundPodSeen, events.BoundPodGone, events.BoundPodsListed),
    *(events.NodeSeen, events.NodeGone, events.NodesListed),
    *(events.ObjectSeen, events.ObjectsListed),
)


class AutomaticMoves:
    """One search runs at a time, in steps. Nothing happens until moves have been allowed."""

    def __init__(
        self,
        filters: Filters,
        queue: Queue,
        gangs: UnschedulableGangs,
        pending: PendingPods,
        search: MoveSearch,
        runner: PlanRunner,
    ) -> None:
        self._filters = filters
        self._queue = queue
        self._gangs = gangs
        self._pending = pending
        self._search = search
        self._runner = runner
        self._opening = OpeningRoom(filters)
        self.budgets = MoveBudgets(filters.cluster)
        self._stored = StoredHistory()
        self._paces = {goal: Pace(seconds) for goal, seconds in _INTERVALS.items()}
        self._steps: Steps[None] | None = None
        self._is_urgent = False  # Whether pods are put off for that search.
        self._work = 0  # Of that search.
        self._running: MovePlan | None = None  # The plan that we started, until it ends.
        self._running_id = ""
        self._avoided: dict[str, float] = {}  # The workloads of failed plans, and until when.
        self._webhook_is_serving = False
        self._now = -math.inf
        runner.on_end.append(self._note_end)

    def follow(self, event: events.Event, now: float) -> None:
        """Hear of an event before it is applied. Needed only while the config names goals."""
        self._now = now
        if isinstance(event, _CHANGES):
            self._opening.follow(event, now)
            self._note_change()
        elif isinstance(event, events.MovesAllowed):
            if event.webhook_is_serving != self._webhook_is_serving:
                self._note_change()
            self._webhook_is_serving = event.webhook_is_serving

    def see_history(self, event: events.HistoryRead | events.HistoryWritten, now: float) -> None:
        if isinstance(event, events.HistoryWritten):
            self._stored.note_written(event, now)
        else:
            self.budgets.history = self._stored.value = event.history
            self.budgets.forget_failures_of_other_goals()

    def reconfigure(self, now: float) -> None:
        """The config has changed. A plan for a goal that is gone stops."""
        self._now = now
        self._drop_search()
        self._note_change()
        self.budgets.forget_failures_of_other_goals()
        if "pending" in (goals := self.budgets.settings.automatic):
            placed = self._filters.cluster.placements.values()
            self._opening.see_all((pod for pod, _ in placed), now)
        else:
            self._pending.release(now)
        if self._running is not None and self._running.goal not in goals:
            self._runner.handle(events.PlanCancelled(self._running_id), now)

    def puts_off(self, members: Sequence[QueuedPod], now: float) -> bool:
        """Whether a pod or gang that fits nowhere must wait for a search, before it may preempt."""
        if "pending" not in self.budgets.settings.automatic or not self._may_make_room(now):
            return False
        return self._pending.puts_off(members, now)

    def holds_back(self, now: float) -> bool:
        """Whether the queue's head must wait a moment, for a more important pod's search."""
        return self._pending.holds_back(now)

    def next_deadline(self) -> float:
        if self._steps is not None:
            return -math.inf
        storing = self._stored.next_deadline(self.budgets.history)
        if not self.budgets.settings.automatic:
            return storing
        waited = self._pending.waiting_since() + self.budgets.settings.pending_wait_seconds
        urgent = self._pending.search_due_at(may_start=self._may_start)
        return min(storing, waited, urgent, *self._due_goals().values())

    def go_on(self, budget: Budget, now: float) -> list[actions.Action]:
        """Do a cycle's share of the work. No attempt may be suspended."""
        if self.budgets.settings.automatic:
            self._now = now
            self._release_overdue(now)
            self._choose_search(now)
            if self._steps is not None:
                left = budget.left
                if budget.spend_on(self._steps):
                    self._steps = None
                self._work += int(left - budget.left)
        return self._stored.take_due(self.budgets.history, now)

    @property
    def _is_on(self) -> bool:
        cluster = self._filters.cluster
        # A search that met a pod with devices would compile their kernels, and stall the loop.
        is_backed = any(each.is_anywhere for each in cluster.extended.backings.values())
        has_devices = is_backed or cluster.objects.of(catalog.RESOURCE_CLAIMS)
        lacks_kernels = has_devices and not cluster.inventory.has_kernels
        is_off = self.budgets.are_switched_off or self._stored.is_failing or lacks_kernels
        return self._runner.allowed is not None and not is_off

    @property
    def _may_start(self) -> bool:
        """The last plan must be in the stored history before the next takes over the journal."""
        return self._is_on and self._runner.is_idle and self._stored.value is self.budgets.history

    def _may_make_room(self, now: float) -> bool:
        is_paused = now < self._paces["pending"].paused_until
        return self._is_on and not is_paused and self._moves_left(now) > 0

    def _moves_left(self, now: float) -> int:
        running = len(self._running.moves) if self._running else 0
        return self.budgets.moves_left(self._runner.unix_time(now)) - running

    def _note_change(self) -> None:
        self._pending.generation += 1
        for pace in self._paces.values():
            pace.has_changed = True

    def _release_overdue(self, now: float) -> None:
        if self._pending.are_waiting:
            longest = self.budgets.settings.pending_wait_seconds
            self._pending.release(now, longest if self._may_make_room(now) else 0)

    def _due_goals(self) -> dict[Goal, float]:
        """When each goal needs a search, though no pod is put off. The first goes first."""
        if self._pending.are_waiting or not self._may_start:
            return {}
        goals: list[Goal] = ["pending"] if self._queue.size(SubQueue.UNSCHEDULABLE) else []
        # Pods that have yet to be placed may need the room that a plan would take.
        goals += () if self._queue.size(SubQueue.ACTIVE) else freeing.GOALS
        wanted = self.budgets.settings.automatic
        return {goal: self._paces[goal].due_at for goal in goals if goal in wanted}

    def _choose_search(self, now: float) -> None:
        """A search for pods that are put off takes the place of any other."""
        is_urgent = now >= self._pending.search_due_at(may_start=self._may_start)
        is_urgent = is_urgent or self.holds_back(now)
        if self._steps is not None and (self._is_urgent or not is_urgent):
            return
        self._drop_search()
        self._is_urgent, self._work = is_urgent, 0
        due = next((goal for goal, at in self._due_goals().items() if at <= now), None)
        if is_urgent or due == "pending":
            self._steps = self._make_room()
        elif due is not None:
            self._steps = self._free_nodes(due)

    def _drop_search(self) -> None:
        if self._steps is not None:
            self._steps.close()
            self._steps = None
            for pace in self._paces.values():
                pace.has_changed = True

    def _make_room(self) -> Steps[None]:
        """Search for the pods that are put off, and for the parked ones that are due or outrank."""
        pending, pace, may_start = self._pending, self._paces["pending"], self._may_start
        if is_for_all := may_start and self._now >= pace.due_at:
            pending.generation += pace.begin(self._now)
        generation, protections = pending.generation, self._protections()
        stuck_at = self._opening.next_stuck_at(self._now)
        waiters, moves = pending.put_off(may_start=may_start), self._moves_left(self._now)
        if may_start and moves > 0:
            above = -math.inf if is_for_all else min(q[0].pod.priority for q in waiters.values())
            waiters = yield from pending.with_parked(waiters, above)
        chosen, plan = pending.choose(waiters), MovePlan(goal="pending", clearings=())
        if waiting := (yield from self._lacking_room(chosen)):
            pods = [queued.pod for queued in waiting.values()]
            stuck = self._opening.stuck(self._now)
            request = MoveRequest(
                goal="pending",
                waiting=pods,
                max_moves=moves,
                stuck=stuck,
                counts_followers=False,
                is_suspendable=True,
            )
            found = yield from self._search.run(request, protections)
            plan = found.plan if found.plan.moves else plan

        pace.note_opening(self._when(protections.opens_at))
        pace.note_opening(stuck_at)
        if is_for_all:
            pace.end(self._work, self._now)
        planned = (waiting[each.uid] for part in plan.clearings for each in part.placements)
        # If one has left meanwhile, the others need a new plan.
        if is_current := all(map(pending.needs_room, planned)):
            is_started = may_start and self._start(plan)
            pending.answer(chosen, plan, generation, self._now, is_started=is_started)
        pace.has_changed |= not is_current or len(chosen) < len(waiters)

    def _lacking_room(self, chosen: Waiters) -> Steps[dict[str, QueuedPod]]:
        """By uid, the pods to search for. Some others are about to have room with no move."""
        lacking = dict[str, QueuedPod]()
        for kind, members in chosen.items():
            if not members or self._runner.give_way([members[0].pod], would_preempt=False):
                continue
            whole = self._gangs.lacking_room(kind) if isinstance(kind, GangId) else None
            if whole is None or not self._opening.lets_in(whole, self._now):
                lacking.update((queued.pod.uid, queued) for queued in members)
            yield _WORK_PER_KIND + len(members)
        return lacking

    def _free_nodes(self, goal: Goal) -> Steps[None]:
        pace, protections = self._paces[goal], self._protections()
        pace.begin(self._now)
        try:
            if request := freeing.request_for(goal, self._filters, self.budgets, protections):
                plan = (yield from self._search.run(request, protections)).plan
                if self._pending.are_waiting:  # They would have to wait for this plan.
                    pace.has_changed = True
                else:
                    self._start(
                        replace(plan, clearings=tuple(c for c in plan.clearings if c.moves))
                    )
        finally:  # A search that is dropped has taken time too.
            pace.note_opening(self._when(protections.opens_at))
            pace.end(self._work, self._now)

    def _protections(self) -> AutomaticProtections:
        allowed = self._runner.allowed
        assert allowed is not None
        return AutomaticProtections(
            self._filters.cluster,
            self._runner.unix_time(self._now),
            self.budgets,
            self._avoided,
            is_webhook_serving=allowed.webhook_is_serving,
        )

    def _start(self, plan: MovePlan) -> bool:
        if not (plan.moves and self._may_start):
            return False
        self._running = plan
        self._running_id = self._runner.start(plan, self._now)
        return True

    def _when(self, unix_time: float) -> float:
        """The planner's time for it. A little later, or rounding could make it come too soon."""
        return self._now + unix_time - self._runner.unix_time(self._now) + 0.001

    def _note_end(self, plan: MovePlan, progress: Progress) -> None:
        was_off = self.budgets.are_switched_off
        self.budgets.count(plan, progress)
        self._note_change()
        if self.budgets.are_switched_off and not was_off:
            self._stored.warning = (
                f"Automatic moves are off, since {self.budgets.history.failed_plans} plans in a row"
                f" have failed. The last: {progress.cause}. To switch them on again, change the"
                " list in rebalance.automatic, or raise rebalance.maxFailedPlans."
            )
        if self._running is None or not progress.automatic:
            return
        self._running, pace = None, self._paces[plan.goal]
        if progress.phase == "Succeeded" or progress.goal_is_gone:
            pace.note_success()
        elif pace.note_miss(self._now, was_refused=progress.phase == "Refused"):
            # Or the search would come to the same plan again.
            avoided = {key: at for key, at in self._avoided.items() if at > progress.ended_at}
            workloads = map(self.budgets.workload_moved_by, plan.moves)
            self._avoided = avoided | dict.fromkeys(workloads, progress.ended_at + _AVOID_SECONDS)
