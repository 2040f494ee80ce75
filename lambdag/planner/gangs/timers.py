"""Gives a waiting gang another attempt at a set time."""

import math

from lambdag.model.gangs.spec import GangId
from lambdag.planner.queue.queue import Queue


class GangTimers:
    """At most one time for each gang."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._due_at: dict[GangId, float] = {}

    def start(self, gang: GangId, due_at: float) -> None:
        self._due_at[gang] = due_at

    def stop(self, gang: GangId) -> None:
        self._due_at.pop(gang, None)

    def next_deadline(self) -> float:
        return min(self._due_at.values(), default=math.inf)

    def wake_due(self, now: float) -> None:
        for gang in [gang for gang, due_at in self._due_at.items() if due_at <= now]:
            del self._due_at[gang]
            for queued in self._queue.ungated_members(gang)[:1]:
                self._queue.wake(queued.pod.uid, at_once=True)
