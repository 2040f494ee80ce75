"""What each part of the benchmark is given, and how it reports."""

import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks.target import Target

Figures = TypeVar("Figures", bound=tuple)


@dataclass(frozen=True)
class Setting:
    """The size of a benchmark, and the folder for its saved clusters."""

    nodes: int
    repeats: int
    folder: Path  # For the clusters that are saved between runs.


def in_turn(repeats: int, trials: Mapping[str, Callable[[], Figures]]) -> dict[str, list[Figures]]:
    """They alternate, so that a slow spell of the machine falls on them all."""
    runs: dict[str, list[Figures]] = {title: [] for title in trials}
    for _ in range(repeats):
        for title, trial in trials.items():
            runs[title].append(trial())
            print(f"{title}: {runs[title][-1]}", file=sys.stderr)
    return runs


def medians(runs: Sequence[Figures]) -> Figures:
    return type(runs[0])(*map(statistics.median, zip(*runs, strict=True)))


def print_table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def print_targets(targets: Iterable[Target]) -> None:
    print_table(
        ["Measure", "Ratio", "Target", ""],
        (
            [
                each.title,
                f"{each.measured:.2f}",
                f"{'at most' if each.is_ceiling else 'at least'} {each.bound}",
                "met" if each.is_met else "MISSED",
            ]
            for each in targets
        ),
    )
