"""The text of `lambdag audit`, in the order in which its parts are ready."""

import sys
from collections.abc import Sequence

from rich.console import Console

from lambdag.cli import terminal
from lambdag.cli.reports import audit_wording
from lambdag.cli.reports.audit_comparison import ComparisonWording
from lambdag.cli.reports.audit_steps import Step
from lambdag.cli.reports.audit_wording import Wording, figure
from lambdag.cli.reports.skipped_report import print_skipped
from lambdag.cli.terminal import plain
from lambdag.model.values import units
from lambdag.offline.audit import report
from lambdag.offline.audit.headline import headline

_MOST_NODES = 20
_MOST_DOMAINS = 10
_STYLES = {"balanced": "green", "leaking": "yellow", "critical": "bold red"}


def print_headline(advice: report.Advice) -> None:
    """What is ready first."""
    console = terminal.console()
    for each in advice.for_pods.unseen:
        console.print(plain(f"Warning: {each}", "yellow"))
    console.print(plain(headline(advice), "bold"))
    for line in audit_wording.about_the_moves(advice):
        console.print(plain(line))


def print_findings(audit: report.Audit, *, all_nodes: bool) -> None:
    """A terminal gets only the worst nodes and domains, and a pipe all."""
    console, words = terminal.console(), Wording(audit)
    shows_all = all_nodes or not sys.stdout.isatty()
    if not audit.nodes:
        return print_skipped(audit.skipped)
    terminal.section(console, words.stranded())
    console.print(plain(f"{words.size()}. {audit.basis}"))
    print_skipped(audit.skipped)
    _print_resources(console, audit, words)
    fragmented = words.fragmented()
    if not shows_all and len(fragmented) > _MOST_DOMAINS:
        fragmented[_MOST_DOMAINS:] = [f"and {len(fragmented) - _MOST_DOMAINS:,} more"]
    terminal.print_list(console, "GPUs that are free but unusable", words.unusable())
    terminal.print_list(console, audit_wording.MISMATCH, words.mismatches())
    terminal.print_list(console, "The largest that still fits", words.largest())
    terminal.print_list(console, "Fragmented network domains", fragmented)
    return _print_nodes(console, audit, words, len(audit.nodes) if shows_all else _MOST_NODES)


def print_end(audit: report.Audit, steps: Sequence[Step]) -> None:
    """The comparison, and then the commands, where a terminal stops scrolling."""
    console = terminal.console()
    if audit.comparison is not None:
        words = ComparisonWording(audit.comparison, Wording(audit))
        terminal.section(console, audit_wording.COMPARISON)
        console.print(plain(audit.comparison.headline))
        table = terminal.table("", *words.columns)
        for title, cells in words.rows().items():
            table.add_row(*map(plain, (title, *cells)))
        console.print(table)
        console.print(plain(words.method(), "dim"))
    if steps:
        terminal.section(console, f"Next: {audit.headline}" if audit.advice.first else "Next")
    for number, (purpose, command) in enumerate(steps, start=1):
        terminal.print_items(console, [f"{number}. {purpose}"])
        if command:
            console.print(plain(f"     {command}"), soft_wrap=True)  # On one line, to be copied.


def _print_resources(console: Console, audit: report.Audit, words: Wording) -> None:
    if not audit.resources:
        return
    terminal.section(console, "Resources")
    table = terminal.table("", "capacity", "requested", "stranded", "per month")
    for name, each in audit.resources.items():
        bar = terminal.bar(each.usage, width=terminal.bar_width(1, 50))
        title, waste = plain(units.title(name)), plain(words.money(each.monthly_waste))
        table.add_row(title, figure(each.capacity), bar, figure(each.stranded), waste)
    console.print(table)
    console.print(plain(f"{audit_wording.WHAT_IS_STRANDED} {words.prices()}", "dim"))


def _print_nodes(console: Console, audit: report.Audit, words: Wording, count: int) -> None:
    counts = ", ".join(f"{n:,} {status}" for status, n in reversed(audit.statuses.items()))
    terminal.section(console, f"Nodes: {counts}")
    nodes = audit_wording.worst_first(audit.nodes)[:count]
    stranded = {node.name: audit_wording.stranded_in(node.resources) for node in nodes}
    others = max(len(node.name) for node in nodes) + len("  balanced  per month")
    longest = max(map(len, stranded.values()), default=0)
    has_room = bool(terminal.bar_width(len(audit.resources), others + longest))
    width = terminal.bar_width(len(audit.resources), others + longest * has_room)
    extra = ["stranded"] if has_room else []
    table = terminal.table("node", "status", *audit.resources, "per month", *extra)
    for node in nodes:
        bars = (
            terminal.bar(each.usage, stranded=bool(each.stranded), width=width) if each else ""
            for each in map(node.resources.get, audit.resources)
        )
        status, waste = plain(node.status, _STYLES[node.status]), plain(words.waste_of(node))
        extra_cells = [plain(stranded[node.name])] if has_room else []
        table.add_row(plain(node.name), status, *bars, waste, *extra_cells)
    console.print(table)
    if rest := len(audit.nodes) - len(nodes):
        console.print(f"and {rest:,} more; --all lists them")
    console.print(plain(words.statuses(), "dim"))
