"""Tries a plan as the leader will, to see what it changes and which clearings must be saved."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from lambdag.kernels.jit import Ints
from lambdag.model.errors import LambdagError
from lambdag.model.moves.plan import Clearing, MovePlan
from lambdag.model.pods.pod import Pod
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler


class State(NamedTuple):
    """The cluster at one point."""

    used: dict[str, Ints]  # By resource, and then by node.
    gpus: float  # That are allocated.
    empty: set[str]  # Of the nodes that the plan's pods leave or go to.
    spare: list[str]  # The nodes with all their GPUs free.


class Preview(NamedTuple):
    """What a plan changes."""

    today: State
    unmoved: State  # With the waiting pods that fit without a move.
    after: State
    to_apply: MovePlan


def preview(
    scheduler: Scheduler, plan: MovePlan, unmoved: MovePlan, waiting: Mapping[str, Pod], now: float
) -> Preview:
    """`unmoved` has the placements that need no move."""
    nodes = {name for move in plan.moves for name in (move.source, move.destination)}
    with queries.trial_for_moves(scheduler, now) as trial:

        def refusal(clearings: Iterable[Clearing]) -> str | None:
            trial.restart()
            return queries.try_plan(trial, replace(plan, clearings=tuple(clearings)), waiting)

        def state_after(clearings: Iterable[Clearing]) -> State:
            if why := refusal(clearings):
                raise LambdagError(f"the plan fails its own check, which is a bug: {why}")
            gpus = queries.gpus_by_node(scheduler)[1].sum()  # It also counts DRA cards anew.
            tensors = scheduler.cluster.tensors
            used = {name: tensors.used[column].copy() for name, column in tensors.columns.items()}
            empty = {name for name in nodes if queries.is_empty(scheduler, name)}
            return State(used, round(float(gpus), 3), empty, queries.spare_gpu_nodes(trial))

        today, after = state_after(()), state_after(plan.clearings)
        without = state_after(unmoved.clearings) if plan.moves else after

        # A pod that fits as things are is bound by the time of `apply`, and would make the plan
        # stale. One that fits in room left over by the moves needs no help either, unless a later
        # clearing counts on it, as for a pod's affinity. Only then does the plan keep them.
        bound_by_then = unmoved.placements
        last = max((at for at, each in enumerate(plan.clearings) if each.moves), default=0)
        left_over = {
            each
            for each in plan.clearings[:last]
            if _only_places(each) and each.placements[0].pod not in bound_by_then
        }
        if left_over and not refusal(c for c in plan.clearings[: last + 1] if c not in left_over):
            left_over.clear()
    saved = (each for each in plan.clearings if not _only_places(each) or each in left_over)
    return Preview(today, without, after, replace(plan, clearings=tuple(saved)))


def _only_places(clearing: Clearing) -> bool:
    return not (clearing.moves or clearing.frees)
