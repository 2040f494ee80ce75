"""Koordinator's two resource scores, truncated as it truncates them."""

import math

from lambdag.kernels.jit import Floats, Ints, Mask, Usage, kernel


@kernel
def add_per_resource(
    usage: Usage,
    unstated: Ints,
    unstated_rows: Ints,
    packs: Mask,
    factors: Floats,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    """The weighted mean of the percentage in use where `packs`, and of that left elsewhere.

    `unstated_rows` has each resource's row in `unstated`, or -1.
    """
    allocatable, used, columns, amounts = usage
    for position in range(len(rows)):
        row = rows[position]
        total = total_factor = 0.0
        for index in range(len(columns)):
            total_factor += factors[index]
            capacity = float(allocatable[columns[index], row])
            if capacity > 0:
                after = float(used[columns[index], row]) + amounts[index]
                if unstated_rows[index] >= 0:
                    after += unstated[unstated_rows[index], row]
                counted = min(after, capacity) if packs[index] else max(capacity - after, 0.0)
                total += factors[index] * math.floor(counted * 100.0 / capacity)
        mean = math.floor(total / total_factor + 1e-9) if total_factor > 0.0 else 100
        scores[position] += weight * mean


@kernel
def add_scarcity(
    allocatable: Ints, columns: Ints, is_scarce: Mask, rows: Ints, weight: float, scores: Floats
) -> None:
    """The share not scarce, of the node's resources in `columns`: those the pod leaves idle."""
    for position in range(len(rows)):
        idle = scarce = 0
        for index in range(len(columns)):
            if allocatable[columns[index], rows[position]] > 0:
                idle += 1
                scarce += is_scarce[index]
        scores[position] += weight * ((idle - scarce) * 100 // idle if idle else 100)
