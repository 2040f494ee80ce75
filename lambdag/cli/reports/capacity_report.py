"""The output of `lambdag capacity`."""

from collections import defaultdict
from collections.abc import Iterator

from rich.table import Table

from lambdag.cli import terminal
from lambdag.cli.reports.skipped_report import print_skipped
from lambdag.model.values import units
from lambdag.model.values.text import counted
from lambdag.offline.capacity.report import Capacity

_MOST_REASONS = 20
_WORTH_A_WORD = 1.05


def print_text(found: Capacity) -> None:
    console = terminal.console()
    console.print(terminal.plain(_headline(found), "bold"))
    if found.nodes:
        console.print()
        console.print(_table(found))
        console.print()
        for line in _notes(found):
            console.print(terminal.plain(line))
    left = counted(len(found.unschedulable), "pod")
    terminal.print_list(console, f"New nodes do not help {left}", _reasons(found))
    print_skipped(found.skipped)


def _headline(found: Capacity) -> str:
    waiting, fitting = counted(found.waiting_pods, "waiting pod"), len(found.placements)
    pods = f"{fitting:,} of {waiting}" if found.unschedulable else f"the {waiting}"
    verb = "fits" if fitting == 1 else "fit"
    if not found.waiting_pods:
        return "Add no node: no pod is waiting."
    if not found.nodes:
        return f"Add no node: {pods} {verb} as the cluster is."
    cost = ""
    if found.monthly_cost is not None:
        amount = units.money(found.monthly_cost, found.currency)
        cost = f" for {'at least ' * bool(found.unpriced)}{amount} a month"
    return f"Add {counted(sum(found.add.values()), 'node')}{cost}, and {pods} {verb}."


def _table(found: Capacity) -> Table:
    def money(amount: float | None, count: int) -> str:
        return "no price" if amount is None else units.money(amount * count, found.currency)

    columns = {
        "Type": [each.type for each in found.nodes],
        "Zone": [each.zone or "" for each in found.nodes],
        "Nodes": [f"{each.count:,}" for each in found.nodes],
        "Pods": [f"{each.pods:,}" for each in found.nodes],
        "Each": [money(each.monthly_price, 1) for each in found.nodes],
        "A month": [money(each.monthly_price, each.count) for each in found.nodes],
        "Like": [each.like or "" for each in found.nodes],
    }
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    table = terminal.table(*columns)
    for column, title in zip(table.columns, columns, strict=True):
        column.justify = "left" if title in ("Type", "Zone", "Like") else "right"
    for cells in zip(*columns.values(), strict=True):
        table.add_row(*map(terminal.plain, cells))
    return table


def _notes(found: Capacity) -> Iterator[str]:
    yield f"Without them, {counted(found.fit_without_new_nodes, 'pod')} would fit."
    if (bound := found.lower_bound) and (found.monthly_cost or 0) > bound * _WORTH_A_WORD:
        yield (
            f"A perfect packing would cost at least {units.money(bound, found.currency)},"
            " but the scheduler takes the pods as they come."
        )
    if found.new_domains:
        levels = "; ".join(
            f"{each.count:,} of {each.level}, with up to {counted(each.most_nodes, 'node')}"
            for each in found.new_domains
        )
        yield f"They are taken to form new network domains: {levels}."
    if found.unpriced:
        yield f"Not in the cost, for lack of a price: {', '.join(found.unpriced)}."
    if found.prices == "default":
        yield "The prices are lambdag's defaults. Give your own with --prices."


def _reasons(found: Capacity) -> Iterator[str]:
    pods = defaultdict[str, list[str]](list)
    for pod, message in found.unschedulable.items():
        pods[message].append(pod)
    for message, alike in list(pods.items())[:_MOST_REASONS]:
        yield f"{terminal.first_of(alike)}: {message}"
    if (rest := len(pods) - _MOST_REASONS) > 0:
        yield f"and {counted(rest, 'more reason')}; -o json lists them"
