"""The text of `lambdag rebalance`."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from rich.console import Console

from lambdag.cli import terminal
from lambdag.cli.reports import rebalance_wording as wording
from lambdag.cli.reports.skipped_report import print_skipped
from lambdag.cli.terminal import plain
from lambdag.model.values import quantity, units
from lambdag.offline.rebalance import report
from lambdag.offline.rebalance.planning import Wish

T = TypeVar("T")
_Rows = Iterator[Sequence[str]]  # The headings, and then the cells of each row.
_MOST_ROWS, _MOST_LINES = 20, 10


class NextStep(NamedTuple):
    """What to run, if there are moves."""

    purpose: str
    command: str
    access: wording.Flags  # For kubectl, which must reach the same cluster.


def print_text(found: report.Rebalance, wish: Wish, then: NextStep, *, shows_all: bool) -> None:
    console = terminal.console()

    def print_table(title: str, items: Sequence[T], rows: Callable[[Sequence[T]], _Rows]) -> None:
        if shown := items if shows_all else items[:_MOST_ROWS]:
            terminal.section(console, title)
            table = terminal.table(*next(lines := rows(shown)))
            for cells in lines:
                table.add_row(*map(plain, cells))
            console.print(table)
            _print_rest(console, len(items) - len(shown))

    def print_list(title: str, lines: Sequence[str]) -> None:
        terminal.print_list(console, title, shown := lines if shows_all else lines[:_MOST_LINES])
        _print_rest(console, len(lines) - len(shown))

    for each in found.unseen:
        console.print(plain(f"Warning: {each}", "yellow"))
    console.print(plain(wording.headline(found, wish), "bold"))
    for line in wording.summary(found, wish):
        console.print(plain(line))
    print_table("Moves, in order", found.moves, _moves)
    if found.moves:
        cleared = {move.source for move in found.moves}
        pods = sorted(found.placements, key=lambda pod: found.placements[pod] not in cleared)
        print_list("Waiting pods that then fit", [f"{p} on {found.placements[p]}" for p in pods])
    print_table("Nodes, before -> after", found.nodes, lambda nodes: _nodes(found, nodes))
    title = "Still waiting" if found.goal == "pending" else "Nodes that cannot be freed"
    print_list(title, wording.blocked(found.blocked, is_grouped=not shows_all))
    print_list("Waiting for another scheduler", wording.other_schedulers(found))
    print_skipped(found.skipped)
    if found.needs_opt_in:
        terminal.section(console, "Namespaces that must opt in")
        terminal.print_items(console, [wording.WHY_OPT_IN])
        _print_command(
            console, wording.opt_in_command(found.needs_opt_in, then.access, is_whole=shows_all)
        )
        _print_rest(console, 0 if shows_all else len(found.needs_opt_in) - wording.MOST_NAMESPACES)
    if found.moves:
        terminal.section(console, f"Nothing has been moved. To {then.purpose}:")
        _print_command(console, then.command)


def _print_rest(console: Console, count: int) -> None:
    if count > 0:
        terminal.print_items(console, [f"and {count:,} more; --all lists them"], "dim")


def _print_command(console: Console, command: str) -> None:
    console.print(plain(f"  {command}"), soft_wrap=True)  # On one line, to be copied.


def _moves(moves: Sequence[report.Move]) -> _Rows:
    has_gangs = any(each.gang for each in moves)
    yield "pod", "from", "to", "for", "cost", *["with all of gang"] * has_gangs
    for each in moves:
        cells = each.pod, each.source, each.destination, each.purpose, f"{each.cost:,.1f}"
        yield *cells, *[each.gang or ""] * has_gangs


def _nodes(found: report.Rebalance, nodes: Sequence[report.Node]) -> _Rows:
    resources = dict.fromkeys(name for node in nodes for name in node.capacity)
    notes = dict.fromkeys(found.spare_nodes, "spare") | dict.fromkeys(found.emptied_nodes, "empty")
    yield "node", *resources, ""
    for node in nodes:
        cells = (_change(node, name) if name in node.capacity else "" for name in resources)
        yield node.name, *cells, notes.get(node.name, "")


def _change(node: report.Node, resource: str) -> str:
    before, after, capacity = (each[resource] for each in (node.before, node.after, node.capacity))
    if resource in (quantity.CPU, quantity.MEMORY) or capacity > 1000:
        return f"{before / capacity:.0%} -> {after / capacity:.0%}"
    of_all = "" if resource == quantity.PODS else f" of {units.number(capacity)}"
    return f"{units.number(before)} -> {units.number(after)}{of_all}"
