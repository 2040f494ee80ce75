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
        "preemptions": result.preemptions,
    }
    print(json.dumps(report, indent=2))


def print_text(snapshot: Snapshot, result: Simulation) -> None:
    # Plain lines: there can be 150,000 of them, and people grep them.
    width = max(map(len, [*result.placements, *result.unschedulable]), default=0)
    for pod, node in result.placements.items():
        victims = ", ".join(result.preemptions.get(pod, ()))
        print(printable(f"{pod:{width}}  {node}" + (f"  preempts {victims}" if victims else "")))
    for pod, message in result.unschedulable.items():
        if pod in result.preemptions:  # A pod of higher priority took the room.
            message += f" It preempted {', '.join(result.preemptions[pod])}."
        print(printable(f"{pod:{width}}  Pending: {message}"))

    evicted = {victim: "" for victims in result.preemptions.values() for victim in victims}
    measured = usage.measure(snapshot, evicted | result.placements)
    if 0 < len(measured.nodes) <= _MOST_NODES_TO_DRAW:
        print()
        terminal.console().print(terminal.usage_table(measured))
    print(
        f"\n{len(result.placements)} placed, {len(result.unschedulable)} pending"
        + (f", {len(evicted)} preempted" if evicted else "")
        + f"; {measured.stranded_nodes} of {len(measured.nodes)} nodes stranded."
    )
    if measured.stranded_nodes:
        print(terminal.STRANDED_MEANS)
