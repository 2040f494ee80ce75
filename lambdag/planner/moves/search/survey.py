"""Sorts the nodes into those that are free, those that could be freed, and those that stay."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from lambdag.cluster.pods.reservations import Purpose
from lambdag.filters.pod_filters import Filters
from lambdag.filters.static import StaticFilterResult
from lambdag.kernels.jit import Floats, Mask
from lambdag.model.api import wire
from lambdag.model.gangs.spec import GangNotReady
from lambdag.model.node import CONTROL_PLANE, Node
from lambdag.model.pods.pod import NodeConstraints, Pod
from lambdag.planner.gangs.capacity import distinct, signature_for_slots
from lambdag.planner.moves import nodes
from lambdag.planner.moves.protections.protections import Protections
from lambdag.planner.moves.search.relocation import MARGIN, ROUNDING, Bill
from lambdag.planner.moves.search.state import SearchState, Unit
from lambdag.planner.steps import Steps

_ANY_NODE = NodeConstraints((wire.Toleration(operator="Exists"),))


class Candidate(NamedTuple):
    """A node whose pods may all move."""

    row: int
    gain: float
    cost: float
    moves: int
    pods: int  # On the node. A gang can take others along.
    load: Floats  # Of those pods, by resource.


class Survey:
    """What each of our nodes would gain and cost, if it were emptied or its GPUs were freed."""

    def __init__(self, state: SearchState) -> None:
        self._state = state
        self._is_ours = _ours(state.trial.filters)
        has_gpus = nodes.gpus(state.cluster)[0] > 0
        if state.request.goal == "empty-nodes":
            # A node with no price is worth emptying too.
            self.gains = np.maximum(
                nodes.monthly_prices(state.cluster, state.request.prices), ROUNDING
            )
        else:
            self.gains = has_gpus.astype(np.float64)
        self.most_costs = self._worth_in_moves(has_gpus)
        self.is_free = np.zeros(len(has_gpus), np.bool_)  # Once its terminating pods have gone.
        self.still_waiting = self._kinds_of_waiting_pods()
        self.candidates: list[Candidate] = []
        self.blocked: dict[str, str] = {}

    def run(self) -> Steps[None]:
        state, cluster = self._state, self._state.cluster
        for row in np.flatnonzero(self._is_ours & (self.gains > 0)).tolist():
            if (node := cluster.table.nodes[row]) is None:
                continue
            state.work += 2 + len(cluster.placed.by_row.get(row, ())) // 2
            if not (pods := nodes.in_the_way(cluster, state.request.goal, row)):
                self.is_free[row] = True
            elif isinstance(found := self._candidate(node, row, pods), str):
                self.blocked[node.name] = found
            else:
                self.candidates.append(found)
            yield from state.pause()

    def _candidate(self, node: Node, row: int, pods: list[Pod]) -> Candidate | str:
        """Or else why the node stays."""
        state = self._state
        if CONTROL_PLANE in node.labels and state.request.goal == "empty-nodes":
            return "it is part of the control plane"
        for reservation in state.cluster.reservations.on(row):
            if reservation.purpose is not Purpose.DAEMON_SET:  # That room belongs to the node.
                return f"room on it is held for {reservation}"
        if why := state.protections.why_node_stays(row):
            return f"it {why}"
        if isinstance(units := units_of(state, pods), str):
            return units
        if (bill := Bill().plus(units)).cost > self.most_costs[row]:
            return "it would save too little for its moves"
        shapes = [state.index.shape_of(pod) for pod in pods]
        load = state.index.shapes().requests[shapes].sum(axis=0, dtype=np.float64)
        return Candidate(row, self.gains[row], *bill, len(pods), load)

    def _kinds_of_waiting_pods(self) -> list[Pod]:
        """One of each kind that has found no room, and would take a node that had."""
        state, waiters = self._state, dict[Hashable, list[Pod]]()
        for pod in map(state.cluster.resolve, state.request.waiting):
            if not (pod.gates or pod.uid in state.cluster.placements):
                waiters.setdefault(pod.gang, []).append(pod)
        for gang in list(filter(None, waiters)):
            try:
                state.trial.gang_tree(waiters[gang])
            except GangNotReady:
                del waiters[gang]
        pods = [pod for each in waiters.values() for pod in each]
        return distinct(signature_for_slots(state.cluster), pods)

    def _worth_in_moves(self, has_gpus: Mask) -> Floats:
        """By node: the most that freeing it may cost. GPU nodes are compared among themselves."""
        worth = np.full(len(has_gpus), np.inf)
        if min_saving := self._state.request.min_saving:
            counts = self._state.shapes(self._is_ours).counts[: len(worth)]
            is_in_use = self._is_ours & (counts > 0)
            for kind in filter(np.any, (is_in_use & has_gpus, is_in_use & ~has_gpus)):
                gain_per_pod = self.gains[kind].sum() / counts[kind].sum()
                worth[kind] = self.gains[kind] / (min_saving * gain_per_pod)
        worth[worth < 1] = 1  # Any node is worth one move.
        worth += MARGIN
        return worth


def units_of(state: SearchState, pods: list[Pod]) -> list[Unit] | str:
    """What moves if all these pods do, or else why one of them stays."""
    units = {}
    for pod in pods:
        if isinstance(unit := state.unit_of(pod), str):
            return f"pod {pod.key} {unit}"
        units[unit.pods[0].uid] = unit
    return list(units.values())


def spare_nodes(filters: Filters, protections: Protections) -> Mask:
    """The nodes on which a new pod of ours could have all GPUs."""
    gpus, used = nodes.gpus(filters.cluster)
    is_spare: Mask = _ours(filters) & (gpus > 0) & (used == 0) & protections.fillable()
    return is_spare


def _ours(filters: Filters) -> Mask:
    is_ours: Mask = filters.static.results(_ANY_NODE) == StaticFilterResult.ELIGIBLE
    return is_ours
