"""The output of `lambdag simulate`."""

import json

from lambdag.cli import terminal
from lambdag.model.text import printable
from lambdag.offline import usage
from lambdag.offline.simulate import Simulation
from lambdag.offline.snapshot import Snapshot

_MOST_NODES_TO_DRAW = 100


def print_json(result: Simulation) -> None:
    report = {
        "placements": result.placements,
        "unschedulable": result.unschedulable,
        "allocations": {},
    }
    print(json.dumps(report, indent=2))


def print_text(snapshot: Snapshot, result: Simulation) -> None:
    # Plain lines: there can be 150,000 of them, and people grep them.
    width = max(map(len, [*result.placements, *result.unschedulable]), default=0)
    for pod, node in result.placements.items():
        print(printable(f"{pod:{width}}  {node}"))
    for pod, message in result.unschedulable.items():
        print(printable(f"{pod:{width}}  Pending: {message}"))

    measured = usage.measure(snapshot, result.placements)
    if 0 < len(measured.nodes) <= _MOST_NODES_TO_DRAW:
        print()
        terminal.console().print(terminal.usage_table(measured))
    print(
        f"\n{len(result.placements)} placed, {len(result.unschedulable)} pending;"
        f" {measured.stranded_nodes} of {len(measured.nodes)} nodes stranded."
    )
    if measured.stranded_nodes:
        print(terminal.STRANDED_MEANS)
