"""Takes out of a pod's clearing each move that it can do without."""

import numpy as np

from lambdag.cluster.transaction import Assignment
from lambdag.kernels.jit import Mask
from lambdag.planner.moves import replay
from lambdag.planner.moves.search.state import Outdated, SearchState
from lambdag.planner.moves.trial import Change

_MOST_MOVES = 12


def without_needless_moves(state: SearchState, mark: int, allowed: Mask) -> None:
    """The changes since `mark` end with the waiting pod, which may also go to another node.

    A move can open a node on the way, and the bounds only estimate devices.
    """
    *moves, last = best = state.trial.changes[mark:]
    if not 1 < len(moves) <= _MOST_MOVES:
        return
    for together in reversed(list(replay.made_together(moves))):
        state.back_to(mark)
        fewer = [each for each in best[:-1] if not any(each is other for other in together)]
        try:
            state.redo(fewer)
        except Outdated:
            continue
        pod_filters = state.trial.filters.for_pod(last.assignment.pod)
        if len(rows := np.flatnonzero(pod_filters.feasible() & allowed)):
            best = [*fewer, Change(Assignment(last.assignment.pod, int(rows[0])))]
    state.back_to(mark)
    state.redo(best)
