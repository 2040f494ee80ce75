"""Runs `lambdag simulate`, under one profile or several."""

from collections import Counter
from collections.abc import Mapping

from lambdag.cli import progress, terminal
from lambdag.cli.reports import comparison_report, simulation_report
from lambdag.config.config import Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.offline.simulate.outcome import outcome_of
from lambdag.offline.simulate.simulate import Simulation, simulate


def show(
    snapshot: Snapshot, configs: Mapping[str, Config], batch: int, *, compare: bool, as_json: bool
) -> None:
    results: dict[str, Simulation] = {}
    for name, config in configs.items():
        if compare:
            terminal.say(f"Simulating {name}")
        with progress.shown() as report:
            results[name] = simulate(snapshot, config, batch, report)
    first_name, first = next(iter(results.items()))
    _warn(first)
    if as_json and not compare:
        return simulation_report.print_json(first)

    outcomes = {name: outcome_of(snapshot, configs[name], results[name]) for name in results}
    if not compare:
        return simulation_report.print_text(first, outcomes[first_name])
    if as_json:
        return simulation_report.print_json_comparison(results, outcomes)
    return comparison_report.print_summary(outcomes)


def _warn(result: Simulation) -> None:
    """Replicas share their mistakes, so each is told once."""
    counts = Counter(message for _, message in result.warnings)
    for culprit, message in result.warnings:
        if count := counts.pop(message, 0):
            others = f" and {count - 1} more" if count > 1 else ""
            terminal.say(f"Warning: {culprit}{others}: {message}")
