"""Narrows the candidate nodes from tier to tier. They are a mask, so every loop is vectorised."""

import numpy as np
from numpy.typing import NDArray

from lambdag.kernels.jit import Floats, Ints, Mask, helper, inlined, kernel, zero

# Scores this close differ by rounding alone, which must not decide a placement.
ROUNDING = 1e-9
MoveRanks = NDArray[np.int16]  # By node: 0 if a pod of a batch may not be moved there.
AS_GOOD = 1  # The move rank of a node that the higher tiers like as well as the pod's first.
BETTER = 2  # The lowest rank of one that they like better.
_HIGHEST = 2**63 - 1
_BLOCK, _LONG_BLOCK = 64, 512


@inlined
def _in_order(bits: int) -> int:
    """Between a float's bits and an integer that sorts as the float does, in either direction."""
    return bits ^ ((bits >> 63) & _HIGHEST)


@helper
def highest(values: Floats, mask: Mask) -> float:
    """Among the candidates. It compares integers, since only that loop is vectorised."""
    bits, found = values.view(np.int64), zero() - _HIGHEST
    for row in range(len(mask)):
        key = _in_order(bits[row])
        found = max(found, key if mask[row] else -_HIGHEST)
    return float(np.int64(_in_order(found)).view(np.float64))


@helper
def lowest(values: Floats, mask: Mask) -> float:
    bits, found = values.view(np.int64), zero() + _HIGHEST
    for row in range(len(mask)):
        key = _in_order(bits[row])
        found = min(found, key if mask[row] else _HIGHEST)
    return float(np.int64(_in_order(found)).view(np.float64))


@helper
def count(mask: Mask) -> int:
    total = np.int32(0)
    for row in range(len(mask)):
        total = np.int32(total + mask[row])
    return int(np.int64(total))


@helper
def count_equal(values: Floats, wanted: float, mask: Mask) -> int:
    total = zero()
    for row in range(len(mask)):
        total += mask[row] & (values[row] == wanted)
    return total


@helper
def are_all_equal(values: Floats, mask: Mask) -> bool:
    """Among the candidates. It stops soon after the first that differs."""
    first = 0
    while first < len(mask) and not mask[first]:
        first += 1
    for start in range(first, len(mask), _LONG_BLOCK):
        stop = min(start + _LONG_BLOCK, len(mask))
        if _count_unequal(values[start:stop], values[first], mask[start:stop]):
            return False
    return True


@helper
def _count_unequal(values: Floats, wanted: float, mask: Mask) -> int:
    total = zero()
    for row in range(len(mask)):
        total += mask[row] & (values[row] != wanted)
    return total


@helper
def list_equal(values: Floats, wanted: float, mask: Mask, rows: Ints) -> None:
    """Write the candidates that have this value to the front of `rows`. Mostly there are few."""
    listed = 0
    for start in range(0, len(mask), _BLOCK):
        stop = min(start + _BLOCK, len(mask))
        if count_equal(values[start:stop], wanted, mask[start:stop]):
            for row in range(start, stop):
                if mask[row] and values[row] == wanted:
                    rows[listed] = row
                    listed += 1


@kernel
def keep_near_best(scores: Floats, tolerance: float, mask: Mask) -> int:
    """Keep the candidates within `tolerance` of the best score, and return how many."""
    threshold = highest(scores, mask) - tolerance - ROUNDING
    for row in range(len(mask)):
        mask[row] &= scores[row] >= threshold
    return count(mask)
