"""Turns counts per node into counts per topology domain. Code 0 is a node without the label."""

import numpy as np

from lambdag.kernels.jit import Codes, Floats, Ints, Mask, kernel, unsigned

NO_LABEL = -1.0  # In place of a domain's total, for a node that is in no domain.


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
        out[row] += totals[unsigned(codes[row])]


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
        out[row] = totals[unsigned(codes[row])]
        exists[unsigned(codes[row] * eligible[row])] = True
    domain_count = 0
    lowest = second_lowest = 2**62
    for code in range(1, code_limit):
        if exists[code]:
            domain_count += 1
            second_lowest = min(second_lowest, max(lowest, totals[code]))
            lowest = min(lowest, totals[code])
    return domain_count, lowest, second_lowest


@kernel
def put_spread(
    codes: Codes, code_limit: int, rows: Ints, counts: Ints, eligible: Mask, lines: Floats
) -> None:
    """Write the two lines that the score of evenness reads. Only eligible nodes' pods count."""
    totals, by_node, own_codes = np.zeros(code_limit), lines[0], lines[1]
    for position in range(len(rows)):
        totals[codes[rows[position]]] += counts[position] * eligible[rows[position]]
    totals[0] = NO_LABEL
    for row in range(len(codes)):
        by_node[row] = totals[unsigned(codes[row])]
    for row in range(len(codes)):
        own_codes[row] = codes[row]


@kernel
def put_spread_by_node(codes: Codes, rows: Ints, counts: Ints, line: Floats) -> None:
    """Like `put_spread`, where each node is a domain whatever its code. That needs one line."""
    for row in range(len(codes)):
        line[row] = 0.0 if codes[row] else NO_LABEL
    for position in range(len(rows)):
        if codes[rows[position]]:
            line[rows[position]] = counts[position]
