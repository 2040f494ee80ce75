"""Takes plans in, and runs one at a time."""

import math
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from lambdag.model.moves.plan import MovePlan
from lambdag.model.moves.progress import Progress
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events
from lambdag.planner.moves.running.journal import Journal
from lambdag.planner.moves.running.parts import Parts
from lambdag.planner.moves.running.run import Run
from lambdag.planner.moves.running.taints import MoveTaints
from lambdag.planner.steps import Budget

MoveEvent = (
    events.MovesAllowed
    | events.PlanSubmitted
    | events.PlanCancelled
    | events.EvictionAnswered
    | events.ProgressWritten
)
_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_BETWEEN_LOOKS_AT_TAINTS = 2.0


class PlanRunner:
    """The plans of users and of automatic moves take the same path through here."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        # Each is told once of every plan that has ended, also under an earlier leader.
        self.on_end: list[Callable[[MovePlan, Progress], None]] = []
        self.allowed: events.MovesAllowed | None = None
        self._taints = MoveTaints(parts)
        self._run: Run | None = None
        self._known_ids: set[str] = set()
        self._submitted: dict[str, events.PlanSubmitted] = {}
        self._cancelled_ids: set[str] = set()  # Of those that are submitted.
        self._ended: dict[str, Journal] = {}  # By id, until the last write has its outcome.
        self._due_at = math.inf

    @property
    def is_idle(self) -> bool:
        """Whether `start` may be called: moves are allowed, and no plan runs."""
        return self.allowed is not None and not (self._run or self._submitted or self._ended)

    def unix_time(self, now: float) -> float:
        """It is known once moves are allowed."""
        return now + self._parts.unix_offset

    def start(self, plan: MovePlan, now: float) -> str:
        """Take on an automatic plan, and return its id. Its `created_at` may be empty.

        Its waiting pods must be in the queue, and not in an attempt. From this call on they are
        neither attempted nor do they preempt. If the plan is refused or stops, they are retried.
        """
        assert self.is_idle
        self._parts.now, self._due_at = now, -math.inf
        number = int(self.unix_time(now) * 1000)
        while (plan_id := f"auto-{number}") in self._known_ids:
            number += 1
        self._known_ids.add(plan_id)
        journal = Progress(id=plan_id, automatic=True, started_at=int(self.unix_time(now)))
        self._run = Run(self._parts, self._taints, plan, journal, resumes=False)
        self._run.steer_waiting_pods()
        return plan_id

    def handle(self, event: MoveEvent, now: float) -> None:
        parts, run = self._parts, self._run
        parts.now = now
        match event:
            case events.MovesAllowed():
                if self.allowed is None:
                    self._see_nodes(parts.cluster.table.nodes)
                self.allowed, parts.unix_offset = event, event.unix_time - now
                parts.webhook_is_serving = event.webhook_is_serving
            case events.PlanSubmitted() if event.id not in self._known_ids:
                self._known_ids.add(event.id)
                if event.progress is not None and event.progress.has_ended:
                    self._announce_end(event.plan, event.progress)
                else:
                    self._submitted[event.id] = event
            case events.PlanCancelled() if event.id in self._submitted:
                self._cancelled_ids.add(event.id)
            case events.PlanCancelled() if run and run.progress.id == event.id:
                run.stop("it was cancelled", cancelled=True)
            case events.EvictionAnswered() if run and run.progress.id == event.evict.plan_id:
                run.note_answer(event)
            case events.ProgressWritten():
                plan_id = event.write.progress.id
                is_running = run and run.progress.id == plan_id
                if journal := run.journal if run and is_running else self._ended.get(plan_id):
                    journal.note_outcome(event, now)
        if self.allowed is not None and self._has_work():
            self._due_at = -math.inf

    def follow(self, event: events.Event, now: float) -> None:
        """Take note of any event, before the state does. Call it only once moves are allowed."""
        if isinstance(event, events.NodeSeen | events.NodesListed):
            self._parts.now = now
            self._see_nodes([event.node] if isinstance(event, events.NodeSeen) else event.nodes)
        if self._due_at == math.inf:
            return
        self._parts.now = now
        match event:
            case events.PendingPodSeen(pod) | events.BoundPodSeen(pod):
                self._see_pods([pod])
            case events.PendingPodsListed(pods) | events.BoundPodsListed(pods):
                self._see_pods(pods)
            case events.UnboundPodSeen(pod):
                self._see_foreign_pods([pod])
            case events.UnboundPodsListed(pods):
                self._taints.foreign_pods.clear()
                self._see_foreign_pods(pods)
            case events.BoundPodGone(uid) | events.PendingPodGone(uid):
                self._taints.foreign_pods.pop(uid, None)
                if self._run is not None and self._run.concerns(uid):
                    self._due_at = -math.inf

    def next_deadline(self) -> float:
        return self._due_at

    def take_due(self, budget: Budget, now: float) -> Sequence[actions.Action]:
        """Take the plan that runs as far as it can go. No trial may be suspended."""
        if now < self._due_at or self.allowed is None:
            return ()
        parts = self._parts
        parts.now = now
        self._ended = {key: each for key, each in self._ended.items() if not each.is_settled}
        self._take_submitted()
        if (run := self._run) is None:
            self._taints.review()
        else:
            run.advance(budget, self.allowed.cluster_uid)
            if run.progress.has_ended:
                self._end(run)
            else:
                parts.planned += run.journal.take_due(now)
        for journal in self._ended.values():
            parts.planned += journal.take_due(now)
        if not self._has_work():
            self._due_at = math.inf
            self._taints.foreign_pods.clear()
        else:
            is_quiet = self._run is None and self._taints.is_settled()
            pause = _SECONDS_BETWEEN_LOOKS_AT_TAINTS if is_quiet else _SECONDS_BETWEEN_LOOKS
            self._due_at = now + pause
        planned, parts.planned = parts.planned, []
        return planned

    def eviction_holds(self, evict: actions.Evict) -> bool:
        """Whether an eviction is still wanted, allowed and enough."""
        run = self._run
        return run is not None and run.progress.id == evict.plan_id and run.eviction_holds(evict)

    def give_way(self, pods: Sequence[Pod], would_preempt: bool) -> bool:
        """Whether a move taint is lifted for these pods, which then must not preempt."""
        if self._due_at == math.inf or not self._taints.give_way(pods, would_preempt):
            return False
        self._due_at = -math.inf
        return True

    def _has_work(self) -> bool:
        return bool(self._run or self._submitted or self._ended or self._taints)

    def _see_nodes(self, nodes: Sequence[Node | None]) -> None:
        for node in filter(None, nodes):
            if self._taints.see(node):
                self._due_at = -math.inf

    def _see_foreign_pods(self, unbound: Sequence[Pod]) -> None:
        """Ours count once they reach the queue, which another watch fills."""
        names = self._parts.cluster.config.scheduler_names
        self._see_pods([pod for pod in unbound if pod.scheduler_name not in names])

    def _see_pods(self, pods: Sequence[Pod]) -> None:
        for pod in pods:
            self._taints.see_pod(pod)
            if self._run is not None and self._run.see(pod):
                self._due_at = -math.inf

    def _take_submitted(self) -> None:
        # A plan that has begun goes first.
        for each in sorted(self._submitted.values(), key=lambda each: each.progress is None):
            now = int(self._parts.unix_time)
            progress = each.progress or Progress(id=each.id, started_at=now)
            progress = replace(progress, id=each.id)
            if self._run is not None:
                cause = f"another plan is running: {self._run.progress.id}"
                phase = "Stopped" if each.progress else "Refused"
                journal = self._ended[each.id] = Journal(each.plan, each.progress)
                journal.wanted = replace(progress, phase=phase, cause=cause, ended_at=now)
                self._announce_end(each.plan, journal.wanted)
            elif self._ended:  # A successor must never find two journals that say Running.
                return
            else:
                resumes = each.progress is not None
                self._run = Run(self._parts, self._taints, each.plan, progress, resumes=resumes)
                if each.id in self._cancelled_ids:
                    self._run.stop("it was cancelled", cancelled=True)
            del self._submitted[each.id]
            self._cancelled_ids.discard(each.id)

    def _end(self, run: Run) -> None:
        self._run, self._ended[run.progress.id] = None, run.journal
        self._parts.filters.past_move_taint.clear()
        self._announce_end(run.plan, run.progress)

    def _announce_end(self, plan: MovePlan, progress: Progress) -> None:
        for listener in self.on_end:
            listener(plan, progress)
