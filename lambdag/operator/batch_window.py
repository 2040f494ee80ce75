"""Lets a burst of pods gather into one batch, without holding up a pod that comes alone."""

import math

from lambdag.config.config import DEFAULT_BATCH

QUIET_SECONDS = 0.02
LONGEST_SECONDS = 0.2


class BatchWindow:
    """Delays a plan briefly while pods keep arriving."""

    def __init__(self) -> None:
        self._last_at = -math.inf
        self.note_plan()

    def note_plan(self) -> None:
        self._arrivals = 0
        self._first_at = math.inf
        self._is_burst = False

    def note_arrival(self, now: float, *, others_are_unbound: bool) -> None:
        self._is_burst |= others_are_unbound and now < self._last_at + QUIET_SECONDS
        self._arrivals += 1
        self._first_at, self._last_at = min(self._first_at, now), now

    def ends_at(self, waiting: int) -> float:
        """When to plan. Pods that waited before this burst began are not held up by it."""
        if not self._is_burst or waiting > self._arrivals or waiting >= DEFAULT_BATCH:
            return -math.inf
        return min(self._last_at + QUIET_SECONDS, self._first_at + LONGEST_SECONDS)
