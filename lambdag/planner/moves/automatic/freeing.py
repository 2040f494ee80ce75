"""Keeps the goals that free nodes from undoing each other's work, or an autoscaler's."""

import numpy as np

from lambdag.filters.pod_filters import Filters
from lambdag.model.moves.plan import Goal
from lambdag.planner.moves import nodes
from lambdag.planner.moves.automatic.budgets import MoveBudgets
from lambdag.planner.moves.automatic.limits import AutomaticProtections
from lambdag.planner.moves.search.request import MoveRequest
from lambdag.planner.moves.search.survey import spare_nodes

GOALS: tuple[Goal, ...] = ("spare-gpu-nodes", "empty-nodes")  # The first goes first.
_SHARE_FOR_PENDING_PODS = 0.25  # Of the hour's moves.


def request_for(
    goal: Goal, filters: Filters, budgets: MoveBudgets, protections: AutomaticProtections
) -> MoveRequest | None:
    """What to search for, if anything. The protections are told which nodes to leave alone."""
    settings, now = budgets.settings, protections.now
    moves = budgets.moves_left(now)
    if "pending" in settings.automatic:
        moves -= int(settings.max_moves_per_hour * _SHARE_FOR_PENDING_PODS)
    if goal == "spare-gpu-nodes" and (until := budgets.spare_nodes_pause_until()) > now:
        protections.note_opening(until)
        return None
    if moves <= 0:
        return None

    if goal == "empty-nodes":
        _keep_nodes(filters, budgets, protections)
    return MoveRequest(
        goal=goal,
        count=settings.spare_gpu_nodes,
        max_moves=moves,
        min_saving=settings.min_saving if goal == "empty-nodes" else 0,
        is_suspendable=True,
    )


def _keep_nodes(filters: Filters, budgets: MoveBudgets, protections: AutomaticProtections) -> None:
    settings, cluster = budgets.settings, filters.cluster
    resting, names = budgets.resting_nodes(protections.now), cluster.table.names
    if "spare-gpu-nodes" in settings.automatic:
        rows = np.flatnonzero(spare_nodes(filters, protections)).tolist()
        # First those that an autoscaler is least likely to remove.
        rows.sort(key=lambda row: (names[row] in resting, -len(cluster.placed.by_row.get(row, ()))))
        for row in rows[: settings.spare_gpu_nodes]:
            protections.staying_nodes[names[row]] = "is kept spare"
            protections.closed_nodes.append(names[row])
    for name, until in resting.items():
        protections.staying_nodes[name] = "was emptied before, and was not removed"
        protections.note_opening(until)
        if not nodes.in_the_way(cluster, "empty-nodes", cluster.table.rows[name]):
            protections.closed_nodes.append(name)
    protections.forget()
