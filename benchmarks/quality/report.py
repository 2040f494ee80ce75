"""The results as a Markdown page."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from benchmarks.quality import balance, cpu_memory
from benchmarks.quality.runs import Result
from benchmarks.quality.targets import Target


class Column(NamedTuple):
    """One figure of a table."""

    figure: str
    title: str
    style: str = ".1f"
    lower_is_better: bool = False
    is_plotted: bool = False


class Section(NamedTuple):
    """One workload's part of the page."""

    title: str
    columns: Sequence[Column]


_BALANCE = [
    *(Column(name, name) for name in balance.SCENARIOS),
    Column("balance", "Mean balance"),
    Column("stranded", "Stranded nodes", ".1f", True, True),
    Column("waste", "Waste, $ a month", ",.0f", True, True),
    Column("pending", "Pending pods", ".1f", True, True),
]
_ALLOCATED = [
    Column("first refusal", "Allocated at the first refusal, %", is_plotted=True),
    Column("end", "Allocated at the end, %"),
]
_GPUS = [
    Column("gpus", "GPUs allocated, %", is_plotted=True),
    Column("large", "8-GPU pods placed, %", is_plotted=True),
]
SECTIONS = {
    "balance": Section("Balance scenarios, whole backlog visible", _BALANCE),
    "published": Section(
        "Balance scenarios, the published draw, one pod at a time",
        [each._replace(is_plotted=False) for each in _BALANCE],
    ),
    "arrivals": Section(
        "CPU and memory, one pod at a time",
        [*_ALLOCATED, Column("moved", "Pods that unused resources move", ".0f", True)],
    ),
    "phi": Section(
        "Phi's scenarios, whole backlog visible",
        [
            Column(f"{name} {what}", f"{name}: {what}", ".2f", True)
            for what in ("stranded", "pending")
            for name in cpu_memory.PHI_SCENARIOS
        ],
    ),
    "deployments": Section(
        "Deployments",
        [
            *_ALLOCATED,
            Column("shared node", "Sets with two on one node, %", ".1f", True, True),
            Column("one zone", "Sets in one zone, %", ".1f", True),
        ],
    ),
    "fill": Section("Whole GPUs", _GPUS),
    "busy": Section("GPU churn at load 1.0", _GPUS),
    "slack": Section(
        "GPU churn at load 0.6",
        [
            Column("packed", "GPUs allocated on non-empty nodes, %", is_plotted=True),
            _GPUS[1]._replace(is_plotted=False),
        ],
    ),
}


def page(results: Mapping[str, Result], targets: Sequence[Target], first_seed: int) -> str:
    parts = [
        "# Placement quality",
        f"`make bench-quality` writes this page, from draws that start at seed {first_seed}."
        " [Benchmarks](../benchmarks.md#placement-quality) has the method. The best figure of each"
        " column is bold, and a plot's whiskers are one standard error of the mean.",
    ]
    if targets:
        parts += [
            "## Targets",
            _table(
                ["Of `default`, unless named", "Measured", "Target", "Met"], map(_verdict, targets)
            ),
        ]
    for name, section in SECTIONS.items():
        if name in results:
            count = len(results[name].draws["default"])
            parts.append(f"## {section.title}")
            parts += [f"Means of {count} draws."] if count > 1 else []
            parts.append(_figures(results[name], section.columns))
            if any(column.is_plotted for column in section.columns):
                parts.append(f"![{section.title}]({name}.svg)")
    return "\n\n".join(parts) + "\n"


def _verdict(target: Target) -> list[str]:
    bound = f"{'≤' if target.is_ceiling else '≥'} {target.bound:g}"
    return [target.title, f"{target.measured:.2f}", bound, "yes" if target.is_met else "**no**"]


def _figures(result: Result, columns: Sequence[Column]) -> str:
    rows = [[f"`{profile}`"] for profile in result.draws]
    for column in columns:
        means = [result.mean(profile, column.figure) for profile in result.draws]
        best = format((min if column.lower_is_better else max)(means), column.style)
        for row, mean in zip(rows, means, strict=True):
            text = format(mean, column.style)
            row.append(f"**{text}**" if text == best else text)
    return _table(["Profile", *(column.title for column in columns)], rows)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *rows])
