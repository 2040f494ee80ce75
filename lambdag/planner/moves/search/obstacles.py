"""Says which pod or rule keeps moves from making room."""

import math
from collections.abc import Sequence

import numpy as np

from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels.jit import Mask
from lambdag.model.pods.pod import Pod
from lambdag.model.values import units
from lambdag.planner.moves.search.covers import NodeLack
from lambdag.planner.moves.search.prospects import lack_on
from lambdag.planner.moves.search.ranking import Ranking
from lambdag.planner.moves.search.relocation import Relocation
from lambdag.planner.moves.search.repellers import repellers
from lambdag.planner.moves.search.state import SearchState, Unit

NO_WAY = "no moves were found that make room for it"
OUT_OF_WORK = "the search reached its limit of work"
_NEAREST_NODES = 8


def shortage(state: SearchState, pods: Sequence[Pod], allowed: Mask) -> str | None:
    """Moves only gather what is free. This names what is too little even in all."""
    cluster, rows = state.cluster, allowed | state.destinations()
    free = state.free() @ rows.astype(np.float64)
    wanted = np.array([state.index.request_of(pod) for pod in pods], np.float64).sum(axis=0)
    for name, column in cluster.tensors.columns.items():
        if free[column] < wanted[column] * state.certainty[column]:
            needed, left = (units.in_units(name, float(each[column])) for each in (wanted, free))
            return (
                f"it needs {units.spelled(name, needed)}, and all nodes together have only"
                f" {units.number(left)} free"
            )
    return None


def too_many_moves(state: SearchState) -> str:
    most = state.request.max_moves
    return f"it would take the plan beyond its limit of {most} move{'s' * (most != 1)}"


def on_nearest_node(
    state: SearchState, ranking: Ranking, pod_filters: PodFilters, allowed: Mask
) -> str | None:
    """What is in the way on the nodes that lack least. A protection comes before a lack of room."""
    cluster, rows = state.cluster, np.flatnonzero(allowed)
    lacks = lack_on(state, state.index.request_of(pod_filters.pod), rows)
    found: list[tuple[bool, int, str]] = []
    for at, row in enumerate(rows[np.argsort(lacks, kind="stable")[:_NEAREST_NODES]].tolist()):
        lack = NodeLack(state, pod_filters, row)
        concerned = sorted(
            lack.concerned(cluster.placed.on(row)), key=lambda each: -state.size_of(each[0])
        )
        state.work += len(concerned)
        nothing = np.zeros(len(lack.amounts), np.int64)
        concerned += [(pod, nothing) for pod, _ in repellers(cluster, pod_filters.pod, row)]
        stays, stuck, freed = "", "", np.zeros(len(lack.amounts), np.int64)
        for pod, relief in concerned:
            if isinstance(unit := state.unit_of(pod), str):
                stays = stays or f"pod {pod.key} {unit}"
            elif why := _why_stuck(state, ranking, row, unit):
                stuck = stuck or why
            else:
                freed += relief
        if stays or stuck:
            is_enough = lack.dry_run is None and bool((freed >= lack.amounts).all())
            why = f"on node {cluster.table.names[row]}, {stays or stuck}"
            found += [] if is_enough else [(not stays or " in this plan" in stays, at, why)]
    return min(found)[2] if found else None


def _why_stuck(state: SearchState, ranking: Ranking, row: int, unit: Unit) -> str:
    relocation, checkpoint = Relocation(state, ranking, math.inf), state.trial.checkpoint()
    has_way = next(relocation.ways(row, [unit], None, 0), None) is not None
    state.trial.rollback(checkpoint)
    return "" if has_way else relocation.obstacle
