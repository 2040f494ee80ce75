"""kube-scheduler's two resource scores, truncated as it truncates them.

`columns` and `amounts` are those of CPU and memory.
"""

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Usage, kernel, unsigned


@kernel
def add_least_allocated(
    usage: Usage, unstated: Ints, rows: Ints, weight: float, scores: Floats
) -> None:
    """Add weight x the mean percentage that is left free."""
    allocatable, used, columns, amounts = usage
    for position in range(len(rows)):
        row = unsigned(rows[position])
        count = total = 0.0
        for index in range(len(columns)):
            column = unsigned(columns[index])
            capacity = float(allocatable[column, row])
            if capacity > 0:
                after = float(used[column, row]) + unstated[index, row] + amounts[index]
                count += 1.0
                total += np.floor(max(capacity - after, 0.0) * 100.0 / capacity)
        scores[position] += weight * np.floor(total / max(count, 1.0))


@kernel
def add_pair_balance(usage: Usage, rows: Ints, weight: float, scores: Floats) -> None:
    """Add weight x 100 x (1 - half the gap between the two shares in use)."""
    allocatable, used, columns, amounts = usage
    first, second = unsigned(columns[0]), unsigned(columns[1])
    for position in range(len(rows)):
        row = unsigned(rows[position])
        gap = 0.0
        if allocatable[first, row] > 0 and allocatable[second, row] > 0:
            gap = min((float(used[first, row]) + amounts[0]) / allocatable[first, row], 1.0)
            gap -= min((float(used[second, row]) + amounts[1]) / allocatable[second, row], 1.0)
        scores[position] += weight * np.floor((1.0 - abs(gap / 2.0)) * 100.0)
