"""The flags and the exit codes of `lambdag apply`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lambdag.cli.commands.options import (
    ContextOption,
    KubeconfigOption,
    Output,
    OutputOption,
    require_names,
)
from lambdag.model.errors import BadInput, LambdagError, errors_at

if TYPE_CHECKING:
    from lambdag.cli.reports.apply_report import Outcome


def apply(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            help="A plan from `lambdag rebalance --save`, or - for standard input.",
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Follow the plan that runs, or show the last one.")
    ] = False,
    cancel: Annotated[
        bool, typer.Option("--cancel", help="Stop the plan that runs, and wait for its end.")
    ] = False,
    sweep: Annotated[
        bool,
        typer.Option("--sweep", help="Cancel, and lift the move taints even if no leader runs."),
    ] = False,
    namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where lambdag runs. Default: look for it.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="NAME", help="The schedulerName, if there are several.")
    ] = None,
    timeout: Annotated[
        int, typer.Option(min=1, metavar="SECONDS", help="How long to wait for a leader to answer.")
    ] = 30,
    output: OutputOption = Output.TEXT,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
) -> None:
    """Have the leader carry out a saved plan, and follow it. Ctrl-C cancels the plan."""
    import asyncio

    from lambdag.cli import terminal
    from lambdag.cli.applying.session import Session
    from lambdag.cli.reports.apply_report import Outcome
    from lambdag.inputs.files.documents import source_name
    from lambdag.inputs.plan_file import load_plan
    from lambdag.kube.client.credentials import find_target
    from lambdag.model.moves.progress import Progress
    from lambdag.model.values.text import counted
    from lambdag.operator import logs
    from lambdag.operator.moves import stored_plan

    def session() -> Session:
        logs.configure(as_json=False, level="warning")
        return Session(find_target(kubeconfig, context), namespace, scheduler, timeout)

    if sum((file is not None, follow, cancel, sweep)) != 1:
        raise BadInput("give either a plan's FILE, or one of --follow, --cancel and --sweep")
    require_names({"--namespace": namespace, "--scheduler": scheduler})
    if sweep:
        names = asyncio.run(session().sweep())
        if output is Output.JSON:
            terminal.print_json({"untaintedNodes": names})
        else:
            print(f"Lifted the move taint from {counted(len(names), 'node')}")
    elif file is None:
        _report(asyncio.run(session().follow(cancels=cancel)), output, may_have_stopped=cancel)
    else:
        plan = load_plan(file)
        with errors_at(source_name(file)):
            packed = stored_plan.pack(plan)
        if not plan.clearings:
            _report(Outcome(plan, Progress(id="", phase="Succeeded")), output)
        else:
            _report(asyncio.run(session().apply(plan, packed)), output)


def _report(outcome: "Outcome | None", output: Output, *, may_have_stopped: bool = False) -> None:
    """Prints the result, and raises unless it is the one that was asked for."""
    from lambdag.cli.reports import apply_report

    progress = outcome.progress if outcome and not may_have_stopped else None
    if progress and progress.phase == "Refused":
        raise BadInput(f"the plan was refused, and nothing was evicted: {progress.cause}")
    if output is Output.JSON:
        apply_report.print_json(outcome)
    elif outcome is None:
        print("No plan is running")
    else:
        apply_report.print_text(outcome)
    if progress and progress.cancelled:
        raise LambdagError("the plan was cancelled, and all that it held is released")
    if progress and progress.phase == "Stopped":
        raise LambdagError(f"the plan stopped: {progress.cause}")
