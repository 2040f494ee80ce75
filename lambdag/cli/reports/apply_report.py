"""What `lambdag apply` prints: a line for each step as it happens, and then the result."""

import itertools
from collections import Counter
from typing import NamedTuple, assert_never

from lambdag.cli import terminal
from lambdag.inputs import progress as bar
from lambdag.model.moves.plan import Move, MovePlan
from lambdag.model.moves.progress import MoveProgress, Progress
from lambdag.model.values.text import counted


class Outcome(NamedTuple):
    """A plan, unless it cannot be read, and how far it came."""

    plan: MovePlan | None
    progress: Progress

    @property
    def moves(self) -> list[tuple[Move, MoveProgress]]:
        states = itertools.chain(self.progress.moves, itertools.repeat(MoveProgress()))
        return list(zip(self.plan.moves if self.plan else (), states, strict=False))


class Narrator:
    """Says on stderr what is new in each version of a plan's progress."""

    def __init__(self, plan: MovePlan | None, report: bar.Progress) -> None:
        self._plan = plan
        self._report = report
        self._last = Progress(id="")
        self._ended = 0

    def show(self, progress: Progress | None) -> None:
        if progress is None:
            self._report("Waiting for the leader", 0, None)
            return
        if progress is not self._last:
            self._tell(self._last, progress)
            self._last = progress
            self._ended = sum(m.state in ("Done", "Skipped", "Failed") for m in progress.moves)
        self._report("Moving pods", self._ended, len(progress.moves))

    def _tell(self, before: Progress, after: Progress) -> None:
        old, new = (Outcome(self._plan, each).moves for each in (before, after))
        for number, ((_, was), (move, now)) in enumerate(zip(old, new, strict=True), 1):
            is_given_up = now == MoveProgress() and was.state == "Waiting"
            if (was.state, was.note) != (now.state, now.note) and not is_given_up:
                terminal.say(f"[{number}/{len(new)}] {move.pod}: {_step(move, now)}")
        for key in sorted({*after.placed} - {*before.placed}):
            terminal.say(f"{key} is placed")
        for name in sorted({*after.freed} - {*before.freed}):
            terminal.say(f"{name} is freed")
        if after.cause and not (before.cause or after.has_ended):
            terminal.say(f"Stopping: {after.cause}")


def print_text(outcome: Outcome) -> None:
    progress, console = outcome.progress, terminal.console()
    states = Counter(state.state for _, state in outcome.moves)
    result = "Cancelled" if progress.cancelled else progress.phase
    title = f"{result}: {states['Done']:,} of {counted(states.total(), 'pod')} moved"
    console.print(terminal.plain(title, "bold"))
    places = outcome.plan.placements if outcome.plan else {}
    placed = (f"{key} on {places[key]}" if key in places else key for key in progress.placed)
    terminal.print_list(console, "Placed", placed)
    terminal.print_list(console, "Freed", progress.freed)
    unfinished = (
        f"{move.pod}: {_step(move, state)}"
        for move, state in outcome.moves
        if state.state not in ("Done", "Waiting")
    )
    terminal.print_list(console, "Not moved as planned", unfinished)


def print_json(outcome: Outcome | None) -> None:
    terminal.print_json(outcome and _as_json(outcome))


def _as_json(outcome: Outcome) -> dict[str, object]:
    progress = outcome.progress
    return {
        "id": progress.id,
        "phase": progress.phase,
        "cause": progress.cause,
        "cancelled": progress.cancelled,
        "moves": [
            {
                "pod": move.pod,
                "from": move.source,
                "to": move.destination,
                "state": state.state,
                "replacement": state.replacement,
                "note": state.note,
            }
            for move, state in outcome.moves
        ],
        "placed": progress.placed,
        "freed": progress.freed,
    }


def _step(move: Move, progress: MoveProgress) -> str:
    replacement = progress.replacement or "its replacement"
    match progress.state:
        case "Evicting":
            text = f"evicting from {move.source}"
        case "Evicted":
            text = "evicted"
        case "Bound":
            text = f"{replacement} is starting on {move.destination}"
        case "Done" if progress.note:
            text = "evicted"
        case "Done":
            text = f"{replacement} is Ready on {move.destination}"
        case "Waiting" | "Skipped" | "Failed":
            text = progress.state.lower()
        case _:
            assert_never(progress.state)
    return f"{text} ({progress.note})" if progress.note else text
