"""Koordinator's two resource scores, truncated as it truncates them."""

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Mask, Usage, kernel, unsigned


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
        row = unsigned(rows[position])
        total = total_factor = 0.0
        for index in range(len(columns)):
            column = unsigned(columns[index])
            total_factor += factors[index]
            capacity = float(allocatable[column, row])
            if capacity > 0:
                after = float(used[column, row]) + amounts[index]
                if unstated_rows[index] >= 0:
                    after += unstated[unstated_rows[index], row]
                counted = min(after, capacity) if packs[index] else max(capacity - after, 0.0)
                total += factors[index] * np.floor(counted * 100.0 / capacity)
        mean = np.floor(total / total_factor + 1e-9) if total_factor > 0.0 else 100.0
        scores[position] += weight * mean


@kernel
def add_scarcity(
    allocatable: Ints, columns: Ints, is_scarce: Mask, rows: Ints, weight: float, scores: Floats
) -> None:
    """The share not scarce, of the node's resources in `columns`: those the pod leaves idle."""
    idle, plentiful = np.zeros(len(rows)), np.zeros(len(rows))
    for index in range(len(columns)):
        capacity, share = allocatable[columns[index]], 0.0 if is_scarce[index] else 100.0
        for position in range(len(rows)):
            has_it = 1.0 if capacity[unsigned(rows[position])] > 0 else 0.0
            idle[position] += has_it
            plentiful[position] += has_it * share
    for position in range(len(rows)):
        points = np.floor(plentiful[position] / idle[position])
        scores[position] += weight * (points if idle[position] else 100.0)
