"""The sentences of `lambdag rebalance`."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from lambdag.cli import terminal
from lambdag.model.pods.opt_in import OPT_IN_KEY
from lambdag.model.pods.pod import KUBE_SCHEDULER
from lambdag.model.values import units
from lambdag.model.values.quantity import MIG_PREFIX
from lambdag.model.values.text import counted
from lambdag.offline.rebalance import report
from lambdag.offline.rebalance.planning import Wish

Flags = Mapping[str, object]  # Those that are None were not given.
MOST_NAMESPACES = 50
WHY_OPT_IN = "Their new pods go to kube-scheduler, so `lambdag apply` refuses the plan until then."
# The names and figures in which reasons of one kind differ.
_PARTICULARS = re.compile(r"(?<=node )\S+,|^for \S+,|(?<=pod )\S+/\S+|\S*\d\S*")


def headline(found: report.Rebalance, wish: Wish) -> str:
    if not found.moves:
        return f"No moves: {_why_none(found, wish)}."
    moves = counted(len(found.moves), "move")
    if found.goal == "pending":
        fit = f"{len(found.placements):,} of {counted(found.waiting_pods, 'waiting pod')} can run"
        if not found.gain.pods:
            return f"With {moves}, {fit}: no more than without moves, but other ones."
        return f"With {moves}, {fit}, instead of {found.fit_without_moves:,}."
    if found.goal == "empty-nodes":
        emptied = f"{len(found.emptied_nodes):,} of {counted(found.node_count, 'node')}"
        return f"With {moves}, {emptied} can be emptied."
    spare = counted(len(found.spare_nodes), "whole GPU node")
    return f"With {moves}, the cluster has {spare} spare, of {wish.spare_count:,} wanted."


def summary(found: report.Rebalance, wish: Wish) -> Iterator[str]:
    if found.moves:
        yield from gain(found)
        if found.lower_bound >= len(found.moves):
            yield "No plan gains as much with fewer moves."
        elif found.lower_bound:
            yield f"Lower bound: any plan needs {counted(found.lower_bound, 'move')} for as much."
        if lost := round(found.cost - len(found.moves), 1):
            yield f"The evictions lose {units.number(lost)} GPU-hours of work."
    if found.goal != "pending" and found.placements:
        yield f"The plan leaves room for {counted(len(found.placements), 'waiting pod')}."
    if found.cut_short:
        yield "The search was cut short at its limit of work, so more may be possible."


def blocked(reasons: Mapping[str, str], *, is_grouped: bool) -> list[str]:
    """A line for each kind of reason, with its first case. The most common comes first."""
    groups: dict[str, list[str]] = {}
    for name, why in reasons.items():
        groups.setdefault(_PARTICULARS.sub("", why) if is_grouped else name, []).append(name)
    return [
        f"{first}: {reasons[first].rstrip('.')}." + f" Likewise {len(rest):,} more." * bool(rest)
        for first, *rest in sorted(groups.values(), key=len, reverse=True)
    ]


def other_schedulers(found: report.Rebalance) -> list[str]:
    """A pod's scheduler cannot be changed, so these need more than a label on their namespace."""
    groups: dict[str, list[str]] = {}
    for pod, scheduler in found.other_schedulers.items():
        groups.setdefault(scheduler, []).append(pod)
    return [
        f"{terminal.first_of(pods)}: lambdag cannot bind a pod of {scheduler}. Create it anew"
        + (" in a namespace that has opted in" if scheduler == KUBE_SCHEDULER else " for lambdag")
        + ", and plan again."
        for scheduler, pods in groups.items()
    ]


def opt_in_command(namespaces: Sequence[str], access: Flags, *, is_whole: bool) -> str:
    names = namespaces if is_whole else namespaces[:MOST_NAMESPACES]
    return command("label", ["namespace", *names, f"{OPT_IN_KEY}=true"], access, "kubectl")


def command(name: str, arguments: Sequence[object], flags: Flags, program: str = "lambdag") -> str:
    given = (each for flag, value in flags.items() if value is not None for each in (flag, value))
    return shlex.join(map(str, (program, name, *arguments, *given)))


def _why_none(found: report.Rebalance, wish: Wish) -> str:
    if not found.node_count:
        return "there are no nodes"
    if found.goal == "pending" and not found.blocked:
        return "every waiting pod fits as things are" if found.placements else "no pod is waiting"
    if found.goal == "spare-gpu-nodes" and not found.gpus.total:
        return "no node has GPUs"
    spare = counted(len(found.spare_nodes), "whole GPU node")
    if found.goal == "spare-gpu-nodes" and len(found.spare_nodes) >= wish.spare_count:
        return f"the cluster has {spare} spare already"
    within = "" if wish.max_moves is None else f" within --max-moves {wish.max_moves}"
    if found.goal == "pending":
        fit = f"{len(found.placements):,} of {counted(found.waiting_pods, 'waiting pod')} can run"
        return f"{fit}, and no move was found to let in more{within}"
    if found.goal == "spare-gpu-nodes":
        return f"the cluster has {spare} spare, and no other can be freed{within}"
    if not found.blocked:
        return "none of the nodes that lambdag may use has a pod to move"
    return f"no node can be emptied{within}"


def gain(found: report.Rebalance) -> Iterator[str]:
    gain, gpus = found.gain, found.gpus
    parts = [counted(n, noun) for n, noun in ((gain.pods, "pod"), (gain.nodes, "node")) if n]
    has_slices = any(name.startswith(MIG_PREFIX) for node in found.nodes for name in node.capacity)
    one, many = ("accelerator", "Accelerators") if has_slices else ("GPU", "GPUs")
    if gain.gpus:
        parts.append(f"{units.number(gain.gpus)} {one}{'s' * (gain.gpus != 1)}")
    money = f"{units.money(gain.monthly_value, gain.currency)} a month"
    prices = "at default prices" if gain.prices == "default" else "at your prices"
    unpriced = f", with no price for {', '.join(gain.unpriced)}" * bool(gain.unpriced)
    if parts and unpriced and not gain.monthly_value:
        yield f"Gain: {' and '.join(parts)}{unpriced}."
    else:
        yield f"Gain: {' and '.join(parts)}{', worth ' * bool(parts)}{money} {prices}{unpriced}."
    if found.goal == "empty-nodes":
        yield "That is saved once an autoscaler removes the empty nodes."
    elif found.goal == "pending" and gain.gpus:
        shares = f"{gpus.without_moves / gpus.total:.1%} -> {gpus.after / gpus.total:.1%}"
        yield f"{many} allocated: {shares} of {units.number(gpus.total)}."
