"""Clears room for one waiting pod, by the cheapest moves that a bounded search finds."""

import heapq
import itertools
import math

from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels.jit import Mask
from lambdag.model.pods.pod import Pod
from lambdag.planner.moves.search import obstacles
from lambdag.planner.moves.search.covers import Cover, covers_on
from lambdag.planner.moves.search.prospects import DOUBTFUL, Prospects, allowed_nodes
from lambdag.planner.moves.search.pruning import without_needless_moves
from lambdag.planner.moves.search.ranking import Ranking
from lambdag.planner.moves.search.relocation import MAX_DEPTH, ROUNDING, Relocation
from lambdag.planner.moves.search.state import SearchState
from lambdag.planner.moves.trial import WORK_PER_CHANGE, Change
from lambdag.planner.steps import Steps

_COVERS = 16  # Of each node.
_WORK_PER_POD = 30_000
# Once it has a way, it works on for a cheaper one, and for longer if much could be saved.
_WORK_TO_IMPROVE = 1500
_NODES_BETWEEN_TRIES = 32


class RoomSearch:
    """Visits nodes by rising bound, and their covers by rising cost, until none can win."""

    def __init__(
        self,
        state: SearchState,
        ranking: Ranking,
        pod: Pod,
        within: Mask | None = None,
        *,
        pods_left: int = 1,
    ) -> None:
        """The pod shares the search's remaining work with the rest of `pods_left`."""
        self._patience = min(_WORK_PER_POD / 2, (state.work_limit - state.work) / pods_left)
        self._state = state
        self._ranking = ranking
        self._pod = pod
        self._within = within
        self._queue: list[tuple[float, int, int, Cover]] = []  # By least cost, and depth of chains.
        self._put_off: list[tuple[float, int, int, Cover]] = []
        self._order = itertools.count()
        self._best: list[Change] = []
        self.cost = math.inf
        self.least_untried = math.inf
        self._obstacle = ""
        self._cut_at = math.inf  # The least cost of a way that was not followed for its cost.
        self._visited: dict[int, bool] = {}  # By row: whether it has a cover.
        self._least_costs: dict[int, float] = {}
        self._lacked_moves = False

    def run(self, cost_limit: float = math.inf) -> Steps[bool]:
        """Make the moves in the trial, and place the pod. False, with no change, if it cannot."""
        state, self.cost = self._state, cost_limit
        pod_filters = state.trial.filters.for_pod(self._pod)
        allowed = self._allowed(pod_filters)
        if not state.moves_left or obstacles.shortage(state, [self._pod], allowed):
            self._lacked_moves = not state.moves_left
            return False
        prospects = Prospects(state, pod_filters, allowed)
        if self._within is None and not pod_filters.filters[1:]:
            self._least_costs = state.least_costs.setdefault(state.index.shape_of(self._pod), {})
        rows, bounds = prospects.best_first(self._least_costs)
        bounds.append(math.inf)
        mark, begun, solved, at, untried = state.mark(), state.work, None, 0, 0
        while (least := self._least(bounds[at])) < self.cost - ROUNDING:
            if solved is not None and state.work > solved + _WORK_TO_IMPROVE * (self.cost - least):
                break
            if state.is_spent or state.work > begun + _WORK_PER_POD:
                state.is_cut_short = True
                break
            # Chains take long, so after a while any way without one comes first.
            is_hurried = solved is None and state.work > begun + self._patience
            # Of a cover and a node with the same bound, a cover that needs a chain goes second.
            is_due = self._queue and self._queue[0][:2] <= (bounds[at], 0)
            if is_hurried and self._queue and self._queue[0][1]:
                self._put_off.append(heapq.heappop(self._queue))
                state.is_cut_short = True
            elif is_due or (self._queue and untried >= _NODES_BETWEEN_TRIES):
                if self._try_next(mark, bounds[at]):
                    return self._keep(mark, allowed)
                solved, untried = solved or (state.work if self._best else None), 0
            elif state.moves_left < bounds[at] < DOUBTFUL:
                self._lacked_moves, at = True, len(rows)
            else:
                self._visit(prospects, rows[at])
                at, untried = at + 1, untried + 1
            yield from state.pause()
        self.least_untried = min(least, max(cost_limit, self._cut_at))
        state.redo(self._best)
        return self._keep(mark, allowed)

    def _keep(self, mark: int, allowed: Mask) -> bool:
        self._learn()
        sources = {each.victim.row for each in self._best if each.victim}
        if len(sources) > 1 or (sources and self._state.cluster.needs_devices(self._pod)):
            without_needless_moves(self._state, mark, allowed)
            self.cost = self._state.cost_of(self._state.trial.changes[mark:])
        return bool(self._best)

    def why_not(self) -> str:
        """After a failed run: the pod or rule that is in the way."""
        state = self._state
        pod_filters = state.trial.filters.for_pod(self._pod)
        if not (allowed := self._allowed(pod_filters)).any():
            return diagnosis.why_unschedulable(pod_filters)
        if shortage := obstacles.shortage(state, [self._pod], allowed):
            return shortage
        if self._lacked_moves:
            return obstacles.too_many_moves(state)
        return (
            obstacles.on_nearest_node(state, self._ranking, pod_filters, allowed)
            or self._obstacle
            or f"{obstacles.NO_WAY}: {diagnosis.why_unschedulable(pod_filters)}"
        )

    def _visit(self, prospects: Prospects, row: int) -> None:
        pod_filters = self._state.trial.filters.for_pod(self._pod)
        covers = covers_on(self._state, pod_filters, prospects, row, _COVERS)
        for cover in covers:
            self._add(cover, int(cover.chain_moves > 0))
        self._visited[row] = bool(covers)

    def _learn(self) -> None:
        """Keep what is now known of the nodes, for the next pod of this shape."""
        least_costs = {
            row: self.cost if has_cover else math.inf for row, has_cover in self._visited.items()
        }
        for least, _, _, cover in self._queue + self._put_off:
            least_costs[cover.row] = min(least_costs[cover.row], least)
        self._least_costs.update(least_costs)
        for change in self._best:
            self._least_costs.pop(change.assignment.row, None)

    def _allowed(self, pod_filters: PodFilters) -> Mask:
        allowed = allowed_nodes(pod_filters)
        return allowed if self._within is None else allowed & self._within

    def _least(self, of_other_nodes: float) -> float:
        return min(self._queue[0][0], of_other_nodes) if self._queue else of_other_nodes

    def _add(self, cover: Cover, depth: int) -> None:
        least = max(cover.cost + max(cover.chain_moves, depth), self._least_costs.get(cover.row, 0))
        heapq.heappush(self._queue, (least, depth, next(self._order), cover))

    def _try_next(self, mark: int, of_other_nodes: float) -> bool:
        """Try the best cover. True if nothing can beat it, and then its changes stay."""
        state, trial = self._state, self._state.trial
        least, depth, _, cover = heapq.heappop(self._queue)
        if any(
            pod.uid not in state.cluster.placements for unit in cover.units for pod in unit.pods
        ):
            return False  # It has gone during a pause.
        relocation, cost_before = Relocation(state, self._ranking, self.cost), self.cost
        for bill in relocation.ways(cover.row, cover.units, self._pod, depth):
            pod_filters, checkpoint = trial.filters.for_pod(self._pod), trial.checkpoint()
            state.work += WORK_PER_CHANGE
            if bill.cost < self.cost and pod_filters.feasible()[cover.row]:
                trial.add(Change(trial.assign(pod_filters, cover.row)))
                self._best, self.cost = trial.changes[mark:], bill.cost
                relocation.cost_limit = bill.cost
                if bill.cost <= min(least, self._least(of_other_nodes)) + ROUNDING:
                    return True
                trial.rollback(checkpoint)
        self._cut_at = min(self._cut_at, relocation.cut_at)
        self._lacked_moves |= relocation.lacked_moves and not depth
        if relocation.obstacle and not self._obstacle:
            self._obstacle = (
                f"on node {state.cluster.table.names[cover.row]}, {relocation.obstacle}"
            )
        if depth < MAX_DEPTH and (self.cost == cost_before or self.cost > least + 1):
            self._add(cover, depth + 1)
        return False
