"""The commands that make an audit's headline come true."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lambdag.cli.reports import rebalance_wording
from lambdag.cli.reports.rebalance_wording import Flags, command
from lambdag.offline.audit import report
from lambdag.operator.moves.stored_plan import MAX_PODS

_PLAN = "plan.yaml"


class Step(NamedTuple):
    """Something to do, and the command for it, if there is one."""

    purpose: str
    command: str = ""


def next_steps(
    audit: report.Audit, paths: Sequence[Path], choices: Flags, access: Flags
) -> list[Step]:
    """`choices` and `access` are the audit's own flags, which the next commands need too."""
    if (plan := audit.advice.first) is None:
        if not audit.advice.lacking_room or not audit.nodes:
            return []
        purpose = "Find the cheapest nodes to add for the pods that wait."
        return [Step(purpose, command("capacity", paths, {**choices, **access}))]
    steps = [
        Step("If you have not yet: install lambdag, with the chart value rebalance.enabled=true.")
    ]
    if plan.needs_opt_in:
        label = rebalance_wording.opt_in_command(plan.needs_opt_in, access, is_whole=True)
        steps.append(Step("Hand these namespaces' new pods to lambdag.", label))
    steps += map(Step, rebalance_wording.other_schedulers(plan))
    flags = {"--goal": None if plan.goal == "pending" else plan.goal, **choices, **access}
    purpose = "Save a plan for the live cluster, and read it."
    if len(plan.moves) + len(plan.placements) > MAX_PODS:
        purpose += f" A plan takes {MAX_PODS:,} pods at most, so repeat this step and the next."
        flags["--max-moves"] = MAX_PODS // 2
    steps.append(Step(purpose, command("rebalance", (), flags | {"--save": _PLAN})))
    steps.append(Step("Carry it out.", command("apply", [_PLAN], access)))
    if plan.goal != "pending":
        steps.append(Step("Remove the empty nodes, or let your autoscaler do so."))
    return steps
