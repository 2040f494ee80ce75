"""Turns counts per node into counts per topology domain. Code 0 is a node without the label."""

import math

import numpy as np

from lambdag.kernels.jit import Codes, Floats, Ints, Mask, kernel


@kernel
def add_domain_totals(
    codes: Codes, code_limit: int, rows: Ints, counts: Ints, weight: int, out: Ints
) -> None:
    """Add to each node `weight` x the sum of `counts` over its domain."""
    totals = np.zeros(code_limit, np.int64)
    for position in range(len(rows)):
        totals[codes[rows[position]]] += weight * counts[position]
    totals[0] = 0
    for row in range(len(codes)):
        out[row] += totals[codes[row]]


@kernel
def spread_totals(
    codes: Codes, code_limit: int, rows: Ints, counts: Ints, eligible: Mask, out: Ints
) -> tuple[int, int, int]:
    """Write each node's domain total, of the eligible nodes alone.

    Returns how many domains those nodes form, and the two lowest totals among them.
    """
    totals = np.zeros(code_limit, np.int64)
    exists = np.zeros(code_limit, np.bool_)
    for position in range(len(rows)):
        totals[codes[rows[position]]] += counts[position] * eligible[rows[position]]
    totals[0] = 0
    for row in range(len(codes)):
        out[row] = totals[codes[row]]
        exists[codes[row] * eligible[row]] = True
    domain_count = 0
    lowest = second_lowest = 2**62
    for code in range(1, code_limit):
        if exists[code]:
            domain_count += 1
            second_lowest = min(second_lowest, max(lowest, totals[code]))
            lowest = min(lowest, totals[code])
    return domain_count, lowest, second_lowest


@kernel
def add_crowding(
    codes: Codes, code_limit: int, totals: Ints, rows: Ints, skew: int, by_node: bool, out: Floats
) -> None:
    """Add kube-scheduler's raw spread score. Among many domains, sharing one is worse."""
    is_among = np.zeros(code_limit, np.bool_)
    domain_count = len(rows) if by_node else 0
    for position in range(0 if by_node else len(rows)):
        domain_count += not is_among[codes[rows[position]]]
        is_among[codes[rows[position]]] = True
    factor = math.log(domain_count + 2)
    for position in range(len(rows)):
        if codes[rows[position]]:
            out[position] += totals[rows[position]] * factor + (skew - 1)
