"""Sends a plan's evictions in order, each once it has been checked against today's cluster."""

import math
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from lambdag.model.moves.plan import MovePlan
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events, holds
from lambdag.planner.moves.protections import marks
from lambdag.planner.moves.replay import PlanRefused, move_all, replay
from lambdag.planner.moves.running.journal import Journal
from lambdag.planner.moves.running.landing import LOST_SECONDS, Landing
from lambdag.planner.moves.running.parts import Parts
from lambdag.planner.moves.running.replacements import Replacements, identity_of
from lambdag.planner.moves.running.room import HeldRoom
from lambdag.planner.moves.running.taints import MoveTaints
from lambdag.planner.moves.running.turns import Replacement, Stage, Turn
from lambdag.planner.steps import finish

# For how long each kind of obstacle may last, once the earlier turns are over.
_PATIENCE = {
    "earlier moves": math.inf,
    "draining": 300.0,
    "budget": 120.0,
    "eviction": 120.0,
    "writes": 60.0,
    "protection": 20.0,  # A controller's status lags behind its pods.
    "room": LOST_SECONDS,
}
_RETRY_SECONDS = 2.0
_RECHECK_SECONDS = 0.5
# The rest of a clearing is checked before each eviction. A larger one is checked less often.
_PODS_CHECKED_PER_TURN = 64


class _Obstacle(NamedTuple):
    kind: str  # A key of `_PATIENCE`.
    cause: str


