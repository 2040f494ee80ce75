"""Follows each move from its eviction on: recognises the replacement, and sees it become Ready."""

import math
from collections.abc import Iterable

from lambdag.model.gangs.membership import RANK_KEYS, ROLE_KEY
from lambdag.model.pods.pod import Pod
from lambdag.model.values import times
from lambdag.planner.moves.running.landing import Landing
from lambdag.planner.moves.running.parts import Parts
from lambdag.planner.moves.running.room import HeldRoom
from lambdag.planner.moves.running.shrinking import Shrinking, known_owner
from lambdag.planner.moves.running.turns import Replacement

_ROLE_KEYS = (ROLE_KEY, "training.kubeflow.org/replica-type", "ray.io/group")
# A victim gets this many times `readyTimeoutSeconds` to end, since grace periods can be long.
_TIMEOUTS_TO_END = 3
# A controller that is scaled down deletes its unready pods first, and we may hear of it later.
_CONTROLLER_LAG_SECONDS = 1.0
# A Job waits 10 s to replace a failed pod, and twice as long for each further one, up to this. Its
# failure policy makes no difference, so a gang of seven always waits for this long.
_JOB_BACKOFF_SECONDS = 600


def identity_of(pod: Pod) -> str:
    """What a pod and its replacement share. Replicas that are alike share it too.

    The owner goes by its name: a JobSet or a LeaderWorkerSet makes it anew, with another uid.
    """
    if (owner := pod.controller) is None:
        return ""
    if owner.kind == "StatefulSet":
        return f"{owner.kind} {owner.key} {pod.name}"
    stated = pod.annotations | pod.labels
    role, rank = (
        next((stated[key] for key in keys if key in stated), "") for keys in (_ROLE_KEYS, RANK_KEYS)
    )
    return " ".join(filter(None, (owner.kind, owner.key, role, rank)))


