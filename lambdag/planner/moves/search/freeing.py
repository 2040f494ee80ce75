"""The goals `empty-nodes` and `spare-gpu-nodes`: whole nodes, the most gain per cost first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lambdag.filters.pod_filters import Filters
from lambdag.filters.static import StaticFilterResult
from lambdag.kernels.jit import Floats, Mask
from lambdag.model.api import wire
from lambdag.model.gangs.spec import MAX_SIZE
from lambdag.model.pods.pod import NodeConstraints, Pod
from lambdag.planner.moves import nodes
from lambdag.planner.moves.protections.protections import Protections
from lambdag.planner.moves.search import obstacles
from lambdag.planner.moves.search.ranking import PENALTY, Ranking
from lambdag.planner.moves.search.relocation import MAX_DEPTH, ROUNDING, Bill, Relocation
from lambdag.planner.moves.search.state import SearchState, Unit
from lambdag.planner.moves.trial import WORK_PER_CHANGE, Change
from lambdag.planner.placement.place_pod import work_on_nodes
from lambdag.planner.steps import Steps

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_ANY_NODE = NodeConstraints((wire.Toleration(operator="Exists"),))
_WORK_FOR_EXCHANGES = 30_000
_CHAIN_MOVES = 4  # The most that each level of chains may add for one node.
_SHUFFLES = 12
_EMPTY_NODES_TO_TRY = 2
_CHEAPER = 0.9
_MARGIN = 1e-6
_NO_ROOM = "the nodes that stay have no room for its pods"
# By depth of chains: after this much work with no success, the nodes that gain less are not tried.
_PATIENCE = 60_000, 12_000, 6000


class Candidate(NamedTuple):
    """A node whose pods may all move."""

    row: int
    gain: float
    cost: float
    moves: int
    pods: int  # On the node. A gang can take others along.
    load: Floats  # Of those pods, by resource.


class Outcome(NamedTuple):
    """What one order of the candidates has come to."""

    gain: tuple[float, float]  # And the negated cost.
    clearings: dict[int, list[Change]]  # By row.
    blocked: dict[int, str]


def spare_nodes(filters: Filters, protections: Protections) -> Mask:
    """The nodes on which a new pod of ours could have all GPUs."""
    gpus, used = nodes.gpus(filters.cluster)
    is_ours = filters.static.results(_ANY_NODE) == StaticFilterResult.ELIGIBLE
    is_spare: Mask = is_ours & (gpus > 0) & (used == 0) & protections.fillable()
    return is_spare


class FreeingSearch:
    """Frees one node after another, and skips a failure. It never leaves a node half freed."""

    def __init__(self, state: SearchState, ranking: Ranking) -> None:
        self._state = state
        self._ranking = ranking
        self._goal = state.request.goal
        cluster = state.cluster
        self._is_ours = state.trial.filters.static.results(_ANY_NODE) == StaticFilterResult.ELIGIBLE
        gpus, _ = nodes.gpus(cluster)
        if self._goal == "empty-nodes":
            self._gains = nodes.monthly_prices(cluster, state.request.prices)
            self._gains[self._gains <= 0] = ROUNDING  # A node with no price is worth emptying too.
        else:
            self._gains = (gpus > 0).astype(np.float64)
        self._is_free = np.zeros(len(gpus), np.bool_)  # Empty or spare to begin with.
        self._is_spare = spare_nodes(state.trial.filters, state.protections)
        self._wanted = MAX_SIZE
        self._most_costs = self._worth_in_moves(gpus > 0)
        self.candidates: list[Candidate] = []
        self.clearings: dict[str, list[Change]] = {}  # By node.
        self.blocked: dict[str, str] = {}
        self.gain = 0.0

    def run(self) -> Steps[None]:
        state, names = self._state, self._state.cluster.table.names
        if self._goal == "spare-gpu-nodes":
            self._is_free = self._is_spare
            if (wanted := state.request.count - int(self._is_spare.sum())) <= 0:
                return
            self._wanted = wanted
        yield from self._survey()
        mark, order = state.mark(), sorted(self.candidates, key=lambda each: each.cost / each.gain)
        best = yield from self._plan(order)
        last_work, is_made = min(state.work + _WORK_FOR_EXCHANGES, state.work_limit), True
        exchanges = self._exchanges(order, best)
        while (other := next(exchanges, None)) and not self._is_optimal(best):
            if state.work + 2 * WORK_PER_CHANGE * state.trial.move_count > last_work:
                break
            state.back_to(mark)
            was_cut_short, outcome = (
                state.is_cut_short,
                (yield from self._plan(other, is_strict=True)),
            )
            state.is_cut_short, is_made = was_cut_short, outcome.gain > best.gain
            if is_made:
                best, exchanges = outcome, self._exchanges(other, outcome)
        self._ranking.shuffle(None)
        if not is_made:
            state.back_to(mark)
            state.redo([change for changes in best.clearings.values() for change in changes])
        self.gain = sum(self._gains[row] for row in best.clearings)
        self.clearings = {names[row]: changes for row, changes in best.clearings.items()}
        self.blocked |= {names[row]: why for row, why in best.blocked.items()}
        if len(self.clearings) >= self._wanted:
            self.blocked = {}

    def _survey(self) -> Steps[None]:
        """Sort the nodes into candidates, those that must stay, and those that are free."""
        state, cluster = self._state, self._state.cluster
        for row in np.flatnonzero(self._is_ours & (self._gains > 0)).tolist():
            if (node := cluster.table.nodes[row]) is None:
                continue
            state.work += 2 + len(cluster.placed.by_row.get(row, ())) // 2
            if not (pods := nodes.in_the_way(cluster, self._goal, row)):
                self._is_free[row] = True
            elif _CONTROL_PLANE in node.labels and self._goal == "empty-nodes":
                self.blocked[node.name] = "it is part of the control plane"
            elif row in cluster.reservations.by_row:
                self.blocked[node.name] = (
                    f"room on it is held for {next(iter(cluster.reservations.on(row)))}"
                )
            elif why := state.protections.why_node_stays(row):
                self.blocked[node.name] = f"it {why}"
            elif isinstance(units := self._units(pods), str):
                self.blocked[node.name] = units
            else:
                bill, shapes = Bill().plus(units), [state.index.shape_of(pod) for pod in pods]
                load = state.index.shapes().requests[shapes].sum(axis=0, dtype=np.float64)
                if bill.cost <= self._most_costs[row]:
                    self.candidates.append(Candidate(row, self._gains[row], *bill, len(pods), load))
                else:
                    self.blocked[node.name] = "it would save too little for its moves"
            yield from state.pause()

    def _worth_in_moves(self, has_gpus: Mask) -> Floats:
        """By node: the most that freeing it may cost. GPU nodes are compared among themselves."""
        worth = np.full(len(has_gpus), np.inf)
        if min_saving := self._state.request.min_saving:
            counts = self._state.shapes(self._is_ours).counts[: len(worth)]
            for kind in (
                self._is_ours & has_gpus & (counts > 0),
                self._is_ours & ~has_gpus & (counts > 0),
            ):
                worth[kind] = (
                    self._gains[kind] * counts[kind].sum() / self._gains[kind].sum() / min_saving
                )
        worth[worth < 1] = 1  # Any node is worth one move.
        worth += _MARGIN
        return worth

    def _units(self, pods: list[Pod]) -> list[Unit] | str:
        units = {}
        for pod in pods:
            if isinstance(unit := self._state.unit_of(pod), str):
                return f"pod {pod.key} {unit}"
            units[unit.pods[0].uid] = unit
        return list(units.values())

    def _is_optimal(self, outcome: Outcome) -> bool:
        count = min(self._wanted, len(self.candidates))
        least = sum(sorted(each.cost for each in self.candidates)[:count])
        return len(outcome.clearings) == count and -outcome.gain[1] <= least + ROUNDING

    def _exchanges(self, order: list[Candidate], outcome: Outcome) -> Iterator[list[Candidate]]:
        """Orders that give up one freed node, perhaps for two others, or that put another first."""
        freed = [each for each in order if each.row in outcome.clearings]
        others = [each for each in order if each.row not in outcome.clearings]
        yield sorted(order, key=lambda each: -each.gain)
        for given_up in freed:
            yield [each for each in freed + others if each is not given_up] + [given_up]
        for first in others:
            yield [first] + [each for each in freed + others if each is not first]
        yield sorted(order, key=lambda each: self._state.worth @ each.load / each.gain)
        for seed in range(_SHUFFLES):
            self._ranking.shuffle(seed)
            luck = 0.25 + np.random.default_rng(seed).random(len(order))
            yield [order[at] for at in np.argsort(-luck * [each.gain for each in order])]

    def _plan(self, order: list[Candidate], *, is_strict: bool = False) -> Steps[Outcome]:
        """A node that needs a chain waits until the others have had a turn, unless `is_strict`."""
        state, clearings, blocked = self._state, dict[int, list[Change]](), dict[int, str]()
        state.closed, gain = self._is_free.copy(), 0.0
        self._keep_likely(order)
        state.unlearn()
        for depth in range(1 if is_strict else MAX_DEPTH + 1):
            last_success, left = state.work, list[Candidate]()
            for candidate in order:
                row, mark = candidate.row, state.mark()
                if len(clearings) >= self._wanted:
                    break
                if state.is_spent or state.work > last_success + _PATIENCE[depth]:
                    blocked.setdefault(row, obstacles.OUT_OF_WORK)
                    state.is_cut_short |= not depth
                    continue
                why, may_chain = self._free(candidate, depth)
                for deeper in range(1, MAX_DEPTH + 1) if is_strict else ():
                    if may_chain:
                        why, may_chain = self._free(candidate, deeper)
                if (
                    why
                    and not depth
                    and (price := self._free_into_empty_node(candidate)) is not None
                ):
                    why, gain = "", gain - price
                if why:
                    blocked.setdefault(row, why)
                    state.penalties[row] = 0
                    left += [candidate] * may_chain
                else:
                    blocked.pop(row, None)
                    clearings[row], state.closed[row] = state.trial.changes[mark:], True
                    gain, last_success = gain + candidate.gain, state.work
                yield from state.pause()
            order = left
        cost = state.cost_of(change for changes in clearings.values() for change in changes)
        return Outcome((round(gain, 6), -round(cost, 6)), clearings, blocked)

    def _keep_likely(self, order: list[Candidate]) -> None:
        """Set penalties on the nodes that the free room, taken as one pool, would let go."""
        state = self._state
        free = state.free().astype(np.float64) * state.destinations()
        pool, state.penalties, count = free.sum(axis=1), np.zeros(len(state.closed)), 0
        for at, each in enumerate(order):
            left = pool - free[:, each.row] - each.load
            if count < self._wanted and (left >= 0).all():
                pool, count = left, count + 1
                state.penalties[each.row] = PENALTY * (2 - at / len(order))
        state.work += len(order)

    def _free(self, candidate: Candidate, depth: int) -> tuple[str, bool]:
        """Move its pods. If they cannot all go, returns why, and whether a chain might help."""
        state, row = self._state, candidate.row
        if candidate.moves > state.moves_left:
            return obstacles.too_many_moves(state), False
        if state.trial.has_newcomer(row):
            return "it takes pods from other nodes in this plan", False
        if not (pods := nodes.in_the_way(state.cluster, self._goal, row)):
            return "", False
        if isinstance(units := self._units(pods), str):
            return units, False
        others = state.destinations()
        others[row] = False
        state.work += 5 + work_on_nodes(state.cluster) // 8
        if (state.free() @ others.astype(np.float64) < candidate.load * state.certainty).any():
            return _NO_ROOM, False
        relocation = Relocation(
            state,
            self._ranking,
            min(candidate.cost + _CHAIN_MOVES * depth, self._most_costs[row]) + _MARGIN,
        )
        if next(relocation.ways(row, units, None, depth), None) is not None:
            return "", False
        return relocation.obstacle or _NO_ROOM, True

    def _free_into_empty_node(self, candidate: Candidate) -> float | None:
        """Try with an empty node that is cheaper. Returns its price if that works."""
        state = self._state
        if self._goal != "empty-nodes":
            return None
        is_cheaper = self._is_free & state.closed & (self._gains < _CHEAPER * candidate.gain)
        rows = np.flatnonzero(is_cheaper & state.protections.fillable())
        for row in rows[np.argsort(self._gains[rows], kind="stable")].tolist()[
            :: max(len(rows) // _EMPTY_NODES_TO_TRY, 1)
        ]:
            state.closed[row] = False
            if not self._free(candidate, 0)[0]:
                return float(self._gains[row])
            state.closed[row] = True
        return None
