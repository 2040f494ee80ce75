"""Runs `lambdag simulate`, under one profile or several."""

from collections.abc import Mapping, Sequence

from lambdag.cli import progress, terminal
from lambdag.cli.commands.inputs import Inputs
from lambdag.cli.reports import comparison_report, config_report, simulation_report
from lambdag.cli.reports.skipped_report import print_skipped
from lambdag.config.config import Config
from lambdag.model.pods.pod import Pod
from lambdag.offline.simulate import Simulation, outcome_of, simulate
from lambdag.planner.actions import Warn


def show(
    given: Inputs, configs: Mapping[str, Config], batch: int, *, compare: bool, as_json: bool
) -> None:
    snapshot = given.snapshot
    results: dict[str, Simulation] = {}
    for name, config in configs.items():
        if compare:
            terminal.say(f"Simulating {name}")
        with progress.shown() as report:
            results[name] = simulate(snapshot, config, batch, report)
    first_name, first = next(iter(results.items()))
    _warn(first.warnings)
    config_report.print_source(given.source, snapshot, as_json=as_json)
    shared = {"config": given.source} if snapshot.is_live else {}
    if as_json and not compare:
        return terminal.print_json(simulation_report.as_json(first) | shared)

    outcomes = {name: outcome_of(snapshot, configs[name], results[name]) for name in results}
    if not compare:
        return simulation_report.print_text(first, outcomes[first_name])
    if as_json:
        return terminal.print_json(simulation_report.compared(results, outcomes) | shared)
    comparison_report.print_summary(outcomes)
    return print_skipped(first.skipped)


def _warn(warnings: Sequence[Warn]) -> None:
    """Prints each message once, since replicas share their mistakes."""
    by_message: dict[str, list[str]] = {}
    for warning in warnings:
        subject, message = _worded(warning)
        by_message.setdefault(message, []).append(subject)
    for message, subjects in by_message.items():
        terminal.say(f"Warning: {terminal.first_of(subjects)}: {message}")


def _worded(warning: Warn) -> tuple[str, str]:
    subject, message = warning.subject, warning.message
    if isinstance(subject, Pod):
        return subject.key, message
    if subject.kind == "DevicePool":
        return f"device pool {subject.name}", f"it is skipped: {message}"
    return f"{'node' if subject.kind == 'Node' else subject.kind} {subject.name}", message
