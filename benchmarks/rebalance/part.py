"""What every part of the benchmark is given, and how it prints its figures."""

import statistics
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from benchmarks.quality.gpu_trace import Trace
from benchmarks.target import Target

OURS = "lambdag"
Figures = TypeVar("Figures", bound=tuple)


@dataclass(frozen=True)
class Run:
    """The options of one run, and its processes."""

    pool: Executor
    first_seed: int
    draws: int | None = None
    trace: Trace | None = None
    cache: Path | None = None
    nodes: int = 5000

    def seeds(self, usual: int) -> range:
        return range(self.first_seed, self.first_seed + (self.draws or usual))


def means(outcomes: Sequence[Figures]) -> Figures:
    """Of named tuples, field by field."""
    return type(outcomes[0])(*map(statistics.fmean, zip(*outcomes, strict=True)))


def print_table(title: str, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in [headers, ["---"] * len(headers), *rows]:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def print_targets(targets: Iterable[Target]) -> None:
    rows = [
        [
            each.title,
            f"{each.measured:.2f}",
            each.condition,
            "met" if each.is_met else "**missed**",
        ]
        for each in targets
    ]
    print_table("Targets", ["Figure", "Measured", "Target", "Result"], rows)
