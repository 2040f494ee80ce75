"""The text of `lambdag audit`."""

import sys

from rich.console import Console

from lambdag.cli import terminal
from lambdag.cli.reports import audit_wording
from lambdag.cli.reports.audit_wording import Wording, figure
from lambdag.cli.reports.skipped_report import print_skipped
from lambdag.cli.terminal import plain
from lambdag.model.values import units
from lambdag.offline.audit import report

_MOST_NODES = 20
_MOST_DOMAINS = 10
_STYLES = {"balanced": "green", "leaking": "yellow", "critical": "bold red"}


def print_text(audit: report.Audit, *, all_nodes: bool) -> None:
    """Prints the audit. A terminal gets only the worst nodes and domains, and a pipe all."""
    console, words = terminal.console(), Wording(audit)
    shows_all = all_nodes or not sys.stdout.isatty()
    for each in audit.unseen:
        console.print(plain(f"Warning: {each}", "yellow"))
    if not audit.nodes:
        console.print(audit_wording.EMPTY)
        return print_skipped(audit.skipped)
    if audit.comparison is not None:
        console.print(plain(audit.comparison.headline, "bold"))
    console.print(plain(words.stranded(), "bold"))
    console.print(plain(f"{words.size()}. {audit.basis}"))
    print_skipped(audit.skipped)
    _print_comparison(console, audit, words)
    _print_resources(console, audit, words)
    fragmented = words.fragmented()
    if not shows_all and len(fragmented) > _MOST_DOMAINS:
        fragmented[_MOST_DOMAINS:] = [f"and {len(fragmented) - _MOST_DOMAINS:,} more"]
    terminal.print_list(console, "GPUs that are free but unusable", words.unusable())
    terminal.print_list(console, "The largest that still fits", words.largest())
    terminal.print_list(console, "Fragmented network domains", fragmented)
    return _print_nodes(console, audit, words, len(audit.nodes) if shows_all else _MOST_NODES)


def _print_comparison(console: Console, audit: report.Audit, words: Wording) -> None:
    if audit.comparison is None:
        return
    terminal.section(console, "The same pods, replayed")
    node_costs = [cost for _, cost in words.node_costs()]
    rows = {"nodes needed": [f"{each.nodes_needed:,}" for each in node_costs]}
    if any(each.accelerator_nodes for each in node_costs):
        rows["  with GPUs"] = [f"{each.accelerator_nodes:,}" for each in node_costs]
    rows["per month"] = [words.money(each.monthly_cost) for each in node_costs]
    rows["unplaced pods"] = [f"{each.unplaced:,}" for each in node_costs]
    for name in audit.comparison.today.room_left or ():
        rooms = ((each.room_left or {}).get(name) for each in node_costs)
        cells = ["" if each is None else figure(each) for each in rooms]
        rows[f"room, {units.title(name)}"] = cells
    baseline = audit_wording.baseline_of(audit.comparison)
    table = terminal.table("", "today", baseline, "lambdag", "repack (bound)")
    for title, cells in rows.items():
        table.add_row(*map(plain, (title, *cells)))
    console.print(table)
    console.print(plain(f"{audit_wording.REPLAY_METHOD} {words.replayed()}", "dim"))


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
    console.print(plain(f"{words.prices()} {audit_wording.NOT_ALL_SAVED}", "dim"))


def _print_nodes(console: Console, audit: report.Audit, words: Wording, count: int) -> None:
    counts = ", ".join(f"{n:,} {status}" for status, n in reversed(audit.statuses.items()))
    terminal.section(console, f"Nodes: {counts}")
    nodes = audit_wording.worst_first(audit.nodes)[:count]
    stranded = {
        n.name: audit_wording.stranded_in(n.resources) for n in nodes if n.status != "balanced"
    }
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
        extra_cells = [plain(stranded.get(node.name, ""))] if has_room else []
        table.add_row(plain(node.name), status, *bars, waste, *extra_cells)
    console.print(table)
    if rest := len(audit.nodes) - len(nodes):
        console.print(f"and {rest:,} more; --all lists them")
    console.print(plain(words.statuses(), "dim"))
