"""How well the shape of a request matches the shape of a node's free room."""

import math

from lambdag.kernels.jit import Floats, Ints, kernel


@kernel
def add_alignment(
    allocatable: Ints,
    used: Ints,
    columns: Ints,
    amounts: Ints,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    """Add weight x 100 x the cosine of request and free room, both as shares of capacity."""
    for position in range(len(rows)):
        row = rows[position]
        product = free_squares = request_squares = 0.0
        for index in range(len(columns)):
            capacity = allocatable[columns[index], row]
            if capacity > 0:
                free = max(capacity - used[columns[index], row], 0) / capacity
                request = amounts[index] / capacity
                product += free * request
                free_squares += free * free
                request_squares += request * request
        if product > 0.0:
            scores[position] += weight * 100.0 * product / math.sqrt(free_squares * request_squares)
