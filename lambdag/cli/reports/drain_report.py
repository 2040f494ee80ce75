"""What `lambdag simulate --drain` adds to the text."""

from collections.abc import Mapping

from lambdag.cli import terminal
from lambdag.model.values.text import counted
from lambdag.offline.drain.report import Drained

_BLOCKING = "PodDisruptionBudgets that block the drain"


def print_text(found: Drained) -> None:
    """The simulation's own lines say where each replacement goes, or why it waits."""
    console = terminal.console()
    terminal.section(console, f"Draining {terminal.first_of(found.nodes)}: {_tally(found)}.")
    terminal.print_list(console, "Evicted, and then pending", found.pending)
    _print_lost(found)
    terminal.print_list(console, _BLOCKING, _lines(found.blocked_by))
    back = [f"{m.pod}: {m.destination}" for m in found.moves if m.destination in found.nodes]
    terminal.print_list(console, "Back on a drained node, since they tolerate the cordon", back)


def print_comparison(by_profile: Mapping[str, Drained]) -> None:
    console, first = terminal.console(), next(iter(by_profile.values()))
    tallies = (f"{name}: {_tally(each)}" for name, each in by_profile.items())
    terminal.print_list(console, f"Draining {terminal.first_of(first.nodes)}", tallies)
    _print_lost(first)  # No profile has a say in that.
    profiles: dict[str, list[str]] = {}
    for name, each in by_profile.items():
        for line in _lines(each.blocked_by):
            profiles.setdefault(line, []).append(name)
    blocks = (f"{line} (under {', '.join(names)})" for line, names in profiles.items())
    terminal.print_list(console, _BLOCKING, blocks)


def _print_lost(found: Drained) -> None:
    title = "Lost, since nothing would make them again"
    terminal.print_list(terminal.console(), title, _lines(found.lost))


def _tally(found: Drained) -> str:
    counts = (
        f"{counted(len(found.moves), 'pod')} placed anew, {len(found.pending):,} pending,"
        f" {len(found.lost):,} lost, {len(found.staying):,} staying"
    )
    budgets = counted(len(found.blocked_by), "PodDisruptionBudget")
    return f"{counts}; blocked by {budgets}" if found.blocked_by else counts


def _lines(reasons: Mapping[str, str]) -> list[str]:
    return [f"{name}: {why}" for name, why in reasons.items()]
