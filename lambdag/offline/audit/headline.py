"""The audit's first sentence: what to do, and what it gains."""

from lambdag.model.values import units
from lambdag.model.values.text import counted
from lambdag.offline.audit.report import Advice
from lambdag.offline.rebalance.report import Rebalance


def headline(advice: Advice) -> str:
    if not advice.for_pods.node_count:
        return "The cluster has no nodes, so there is nothing to audit."
    if advice.first:
        return promise(advice.first)
    if waiting := len(advice.lacking_room):
        return f"No move helps: {counted(waiting, 'pod')} would still wait, and no node can go."
    return "No move helps: no pod waits for room, and no node in use can be emptied."


def promise(plan: Rebalance) -> str:
    """What a plan with moves gains."""
    move, count = f"Move {counted(len(plan.moves), 'pod')}", plan.gain.pods
    if plan.goal != "pending":
        return f"{move}, and {counted(len(plan.emptied_nodes), 'node')} can go."
    if count > 0:
        noun = "more waiting pod" if plan.fit_without_moves else "waiting pod"
        return f"{move}, and {counted(count, noun)} start{'s' * (count == 1)}."
    if plan.gain.gpus > 0:
        return f"{move}, and waiting pods get {units.number(plan.gain.gpus)} more of the GPUs."
    return f"{move}, and waiting pods of a higher priority start."
