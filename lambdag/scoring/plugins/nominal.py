"""The scorer for pods that do not say how much CPU or memory they need."""

from functools import partial

import numpy as np

from lambdag.config import scorers
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.pods import requests
from lambdag.model.values import quantity
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.plugin import LOAD, ByNode, Scope, scorer

_NOMINAL = (quantity.CPU, quantity.MEMORY)  # In the order of `Pod.unstated_requests`.
_LEAST_REQUESTS = dict(quantity.round_up(dict(requests.DEFAULT_REQUESTS)))
_READS = (*LOAD, "unstated_requests")
# A pod that requests only CPU can use the CPU of a node that has no memory left, and the reverse.
_OVERCOMMIT = 1.1
_LEAST_FREE = 0.05  # So a node that is all but full does not get the pods of all full ones.


@scorer(scorers.NominalRequests, reads=_READS, reads_of_others=_READS)
def nominal_requests(settings: scorers.NominalRequests, context: ScoreContext) -> ByNode | None:
    """Such a pod costs no room on a full node, so packing alone would send them all there."""
    missing = [name for name in _NOMINAL if name not in context.load]
    if not missing or any(map(context.config.is_accelerator, context.load)):
        return None
    return ByNode(partial(_score, settings, missing), Scope.USAGE)


def _score(
    settings: scorers.NominalRequests, missing: list[str], context: ScoreContext, rows: Ints
) -> Floats:
    states_neither = len(missing) == len(_NOMINAL)
    nominal = np.array([_nominal_share(context, name, rows) for name in missing])
    stated = np.array([_stated_share(context, name, rows) for name in missing])
    if states_neither and settings.spread:
        # Pod slots count too, or these pods would leave a large node with none.
        free_slots = np.maximum(1 - _stated_share(context, quantity.PODS, rows), _LEAST_FREE)
        burden = (nominal / np.maximum(1 - stated, _LEAST_FREE)).max(axis=0) / free_slots
        return np.asarray(100 / (1 + burden))
    limit = 1 if states_neither else _OVERCOMMIT
    return np.asarray(100 * limit / np.maximum((stated + nominal).max(axis=0), limit))


def _stated_share(context: ScoreContext, resource: str, rows: Ints) -> Floats:
    """What the node's pods request, without this one."""
    (column,), _ = context.request([resource])
    return _share(context, resource, context.cluster.tensors.used[column].take(rows), rows)


def _nominal_share(context: ScoreContext, resource: str, rows: Ints) -> Floats:
    """What is assumed for the node's pods, and for this one even if it states a request of 0."""
    index = _NOMINAL.index(resource)
    own = max(context.pod.unstated_requests[index], _LEAST_REQUESTS[resource])
    return _share(context, resource, context.cluster.tensors.unstated[index].take(rows) + own, rows)


def _share(context: ScoreContext, resource: str, amounts: Ints, rows: Ints) -> Floats:
    """A node that lacks the resource counts as full, unless every node does."""
    (column,), _ = context.request([resource])
    allocatable = context.cluster.tensors.allocatable[column]
    capacity, if_lacking = allocatable.take(rows), np.full(len(rows), float(allocatable.any()))
    shares: Floats = np.divide(amounts, capacity, out=if_lacking, where=capacity > 0)
    return shares
