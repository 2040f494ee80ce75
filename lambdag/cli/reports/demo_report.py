"""The output of `lambdag demo`."""

from lambdag.cli import terminal
from lambdag.cli.reports import comparison_report, simulation_report, usage_report
from lambdag.config.profiles import KUBE_PACKING
from lambdag.demo.comparison import Comparison
from lambdag.model.values.text import counted
from lambdag.offline.simulate import Outcome


def print_json(found: Comparison) -> None:
    before, after = _as_json(found.theirs), _as_json(found.rescued)
    terminal.print_json(
        {
            "schedulers": {name: _as_json(each) for name, each in _by_scheduler(found).items()},
            "rescue": {"moves": found.moves, "before": before, "after": after},
        }
    )


def print_comparison(found: Comparison) -> None:
    console = terminal.console()
    outcomes = _by_scheduler(found) | {"rescued": found.rescued}
    for title, outcome in outcomes.items():
        console.print()
        console.print(terminal.plain(title, "bold"))
        console.print(usage_report.usage_table(outcome.usage))
    console.print()
    comparison_report.print_summary(outcomes)
    console.print(f"{KUBE_PACKING} is the real kube-scheduler, tuned to pack with MostAllocated.")
    console.print()
    rescue = (
        f"Rescued: lambdag moved {counted(found.moves, 'pod')} in the cluster that kube-scheduler"
        f" filled, and waiting pods went from {found.theirs.pending} to {found.rescued.pending}."
    )
    console.print(terminal.plain(rescue, "bold"))


def _by_scheduler(found: Comparison) -> dict[str, Outcome]:
    return {"kube-scheduler": found.theirs, KUBE_PACKING: found.packed, "lambdag": found.ours}


def _as_json(outcome: Outcome) -> dict[str, object]:
    counts = {"placed": outcome.placed, "pending": outcome.pending}
    return counts | simulation_report.summary(outcome)
