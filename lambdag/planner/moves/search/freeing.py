"""The goals `empty-nodes` and `spare-gpu-nodes`: whole nodes, the most gain per cost first."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lambdag.model.gangs.spec import MAX_SIZE
from lambdag.model.moves.plan import NEEDS_NO_MOVE
from lambdag.planner.moves import nodes
from lambdag.planner.moves.search import obstacles
from lambdag.planner.moves.search.ranking import PENALTY, Ranking
from lambdag.planner.moves.search.relocation import MARGIN, MAX_DEPTH, ROUNDING, Relocation
from lambdag.planner.moves.search.state import SearchState
from lambdag.planner.moves.search.survey import Candidate, Survey, units_of
from lambdag.planner.moves.trial import WORK_PER_CHANGE, Change
from lambdag.planner.placement.place_pod import work_on_nodes
from lambdag.planner.steps import Steps

_WORK_FOR_EXCHANGES = 30_000
_CHAIN_MOVES = 4  # The most that each level of chains may add for one node.
_SHUFFLES = 12
_EMPTY_NODES_TO_TRY = 2
_CHEAPER = 0.9
_NO_ROOM = "the nodes that stay have no room for its pods"
# By depth of chains: after this much work with no success, the nodes that gain less are not tried.
_PATIENCE = 60_000, 12_000, 6000


class Outcome(NamedTuple):
    """What one order of the candidates has come to."""

    gain: tuple[float, float]  # And the negated cost.
    clearings: dict[int, list[Change]]  # By row.
    blocked: dict[int, str]


class FreeingSearch:
    """Frees one node after another, and skips a failure. It never leaves a node half freed."""

    def __init__(self, state: SearchState, ranking: Ranking) -> None:
        self._state = state
        self._ranking = ranking
        self._goal = state.request.goal
        self.survey = Survey(state)
        self._wanted = MAX_SIZE
        self.clearings: dict[str, list[Change]] = {}  # By node.
        self.blocked: dict[str, str] = {}
        self.gain = 0.0

    def run(self) -> Steps[None]:
        state, survey, names = self._state, self.survey, self._state.cluster.table.names
        yield from survey.run()
        if self._goal == "spare-gpu-nodes":
            spare = np.count_nonzero(survey.is_free & state.protections.fillable())
            self._wanted = max(state.request.count - int(spare), 0)
        mark, order = state.mark(), self._best_first()
        best = yield from self._improve((yield from self._plan(order)), order, mark)
        self.gain = sum(survey.gains[row] for row in best.clearings)
        self.clearings = {names[row]: changes for row, changes in best.clearings.items()}
        if len(self.clearings) < self._wanted:
            self.blocked = survey.blocked | {names[row]: why for row, why in best.blocked.items()}
        if self._goal == "spare-gpu-nodes":
            for row in np.flatnonzero(survey.is_free & (nodes.gpus(state.cluster)[1] > 0)).tolist():
                self.blocked[names[row]] = f"{NEEDS_NO_MOVE}: its terminating pods free it"

    def _best_first(self) -> list[Candidate]:
        """By gain for their cost, and for the share of the scarcest free room that they use up."""
        state, shares = self._state, np.ones(len(self._state.closed))
        if self._goal == "empty-nodes" and (is_wanted := state.worth > 0).any():
            pool = state.free() @ (state.destinations() & ~self.survey.is_free).astype(np.float64)
            allocatable = state.cluster.tensors.allocatable[is_wanted, : len(shares)]
            shares = (allocatable / np.maximum(pool[is_wanted, None], 1)).max(axis=0)
        return sorted(
            self.survey.candidates, key=lambda each: each.cost * shares[each.row] / each.gain
        )

    def _improve(self, best: Outcome, order: list[Candidate], mark: int) -> Steps[Outcome]:
        state, exchanges, is_made = self._state, self._exchanges(order, best), True
        last_work = min(state.work + _WORK_FOR_EXCHANGES, state.work_limit)
        was_cut_short = state.is_cut_short
        while not self._is_optimal(best) and (other := next(exchanges, None)):
            if state.work + 2 * WORK_PER_CHANGE * state.trial.move_count > last_work:
                break
            state.back_to(mark)
            outcome = yield from self._plan(other, is_strict=True)
            if is_made := outcome.gain > best.gain:
                best, exchanges = outcome, self._exchanges(other, outcome)
        state.is_cut_short = was_cut_short
        self._ranking.shuffle(None)
        if not is_made:
            state.back_to(mark)
            state.redo([change for changes in best.clearings.values() for change in changes])
        return best

    def _is_optimal(self, outcome: Outcome) -> bool:
        count = min(self._wanted, len(self.survey.candidates))
        least = sum(sorted(each.cost for each in self.survey.candidates)[:count])
        return len(outcome.clearings) == count and -outcome.gain[1] <= least + ROUNDING

    def _exchanges(self, order: list[Candidate], outcome: Outcome) -> Iterator[list[Candidate]]:
        """Orders that give up one freed node, perhaps for two others, or that put another first."""
        freed = [each for each in order if each.row in outcome.clearings]
        others = [each for each in order if each.row not in outcome.clearings]
        yield sorted(order, key=lambda each: each.cost / each.gain)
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
        state.closed, gain = self.survey.is_free.copy(), 0.0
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
                if why and not depth and (price := self._free_into_empty_node(candidate)):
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
        if isinstance(units := units_of(state, pods), str):
            return units, False
        others = state.destinations()
        others[row] = False
        state.work += 5 + work_on_nodes(state.cluster) // 8
        if (state.free() @ others.astype(np.float64) < candidate.load * state.certainty).any():
            return _NO_ROOM, False
        relocation = Relocation(
            state,
            self._ranking,
            min(candidate.cost + _CHAIN_MOVES * depth, self.survey.most_costs[row]) + MARGIN,
        )
        checkpoint = state.trial.checkpoint()
        if next(relocation.ways(row, units, None, depth), None) is None:
            return relocation.obstacle or _NO_ROOM, True
        for pod in self.survey.still_waiting:
            state.work += WORK_PER_CHANGE // 4
            if state.trial.filters.for_pod(pod).feasible()[row]:
                state.trial.rollback(checkpoint)
                return f"the waiting pod {pod.key} would take it, so try the goal pending", False
        return "", False

    def _free_into_empty_node(self, candidate: Candidate) -> float:
        """Try with an empty node that is cheaper. Returns its price if that works, or else 0."""
        state = self._state
        if self._goal != "empty-nodes":
            return 0
        is_cheaper = (
            self.survey.is_free & state.closed & (self.survey.gains < _CHEAPER * candidate.gain)
        )
        rows = np.flatnonzero(is_cheaper & state.protections.fillable())
        rows = rows[np.argsort(self.survey.gains[rows], kind="stable")]
        for row in rows[:: max(len(rows) // _EMPTY_NODES_TO_TRY, 1)].tolist():
            state.closed[row] = False
            if not self._free(candidate, 0)[0]:
                return float(self.survey.gains[row])
            state.closed[row] = True
        return 0
