"""When a goal is worth another search: after a change, or once a pod may move that could not."""

import math

# A large cluster's searches are further apart, so that they take little of the planner's time.
_WORK_PER_SECOND = 5000
# For what ends with no event and at no time that we know, such as another tool's mark on a pod.
_SECONDS_AT_REST = 600.0
_FIRST_PAUSE, _LONGEST_PAUSE = 10.0, 600.0


class Pace:
    """The searches of one goal."""

    def __init__(self, least_interval: float) -> None:
        self._least_interval = least_interval
        self.has_changed = True  # Since the last search began.
        self.paused_until = -math.inf
        self._pause = 0.0  # The next one. It doubles with each plan in a row that does not succeed.
        self._not_before = -math.inf
        self._opens_at = math.inf

    @property
    def due_at(self) -> float:
        needed_at = -math.inf if self.has_changed else self._opens_at
        return max(needed_at, self._not_before, self.paused_until)

    def begin(self, now: float) -> bool:
        """Note that a search begins. True if time alone has outdated the earlier ones."""
        self.has_changed = False
        if has_opened := now >= self._opens_at:
            self._opens_at = math.inf
        return has_opened

    def end(self, work: int, now: float) -> None:
        self._not_before = now + max(self._least_interval, work / _WORK_PER_SECOND)
        self.note_opening(now + _SECONDS_AT_REST)

    def note_opening(self, at: float) -> None:
        """More may be able to move from then on."""
        self._opens_at = min(self._opens_at, at)

    def note_success(self) -> None:
        self._pause = 0.0

    def note_miss(self, now: float, *, was_refused: bool) -> bool:
        """Pause, unless the plan may merely have been stale and is the first. True if it pauses."""
        pause = self._pause or (0.0 if was_refused else _FIRST_PAUSE)
        self.paused_until = now + pause
        self._pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        return pause > 0
