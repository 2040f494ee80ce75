"""Runs `lambdag simulate`, under one profile or several."""

import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import typer

from lambdag.cli import progress, terminal
from lambdag.cli.commands import fail_on
from lambdag.cli.commands.inputs import Inputs
from lambdag.cli.reports import comparison_report, config_report, drain_report, simulation_report
from lambdag.cli.reports.skipped_report import print_skipped
from lambdag.config.config import Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.pods.pod import Pod
from lambdag.offline.drain.draining import drain
from lambdag.offline.drain.report import Drained, drained
from lambdag.offline.simulate import Outcome, Simulation, outcome_of, simulate
from lambdag.planner.actions import Warn


class Run(NamedTuple):
    """The simulation under one profile."""

    snapshot: Snapshot
    config: Config
    result: Simulation
    drained: Drained | None

    def outcome(self) -> Outcome:
        return outcome_of(self.snapshot, self.config, self.result)

    def as_json(self) -> dict[str, object]:
        of_drain = {} if self.drained is None else {"drain": self.drained}
        return simulation_report.as_json(self.result) | of_drain


def run(
    given: Inputs,
    configs: Mapping[str, Config],
    batch: int,
    to_drain: Sequence[str],
    *,
    compare: bool,
) -> dict[str, Run]:
    emptied = drain(given.snapshot, given.config, to_drain) if to_drain else None
    snapshot, runs = emptied.snapshot if emptied else given.snapshot, {}
    for name, config in configs.items():
        if compare:
            terminal.say(f"Simulating {name}")
        with progress.shown() as report:
            result = simulate(snapshot, config, batch, report)
        runs[name] = Run(snapshot, config, result, drained(emptied, result) if emptied else None)
    return runs


def show(given: Inputs, runs: Mapping[str, Run], *, compare: bool, as_json: bool) -> None:
    first = next(iter(runs.values()))
    _warn(first.result.warnings)
    config_report.print_source(given.source, given.snapshot, as_json=as_json)
    if as_json:
        report = _compared(runs) if compare else first.as_json()
        terminal.print_json(report | config_report.of_a_release(given.source))
    elif compare:
        comparison_report.print_summary({name: each.outcome() for name, each in runs.items()})
        if by_profile := {name: each.drained for name, each in runs.items() if each.drained}:
            drain_report.print_comparison(by_profile)
        print_skipped(first.result.skipped)
    else:
        simulation_report.print_text(first.result, first.outcome(), first.drained)


def fail_if_found(
    findings: Sequence[fail_on.Finding], runs: Mapping[str, Run], *, compare: bool
) -> None:
    causes = [
        f"{cause} (under {name})" if compare else cause
        for name, each in runs.items()
        for cause in fail_on.causes(findings, each.result, each.drained)
    ]
    sys.stdout.flush()  # In a CI log, the causes must come after the result.
    for cause in causes:
        terminal.say(f"lambdag: {cause}")
    if causes:
        raise typer.Exit(fail_on.EXIT_CODE)


def _compared(runs: Mapping[str, Run]) -> dict[str, object]:
    summary = simulation_report.summary
    return {"profiles": {name: r.as_json() | summary(r.outcome()) for name, r in runs.items()}}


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
