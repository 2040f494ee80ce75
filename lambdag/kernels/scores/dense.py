"""The commonest scorers again, for all nodes at once, in loops that the compiler can vectorise.

Each loop reads one resource of a block of adjacent nodes, and has no branch. The operations are
those of the kernels that take a list of rows, in the same order, so the scores are the same bits.
"""

import math

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Mask, calling, helper, inlined, kernel
from lambdag.kernels.scores import balance, objective
from lambdag.kernels.scores.objective import BALANCE, MOST_ALLOCATED, STRANDING

ALIGNMENT = -1
KINDS = (BALANCE, STRANDING, MOST_ALLOCATED, ALIGNMENT)
_BLOCK = 256  # Its sums stay in the first-level cache.
_LACKING = -1.0


@inlined
def _as_float(amount: int) -> float:
    """For an amount that is not negative. Most processors vectorise only this conversion."""
    return np.float64(np.uint64(amount))


@helper
def _put_shares(capacities: Ints, taken: Ints, amount: int, shares: Floats) -> None:
    for node in range(len(capacities)):
        share = (_as_float(taken[node]) + amount) / _as_float(capacities[node])
        shares[node] = share if capacities[node] > 0 else _LACKING


@helper
def _sum_shares(shares: Floats, counts: Floats, totals: Floats, squares: Floats) -> None:
    for node in range(len(counts)):
        share = max(min(shares[node], 1.0), 0.0)
        counts[node] += 1.0 if shares[node] >= 0.0 else 0.0
        totals[node] += share
        squares[node] += share * share


@helper
def _sum_idle(shares: Floats, idle: float, counts: Floats, fullest: Floats, wasted: Floats) -> None:
    for node in range(len(counts)):
        share = shares[node]
        counts[node] += 1.0 if share >= 0.0 else 0.0
        fullest[node] = max(fullest[node], share)
        wasted[node] += 1.0 - share if (share >= 0.0) & (share < idle) else 0.0


@helper
def _sum_products(
    capacities: Ints, taken: Ints, amount: int, products: Floats, frees: Floats, requests: Floats
) -> None:
    for node in range(len(products)):
        capacity = _as_float(capacities[node]) if capacities[node] > 0 else math.inf
        free = _as_float(max(capacities[node] - taken[node], 0)) / capacity
        request = amount / capacity
        products[node] += free * request
        frees[node] += free * free
        requests[node] += request * request


@helper
def _finish(term: Floats, first: Floats, second: Floats, third: Floats, scores: Floats) -> None:
    kind, weight, given = term[0], term[1], term[2]
    if kind == BALANCE and given > 0:
        for node in range(len(scores)):
            scores[node] += weight * balance.evenness(first[node], second[node], third[node], True)
    elif kind == BALANCE:
        for node in range(len(scores)):
            scores[node] += weight * balance.evenness(first[node], second[node], third[node], False)
    elif kind == STRANDING:
        for node in range(len(scores)):
            scores[node] += weight * balance.usability(
                first[node], second[node], third[node], given
            )
    elif kind == MOST_ALLOCATED:
        for node in range(len(scores)):
            scores[node] += weight * 100.0 * (second[node] / max(first[node], 1.0))
    else:
        for node in range(len(scores)):
            points = weight * 100.0 * first[node] / math.sqrt(second[node] * third[node])
            scores[node] += points if first[node] > 0.0 else 0.0


@inlined
def _clear(values: Floats) -> None:
    for node in range(len(values)):
        values[node] = 0.0


@kernel
@calling(balance, objective)
def add_terms(
    allocatable: Ints,
    used: Ints,
    columns: Ints,
    amounts: Ints,
    terms: Floats,
    wanted: Mask,
    scores: Floats,
) -> None:
    """Add the terms to `scores`, at least for the `wanted` nodes.

    A term is its kind, its weight, and two parameters. One without weight ends the list.
    """
    work = np.empty((3 + len(columns), _BLOCK))
    for start in range(0, len(wanted), _BLOCK):
        stop = min(start + _BLOCK, len(wanted))
        if not _count(wanted[start:stop]):
            continue
        size, has_shares = stop - start, False
        first, second, third = work[0, :size], work[1, :size], work[2, :size]
        for number in range(len(terms)):
            if not terms[number, 1]:
                break
            kind = terms[number, 0]
            for sums in (first, second, third):
                _clear(sums)
            for index in range(len(columns)):
                column, amount, shares = columns[index], amounts[index], work[3 + index]
                capacities, taken = allocatable[column, start:stop], used[column, start:stop]
                if kind == ALIGNMENT:
                    _sum_products(capacities, taken, amount, first, second, third)
                    continue
                if not has_shares:
                    _put_shares(capacities, taken, amount, shares)
                if kind == STRANDING:
                    _sum_idle(shares, terms[number, 3], first, second, third)
                else:
                    _sum_shares(shares, first, second, third)
            has_shares |= kind != ALIGNMENT
            _finish(terms[number], first, second, third, scores[start:stop])


@helper
def _count(mask: Mask) -> int:
    count = np.int32(0)
    for node in range(len(mask)):
        count = np.int32(count + mask[node])
    return int(count)
