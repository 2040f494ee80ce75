"""Scorers of how a pod's requests sit on a node."""

from lambdag.cluster.tensors import Request
from lambdag.kernels import alignment as alignment_kernel
from lambdag.kernels import allocation
from lambdag.kernels import balance as balance_kernel
from lambdag.kernels.jit import Floats, Ints
from lambdag.model import quantity
from lambdag.scoring.subject import Subject


def balance(subject: Subject, rows: Ints, weight: float, scores: Floats) -> bool:
    tensors, request = subject.cluster.tensors, subject.packed_request
    balance_kernel.add_balance(tensors.allocatable, tensors.used, *request, rows, weight, scores)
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
    amounts = dict(subject.pod.requests)
    pairs = zip((quantity.CPU, quantity.MEMORY), extras, strict=True)
    return subject.cluster.tensors.request(tuple((n, amounts.get(n, 0) + e) for n, e in pairs))
