"""The flags of `lambdag simulate`."""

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
)
from lambdag.config.config import DEFAULT_BATCH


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
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    release: ReleaseOption = None,
) -> None:
    """Show where every pod that has no node would go."""
    from lambdag.cli.commands import inputs
    from lambdag.inputs.config_file import load_config

    names = [name.strip() for each in profile or () for name in each.split(",")]
    settings = load_config(config)
    configs = inputs.configs_to_try(settings, names, compare=compare)
    snapshot = inputs.read_snapshot(paths, kubeconfig, context, release)
    inputs.advise_preset(snapshot, settings)

    from lambdag.cli.commands import simulation

    simulation.show(snapshot, configs, batch, compare=compare, as_json=output is Output.JSON)
