"""The flags of `lambdag explain`."""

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


def explain(
    pod: Annotated[
        str,
        typer.Argument(metavar="NAMESPACE/POD", help="The name alone will do, if it is unique."),
    ],
    paths: PathsArgument = None,
    node: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also say why it is not on this node.")
    ] = None,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
    scheduler: SchedulerOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    release: ReleaseOption = None,
) -> None:
    """Say why a pod is on its node, or why no node takes it."""
    from lambdag.cli import progress, terminal
    from lambdag.cli.commands import inputs
    from lambdag.cli.reports import config_report, explain_report
    from lambdag.offline.explain import explanation

    as_json = output is Output.JSON
    snapshot, settings, source = inputs.read_inputs(
        paths, config, kubeconfig, context, release, scheduler=scheduler, pod=pod
    )
    with progress.shown() as report:
        report("Planning the pod", 0, None)
        found = explanation.explain(snapshot, settings, pod, node)
    found.config = source
    config_report.print_source(source, snapshot, as_json=as_json)
    (terminal.print_json if as_json else explain_report.print_text)(found)
    differs = found.bound and found.recorded and found.choice_today != found.node
    if differs and source.source == "default":
        terminal.say("This was recomputed with the default config; --config takes the operator's.")
