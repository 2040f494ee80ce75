"""Keeps a plan's stored journal up to date, with one write in flight."""

import math

from lambdag.model.moves.plan import MovePlan
from lambdag.model.moves.progress import Progress
from lambdag.planner import actions, events

_RETRY_SECONDS = 2.0
_GIVE_UP_SECONDS = 60.0


class Journal:
    """What is to be stored, and what is known to be."""

    def __init__(self, plan: MovePlan, stored: Progress | None) -> None:
        self.plan = plan
        self.wanted = self.stored = stored
        self.error = ""  # Set once writes have failed for too long.
        self._is_writing = False
        self._failing_since = math.inf
        self._retry_at = -math.inf

    @property
    def is_settled(self) -> bool:
        """Whether there is nothing to wait for."""
        return not self._is_writing and (self.wanted == self.stored or bool(self.error))

    def take_due(self, now: float) -> list[actions.Action]:
        wanted = self.wanted
        if wanted is None or wanted == self.stored or self._is_writing or now < self._retry_at:
            return []
        self._is_writing, self.error = True, ""
        return [actions.WriteProgress(self.plan, wanted, wanted.automatic and not self.stored)]

    def note_outcome(self, written: events.ProgressWritten, now: float) -> None:
        self._is_writing = False
        if written.error is None:
            self.stored, self._failing_since = written.write.progress, math.inf
            return
        self._failing_since, self._retry_at = min(self._failing_since, now), now + _RETRY_SECONDS
        if now >= self._failing_since + _GIVE_UP_SECONDS:
            self.error = f"the journal cannot be written: {written.error}"
