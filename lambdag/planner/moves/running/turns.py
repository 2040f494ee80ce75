"""A running plan as turns. In each, one pod or one gang gets the room that the plan gives it."""

import math
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from lambdag.cluster.transaction import Assignment
from lambdag.model.moves.plan import Clearing, Move, MovePlan
from lambdag.model.moves.progress import MoveProgress, Progress
from lambdag.model.pods.groups import Budget
from lambdag.planner.moves.replay import evicted_together


@dataclass(eq=False)
class Arrival:
    """A pod that the plan puts on a node: a waiting pod, or a `Replacement`."""

    key: str  # Of the pod that the plan names, like the next.
    planned_uid: str
    node_name: str
    uid: str = ""  # Of the pod that is to land. A replacement has none until it is recognised.
    placeholder: Assignment | None = None  # What its hold reserves, for as long as it has one.
    is_open: bool = True  # False once it is bound, or given up.
    told_at: float = -math.inf  # When its status was last written.

    @property
    def hold_uid(self) -> str:
        """It is the same under any leader, and so is the name of the stand-in."""
        return f"{self.planned_uid}~move"


@dataclass(eq=False, kw_only=True)
class Replacement(Arrival):
    """One move: the eviction of its victim, and the pod that takes its place."""

    move: Move
    index: int  # In `MovePlan.moves`.
    progress: MoveProgress
    is_sent: bool = False  # Its `Evict` has no answer yet.
    is_in_doubt: bool = False  # An earlier eviction may have taken effect.
    ended_at: float = math.inf  # When the replacement was first seen to end, never Ready.
    budgets: dict[str, Budget] = field(default_factory=dict)  # As they were before its eviction.

    @property
    def awaits_eviction(self) -> bool:
        return self.progress.state in ("Waiting", "Evicting")

    @property
    def is_in_flight(self) -> bool:
        return self.progress.state in ("Evicted", "Bound")

    @property
    def may_be_evicted(self) -> bool:
        """Whether a replacement may be on its way, or here."""
        return self.is_in_flight or (self.awaits_eviction and (self.is_sent or self.is_in_doubt))

    def record(self, **changes: Any) -> None:
        if (progress := replace(self.progress, **changes)) != self.progress:
            self.progress = progress


A = TypeVar("A", bound=Arrival, covariant=True)


@dataclass(eq=False)
class Turn(Generic[A]):
    """Pods that are bound together. The plan's order promises room only to turns in order."""

    number: int
    arrivals: tuple[A, ...]
    retry_at: float = -math.inf  # Of binding them.
    check_at: float = -math.inf  # Of the room that they wait for.
    is_redirected: bool = False  # It has found other room, which needs no earlier turn.
    _since: dict[str, float] = field(default_factory=dict)

    def open(self) -> list[A]:
        return [each for each in self.arrivals if each.is_open]

    def waited(self, for_what: str, now: float) -> float:
        """For how long it has waited for this. The first call starts the wait."""
        return now - self._since.setdefault(for_what, now)

    def end_waits(self, *for_what: str) -> None:
        """Of these, or else of all."""
        for each in for_what or list(self._since):
            self._since.pop(each, None)


@dataclass(eq=False)
class Stage:
    """A clearing that is being carried out: its moves, and then its waiting pods."""

    clearing: Clearing
    moves: list[Turn[Replacement]]
    waiting: Turn[Arrival]
    is_met: bool = False
    why_dropped: str = ""  # Set once its pods no longer wait.

    @property
    def is_open(self) -> bool:
        return not (self.is_met or self.why_dropped)

    def replacements(self) -> list[Replacement]:
        return [each for turn in self.moves for each in turn.arrivals]

    def purpose(self, plan: MovePlan) -> str:
        """What its moves are for, in words that follow "to"."""
        if not (waiting := self.clearing.placements):
            what = "empty" if plan.goal == "empty-nodes" else "free the GPUs of"
            return f"{what} node {self.clearing.frees}"
        others = f" and {len(waiting) - 1} more of its gang" if len(waiting) > 1 else ""
        return f"make room for pod {waiting[0].pod}{others}"


def stages_of(plan: MovePlan, journal: Progress) -> list[Stage]:
    """The plan as far as the journal says it has come."""
    stages, number, index = list[Stage](), 0, 0
    placed, freed = set(journal.placed), set(journal.freed)
    for clearing in plan.clearings:
        turns = []
        for moves in evicted_together(clearing.moves):
            numbered = enumerate(moves, index)
            turns.append(Turn(number, tuple(_replacement(*each, journal) for each in numbered)))
            number, index = number + 1, index + len(moves)
        waiting = tuple(
            Arrival(each.pod, each.uid, each.node, each.uid, is_open=each.pod not in placed)
            for each in clearing.placements
        )
        stages.append(Stage(clearing, turns, Turn(number, waiting), clearing.frees in freed))
        number += 1
    return stages


def _replacement(index: int, move: Move, journal: Progress) -> Replacement:
    progress = journal.moves[index] if index < len(journal.moves) else MoveProgress()
    return Replacement(
        move.pod,
        move.uid,
        move.destination,
        progress.replacement_uid,
        is_open=progress.state in ("Waiting", "Evicting", "Evicted"),
        move=move,
        index=index,
        progress=progress,
        is_in_doubt=progress.state == "Evicting",
    )
