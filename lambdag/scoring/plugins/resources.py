"""Scorers of how a pod's requests sit on a node."""

from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.tensors import Request
from lambdag.config import scorers
from lambdag.kernels.jit import Floats, Ints
from lambdag.kernels.scores import alignment as alignment_kernel
from lambdag.kernels.scores import allocation, dense
from lambdag.model.values import quantity
from lambdag.scoring.context import ScoreContext

# Below this share of the nodes, reading only the listed rows is quicker than a sweep.
_WORTH_A_SWEEP = 0.3


class Swept(NamedTuple):
    """A scorer of the packed resources, as a term of `sweep`."""

    kind: float
    weight: float
    first_parameter: float = 0
    second_parameter: float = 0


def swept(settings: scorers.Scorer, context: ScoreContext, weight: float) -> Swept | None:
    """None if `sweep` lacks the scorer."""
    if isinstance(settings, scorers.Alignment):
        return Swept(dense.ALIGNMENT, weight)
    term = context.packing.term(settings) if isinstance(settings, scorers.PackingScorer) else None
    if term is None or term.kind not in dense.KINDS or term.resources != context.packing.resources:
        return None
    return Swept(term.kind, weight, *term.parameters.tolist())


def packing(
    settings: scorers.PackingScorer,
    context: ScoreContext,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> bool:
    if (term := context.packing.term(settings)) is None:
        return False
    if not term.is_penalty:
        if not _add_by_sweep(settings, context, rows, weight, scores):
            amounts = context.request(term.resources).amounts
            context.packing.add(term, amounts, rows, weight, scores)
        return True
    if not (amounts := context.request(term.resources).amounts).any():
        return False
    # What counts is how much the pod adds to the penalty, against the node where that is least.
    change = np.zeros(len(rows))
    context.packing.add(term, amounts, rows, 1.0, change)
    context.packing.add(term, np.zeros_like(amounts), rows, -1.0, change)
    scores += weight * np.maximum(change + (100.0 - change.max()), 0.0)
    return True


def alignment(
    settings: scorers.Alignment, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    if not _add_by_sweep(settings, context, rows, weight, scores):
        tensors, request = context.cluster.tensors, context.packed_request
        alignment_kernel.add_alignment(
            tensors.allocatable, tensors.used, *request, rows, weight, scores
        )
    return True


def least_allocated(context: ScoreContext, rows: Ints, weight: float, scores: Floats) -> bool:
    tensors, request = (
        context.cluster.tensors,
        _cpu_and_memory(context, context.pod.unstated_requests),
    )
    allocation.add_least_allocated(
        tensors.allocatable, tensors.used, tensors.unstated, *request, rows, weight, scores
    )
    return True


def cpu_memory_balance(context: ScoreContext, rows: Ints, weight: float, scores: Floats) -> bool:
    tensors, request = context.cluster.tensors, _cpu_and_memory(context, (0, 0))
    if not request.amounts.any():
        return False
    allocation.add_pair_balance(tensors.allocatable, tensors.used, *request, rows, weight, scores)
    return True


def _add_by_sweep(
    settings: scorers.Scorer, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    tensors, size = context.cluster.tensors, len(context.cluster.table)
    if len(rows) < _WORTH_A_SWEEP * size or not (term := swept(settings, context, weight)):
        return False
    state, points = (tensors.allocatable, tensors.used, *context.packed_request), np.zeros(size)
    dense.add_terms(*state, np.array([term], np.float64), np.ones(size, np.bool_), points)
    scores += points.take(rows)
    return True


def _cpu_and_memory(context: ScoreContext, extras: tuple[int, int]) -> Request:
    pairs = zip((quantity.CPU, quantity.MEMORY), extras, strict=True)
    return context.cluster.tensors.request(tuple((n, context.load.get(n, 0) + e) for n, e in pairs))
