"""kube-scheduler's BalancedAllocation, over any number of resources."""

import math

from lambdag.kernels.jit import Floats, Ints, kernel


@kernel
def add_balance(
    allocatable: Ints,
    used: Ints,
    columns: Ints,
    amounts: Ints,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    """Add weight x 100 x (1 - standard deviation of the shares in use after the placement)."""
    for position in range(len(rows)):
        row = rows[position]
        count = 0
        total = squares = 0.0
        for index in range(len(columns)):
            capacity = allocatable[columns[index], row]
            if capacity > 0:
                after = float(used[columns[index], row]) + float(amounts[index])
                share = min(after / capacity, 1.0)
                count += 1
                total += share
                squares += share * share
        deviation = 0.0
        if count > 1:
            deviation = math.sqrt(max(count * squares - total * total, 0.0)) / count
        scores[position] += weight * 100.0 * (1.0 - deviation)
