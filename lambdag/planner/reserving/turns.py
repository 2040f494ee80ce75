"""When each gang or lone pod that lacks room gets a reservation, and when that expires."""

import abc
import heapq
import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from lambdag.cluster.changes import Change, Changed

# A backlog that no node will ever take gets this much work a second, at most.
_WORK_PER_SECOND, _WORK_PER_TURN = 128, 4


@dataclass(eq=False, kw_only=True)
class Wait(abc.ABC):
    """A gang or a lone pod that lacks room. Each kind finds and follows its room in its own way."""

    since: float = math.inf  # From when its wait counts.
    ends_at: float = -math.inf  # When its reservation expires.
    line: "Line | None" = None
    ticket: int = -1  # Of its timer, while that runs.

    @abc.abstractmethod
    def line_key(self) -> tuple[int, Hashable]:
        """Its priority, and what it shares with the others of its line."""

    @abc.abstractmethod
    def take_turn(self, now: float) -> bool:
        """Start a reservation, or leave the line. False if other reservations crowd it out."""

    @abc.abstractmethod
    def expire(self, now: float) -> None:
        """Give up the reservation, and go behind the others."""


@dataclass(slots=True, eq=False)
class Line:
    """Equal waits that are due, in the order in which they fell due."""

    key: tuple[int, Hashable]
    since: float  # When its first wait fell due, or it last had a turn.
    waits: dict[Wait, None] = field(default_factory=dict)


_Entry = tuple[int, float, int, Line]


class Turns:
    """Higher priority goes first. Within one, lines take turns, so a flood delays only its like."""

    def __init__(self) -> None:
        self._tickets = itertools.count()
        self._timers: list[tuple[float, int]] = []
        self._timed: dict[int, Wait] = {}  # By ticket.
        self._lines: dict[Hashable, Line] = {}
        self._ready: list[_Entry] = []
        self._crowded_out: list[_Entry] = []  # They keep their places, and rest.
        self._may_have_way = False
        self._holders: dict[Wait, None] = {}
        self._work, self._work_ends_at = 0, -math.inf

    def add(self, wait: Wait, due_at: float) -> None:
        """Line it up at that time. One that has a timer, a place or a reservation keeps it."""
        if wait.line is not None and wait.line.key != wait.line_key():
            self.remove(wait)
        if wait.line is None and wait.ticket < 0 and wait not in self._holders:
            wait.ticket = next(self._tickets)
            self._timed[wait.ticket] = wait
            heapq.heappush(self._timers, (due_at, wait.ticket))

    def remove(self, wait: Wait) -> None:
        """Take away its timer or its place."""
        if wait.line is not None:
            del wait.line.waits[wait]
        self._timed.pop(wait.ticket, None)
        wait.line, wait.ticket = None, -1

    def start(self, wait: Wait) -> None:
        """Note that it has a reservation, until its `ends_at`."""
        self.remove(wait)
        self._holders[wait] = None

    def end(self, wait: Wait) -> None:
        """Note that its reservation has ended."""
        del self._holders[wait]
        self.make_way()

    def make_way(self) -> None:
        """Let the lines that were crowded out try again."""
        self._may_have_way = False
        if self._crowded_out:
            self._ready, self._crowded_out = self._ready + self._crowded_out, []
            heapq.heapify(self._ready)

    def spend(self, work: int) -> None:
        """Count the work of a turn that takes more than most."""
        self._work -= work

    def next_deadline(self) -> float:
        due_at = self._timers[0][0] if self._timers else math.inf
        if self._ready or (self._crowded_out and self._may_have_way):
            due_at = -math.inf
        if self._work <= 0:
            due_at = max(due_at, self._work_ends_at)
        return min([due_at, *(wait.ends_at for wait in self._holders)])

    def expire(self, now: float) -> None:
        for wait in [each for each in self._holders if now >= each.ends_at]:
            wait.expire(now)

    def give(self, changed: Changed, now: float) -> None:
        """Give those that are due their turns."""
        self._line_up(now)
        self._may_have_way |= Change.NOMINATIONS in changed.keys or Change.NODES in changed.keys
        if self._may_have_way and not self._ready:  # Any sooner, and the last might get no turn.
            self.make_way()
        if now >= self._work_ends_at:
            self._work, self._work_ends_at = _WORK_PER_SECOND, now + 1
        while self._work > 0 and self._ready:
            line = heapq.heappop(self._ready)[-1]
            self._work -= _WORK_PER_TURN
            if line.waits and not next(iter(line.waits)).take_turn(now):
                self._crowded_out.append(self._entry(line))
            elif line.waits:
                line.since = now
                heapq.heappush(self._ready, self._entry(line))
            else:
                del self._lines[line.key]

    def _line_up(self, now: float) -> None:
        timers = self._timers
        while timers and (timers[0][0] <= now or timers[0][1] not in self._timed):
            due_at, ticket = heapq.heappop(timers)
            if (wait := self._timed.pop(ticket, None)) is None:
                continue
            if (key := wait.line_key()) not in self._lines:
                self._lines[key] = Line(key, due_at)
                heapq.heappush(self._ready, self._entry(self._lines[key]))
            wait.line, wait.ticket = self._lines[key], -1
            wait.line.waits[wait] = None

    def _entry(self, line: Line) -> _Entry:
        return -line.key[0], line.since, next(self._tickets), line
