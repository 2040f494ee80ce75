"""The pods and gangs that fit nowhere: which wait for a search, and which the next search is for.

A kind is a gang, or the lone pods that have one signature. One search answers for all its pods.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from lambdag.model.gangs.spec import GangId
from lambdag.model.moves.plan import MovePlan
from lambdag.model.pods.pod import LOWEST_PRIORITY
from lambdag.planner.gangs.unschedulable import UnschedulableGangs
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.hints import UnschedulablePods
from lambdag.planner.queue.queue import Queue, QueuedPod, SubQueue
from lambdag.planner.steps import Steps

Kind = Hashable
Waiters = dict[Kind, list[QueuedPod]]

# Pods that are made together arrive a little apart, and should share a plan.
_SECONDS_TO_GATHER = 0.5
_SECONDS_A_REFUSAL_HOLDS = 5.0
# Less important pods are held back for this long at most, and then go on for as long.
_SECONDS_TO_HOLD_BACK = 1.0
_KINDS_PER_SEARCH = 64
_PODS_PER_KIND = 64


@dataclass
class _Wait:
    """The pods of one kind that neither preempt nor are told that they are unschedulable."""

    since: float
    priority: int
    pods: dict[str, QueuedPod] = field(default_factory=dict)
    awaits_plan: bool = False  # Moves would help, but another plan runs.


class _Refusal(NamedTuple):
    """A search that found no room for a kind."""

    generation: int
    at: float


_NO_REFUSAL = _Refusal(-1, -math.inf)


class PendingPods:
    """Puts pods off until a search has answered for them, and no longer."""

    def __init__(
        self,
        queue: Queue,
        preemption: Preemption,
        pods: UnschedulablePods,
        gangs: UnschedulableGangs,
    ) -> None:
        self._queue = queue
        self._preemption = preemption
        self._pods = pods
        self._gangs = gangs
        self._waits: dict[Kind, _Wait] = {}  # The oldest first.
        self._refusals: dict[Kind, _Refusal] = {}  # The oldest first.
        self._highest_priority = LOWEST_PRIORITY  # Of those that wait for a search.
        self._held_back_at = -math.inf
        self.generation = 0  # It rises whenever moves may have become possible.

    @property
    def are_waiting(self) -> bool:
        return bool(self._waits)

    def puts_off(self, members: Sequence[QueuedPod], now: float) -> bool:
        """Whether a pod, or the members of a gang, must wait for a search."""
        kind, has_tried = self._kind_of(members[0]), any(q.has_tried_moves for q in members)
        for queued in members:
            queued.has_tried_moves = False
        if has_tried or (kind not in self._waits and self._is_refused(kind, members[0], now)):
            return False
        wait = self._waits.setdefault(kind, _Wait(now, members[0].pod.priority))
        wait.pods.update((queued.pod.uid, queued) for queued in members)
        if not wait.awaits_plan:
            self._highest_priority = max(self._highest_priority, wait.priority)
        return True

    def holds_back(self, now: float) -> bool:
        """Whether the queue's head must wait, or it could take a more important pod's room."""
        head = self._queue.next_active() if self._waits else None
        if head is None or head.pod.priority >= self._highest_priority:
            return False
        if now >= self._held_back_at + 2 * _SECONDS_TO_HOLD_BACK:
            self._held_back_at = now
        return now < self._held_back_at + _SECONDS_TO_HOLD_BACK

    def waiting_since(self) -> float:
        return next((wait.since for wait in self._waits.values()), math.inf)

    def search_due_at(self, *, may_start: bool) -> float:
        waits = (wait for wait in self._waits.values() if may_start or not wait.awaits_plan)
        return next((wait.since + _SECONDS_TO_GATHER for wait in waits), math.inf)

    def release(self, now: float, after_seconds: float = 0) -> None:
        """Let the pods that have waited this long go on as they would without moves."""
        if self.waiting_since() + after_seconds <= now:
            while self.waiting_since() + after_seconds <= now:
                self._release(next(iter(self._waits)))
            self._find_highest_priority()

    def put_off(self, *, may_start: bool) -> Waiters:
        waits = ((k, w) for k, w in self._waits.items() if may_start or not w.awaits_plan)
        return {kind: list(wait.pods.values()) for kind, wait in waits}

    def with_parked(self, waiters: Waiters, above: float) -> Steps[Waiters]:
        """Add the parked pods above this priority, unless nothing has changed for them."""
        parked: Waiters = {}
        for uid in self._queue.parked():
            if (queued := self._queue.entries.get(uid)) and queued.pod.priority > above:
                kind = self._kind_of(queued)
                is_left_out = isinstance(kind, GangId) and self._gangs.waits_for_followers(kind)
                refusal = self._refusals.get(kind, _NO_REFUSAL)
                if refusal.generation < self.generation and not is_left_out:
                    parked.setdefault(kind, []).append(queued)
            yield 1
        return parked | waiters

    def choose(self, waiters: Waiters) -> Waiters:
        """Those for one search. If there are too many, the others' turn comes next."""

        def rank(kind: Kind) -> tuple[bool, float, int]:
            is_parked = kind not in self._waits
            refused_at = self._refusals.get(kind, _NO_REFUSAL).at if is_parked else 0
            return is_parked, refused_at, -waiters[kind][0].pod.priority

        chosen, count = Waiters(), 0
        for kind in sorted(waiters, key=rank):
            if not isinstance(kind, GangId):
                chosen[kind] = list(islice(filter(self.needs_room, waiters[kind]), _PODS_PER_KIND))
            else:
                members = self._queue.ungated_members(kind)
                is_ready = self._gangs.lacking_room(kind) and all(map(self.needs_room, members))
                is_ready = is_ready and not self._gangs.waits_for_followers(kind)
                chosen[kind] = members if is_ready else []
            if (count := count + bool(chosen[kind])) == _KINDS_PER_SEARCH:
                break
        return chosen

    def needs_room(self, queued: QueuedPod) -> bool:
        """Whether a pod that was read earlier still waits, and no preemption is making it room."""
        is_queued = queued.sub_queue not in (None, SubQueue.GATED, SubQueue.STEERED)
        return is_queued and not self._preemption.is_nominee(queued.pod.uid)

    def answer(
        self, chosen: Waiters, plan: MovePlan, generation: int, now: float, *, is_started: bool
    ) -> None:
        """Act on a search that began in this generation. Its plan is empty if moves do not help."""
        planned = {each.uid for clearing in plan.clearings for each in clearing.placements}
        for kind, pods in chosen.items():
            placed = [queued.pod.uid for queued in pods if queued.pod.uid in planned]
            self._refusals.pop(kind, None)
            if len(placed) < len(pods) and (is_started or not placed):
                self._refusals[kind] = _Refusal(generation, now)
            if (wait := self._waits.get(kind)) is None:
                continue
            for uid in placed if is_started else ():
                wait.pods.pop(uid, None)
            # If the plan has room for all that it was asked about, the next may have for more.
            if placed and wait.pods and kind not in self._refusals:
                wait.awaits_plan = True
            else:
                self._release(kind)
        while len(self._refusals) > len(self._queue.entries) + _KINDS_PER_SEARCH:
            del self._refusals[next(iter(self._refusals))]
        self._find_highest_priority()

    def _find_highest_priority(self) -> None:
        priorities = (wait.priority for wait in self._waits.values() if not wait.awaits_plan)
        self._highest_priority = max(priorities, default=LOWEST_PRIORITY)

    def _kind_of(self, queued: QueuedPod) -> Kind:
        return queued.pod.gang or self._pods.key_of(queued.pod)

    def _is_refused(self, kind: Kind, queued: QueuedPod, now: float) -> bool:
        if (refusal := self._refusals.get(kind)) is None:
            return False
        # One that has its status and cannot preempt loses nothing by waiting for the next search.
        is_told = queued.announced and not self._preemption.search.may_search(queued.pod)
        return bool(is_told) or now < refusal.at + _SECONDS_A_REFUSAL_HOLDS

    def _release(self, kind: Kind) -> None:
        for uid, queued in self._waits.pop(kind).pods.items():
            queued.has_tried_moves = True
            self._queue.wake(uid, at_once=True)
