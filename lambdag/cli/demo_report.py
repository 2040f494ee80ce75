"""The output of `lambdag demo`."""

from collections.abc import Sequence

from lambdag.cli import terminal
from lambdag.demo.comparison import Result


def print_comparison(results: Sequence[Result]) -> None:
    console = terminal.console()
    for result in results:
        console.print()
        console.print(terminal.plain(result.scheduler, "bold"))
        console.print(terminal.usage_table(result.usage))

    summary = terminal.table("", *(result.scheduler for result in results))
    resources = results[0].usage.resources
    summary.add_row("Pods placed", *(str(result.placed) for result in results))
    summary.add_row("Pods pending", *(str(result.pending) for result in results))
    for name in resources:
        summary.add_row(f"Allocated {name}", *(f"{r.usage.share(name):.0%}" for r in results))
    summary.add_row("Stranded nodes", *(str(result.usage.stranded_nodes) for result in results))
    for name in resources:
        amounts = (terminal.amount(name, result.usage.stranded(name)) for result in results)
        summary.add_row(f"Stranded {name}", *amounts)
    console.print()
    console.print(summary)
    console.print()
    console.print(terminal.STRANDED_MEANS)
    console.print("Its free room in the emptier resources is what it strands.")