class Evictions:
    """One turn is evicted at a time. The next follows as soon as the API server has agreed."""

    def __init__(
        self,
        parts: Parts,
        plan_id: str,
        journal: Journal,
        stages: list[Stage],
        room: HeldRoom,
        landing: Landing,
        replacements: Replacements,
        taints: MoveTaints,
    ) -> None:
        self._parts = parts
        self._cluster = parts.cluster
        self._plan_id = plan_id
        self._plan: MovePlan = journal.plan
        self._journal = journal
        self._room = room
        self._landing = landing
        self._replacements = replacements
        self._taints = taints
        self._turns = [(stage, turn) for stage in stages for turn in stage.moves][::-1]
        self._sent: dict[str, Replacement] = {}  # By the victim's uid.
        self._is_cleared = False  # The next turn has passed, and waits only for the journal.
        self._is_committed = False  # One of its evictions has passed the check before its write.
        self._retry_at = -math.inf
        self._refusal: _Obstacle | None = None

    def next_turn(self) -> float:
        """The number of the first turn that has a pod to evict."""
        while self._turns and not _unevicted(self._turns[-1][1]):
            self._turns.pop()
            self._is_cleared = self._is_committed = False
            self._retry_at, self._refusal = -math.inf, None
        return self._turns[-1][1].number if self._turns else math.inf

    def advance(self) -> None:
        """Take the next turn a step on. Raises `PlanRefused` if it has waited for too long."""
        if self.next_turn() == math.inf or self._sent or self._parts.now < self._retry_at:
            return
        stage, turn = self._turns[-1]
        if self._refusal is not None:
            refusal, self._refusal = self._refusal, None
            self._wait(turn, refusal)
        if _has_begun(turn):
            if why := next(filter(None, map(self._why_left_behind, _unevicted(turn))), None):
                raise PlanRefused(why)
        elif not self._is_cleared:
            if (obstacle := self._obstacle(stage, turn)) is not None:
                self._wait(turn, obstacle)
                return
            if self._is_thorough(stage, turn) and self.skip_if_needless(stage):
                return
            turn.end_waits(*(_PATIENCE.keys() - {"eviction"}))
            self._is_cleared = True
        for move in _unevicted(turn):
            self._announce(move)
        stored = self._journal.stored
        if stored and all(stored.moves[m.index].state == "Evicting" for m in _unevicted(turn)):
            self._send(stage, turn)

    def skip_if_needless(self, stage: Stage) -> bool:
        """If the stage's waiting pods fit without the moves that are left, give them that room."""
        left = [turn for turn in stage.moves if _unevicted(turn)]
        if any(move.may_be_evicted for turn in left for move in turn.arrivals):
            return False
        first = left[0] if left else stage.waiting
        if (assignments := self._landing.other_room(stage, first.number)) is None:
            return False
        for move in (move for turn in left for move in _unevicted(turn)):
            self._replacements.skip(move, "room has opened without this move")
        self._landing.redirect(stage.waiting, assignments)
        return True

    def holds(self, evict: actions.Evict) -> bool:
        """The check just before an eviction's write."""
        move = self._sent.get(evict.pod.uid)
        if move is None or not move.awaits_eviction:
            return False
        stage, turn = self._turns[-1]
        if not (self._is_committed or _has_begun(turn)):
            self._is_committed = (
                stage.is_open
                and self._unready(stage, turn) is None
                and self._stale(stage, turn) is None
                and not (
                    self._is_thorough(stage, turn) and self._landing.other_room(stage, turn.number)
                )
            )
        return self._is_committed or _has_begun(turn)

    def note_answer(self, answer: events.EvictionAnswered) -> None:
        if (move := self._sent.pop(answer.evict.pod.uid, None)) is None:
            return
        move.is_sent, outcome = False, answer.outcome
        if not self._sent:
            self._is_committed = False
        if not move.awaits_eviction:
            return
        if outcome == "evicted" or (outcome == "gone" and (move.uid or move.is_in_doubt)):
            self._replacements.note_evicted(move)
            return
        if outcome == "gone":
            self._replacements.skip(move, "the pod left by itself")
            return
        # The API server would have accepted the eviction of a pod that is terminating.
        move.is_in_doubt = outcome == "unknown" or (move.is_in_doubt and outcome != "later")
        self._replacements.note_spared(move)
        cause = f"pod {move.key} could not be evicted: {answer.error or 'its last check failed'}"
        if outcome == "refused":
            self._replacements.failure = self._replacements.failure or cause
        self._refusal = _Obstacle("eviction", cause)
        self._retry_at = self._parts.now + (
            _RECHECK_SECONDS if outcome == "unsent" else _RETRY_SECONDS
        )

    def _why_left_behind(self, move: Replacement) -> str | None:
        """A gang that has lost a member fails the protections, so only its marks are read."""
        pod = self._cluster.placements[move.planned_uid].pod
        if pod.gang is None or str(pod.gang) != move.move.gang or not marks.is_movable(pod):
            return f"pod {pod.key} is no movable member of gang {move.move.gang}"
        why = marks.why_pod_stays(pod, self._parts.unix_time)
        return why and f"pod {pod.key} {why}"

    def _wait(self, turn: Turn[Replacement], obstacle: _Obstacle) -> None:
        now = self._parts.now
        # Every plan waits a moment for its own writes, which is no news.
        if obstacle.kind != "writes" or turn.waited("a word on writes", now) >= LOST_SECONDS:
            for move in _unevicted(turn):
                move.record(note=obstacle.cause)
        in_flight = (each for each in self._replacements.moves if each.is_in_flight)
        # Earlier turns can spend a budget or break a rule for a while, and have their own timeouts.
        if self._room.has_holds_before(turn.number) or any(
            m not in turn.arrivals for m in in_flight
        ):
            turn.end_waits()
        elif turn.waited(obstacle.kind, now) >= _PATIENCE[obstacle.kind]:
            raise PlanRefused(obstacle.cause)
        if obstacle.kind in ("protection", "room"):  # Those checks are the costly ones.
            self._retry_at = now + _RECHECK_SECONDS

    def _obstacle(self, stage: Stage, turn: Turn[Replacement]) -> _Obstacle | None:
        return (
            self._earlier_moves(turn)
            or self._over_budget(turn)
            or self._unready(stage, turn)
            or self._stale(stage, turn)
        )

    def _earlier_moves(self, turn: Turn[Replacement]) -> _Obstacle | None:
        moves = _unevicted(turn)
        in_flight = [each for each in self._replacements.moves if each.is_in_flight]
        workloads = {name for each in moves for name in self._workloads(each)}
        for other in in_flight:
            if not workloads.isdisjoint(self._workloads(other)):
                cause = f"the replacement of pod {other.key} is not Ready yet"
                return _Obstacle("earlier moves", cause)
        most = self._cluster.config.rebalance.max_moves_in_flight
        if in_flight and len(in_flight) + len(moves) > most:
            return _Obstacle("earlier moves", f"at most {most} moves may be in flight")
        destinations = {each.node_name for each in moves}
        for other in self._room.leaving(turn.number):
            if other.move.source in destinations:
                is_timed = other.progress.evicted_at and not other.progress.gone_at
                cause = f"pod {other.key} has not given up its room on node {other.move.source}"
                return _Obstacle("earlier moves" if is_timed else "draining", cause)
        return None

    def _workloads(self, move: Replacement) -> set[object]:
        """Its owner, and its gang, which can span several owners."""
        placements = self._cluster.placements
        found = placements.get(move.planned_uid) or placements.get(move.uid)
        pod = found.pod if found else self._room.waiting_pod(move)
        owner = move.key.partition("/")[0], move.move.owner
        return {owner, pod.gang} if pod and pod.gang else {owner}

    def _over_budget(self, turn: Turn[Replacement]) -> _Obstacle | None:
        """A budget's status lags behind our evictions, and a gang must not be stopped halfway."""
        covering = [self._cluster.groups.budgets.of(pod) for pod in self._victims(turn)]
        budgets = {key: budget for each in covering for key, budget in each.items()}
        in_flight = [each for each in self._replacements.moves if each.is_in_flight]
        for key, count in Counter(key for each in covering for key in each).items():
            uncounted = sum(each.budgets.get(key) == budgets[key] for each in in_flight)
            if (allowed := max(budgets[key].allowed - uncounted, 0)) < count:
                cause = f"the PodDisruptionBudget {key} allows {allowed} of {count} eviction(s)"
                return _Obstacle("budget", cause)
        return None

    def _unready(self, stage: Stage, turn: Turn[Replacement]) -> _Obstacle | None:
        """What must be in force before the eviction, besides the stand-ins."""
        for each in stage.waiting.open():
            if (pod := self._room.waiting_pod(each)) is None:
                return _Obstacle("writes", f"pod {each.key} no longer waits for a node")
            if pod.nominated_node != each.node_name:
                return _Obstacle("writes", f"the nomination of pod {each.key} is not written")
        nodes = [name for each in turn.open() for name in (each.move.source, each.node_name)]
        for name in (stage.clearing.frees, *nodes):
            if self._taints.is_on_its_way(name):
                return _Obstacle("writes", f"the taint on node {name} is not in force")
        return None

    def _stale(self, stage: Stage, turn: Turn[Replacement]) -> _Obstacle | None:
        """Why the turn, or the rest of its clearing, fails under the filters and protections."""
        is_thorough = self._is_thorough(stage, turn)
        turns = [each for each in stage.moves if each.number >= turn.number]
        moves = [move for each in (turns if is_thorough else [turn]) for move in _unevicted(each)]
        placements, protections = self._cluster.placements, self._parts.protections()
        victims = [placements[m.planned_uid].pod for m in moves if m.planned_uid in placements]
        for victim in victims:
            if why := protections.why_stays(victim):
                return _Obstacle("protection", f"pod {victim.key} {why}")
        arrivals = stage.waiting.open() if is_thorough else []
        waiting = {pod.uid: pod for each in arrivals if (pod := self._room.waiting_pod(each))}
        nodes = [each.node_name for each in (*moves, *arrivals)]
        rest = replace(
            stage.clearing,
            moves=tuple(each.move for each in moves),
            placements=tuple(each for each in stage.clearing.placements if each.uid in waiting),
        )
        with self._room.trial([*victims, *waiting.values()], nodes, turn.number) as trial:
            self._room.remove_leaving(trial)
            try:
                if is_thorough:
                    finish(replay(trial, replace(self._plan, clearings=(rest,)), waiting))
                else:
                    move_all(trial, rest.moves)
            except PlanRefused as refusal:
                return _Obstacle("room", str(refusal))
        return None

    def _is_thorough(self, stage: Stage, turn: Turn[Replacement]) -> bool:
        size = len(stage.clearing.moves) + len(stage.clearing.placements)
        return (turn.number - stage.moves[0].number) % math.ceil(size / _PODS_CHECKED_PER_TURN) == 0

    def _announce(self, move: Replacement) -> None:
        """Put in the journal all that a successor needs if the victim is gone by then."""
        if move.progress.state == "Waiting" and move.placeholder is not None:
            pod = move.placeholder.pod
            move.record(
                state="Evicting",
                note="",
                evicted_at=int(self._parts.unix_time),
                identity=identity_of(self._cluster.placements[move.planned_uid].pod),
                priority=pod.priority,
                requests=dict(pod.requests),
                has_devices=bool(pod.resource_claims or move.placeholder.choices.devices),
            )

    def _send(self, stage: Stage, turn: Turn[Replacement]) -> None:
        moves, victims = _unevicted(turn), self._victims(turn)
        nodes = [name for each in moves for name in (each.move.source, each.node_name)]
        held = self._room.placeholders_on([*nodes, *(e.node_name for e in stage.waiting.open())])
        held_for = tuple({holds.beneficiary_of(pod): pod for pod in held}.values())
        self._is_cleared = False
        for move, victim in zip(moves, victims, strict=True):
            move.is_sent, self._sent[victim.uid] = True, move
            move.budgets = self._cluster.groups.budgets.of(victim)
            self._replacements.expect(move)
            what = f"Moving from node {move.move.source} to {move.node_name}"
            if move.move.source == move.node_name:
                what = f"Restarting on node {move.node_name}, since its gang moves as a whole"
            message = f"{what}, to {stage.purpose(self._plan)} (plan {self._plan_id})."
            self._parts.planned.append(
                actions.Evict(self._plan_id, victim, message=message, held_for=held_for)
            )

    def _victims(self, turn: Turn[Replacement]) -> list[Pod]:
        found = (self._cluster.placements.get(each.planned_uid) for each in _unevicted(turn))
        return [each.pod for each in found if each is not None]


def _unevicted(turn: Turn[Replacement]) -> list[Replacement]:
    return [each for each in turn.arrivals if each.awaits_eviction]


def _has_begun(turn: Turn[Replacement]) -> bool:
    return any(each.is_in_flight for each in turn.arrivals)
