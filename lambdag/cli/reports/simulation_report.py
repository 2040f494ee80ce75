"""The output of `lambdag simulate`."""

from lambdag.cli import terminal
from lambdag.cli.reports import drain_report, usage_report
from lambdag.cli.reports.skipped_report import print_skipped
from lambdag.model.dra.claims import Result
from lambdag.model.values import quantity
from lambdag.model.values.text import counted, printable
from lambdag.offline.drain.report import Drained
from lambdag.offline.simulate import Outcome, Simulation

_MOST_NODES_TO_DRAW = 100


def as_json(result: Simulation) -> dict[str, object]:
    return {
        "placements": result.placements,
        "unschedulable": result.unschedulable,
        "allocations": {key: list(map(_device, each)) for key, each in result.allocations.items()},
        "preemptions": result.preemptions,
        "skipped": result.skipped,
    }


def _device(result: Result) -> dict[str, object]:
    driver, pool = result.pool
    return {"request": result.request, "driver": driver, "pool": pool, "device": result.device}


def _devices_of(pod: str, result: Simulation) -> str:
    results = (each for key in result.claims.get(pod, ()) for each in result.allocations[key])
    return ", ".join(
        f"{each.request}={each.device}"
        + "".join(f" {name}:{quantity.spelled(amount)}" for name, amount in each.consumed or ())
        for each in results
    )


def summary(outcome: Outcome) -> dict[str, object]:
    usage = outcome.usage
    return {
        "allocated": {name: usage.share(name) for name in usage.resources},
        "nodesUsed": usage.occupied_nodes,
        "strandedNodes": usage.stranded_nodes,
    }


def print_text(result: Simulation, outcome: Outcome, drained: Drained | None) -> None:
    # Plain lines: there can be 150,000 of them, and people grep them.
    width = max(map(len, [*result.placements, *result.unschedulable]), default=0)
    sources = {move.pod: f"from {move.source}" for move in drained.moves} if drained else {}
    for pod, node in result.placements.items():
        victims = ", ".join(result.preemptions.get(pod, ()))
        notes = (sources.get(pod), _devices_of(pod, result), victims and f"preempts {victims}")
        print(printable("  ".join([f"{pod:{width}}", node, *filter(None, notes)])))
    for pod, message in result.unschedulable.items():
        if pod in result.preemptions:  # A pod of higher priority took the room.
            message += f" It preempted {', '.join(result.preemptions[pod])}."
        print(printable(f"{pod:{width}}  Pending: {message}"))

    measured = outcome.usage
    if 0 < len(measured.nodes) <= _MOST_NODES_TO_DRAW:
        print()
        terminal.console().print(usage_report.usage_table(measured))
    if drained is not None:
        drain_report.print_text(drained)
    print_skipped(result.skipped)
    skipped = len({(each.api_version, each.kind, each.name) for each in result.skipped})
    print(
        f"\n{outcome.placed} placed, {outcome.pending} pending"
        + (f", {outcome.preempted} preempted" if outcome.preempted else "")
        + (f", {counted(skipped, 'object')} skipped" if skipped else "")
        + f"; {measured.stranded_nodes} of {len(measured.nodes)} nodes stranded."
    )
    if measured.stranded_nodes:
        print(usage_report.STRANDED_MEANS)
