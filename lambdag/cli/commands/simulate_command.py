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
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
    scheduler: SchedulerOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    release: ReleaseOption = None,
) -> None:
    """Show where every pod that has no node would go."""
    from lambdag.cli.commands import inputs

    names = [name.strip() for each in profile or () for name in each.split(",")]
    if len(names) > 1 and not compare:
        raise BadInput("--profile: several profiles need --compare")
    to_try = functools.partial(inputs.configs_to_try, names=names, compare=compare)
    given = inputs.read_inputs(
        paths, config, kubeconfig, context, release, scheduler=scheduler, check=to_try
    )

    from lambdag.cli.commands import simulation

    as_json = output is Output.JSON
    simulation.show(given, to_try(given.config), batch, compare=compare, as_json=as_json)
