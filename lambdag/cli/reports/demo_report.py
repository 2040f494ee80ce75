"""The output of `lambdag demo`."""

from lambdag.cli import terminal
from lambdag.cli.reports import comparison_report, simulation_report, usage_report
from lambdag.demo.comparison import Comparison
from lambdag.model.values.text import counted
from lambdag.offline.simulate import Outcome


def print_json(found: Comparison) -> None:
    theirs, ours, rescued = map(_as_json, (found.theirs, found.ours, found.rescued))
    terminal.print_json(
        {
            "schedulers": {"kube-scheduler": theirs, "lambdag": ours},
            "rescue": {"moves": found.moves, "before": theirs, "after": rescued},
        }
    )


def print_comparison(found: Comparison) -> None:
    console = terminal.console()
    outcomes = {"kube-scheduler": found.theirs, "lambdag": found.ours, "rescued": found.rescued}
    for title, outcome in outcomes.items():
        console.print()
        console.print(terminal.plain(title, "bold"))
        console.print(usage_report.usage_table(outcome.usage))
    console.print()
    comparison_report.print_summary(outcomes)
    console.print()
    rescue = (
        f"Rescued: lambdag moved {counted(found.moves, 'pod')} in the cluster that kube-scheduler"
        f" filled, and waiting pods went from {found.theirs.pending} to {found.rescued.pending}."
    )
    console.print(terminal.plain(rescue, "bold"))


def _as_json(outcome: Outcome) -> dict[str, object]:
    counts = {"placed": outcome.placed, "pending": outcome.pending}
    return counts | simulation_report.summary(outcome)