class Replacements:
    """The moves of one plan. `failure` says why the first one failed."""

    def __init__(
        self, parts: Parts, room: HeldRoom, landing: Landing, moves: list[Replacement]
    ) -> None:
        self._parts = parts
        self._cluster = parts.cluster
        self._room = room
        self._landing = landing
        self.moves = moves
        self.failure = ""
        self._expected: dict[str, list[Replacement]] = {}  # By identity, oldest first.

    def expect(self, move: Replacement) -> None:
        """Its eviction is going out, or has."""
        if move not in (alike := self._expected.setdefault(move.progress.identity, [])):
            alike.append(move)

    def see(self, pod: Pod) -> bool:
        """Call it before the state hears of the pod. True if it is taken for a replacement."""
        if not self._expected or pod.uid in self._cluster.placements:
            return False
        return not (pod.terminating or pod.finished) and self._recognise(pod)

    def resume(self, plan_id: str) -> None:
        """Find the replacements that came while the journal lagged behind."""
        cluster = self._cluster
        for move in self.moves:
            if move.may_be_evicted:
                self.expect(move)
                if move.is_open and move.uid:
                    self._landing.steer(move.uid)
        unknown = [each for each in self.moves if each.may_be_evicted and not self._is_here(each)]
        for move in (each for each in unknown if each.is_open):
            self._forget(move)
        if not (unknown := [each for each in unknown if each.is_open]):
            return
        namespaces = {each.key.partition("/")[0] for each in unknown}
        placed = [pod for pod, _ in cluster.placements.values() if pod.namespace in namespaces]
        for pod in placed:
            if plan_id in pod.reason:
                self._recognise(pod)
        for queued in list(self._parts.queue.entries.values()):
            self._recognise(queued.pod)
        # Only another scheduler can have bound one without our reason.
        since = int(min(each.progress.evicted_at for each in unknown))
        for pod in placed:
            if not pod.reason and (times.unix_time(pod.created) or 0) >= since:
                self._recognise(pod)

    def review(self) -> None:
        shrinking = Shrinking(self._cluster)
        for move in self.moves:
            if move.awaits_eviction:
                self._review_victim(move)
            if move.progress.evicted_at and not (move.awaits_eviction or move.progress.gone_at):
                self._review_departure(move)
            if move.is_in_flight:
                self._review_replacement(move, shrinking)

    def note_evicted(self, move: Replacement) -> None:
        note = "its Job backs off for 10 s to 10 minutes" if self._backs_off(move) else ""
        move.record(state="Evicted", note=note, evicted_at=int(self._parts.unix_time))

    def note_spared(self, move: Replacement) -> None:
        """Its eviction has had no effect, so a new sibling is no replacement."""
        if not move.is_in_doubt:
            self._forget(move)

    def skip(self, move: Replacement, why: str) -> None:
        self._forget(move)
        self.close(move)
        move.record(state="Skipped", note=why, evicted_at=0)

    def fail(self, move: Replacement, why: str) -> None:
        self.failure = self.failure or why
        self.close(move)
        if move.is_in_flight:
            move.record(state="Failed", note=why)

    def close(self, move: Replacement) -> None:
        """Hold nothing more for it."""
        move.is_open = False
        self._room.release(move)
        self._landing.release(move.uid)
        move.record(priority=0, requests={}, has_devices=False)
        if move in (alike := self._expected.get(move.progress.identity, [])):
            alike.remove(move)
            if not alike:
                del self._expected[move.progress.identity]

    def _recognise(self, pod: Pod) -> bool:
        alike = self._expected.get(identity_of(pod), ())
        unmatched = [each for each in alike if each.may_be_evicted and not each.uid]
        if not unmatched or any(pod.uid in (each.uid, each.planned_uid) for each in self.moves):
            return False
        move = next((each for each in unmatched if each.node_name == pod.node_name), unmatched[0])
        if not pod.node_name and pod.scheduler_name not in self._cluster.config.scheduler_names:
            if not move.is_in_flight:  # It may be no replacement. If it is, it is seen bound.
                return False
            # Its own stand-in would keep it out of its room.
            self.fail(move, f"the replacement of pod {move.key} went to {pod.scheduler_name}")
            return True
        move.uid = pod.uid
        move.record(replacement=pod.key, replacement_uid=pod.uid)
        if not pod.node_name:
            self._landing.steer(pod.uid)
        return True

    def _forget(self, move: Replacement) -> None:
        self._cluster.reservations.end_filling(move.uid)
        self._landing.release(move.uid)
        move.uid = ""
        move.record(replacement="", replacement_uid="")

    def _is_here(self, move: Replacement) -> bool:
        return move.uid in self._cluster.placements or move.uid in self._parts.queue.entries

    def _review_victim(self, move: Replacement) -> None:
        victim = self._cluster.placements.get(move.planned_uid)
        if victim is not None and not victim.pod.terminating:
            return
        if move.is_in_doubt or (move.is_sent and move.uid):
            self.note_evicted(move)
        elif not move.is_sent:  # Otherwise the answer will tell.
            self.skip(move, "the pod left by itself")

    def _review_departure(self, move: Replacement) -> None:
        now, seconds = self._parts.unix_time, self._timeout() * _TIMEOUTS_TO_END
        if move.planned_uid not in self._cluster.placements:
            move.record(gone_at=int(now))
        elif now > move.progress.evicted_at + seconds:
            self.fail(move, f"pod {move.key} has not ended {seconds:g} s after its eviction")

    def _review_replacement(self, move: Replacement, shrinking: Shrinking) -> None:
        now, title = self._parts.unix_time, f"the replacement of pod {move.key}"
        placement = self._cluster.placements.get(move.uid)
        pod = placement.pod if placement and placement.pod.node_name else None
        has_ended = pod.terminating if pod is not None else not move.is_open
        is_missing = has_ended or not self._is_here(move)
        if is_missing and (why := shrinking.why_unwanted(move.move)):
            self.close(move)
            note = f"it needs no replacement, since {why}"
            move.record(state="Done", note=note, identity="", replacement="", replacement_uid="")
        elif pod is not None and pod.node_name != move.node_name:
            self.fail(move, f"{title} landed on node {pod.node_name}, not on {move.node_name}")
        elif pod is not None and pod.ready and not pod.terminating:
            self.close(move)
            move.record(state="Done", note="", ready_at=int(now), identity="")
        elif has_ended:
            move.ended_at = min(move.ended_at, self._parts.now)
            if self._parts.now >= move.ended_at + _CONTROLLER_LAG_SECONDS:
                self.fail(move, f"{title} ended before it was Ready")
        elif move.progress.gone_at and now > self._due_at(move, pod) + 1 + self._timeout():
            state = "was not Ready" if pod else "had no node" if move.uid else "had not appeared"
            self.fail(move, f"{title} {state} after {self._timeout():g} s")
        elif pod is not None:
            self.close(move)
            move.record(state="Bound", note="")
        elif placement is None:
            if move.uid and not self._is_here(move):  # It was deleted, and another may come.
                self._forget(move)
                self._recognise_any(each.pod for each in self._parts.queue.entries.values())
            self._room.restore(move)

    def _recognise_any(self, pods: Iterable[Pod]) -> None:
        for pod in list(pods):
            self.see(pod)

    def _timeout(self) -> float:
        return self._cluster.config.rebalance.ready_timeout_seconds

    def _backs_off(self, move: Replacement) -> bool:
        owner = known_owner(self._cluster, move.move)
        return owner is not None and owner.kind == "Job"

    def _due_at(self, move: Replacement, bound: Pod | None) -> float:
        """The Unix time from which its replacement has `readyTimeoutSeconds`."""
        gone_at = move.progress.gone_at
        if not self._backs_off(move):
            return gone_at
        created_at = times.unix_time(bound.created) if bound else None
        return min(max(created_at or math.inf, gone_at), gone_at + _JOB_BACKOFF_SECONDS)
