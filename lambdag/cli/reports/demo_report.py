"""The output of `lambdag demo`."""

from collections.abc import Mapping

from lambdag.cli import terminal
from lambdag.cli.reports import comparison_report, simulation_report, usage_report
from lambdag.offline.simulate import Outcome


def print_json(outcomes: Mapping[str, Outcome]) -> None:
    schedulers = {
        name: {"placed": each.placed, "pending": each.pending} | simulation_report.summary(each)
        for name, each in outcomes.items()
    }
    terminal.print_json({"schedulers": schedulers})


def print_comparison(outcomes: Mapping[str, Outcome]) -> None:
    console = terminal.console()
    for scheduler, outcome in outcomes.items():
        console.print()
        console.print(terminal.plain(scheduler, "bold"))
        console.print(usage_report.usage_table(outcome.usage))
    console.print()
    comparison_report.print_summary(outcomes)
