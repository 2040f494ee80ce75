"""Keeps a plan's pods from being scheduled as others are, and binds them to their held room."""

from collections.abc import Sequence

from lambdag.cluster.transaction import Assignment, Transaction
from lambdag.model.gangs.spec import GangNotReady
from lambdag.model.moves.plan import PlannedPlacement
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.planner import actions
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.moves.replay import PlanRefused, place_all
from lambdag.planner.moves.running.parts import Parts
from lambdag.planner.moves.running.room import HeldRoom
from lambdag.planner.moves.running.turns import Arrival, Stage, Turn
from lambdag.planner.queue.queue import FIRST_BACKOFF, QueuedPod
from lambdag.planner.steps import finish

_RETRY_SECONDS = 0.2
_REWRITE_SECONDS = 2.0
PODS_CHECKED_PER_SECOND = 100
# Informers lag behind each other, so room can seem lost for a moment.
LOST_SECONDS = 3.0


class Landing:
    """The queue keeps these pods apart, so no batch, gang search or preemption sees them."""

    def __init__(self, parts: Parts, room: HeldRoom) -> None:
        self._parts = parts
        self._cluster = parts.cluster
        self._queue = parts.queue
        self._room = room

    def steer(self, uid: str) -> None:
        """From now on only the plan places this pod. It need not have been offered yet."""
        self._queue.steer(uid)
        self._parts.filters.past_move_taint.add(uid)

    def adopt(self, uid: str) -> None:
        """End the nomination in a steered pod's status or our records. Its hold replaces that."""
        if (queued := self._queue.entries.get(uid)) is not None:
            queued.attempts = max(queued.attempts, 1)  # So that its status is no longer followed.
            self._parts.nominator.end(uid)

    def release(self, uid: str) -> None:
        """Let the pod be scheduled as any other. Its next failure clears its nomination."""
        self._queue.stop_steering(uid)
        if uid not in self._cluster.placements:  # The check before its Binding is yet to come.
            self._parts.filters.past_move_taint.discard(uid)

    def nominate(self, arrival: Arrival, message: str) -> None:
        """Say in its status why the pod waits. Autoscalers buy nothing for a nominee."""
        queued, now = self._queue.entries.get(arrival.uid), self._parts.now
        if queued is None or queued.pod.gates or now < arrival.told_at + _REWRITE_SECONDS:
            return
        failure = SchedulingFailure(actions.UNSCHEDULABLE, message, arrival.node_name)
        if (is_news := queued.note_failure(failure, now)) or failure != queued.pod.failure:
            arrival.told_at = now
            self._parts.planned.append(actions.MarkUnschedulable(queued.pod, failure, is_news))

    def try_to_bind(self, turn: Turn[Arrival], reason: str) -> int:
        """Assume the turn's pods, if all are here and fit. Returns the number of pods tried.

        Raises `PlanRefused` if they would not fit even once the victims have gone.
        """
        now, entries = self._parts.now, self._queue.entries
        arrivals = [each for each in turn.open() if each.uid not in self._cluster.placements]
        if now < turn.retry_at or not (arrivals and all(each.uid in entries for each in arrivals)):
            return 0
        if now < turn.check_at and self.awaits_victims(turn):
            return 0
        pods = [entries[each.uid].pod for each in arrivals]
        turn.retry_at = now + _RETRY_SECONDS
        if not self._are_ready(pods):
            return len(pods)
        try:
            assignments = self._place(turn, arrivals, pods, once_victims_are_gone=False)
        except PlanRefused:
            self._check_room(turn, arrivals, pods)
        else:
            self._bind(arrivals, assignments, reason)
            turn.retry_at = now + FIRST_BACKOFF  # In case a write fails.
            turn.end_waits("lost room")
        return len(pods)

    def awaits_victims(self, turn: Turn[Arrival]) -> bool:
        nodes = {each.node_name for each in turn.open()}
        return any(each.move.source in nodes for each in self._room.leaving(turn.number + 1))

    def other_room(self, stage: Stage, first_turn: int) -> list[Assignment] | None:
        """Where the stage's waiting pods fit today, without its moves from this turn on."""
        pods = [pod for each in stage.waiting.open() if (pod := self._room.waiting_pod(each))]
        if not pods or len(pods) < len(stage.waiting.open()) or not self._are_ready(pods):
            return None
        if self._room.is_needed_later(stage, first_turn):
            return None
        parts = self._parts
        with self._room.trial(pods, None, first_turn, stage.waiting.number + 1) as trial:
            if pods[0].gang is None:
                pod_filters = parts.filters.for_pod(pod := pods[0])
                if not (feasible := pod_filters.feasible()).any():
                    return None
                context = parts.profiles.context(pod, pod_filters.devices)
                row = parts.profiles.pipeline(pod).best(context, feasible).row
                return [trial.assign(pod_filters, row)]
            try:
                whole = trial.gang_tree(pods).whole
            except GangNotReady:
                return None
            transaction = trial.transaction
            placer = GangPlacer(parts.filters, parts.profiles, transaction, self._queue.entries)
            if placer.bound().may_fit(whole):
                finish(DomainSearch(placer, len(pods)).place(whole))
            found = list(transaction.assignments.values())
            return found if len(found) == len(pods) else None

    def redirect(self, turn: Turn[Arrival], assignments: list[Assignment]) -> None:
        """Give the waiting pods the room that `other_room` has found."""
        by_uid = {each.uid: each for each in turn.arrivals}
        for arrival in turn.open():
            self._room.release(arrival)
        for each in assignments:
            arrival = by_uid[each.pod.uid] = by_uid.pop(each.pod.uid)  # The order can matter.
            arrival.node_name = self._cluster.table.names[each.row]
            self._room.hold(arrival, each, each.pod.priority)
        turn.arrivals, turn.is_redirected = tuple(by_uid.values()), True
        turn.retry_at = turn.check_at = self._parts.now
        turn.end_waits()

    def _are_ready(self, pods: list[Pod]) -> bool:
        """False while they wait for a gate, a claim or other members, which no room can help."""
        if uncleared := list(filter(self._parts.leftovers.has_any, pods)):
            for pod in uncleared:  # In case a write has failed.
                self._parts.leftovers.note(pod)
            return False
        for_pod, needs_devices = self._parts.filters.for_pod, self._cluster.needs_devices
        if any(p.gates or ((p.pvcs or needs_devices(p)) and for_pod(p).cause) for p in pods):
            return False
        if pods[0].gang is None:
            return True
        gang = self._cluster.gangs[pods[0].gang]
        try:
            return not gang.spec(members := gang.placed() + pods).lack(members + gang.succeeded())
        except GangNotReady:
            return False

    def _place(
        self,
        turn: Turn[Arrival],
        arrivals: Sequence[Arrival],
        pods: list[Pod],
        *,
        once_victims_are_gone: bool,
    ) -> list[Assignment]:
        places = [
            PlannedPlacement(pod.key, each.node_name, pod.uid)
            for each, pod in zip(arrivals, pods, strict=True)
        ]
        with self._room.trial(pods, [each.node for each in places], turn.number) as trial:
            if once_victims_are_gone:
                self._room.remove_leaving(trial)
            place_all(trial, places, {pod.uid: pod for pod in pods})
            return [change.assignment for change in trial.changes]

    def _check_room(self, turn: Turn[Arrival], arrivals: list[Arrival], pods: list[Pod]) -> None:
        now = self._parts.now
        turn.check_at = now + max(1, len(pods) / PODS_CHECKED_PER_SECOND)
        # Under an affinity or a spread constraint, pods must be bound in turn.
        has_rules = any(pod.inter_pod.hard_matches for pod in pods)
        try:
            if not (has_rules and self._room.has_holds_before(turn.number)):
                self._place(turn, arrivals, pods, once_victims_are_gone=True)
        except PlanRefused:
            if turn.waited("lost room", now) >= LOST_SECONDS:
                raise
        else:
            turn.end_waits("lost room")

    def _bind(self, arrivals: list[Arrival], assignments: list[Assignment], reason: str) -> None:
        parts, now = self._parts, self._parts.now
        members: list[QueuedPod] = [self._queue.entries[each.uid] for each in arrivals]
        for arrival, queued in zip(arrivals, members, strict=True):
            self.adopt(arrival.uid)
            self._room.fill(arrival)
            queued.reason = reason
        with Transaction(self._cluster) as transaction:
            for assignment in assignments:
                transaction.place(assignment)
            if (gang := members[0].pod.gang) is None:
                transaction.commit()
                parts.planned += parts.binding.start(members[0], assignments[0], now)
            else:
                uids = [each.uid for each in arrivals]
                start = parts.binding.start_gang(gang, uids, transaction, reason, now)
                parts.planned += finish(start)
                transaction.commit()
