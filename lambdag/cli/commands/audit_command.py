"""The flags of `lambdag audit`."""

import contextlib
import time
from collections.abc import Sequence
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
    SchedulerOption,
)
from lambdag.config.config import Config
from lambdag.config.profiles import KUBE_DEFAULT, KUBE_PACKING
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
    profile: Annotated[
        str | None,
        typer.Option(
            "--profile",
            metavar="PROFILE",
            help="The one that you would deploy. Default: the config's defaultProfile.",
        ),
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PROFILE",
            help="What to compare with. May be repeated. Default: kube-packing and kube-default.",
        ),
    ] = None,
    replay_pods: Annotated[
        int,
        typer.Option(min=1000, metavar="N", help="With more pods, replay a part of the cluster."),
    ] = 15_000,
    all_nodes: Annotated[
        bool, typer.Option("--all", help="List every node on a terminal, not just the worst.")
    ] = False,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
    scheduler: SchedulerOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    release: ReleaseOption = None,
) -> None:
    """Show which moves would gain what, what the cluster strands, and how lambdag compares."""
    from lambdag.cli import audit_page, progress, terminal
    from lambdag.cli.commands import inputs
    from lambdag.cli.reports import audit_report, audit_steps, config_report
    from lambdag.inputs.prices.price_file import load_prices
    from lambdag.offline.audit import auditing, report

    if critical < leaking:
        raise BadInput(f"--critical {critical} is below --leaking {leaking}")
    if html:
        files.refuse_to_overwrite("--html", html, [*(paths or ()), prices, config, kubeconfig])
        files.require_writable(html)
    price_list, as_json = load_prices(prices), output is Output.JSON
    snapshot, settings, source = inputs.read_inputs(
        paths,
        config,
        kubeconfig,
        context,
        release,
        scheduler=scheduler,
        check=lambda found: _check_profiles(found, profile, baseline or ()),
        warns_of_unseen=as_json,
    )
    # rich ends the program when a reader such as `head` has had enough, but the page is to come.
    printing = contextlib.suppress(SystemExit) if html else contextlib.nullcontext()
    with printing:
        config_report.print_source(source, snapshot, as_json=as_json)
    with progress.shown() as shown:
        auditor = auditing.Auditor(snapshot, settings, price_list, time.time(), shown)
    if not as_json:
        with printing:
            audit_report.print_headline(auditor.advice)
    with progress.shown() as shown:
        found = auditor.findings(report.Thresholds(leaking, critical), shown)
    found.config = found.rebalance.config = found.empty_nodes.config = source
    if not as_json:
        with printing:
            audit_report.print_findings(found, all_nodes=all_nodes)
    access = {"--kubeconfig": kubeconfig, "--context": context}
    choices = {"--prices": prices, "--config": config, "--scheduler": scheduler}
    steps = audit_steps.next_steps(found, paths or (), choices, access)

    def write_page(path: Path, *, is_final: bool) -> None:
        with files.replacing(path) as page:
            sizes = auditor.requests_by_pod()
            page.writelines(audit_page.render(found, sizes, steps, is_final=is_final))

    if replay:
        if html and not files.is_special(html):
            write_page(html, is_final=False)
            terminal.say(f"{html} has all but the comparison, which comes next.")
        with progress.shown() as shown:
            baselines = baseline or [KUBE_PACKING, KUBE_DEFAULT]
            ours = profile or settings.default_profile
            found.comparison = auditor.comparison(ours, baselines, replay_pods, shown)
        if found.comparison is None:
            terminal.say("There is no comparison, since no pod could be placed anew.")
    if html:
        write_page(html, is_final=True)
    if as_json:
        terminal.print_json(found)
    else:
        audit_report.print_end(found, steps)
    if html:
        terminal.say(f"Wrote {html}")


def _check_profiles(config: Config, profile: str | None, baselines: Sequence[str]) -> None:
    ours = config.default_profile if profile is None else profile
    for name in (ours, *baselines):
        config.profile_named(name)
    if ours in baselines:
        raise BadInput(f"--baseline: {ours} is the profile under test; name another")
