"""Scorers of how a pod's requests sit on a node."""

from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.tensors import Request
from lambdag.config import scorers
from lambdag.kernels.jit import Floats, Ints
from lambdag.kernels.scores import alignment as alignment_kernel
from lambdag.kernels.scores import allocation, dense
from lambdag.model.values import quantity
from lambdag.scoring.context import Subject

# Below this share of the nodes, reading only the listed rows is quicker than a sweep.
_WORTH_A_SWEEP = 0.3


class Swept(NamedTuple):
    """A scorer of the packed resources, as a term of `sweep`."""

    kind: float
    weight: float
    first_parameter: float = 0
    second_parameter: float = 0


def swept(settings: scorers.Scorer, subject: Subject, weight: float) -> Swept | None:
    """None if `sweep` lacks the scorer."""
    if isinstance(settings, scorers.Alignment):
        return Swept(dense.ALIGNMENT, weight)
    term = subject.packing.term(settings) if isinstance(settings, scorers.PackingScorer) else None
    if term is None or term.kind not in dense.KINDS or term.resources != subject.packing.resources:
        return None
    return Swept(term.kind, weight, *term.parameters.tolist())


def packing(
    settings: scorers.PackingScorer, subject: Subject, rows: Ints, weight: float, scores: Floats
) -> bool:
    if (term := subject.packing.term(settings)) is None:
        return False
    if not term.is_penalty:
        if not _add_by_sweep(settings, subject, rows, weight, scores):
            amounts = subject.request(term.resources).amounts
            subject.packing.add(term, amounts, rows, weight, scores)
        return True
    if not (amounts := subject.request(term.resources).amounts).any():
        return False
    # What counts is how much the pod adds to the penalty, against the node where that is least.
    change = np.zeros(len(rows))
    subject.packing.add(term, amounts, rows, 1.0, change)
    subject.packing.add(term, np.zeros_like(amounts), rows, -1.0, change)
    scores += weight * np.maximum(change + (100.0 - change.max()), 0.0)
    return True


def alignment(
    settings: scorers.Alignment, subject: Subject, rows: Ints, weight: float, scores: Floats
) -> bool:
    if not _add_by_sweep(settings, subject, rows, weight, scores):
        tensors, request = subject.cluster.tensors, subject.packed_request
        alignment_kernel.add_alignment(
            tensors.allocatable, tensors.used, *request, rows, weight, scores
        )
    return True


def least_allocated(subject: Subject, rows: Ints, weight: float, scores: Floats) -> bool:
    tensors, request = (
        subject.cluster.tensors,
        _cpu_and_memory(subject, subject.pod.unstated_requests),
    )
    allocation.add_least_allocated(
        tensors.allocatable, tensors.used, tensors.unstated, *request, rows, weight, scores
    )
    return True


def cpu_memory_balance(subject: Subject, rows: Ints, weight: float, scores: Floats) -> bool:
    tensors, request = subject.cluster.tensors, _cpu_and_memory(subject, (0, 0))
    if not request.amounts.any():
        return False
    allocation.add_pair_balance(tensors.allocatable, tensors.used, *request, rows, weight, scores)
    return True


def _add_by_sweep(
    settings: scorers.Scorer, subject: Subject, rows: Ints, weight: float, scores: Floats
) -> bool:
    tensors, size = subject.cluster.tensors, len(subject.cluster.table)
    if len(rows) < _WORTH_A_SWEEP * size or not (term := swept(settings, subject, weight)):
        return False
    state, points = (tensors.allocatable, tensors.used, *subject.packed_request), np.zeros(size)
    dense.add_terms(*state, np.array([term], np.float64), np.ones(size, np.bool_), points)
    scores += points.take(rows)
    return True


def _cpu_and_memory(subject: Subject, extras: tuple[int, int]) -> Request:
    pairs = zip((quantity.CPU, quantity.MEMORY), extras, strict=True)
    return subject.cluster.tensors.request(tuple((n, subject.load.get(n, 0) + e) for n, e in pairs))
