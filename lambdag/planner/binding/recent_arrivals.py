"""The foreign pods that have come lately. They are our guess at those that we cannot see yet."""

import bisect
from collections import OrderedDict, deque
from collections.abc import Iterator

from lambdag.planner.binding.foreign_pods import Shape

REMEMBER_SECONDS = 10.0

_SHORTEST_BURST = 0.2
_MOST_SHAPES = 256
_MOST_OF_A_SHAPE = 32


class RecentArrivals:
    """When pods of each shape came, for the shapes that came last."""

    def __init__(self) -> None:
        self._times: OrderedDict[Shape, deque[float]] = OrderedDict()
        self._burst_seconds = _SHORTEST_BURST

    def __bool__(self) -> bool:
        return bool(self._times)

    def add(self, shape: Shape, now: float) -> None:
        self._times.setdefault(shape, deque(maxlen=_MOST_OF_A_SHAPE)).append(now)
        self._times.move_to_end(shape)
        if len(self._times) > _MOST_SHAPES:
            self._times.popitem(last=False)

    def note_binding_time(self, seconds: float) -> None:
        """The slower our Bindings are, the more pods can come while one is in flight."""
        self._burst_seconds = max(seconds, _SHORTEST_BURST)

    def expire(self, now: float) -> None:
        while self._times and next(iter(self._times.values()))[-1] + REMEMBER_SECONDS <= now:
            self._times.popitem(last=False)

    def shapes(self, now: float) -> Iterator[tuple[Shape, int]]:
        """Each shape, with the number of its pods in the current burst."""
        begun_at = now - self._burst_seconds
        for shape, times in self._times.items():
            yield shape, len(times) - bisect.bisect(times, begun_at)
