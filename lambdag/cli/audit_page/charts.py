"""The geometry of the page's charts. Each has a bounded size, however large the cluster."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from lambdag.model.values import quantity
from lambdag.model.values.text import counted
from lambdag.offline.audit import report

_MOST_COLUMNS = 120
_RANKS = {"critical": 0, "leaking": 1, "balanced": 2}
# Light to dark, so that it survives a grey printer.
_EMPTY, _FULL = (238, 243, 249), (23, 58, 112)


class Dot(NamedTuple):
    """A point of the scatter plot."""

    cpu: int  # In per cent.
    memory: int
    status: str
    radius: float
    label: str


class Span(NamedTuple):
    """A coloured stretch of a horizontal strip."""

    start: float  # In per cent of the chart's width.
    width: float
    colour: str
    label: str
    name: str = ""
    is_dark: bool = False
    is_marked: bool = False


def dots(audit: report.Audit) -> Iterator[Dot]:
    """The scatter plot. Nodes at the same point share a dot, which grows with their number."""
    step, base = (1, 5) if len(audit.nodes) <= 500 else (2, 2.2)
    points = defaultdict[tuple[int, int, str], list[str]](list)
    for node in audit.nodes:
        if quantity.CPU in node.resources and quantity.MEMORY in node.resources:
            shares = (min(node.resources[n].usage, 1) for n in (quantity.CPU, quantity.MEMORY))
            cpu, memory = (step * round(100 * share / step) for share in shares)
            points[cpu, memory, node.status].append(node.name)
    for (cpu, memory, status), names in sorted(points.items(), key=lambda each: -len(each[1])):
        who = names[0] if len(names) == 1 else f"{len(names):,} nodes, such as {names[0]}"
        radius = round(min(base * len(names) ** 0.3, 14), 1)
        yield Dot(cpu, memory, status, radius, f"{who}: cpu {cpu}%, memory {memory}%, {status}")


def heat_rows(audit: report.Audit) -> dict[str, list[Span]]:
    """The heat map, by resource. A column is a node, or the mean of a few that are alike."""
    nodes = sorted(
        audit.nodes, key=lambda n: (_RANKS[n.status], n.fullest or "", list(n.resources), -n.gap)
    )
    size, width = math.ceil(len(nodes) / _MOST_COLUMNS), 100 / len(nodes)
    rows: dict[str, list[Span]] = {name: [] for name in audit.resources}
    for start in range(0, len(nodes), size):
        group = nodes[start : start + size]
        who = group[0].name if size == 1 else f"{counted(len(group), 'node')} from {group[0].name}"
        for name, row in rows.items():
            if shares := [node.resources[name].usage for node in group if name in node.resources]:
                mean = statistics.fmean(shares)
                label = f"{who}: {name} {mean:.0%}"
                row.append(Span(start * width, len(group) * width, shade(mean), label))
    return rows


def status_spans(audit: report.Audit) -> Iterator[Span]:
    start = 0.0
    for status, count in reversed(audit.statuses.items()):
        if width := 100 * count / len(audit.nodes):
            yield Span(start, width, status, f"{count:,} {status}", f"{count:,} {status}")
            start += width


def tiers(audit: report.Audit) -> dict[str, list[Span]]:
    """A strip for each topology tier. A domain is as wide as its nodes, under its parent."""
    total = sum(each.nodes for each in audit.domains if each.parent is None)
    rows: defaultdict[int, list[Span]] = defaultdict(list)
    above: list[tuple[float, float]] = [(math.inf, 0)]  # A tier, and where its next child starts.
    for each in audit.domains:
        while above[-1][0] <= each.tier or (each.parent is None and len(above) > 1):
            above.pop()
        (tier, start), width = above.pop(), 100 * each.nodes / total
        above += [(tier, start + width), (each.tier, start)]
        label = f"{each.name}: {counted(each.nodes, 'node')}, {each.resource} {each.usage:.0%}"
        label += ", fragmented" * each.fragmented
        span = Span(
            start, width, shade(each.usage), label, each.name, each.usage > 0.55, each.fragmented
        )
        rows[each.tier].append(span)
    return {f"tier {tier}": rows[tier] for tier in sorted(rows, reverse=True)}


def shade(share: float) -> str:
    mixed = (round(a + min(share, 1) * (b - a)) for a, b in zip(_EMPTY, _FULL, strict=True))
    return "#" + "".join(f"{each:02x}" for each in mixed)
