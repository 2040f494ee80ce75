"""Which nodes the waiting pods are likely to need, so that moved pods keep off them."""

import itertools
from collections.abc import Hashable, Sequence

import numpy as np

from lambdag.kernels.jit import Floats, Mask
from lambdag.model.pods.pod import Pod
from lambdag.planner.moves.search.prospects import Prospects, allowed_nodes, lack_on
from lambdag.planner.moves.search.ranking import PENALTY
from lambdag.planner.moves.search.state import SearchState

_MOST_SHAPES = 24
_MOST_COPIES = 16


def moves_per_slot(prospects: Prospects, count: int) -> Floats:
    """[k, node]: the mean moves for each pod, if the node takes k + 1 or more of `count` pods."""
    means = [prospects.by_node()]
    while len(means) < min(count, _MOST_COPIES):
        if np.isinf(more := prospects.by_node(len(means) + 1)).all():
            break
        means.append(more / (len(means) + 1))
    least: Floats = np.minimum.accumulate(np.array(means)[::-1])[::-1]
    return least


def is_all_copies(per_slot: Floats, count: int) -> bool:
    """Whether no node could take more of the pods than were counted."""
    return len(per_slot) < _MOST_COPIES or len(per_slot) >= count


def keep_for(state: SearchState, pods: Sequence[Pod], within: Mask | None = None) -> None:
    """Give each pod its cheapest node that is left, and set the penalties of those nodes."""
    by_shape: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        by_shape.setdefault((pod.requests, pod.constraints), []).append(pod)
    state.penalties = penalties = np.zeros(len(state.closed))
    free = state.free().sum(axis=1, dtype=np.float64)
    for alike in itertools.islice(by_shape.values(), _MOST_SHAPES):
        pod_filters = state.trial.filters.for_pod(alike[0])
        allowed = allowed_nodes(pod_filters) & (penalties == 0)
        allowed &= True if within is None else within
        prospects = Prospects(state, pod_filters, allowed)
        request = prospects.request
        count = int(min(len(alike), *(free[request > 0] // request[request > 0]), len(alike)))
        per_slot = moves_per_slot(prospects, count)
        rows, moves = np.nonzero(per_slot < np.inf)[1], per_slot[per_slot < np.inf]
        chosen = np.lexsort((lack_on(state, request, rows), moves))[:count]
        # If some must be filled, then the dearest to clear.
        penalties[rows[chosen]] = PENALTY * (1 + 1 / (1 + moves[chosen]))
        free -= len(chosen) * request.astype(np.float64)
