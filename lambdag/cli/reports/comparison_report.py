"""Outcomes side by side, for `lambdag simulate --compare` and `lambdag demo`."""

from collections.abc import Mapping

from rich.table import Table

from lambdag.cli import terminal
from lambdag.cli.reports import usage_report
from lambdag.offline.simulate import Outcome


def _table(outcomes: Mapping[str, Outcome]) -> Table:
    """One line for each outcome. They must come from the same nodes and pods."""
    usages = [each.usage for each in outcomes.values()]
    columns = {
        "placed": [str(each.placed) for each in outcomes.values()],
        "pending": [str(each.pending) for each in outcomes.values()],
    }
    if any(each.preempted for each in outcomes.values()):
        columns["preempted"] = [str(each.preempted) for each in outcomes.values()]
    for name in usages[0].resources:
        columns[name] = [f"{usage.share(name):.1%}" for usage in usages]
    columns["nodes used"] = [str(usage.occupied_nodes) for usage in usages]
    columns["stranded nodes"] = [str(usage.stranded_nodes) for usage in usages]
    table = terminal.table("", *columns)
    for title, *cells in zip(outcomes, *columns.values(), strict=True):
        table.add_row(terminal.plain(title), *cells)
    return table


def print_summary(outcomes: Mapping[str, Outcome]) -> None:
    console = terminal.console()
    console.print(_table(outcomes))
    console.print()
    console.print("A resource's column is the share of the cluster's capacity that is requested.")
    console.print(usage_report.STRANDED_MEANS)
