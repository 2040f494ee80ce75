"""Exact resource fit."""

import numpy as np

from lambdag.kernels.jit import Ints, Mask, kernel


@kernel
def keep_fitting(allocatable: Ints, used: Ints, columns: Ints, amounts: Ints, mask: Mask) -> None:
    """Clear `mask` for each node that has less free than `amounts` in one of `columns`."""
    for index in range(len(columns)):
        capacity, taken, amount = allocatable[columns[index]], used[columns[index]], amounts[index]
        for row in range(len(mask)):
            mask[row] &= amount <= capacity[row] - taken[row]


@kernel
def keep_fitting_beside(
    allocatable: Ints, used: Ints, reserved: Ints, columns: Ints, amounts: Ints, mask: Mask
) -> None:
    """Like `keep_fitting`, where `reserved` is taken too. The sum of the two could overflow."""
    for index in range(len(columns)):
        capacity, taken, amount = allocatable[columns[index]], used[columns[index]], amounts[index]
        held = reserved[columns[index]]
        for row in range(len(mask)):
            free = capacity[row] - taken[row]
            mask[row] &= (amount <= free) & (held[row] <= free - amount)


@kernel
def count_short(
    allocatable: Ints, used: Ints, columns: Ints, amounts: Ints, mask: Mask, counts: Ints
) -> None:
    """For each requested resource, count the nodes of `mask` that lack it."""
    for index in range(len(columns)):
        capacity, taken, amount = allocatable[columns[index]], used[columns[index]], amounts[index]
        short = 0
        for row in range(len(mask)):
            short += mask[row] & (amount > capacity[row] - taken[row])
        counts[index] = short


@kernel
def count_slots(allocatable: Ints, used: Ints, columns: Ints, amounts: Ints, slots: Ints) -> None:
    """Lower each node's `slots` to the number of copies of the request that it has room for.

    Processors divide only floats in vectors. Below 2**50 slots, that is off by one at most.
    """
    for index in range(len(columns)):
        capacity, taken, amount = allocatable[columns[index]], used[columns[index]], amounts[index]
        for row in range(len(slots)):
            free = max(capacity[row] - taken[row], 0)
            guess = int(min(float(free) / amount, float(slots[row])))
            rest = np.int64(np.uint64(free) - np.uint64(guess) * np.uint64(amount))  # It may wrap.
            slots[row] = min(slots[row], guess + (rest >= amount) - (rest < 0))
