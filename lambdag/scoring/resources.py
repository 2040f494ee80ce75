"""Scorers of how a pod's requests sit on a node."""

import numpy as np

from lambdag.cluster.tensors import Request
from lambdag.kernels import alignment as alignment_kernel
from lambdag.kernels import allocation
from lambdag.kernels.jit import Floats, Ints
from lambdag.model import quantity, scorers
from lambdag.scoring.subject import Subject


def packing(
    settings: scorers.PackingScorer, subject: Subject, rows: Ints, weight: float, scores: Floats
) -> bool:
    if (term := subject.packing.term(settings)) is None:
        return False
    amounts = subject.request(term.resources).amounts
    if not term.is_penalty:
        subject.packing.add(term, amounts, rows, weight, scores)
        return True
    if not amounts.any():
        return False
    # What counts is how much the pod adds to the penalty, against the node where that is least.
    change = np.zeros(len(rows))
    subject.packing.add(term, amounts, rows, 1.0, change)
    subject.packing.add(term, np.zeros_like(amounts), rows, -1.0, change)
    scores += weight * np.maximum(change + (100.0 - change.max()), 0.0)
    return True


def alignment(subject: Subject, rows: Ints, weight: float, scores: Floats) -> bool:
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


def _cpu_and_memory(subject: Subject, extras: tuple[int, int]) -> Request:
    pairs = zip((quantity.CPU, quantity.MEMORY), extras, strict=True)
    return subject.cluster.tensors.request(tuple((n, subject.load.get(n, 0) + e) for n, e in pairs))
