"""The flags of `lambdag rebalance`."""

import contextlib
import time
from collections.abc import Mapping, Sequence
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
from lambdag.model.errors import BadInput
from lambdag.model.moves.plan import Goal, MovePlan


def rebalance(
    paths: PathsArgument = None,
    goal: Annotated[
        Goal,
        typer.Option(
            metavar="GOAL",
            help="pending: room for waiting pods and gangs. empty-nodes: nodes for an autoscaler"
            " to remove. spare-gpu-nodes: whole GPU nodes kept free.",
        ),
    ] = "pending",
    count: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="How many nodes, for the goal spare-gpu-nodes."),
    ] = None,
    max_moves: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Move no more pods than this.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the plan, for `lambdag apply`.")
    ] = None,
    prices: PricesOption = None,
    shows_all: Annotated[
        bool, typer.Option("--all", help="List every move, node and reason, not just the first.")
    ] = False,
    output: OutputOption = Output.TEXT,
    config: ConfigOption = None,
    scheduler: SchedulerOption = None,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    release: ReleaseOption = None,
) -> None:
    """Find the few moves of running pods that let much more fit. It only reads."""
    from lambdag.cli import progress, terminal
    from lambdag.cli.commands import inputs
    from lambdag.cli.reports import config_report, rebalance_report
    from lambdag.inputs.plan_file import dump_plan
    from lambdag.inputs.prices.price_file import load_prices
    from lambdag.offline.rebalance import planning

    if goal == "spare-gpu-nodes" and count is None:
        raise BadInput("--goal spare-gpu-nodes needs --count N")
    if goal != "spare-gpu-nodes" and count is not None:
        raise BadInput("--count needs --goal spare-gpu-nodes")
    if save:
        _check_target(save, paths or (), [prices, config, kubeconfig])
    as_json = output is Output.JSON
    wish = planning.Wish(goal, count or 1, max_moves, load_prices(prices))
    with files.replacing(save) if save else contextlib.nullcontext() as file:
        snapshot, settings, source = inputs.read_inputs(
            paths,
            config,
            kubeconfig,
            context,
            release,
            scheduler=scheduler,
            warns_of_unseen=as_json,
        )
        with progress.shown() as shown:
            found, plan = planning.rebalance(snapshot, settings, wish, time.time(), shown)
        if file is not None:  # Even with no moves, or an earlier plan would stay to be applied.
            file.write(dump_plan(plan))
    found.config = source
    config_report.print_source(source, snapshot, as_json=as_json)
    if as_json:
        terminal.print_json(found)
    else:
        access = {"--kubeconfig": kubeconfig, "--context": context}
        choices: dict[str, object] = {
            "--goal": None if goal == "pending" else goal,
            "--count": count,
        }
        choices |= {"--max-moves": max_moves, "--prices": prices, "--config": config}
        choices["--scheduler"] = scheduler
        is_ours = not found.other_schedulers
        then = rebalance_report.NextStep(
            *_next_step(plan, save, choices, access, is_ours=is_ours), access
        )
        rebalance_report.print_text(found, wish, then, shows_all=shows_all)
    if save:
        terminal.say(f"Wrote {save}")


def _check_target(save: Path, paths: Sequence[Path], others: Sequence[Path | None]) -> None:
    from lambdag.inputs.files import documents
    from lambdag.inputs.plan_file import load_plan

    if save == documents.STDIN:
        raise BadInput("--save: name a file; the report goes to standard output")
    with contextlib.suppress(BadInput):
        if save.is_file() and load_plan(save):  # An earlier one can lie in a folder that is read.
            return
    files.refuse_to_overwrite("--save", save, [*documents.list_files(paths), *others])


def _next_step(
    plan: MovePlan,
    saved: Path | None,
    choices: Mapping[str, object],
    access: Mapping[str, object],
    *,
    is_ours: bool,
) -> tuple[str, str]:
    """A purpose and a command: `apply` if that could take the plan, and else `rebalance` again."""
    from lambdag.cli.reports.rebalance_wording import command
    from lambdag.operator.moves.stored_plan import MAX_PODS

    flags = {**choices, **access, "--save": saved or "plan.yaml"}
    if len(plan.moves) + len(plan.placements) > MAX_PODS:
        purpose = f"save a plan within the {MAX_PODS:,} pods that `apply` takes"
        return purpose, command("rebalance", (), flags | {"--max-moves": MAX_PODS // 2})
    # A pod that was written by hand has its name for a uid, and no cluster knows it.
    is_real = all(p.uid != p.pod for each in plan.clearings for p in each.moves + each.placements)
    if is_real and not is_ours:
        return "plan again, once those pods are created anew", command("rebalance", (), flags)
    if saved and is_real:
        return "carry out the plan", command("apply", [saved], access)
    return "save a plan for the live cluster", command("rebalance", (), flags)
