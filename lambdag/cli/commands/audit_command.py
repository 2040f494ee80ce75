"""The flags of `lambdag audit`."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from lambdag.cli import files
from lambdag.cli.commands.options import (
    ConfigOption,
    ContextOption,
    KubeconfigOption,
    Output,
    OutputOption,
    PathsArgument,
    PricesOption,
    ReleaseOption,
)
from lambdag.model.errors import BadInput


def audit(
    paths: PathsArgument = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a self-contained page.")
    ] = None,
    prices: PricesOption = None,
    leaking: Annotated[
        int,
        typer.Option(min=0, max=100, metavar="POINTS", help="A wider gap in a node is leaking."),
    ] = 30,
    critical: Annotated[
        int,
        typer.Option(min=0, max=100, metavar="POINTS", help="A wider gap in a node is critical."),
    ] = 60,
    replay: Annotated[
        bool, typer.Option(help="Replay the pods under lambdag and kube-scheduler's scoring.")
    ] = True,
    baseline: Annotated[
        str, typer.Option(metavar="PROFILE", help="What to compare with, such as kube-packing.")
    ] = "kube-default",
    all_nodes: Annotated[
        bool, typer.Option("--all", help="List every node on a terminal, not just the worst.")
    ] = False,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    release: ReleaseOption = None,
) -> None:
    """Show what the cluster strands, what that costs, and whether lambdag would help."""
    from lambdag.cli import audit_page, progress, terminal
    from lambdag.cli.commands import inputs
    from lambdag.cli.reports import audit_report
    from lambdag.inputs.config_file import load_config
    from lambdag.inputs.prices.price_file import load_prices
    from lambdag.offline.audit import auditing, report
    from lambdag.offline.audit.replay.comparison import OURS

    if critical < leaking:
        raise BadInput(f"--critical {critical} is below --leaking {leaking}")
    if baseline == OURS:
        raise BadInput(f"--baseline: {OURS} is the profile under test; name another")
    if html:
        files.refuse_to_overwrite("--html", html, [*(paths or ()), prices, config])
    settings, price_list, as_json = load_config(config), load_prices(prices), output is Output.JSON
    settings.profile_named(baseline)  # An unknown one fails before the cluster is read.
    with files.replacing(html) if html else contextlib.nullcontext() as page:
        snapshot = inputs.read_snapshot(
            paths, kubeconfig, context, release, warns_of_unseen=as_json
        )
        inputs.advise_preset(snapshot, settings)
        with progress.shown() as shown:
            limits = report.Thresholds(leaking, critical)
            found = auditing.audit(
                snapshot,
                settings,
                price_list,
                limits,
                replays=replay,
                baseline=baseline,
                progress=shown,
            )
        if page is not None:
            page.writelines(audit_page.render(found))
    if as_json:
        terminal.print_json(found)
    else:
        audit_report.print_text(found, all_nodes=all_nodes)
    if html:
        terminal.say(f"Wrote {html}")
