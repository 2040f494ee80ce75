"""The fewest moves with which any plan could gain as much. They hold for the cluster as it is."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from lambdag.kernels.jit import Mask
from lambdag.model.pods.pod import Pod
from lambdag.planner.moves.search import forecast
from lambdag.planner.moves.search.prospects import Prospects, allowed_nodes
from lambdag.planner.moves.search.relocation import ROUNDING
from lambdag.planner.moves.search.state import SearchState
from lambdag.planner.moves.search.survey import Candidate

_CLASSES = 4


def for_pods(state: SearchState, pods: Sequence[Pod]) -> int:
    """For a plan that places all these pods.

    The largest few are each at least as large as their least requests, so the nodes must be
    cleared for that many such pods.
    """
    state.highest_priority = max((pod.priority for pod in pods), default=0)
    distinct = {(pod.requests, pod.constraints): pod for pod in pods}
    counts = Counter((pod.requests, pod.constraints) for pod in pods)
    keys = sorted(distinct, key=lambda key: -state.size_of(distinct[key]))
    ends = {len(keys), *range(1, len(keys), math.ceil(len(keys) / _CLASSES) or 1)}
    least: dict[str, int] | None = None
    allowed, count, bound = np.zeros(len(state.closed), np.bool_), 0, 0
    for end, key in enumerate(keys, start=1):
        requests = dict(key[0])
        least = {
            n: min(each, requests[n])
            for n, each in (requests if least is None else least).items()
            if n in requests
        }
        plain = Pod(uid="", namespace="", name="", requests=key[0], constraints=key[1])
        allowed |= allowed_nodes(state.trial.filters.for_pod(plain))
        count += counts[key]
        if end in ends:
            # By GPUs alone, more of the running pods are as large, and gain nothing by moving.
            gpus = {n: each for n, each in least.items() if state.cluster.config.is_accelerator(n)}
            for smallest in filter(None, (least, gpus)):
                bound = max(bound, _for_equal_pods(state, smallest, allowed, count))
    # One that needs no other waiting pod beside it, and fits nowhere, takes a move.
    alone = (p for p in distinct.values() if not (p.inter_pod.counted or p.gang))
    return bound or int(any(not state.trial.filters.for_pod(p).feasible().any() for p in alone))


def _for_equal_pods(state: SearchState, requests: dict[str, int], allowed: Mask, count: int) -> int:
    pod = Pod(uid="", namespace="", name="", requests=tuple(requests.items()))
    prospects = Prospects(state, state.trial.filters.for_pod(pod), allowed, proves_for=count)
    per_slot = forecast.moves_per_slot(prospects, count)
    if not forecast.is_all_copies(per_slot, count):
        return 0
    moves = np.sort(per_slot, axis=None)[:count]
    return math.ceil(float(moves[moves < np.inf].sum()) - ROUNDING)


def for_nodes(candidates: Sequence[Candidate], gain: float) -> int:
    """For a plan that frees nodes of this much gain, if parts of nodes counted."""
    moves = 0.0
    for each in sorted(candidates, key=lambda each: each.pods / each.gain):
        moves += each.pods * min(max(gain, 0) / each.gain, 1)
        gain -= each.gain
    return math.ceil(moves - 1e-6)
