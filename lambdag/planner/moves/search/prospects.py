"""The nodes on which moves might make room for a pod, and the fewest moves on each."""

from collections.abc import Mapping

import numpy as np

from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.filters.plugins.devices import DeviceFit
from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels import fit
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.kernels.moves.bounds import HAS_NO_ROOM, bound_moves
from lambdag.model.pods.pod import Pod
from lambdag.model.values.quantity import DEVICES
from lambdag.planner.moves.search.state import SearchState

_SLOTS_PER_UNIT = 400  # Of work.
_WORK_PER_CALL = 15
# A count of cards is only an estimate, so a node that it rules out is tried last.
DOUBTFUL = 1000


class Prospects:
    """One pod's bounds, as of the state in which they were made."""

    def __init__(
        self, state: SearchState, pod_filters: PodFilters, allowed: Mask, *, proves_for: int = 0
    ) -> None:
        """`allowed` comes from `allowed_nodes`, and may be narrower.

        With `proves_for`, the bounds hold for every plan that places so many pods of at least this
        size. Otherwise they also rest on what this search has learned.
        """
        self._state = state
        self._used = state.cluster.tensors.used if proves_for else state.used()
        self.request = request = state.index.request_of(pod_filters.pod)
        self._shapes = shapes = state.shapes(allowed)
        self._room = np.zeros(len(shapes.requests), np.int64)
        self._may_move = state.index.priorities() <= state.highest_priority
        # One chain can serve several pods, so only a pod that is alone is surely charged for it.
        self._chain_moves = np.full(len(shapes.requests), float(proves_for <= 1))
        if not proves_for and (known := state.chain_moves):
            self._chain_moves[list(known)] = list(known.values())
        destinations = state.protections.fillable() if proves_for else state.destinations()
        self._destinations, self._allowed = np.flatnonzero(destinations), np.flatnonzero(allowed)
        if not (pod_filters.filters[1:] or self._any_holds(destinations & ~allowed, 1)):
            # Room for a pod that is no smaller would be room for this one.
            is_no_smaller = (shapes.requests >= request).all(axis=1)
            if not proves_for:
                self._chain_moves[is_no_smaller] = np.inf
            elif not self._any_holds(allowed.copy(), 2):
                self._may_move &= ~is_no_smaller
        self._bounds = self._bound(request)
        if cards := request[column := state.cluster.tensors.columns.get(DEVICES, 0)] * bool(column):
            without = self._bound(request - cards * (np.arange(len(request)) == column))
            self._bounds = np.minimum(self._bounds, without + DOUBTFUL)

    def by_node(self, copies: int = 1) -> Floats:
        """The fewest moves that make room for that many such pods, going by their requests."""
        bounds = np.full(len(self._state.closed), np.inf)
        scaled = np.minimum(self.request, MAX_AMOUNT // copies) * copies
        bounds[self._allowed] = self._bounds if copies == 1 else self._bound(scaled)
        return bounds

    def best_first(
        self, at_least: Mapping[int, float] | None = None
    ) -> tuple[list[int], list[float]]:
        """The rows that moves might open, and their bounds. Among equals, the least lacks first."""
        bounds = np.maximum(self.by_node(), 1)
        has_failed = np.zeros(len(bounds), np.bool_)
        if at_least:
            rows = np.array(list(at_least))
            has_failed[rows] = bounds[rows] < list(at_least.values())
            bounds[rows] = np.maximum(bounds[rows], list(at_least.values()))
        bounds = bounds[rows := np.flatnonzero(bounds < np.inf)]
        order = np.lexsort((lack_on(self._state, self.request, rows), has_failed[rows], bounds))
        return rows[order].tolist(), bounds[order].tolist()

    def chain_moves(self, pod: Pod) -> float:
        """The fewest further moves before this other pod has a destination."""
        shape = self._state.index.shape_of(pod)
        has_no_room = shape < len(self._room) and self._room[shape] == HAS_NO_ROOM
        return float(self._chain_moves[shape]) if has_no_room else 0.0

    def _any_holds(self, nodes: Mask, copies: int) -> bool:
        """Whether one of these nodes, if empty, holds so many such pods. It changes `nodes`."""
        allocatable, columns = self._state.cluster.tensors.allocatable, np.flatnonzero(self.request)
        amounts = np.minimum(self.request[columns], MAX_AMOUNT // copies) * copies
        fit.keep_fitting(allocatable, np.zeros_like(allocatable), columns, amounts, nodes)
        return bool(nodes.any())

    def _bound(self, request: Ints) -> Floats:
        state, columns, rows = self._state, np.flatnonzero(request), self._allowed
        usage = state.cluster.tensors.allocatable, self._used, columns, request[columns]
        bounds = np.empty(len(rows))
        bound_moves(
            usage,
            self._shapes,
            self._may_move,
            self._chain_moves,
            self._room,
            self._destinations,
            rows,
            bounds,
        )
        state.work += (
            _WORK_PER_CALL
            + (int(self._shapes.counts[rows].sum()) + 4 * len(rows)) // _SLOTS_PER_UNIT
        )
        return bounds


def allowed_nodes(pod_filters: PodFilters) -> Mask:
    """The nodes that pass every filter that no pod's leaving could change."""
    mask, tensors = pod_filters.with_static_result(), pod_filters.cluster.tensors
    request = tensors.request(pod_filters.pod.requests)
    fit.keep_fitting(tensors.allocatable, np.zeros_like(tensors.used), *request, mask)
    for filter_ in pod_filters.filters:
        if not filter_.depends_on_pods or isinstance(filter_, DeviceFit):
            filter_.keep_resolvable(mask)
    return mask


def lack_on(state: SearchState, request: Ints, rows: Ints) -> Floats:
    """For each row, the worth of what it lacks for the request."""
    columns = np.flatnonzero(request)
    cells = np.ix_(columns, rows)
    free = np.maximum(state.cluster.tensors.allocatable[cells] - state.used()[cells], 0)
    lack: Floats = state.worth[columns] @ np.maximum(request[columns, None] - free, 0)
    return lack
