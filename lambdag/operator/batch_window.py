"""Lets a burst of pods gather into one batch, without holding up a pod that comes alone."""

import math

from lambdag.config.config import DEFAULT_BATCH

QUIET_SECONDS = 0.02
LONGEST_SECONDS = 0.2


class BatchWindow:
    """Delays a plan briefly while pods keep arriving, unless one is alone in its namespace."""

    def __init__(self) -> None:
        self._last_in: dict[str, float] = {}  # When each namespace's latest pod came.
        self._last_at = -math.inf
        self.note_plan()

    def note_plan(self) -> None:
        self._arrivals = 0
        self._first_at = math.inf
        self._is_burst: dict[str, bool] = {}  # By the namespace of each pod since then.
        recent = self._last_at - QUIET_SECONDS
        self._last_in = {name: at for name, at in self._last_in.items() if at > recent}

    def note_arrival(self, now: float, namespace: str, *, others_are_unbound: bool) -> None:
        follows = now < self._last_in.get(namespace, -math.inf) + QUIET_SECONDS
        was_burst = self._is_burst.get(namespace, False)
        self._is_burst[namespace] = was_burst or (others_are_unbound and follows)
        self._arrivals += 1
        self._first_at = min(self._first_at, now)
        self._last_at = self._last_in[namespace] = now

    def ends_at(self, waiting: int) -> float:
        """When to plan. Pods that waited before this burst began are not held up by it."""
        is_burst = self._arrivals and all(self._is_burst.values())
        if not is_burst or waiting > self._arrivals or waiting >= DEFAULT_BATCH:
            return -math.inf
        return min(self._last_at + QUIET_SECONDS, self._first_at + LONGEST_SECONDS)
