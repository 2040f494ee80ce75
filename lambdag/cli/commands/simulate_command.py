"""The flags of `lambdag simulate`."""

import functools
from typing import Annotated

import typer

from lambdag.cli.commands.options import (
    ConfigOption,
    ContextOption,
    KubeconfigOption,
    Output,
    OutputOption,
    PathsArgument,
    ReleaseOption,
    SchedulerOption,
)
from lambdag.config.config import DEFAULT_BATCH
from lambdag.model.errors import BadInput


def simulate(
    paths: PathsArgument = None,
    profile: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="How to score nodes. Default: the config's defaultProfile."
            " With --compare, repeat it or separate names by commas.",
        ),
    ] = None,
    compare: Annotated[
        bool,
        typer.Option("--compare", help="Run several profiles side by side. Default: all of them."),
    ] = False,
    batch: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many pods the planner sees at a time.")
    ] = DEFAULT_BATCH,
    drain: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NODE", help="Cordon this node, and place its pods anew. May be repeated."
        ),
    ] = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="Exit 3 if the result has any of: pending, skipped, preempted, lost, blocked."
            " Repeat it or separate words by commas.",
        ),
    ] = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
    scheduler: SchedulerOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    release: ReleaseOption = None,
) -> None:
    """Show where every pod that has no node would go."""
    from lambdag.cli.commands import inputs, simulation
    from lambdag.cli.commands.fail_on import findings_named

    names, findings = _listed(profile), findings_named(_listed(fail_on))
    if len(names) > 1 and not compare:
        raise BadInput("--profile: several profiles need --compare")
    to_try = functools.partial(inputs.configs_to_try, names=names, compare=compare)
    given = inputs.read_inputs(
        paths, config, kubeconfig, context, release, scheduler=scheduler, check=to_try
    )
    nodes = [each.removeprefix("node/") for each in _listed(drain)]  # As `kubectl -o name` has it.
    runs = simulation.run(given, to_try(given.config), batch, nodes, compare=compare)
    simulation.show(given, runs, compare=compare, as_json=output is Output.JSON)
    # The profiles that --compare adds are only there to measure against.
    judged = {name: runs[name] for name in names or [given.config.default_profile]}
    simulation.fail_if_found(findings, judged, compare=compare)


def _listed(values: list[str] | None) -> list[str]:
    return [word.strip() for each in values or () for word in each.split(",")]
