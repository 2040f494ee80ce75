"""Exact resource fit."""

from lambdag.kernels.jit import Ints, Mask, kernel


@kernel
def keep_fitting(allocatable: Ints, used: Ints, columns: Ints, amounts: Ints, mask: Mask) -> None:
    """Clear `mask` for each node that has less free than `amounts` in one of `columns`."""
    for index in range(len(columns)):
        capacity, taken, amount = allocatable[columns[index]], used[columns[index]], amounts[index]
        for row in range(len(mask)):
            mask[row] &= amount <= capacity[row] - taken[row]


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
    """Lower each node's `slots` to the number of copies of the request that it has room for."""
    for index in range(len(columns)):
        capacity, taken, amount = allocatable[columns[index]], used[columns[index]], amounts[index]
        for row in range(len(slots)):
            free = capacity[row] - taken[row]
            slots[row] = 0 if free < amount else min(slots[row], free // amount)
