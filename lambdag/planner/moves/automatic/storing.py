"""Keeps the stored history of moves up with the planner's."""

import math

from lambdag.model.moves.history import NO_HISTORY, MoveHistory
from lambdag.planner import actions, events

_RETRY_SECONDS = 10.0


class StoredHistory:
    """What the API server has. One write is in flight at a time."""

    def __init__(self) -> None:
        self.value = NO_HISTORY
        self.warning = ""  # To go with the next write.
        self._is_writing = False
        self._retry_at = -math.inf

    @property
    def is_failing(self) -> bool:
        return self._retry_at > -math.inf

    def next_deadline(self, history: MoveHistory) -> float:
        return math.inf if history is self.value or self._is_writing else self._retry_at

    def take_due(self, history: MoveHistory, now: float) -> list[actions.Action]:
        if now < self.next_deadline(history):
            return []
        self._is_writing = True
        return [actions.WriteHistory(history, self.warning)]

    def note_written(self, written: events.HistoryWritten, now: float) -> None:
        self._is_writing = False
        if written.error is not None:
            self._retry_at = now + _RETRY_SECONDS
            return
        self.value, self._retry_at = written.write.history, -math.inf
        if written.write.warning:
            self.warning = ""
