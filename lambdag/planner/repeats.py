"""Bounds how often pods are evicted for a preemptor that keeps losing the room.

Holds cannot stop a third scheduler or a more important pod, and may be missing altogether.
"""

import heapq
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from lambdag.cluster.state import Cluster
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions
from lambdag.planner.holds import Beneficiary, beneficiary_of
from lambdag.planner.preemption.harm import is_ending
from lambdag.planner.queue.queue import Queue

# The pause after the first loss, the second and so on. The last one repeats.
PAUSE_MINUTES = (0, 1, 30, 60, 120, 240, 480)
# The pod's condition is the only lasting record, so a successor reads this back.
_REMARK = re.compile(r"did not get the room (?:once|(\d{1,9}) times)(, so preemption pauses)?")


@dataclass(slots=True)
class _History:
    """One preemptor's evictions so far."""

    losses: int = 0
    paused_until: float = -math.inf
    victims: frozenset[str] = frozenset()  # Those that it chose last.


class Repeats:
    """Counts the losses of each lone pod or gang, until one of its pods is bound."""

    def __init__(self, cluster: Cluster, queue: Queue) -> None:
        self._cluster = cluster
        self._queue = queue
        self._histories: dict[Beneficiary, _History] = {}
        self._prune_at = 0
        self._pauses: list[tuple[float, str]] = []  # When each ends, and the pod to wake.
        self._warnings: list[actions.Action] = []

    def allow(self, pod: Pod, victims: Sequence[Pod], now: float) -> bool:
        """Whether the pod, or its gang, may evict these victims now."""
        history = self._history_of(pod, now) or self._start(pod, _History())
        chosen = frozenset(victim.uid for victim in victims if not is_ending(victim))
        if chosen <= history.victims:  # It only goes on with an eviction that was cut short.
            return True
        if any(map(self._was_evicted, history.victims)):
            history.losses, history.victims = history.losses + 1, frozenset()
            self._pause(pod, history, now)
            message = self.remark(pod, now).lstrip()
            self._warnings.append(actions.Warn(pod, actions.ROOM_LOST, message))
        if now < history.paused_until:
            return False
        history.victims = chosen
        return True

    def is_paused(self, pod: Pod, now: float) -> bool:
        history = self._history_of(pod, now)
        return history is not None and now < history.paused_until

    def remark(self, pod: Pod, now: float) -> str:
        """What to add to the pod's message."""
        if (history := self._history_of(pod, now)) is None or not history.losses:
            return ""
        times = "once" if history.losses == 1 else f"{history.losses} times"
        remark = f" It has evicted pods and did not get the room {times}"
        if now < history.paused_until:
            remark += f", so preemption pauses for {_pause_minutes(history)} min"
        return f"{remark}."

    def note_bound(self, uid: str) -> None:
        if self._histories and (placement := self._cluster.placements.get(uid)) is not None:
            self._histories.pop(beneficiary_of(placement.pod), None)

    def next_deadline(self) -> float:
        return -math.inf if self._warnings else self._pauses[0][0] if self._pauses else math.inf

    def take_due(self, now: float) -> list[actions.Action]:
        """Wakes the pods whose pause is over. Returns a warning for each new loss."""
        while self._pauses and self._pauses[0][0] <= now:
            self._queue.wake(heapq.heappop(self._pauses)[1], at_once=True)
        warnings, self._warnings = self._warnings, []
        return warnings

    def _history_of(self, pod: Pod, now: float) -> _History | None:
        history = self._histories.get(beneficiary_of(pod))
        if history is None and pod.failure and (found := _REMARK.search(pod.failure.message)):
            history = self._start(pod, _History(losses=int(found[1] or 1)))
            if found[2]:  # How much of the pause was over is not known.
                self._pause(pod, history, now)
        return history

    def _start(self, pod: Pod, history: _History) -> _History:
        if len(self._histories) >= self._prune_at:
            self._histories = {k: each for k, each in self._histories.items() if self._exists(k)}
            self._prune_at = 2 * len(self._histories) + 1
        self._histories[beneficiary_of(pod)] = history
        return history

    def _pause(self, pod: Pod, history: _History, now: float) -> None:
        if minutes := _pause_minutes(history):
            history.paused_until = now + 60 * minutes
            heapq.heappush(self._pauses, (history.paused_until, pod.uid))

    def _was_evicted(self, uid: str) -> bool:
        if (placement := self._cluster.placements.get(uid)) is not None:
            return placement.pod.terminating
        return uid not in self._queue.entries  # One that was only assumed is queued again.

    def _exists(self, key: Beneficiary) -> bool:
        if isinstance(key, GangId):
            gang = self._cluster.gangs[key]
            return bool(gang.waiting_uids or gang.placed_uids)
        return key in self._queue.entries or key in self._cluster.placements


def _pause_minutes(history: _History) -> int:
    return PAUSE_MINUTES[min(history.losses, len(PAUSE_MINUTES)) - 1]
