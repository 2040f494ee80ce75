"""The published Lambda-G formulas. Every amount is taken as a share of the node's capacity."""

import math
from typing import cast

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Usage, inlined, kernel, unsigned
from lambdag.kernels.scores import formulas

PHI = (1 + math.sqrt(5)) / 2
# The two-resource form stays within this distance of 0.
PHI_PAIR_LIMIT = 100 * PHI + 10
# Given plain numbers, numba would compile `add_rows` again for each.
_BALANCE, _ALIGNMENT = cast(list[int], np.array([formulas.BALANCE, formulas.ALIGNMENT]))


@kernel
def add_v3(
    usage: Usage, as_variance: bool, factors: Floats, rows: Ints, weight: float, scores: Floats
) -> None:
    """Version 3. `factors` are those of balance, alignment, headroom, pressure and stranding."""
    allocatable, used, columns, amounts = usage
    sums = np.zeros(len(rows))
    formulas.add_rows(_BALANCE, (1.0 * as_variance, 0.0), usage, rows, factors[0], sums)
    formulas.add_rows(_ALIGNMENT, (0.0, 0.0), usage, rows, factors[1], sums)
    for position in range(len(rows)):
        row = unsigned(rows[position])
        count = nearly_full = nearly_empty = 0
        free = pressure = 0.0
        for index in range(len(columns)):
            column = unsigned(columns[index])
            capacity = allocatable[column, row]
            if capacity > 0:
                share = (float(used[column, row]) + amounts[index]) / capacity
                count += 1
                free += max(capacity - used[column, row], 0) / capacity
                nearly_full += share > 0.80
                nearly_empty += share < 0.20
                if share > 0.92:
                    pressure += 500.0 * (share - 0.92)
                elif share > 0.85:
                    pressure += 50.0 * (share - 0.85)
        score = sums[position] + factors[2] * 100.0 * free / max(count, 1)
        score -= factors[3] * pressure + factors[4] * 15.0 * nearly_full * nearly_empty
        scores[position] += weight * min(max(score, 0.0), 100.0)


@inlined
def _free_share(capacity: int, taken: float) -> float:
    return max(1.0 - taken / capacity, 0.0) if capacity > 0 else 0.0


@kernel
def add_phi_pair(usage: Usage, rows: Ints, weight: float, scores: Floats) -> None:
    """The form for CPU and memory alone. The score is as published: it can be negative."""
    allocatable, used, columns, amounts = usage
    cpu, memory = columns[0], columns[1]
    for position in range(len(rows)):
        row = unsigned(rows[position])
        cpu_used, memory_used = float(used[cpu, row]), float(used[memory, row])
        gap = _free_share(allocatable[cpu, row], cpu_used)
        gap -= _free_share(allocatable[memory, row], memory_used)
        cpu_left = _free_share(allocatable[cpu, row], cpu_used + amounts[0])
        memory_left = _free_share(allocatable[memory, row], memory_used + amounts[1])
        closed = abs(gap) - abs(cpu_left - memory_left)
        scores[position] += weight * (100.0 * PHI * closed + 10.0 * (1.0 - cpu_left - memory_left))


@inlined
def _entropy(total: float, weighted_logs: float) -> float:
    """Of shares scaled to sum to 1, from their sum and the sum of share x log(share)."""
    return math.log(total) - weighted_logs / total if total > 0.0 else 0.0


@kernel
def add_phi(
    usage: Usage,
    cpu_and_memory: Ints,
    entropy_sign: float,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    """The general form. A sign of +1, as published, rewards a less even remainder."""
    allocatable, used, columns, amounts = usage
    cosines = np.zeros(len(rows))
    formulas.add_rows(_ALIGNMENT, (0.0, 0.0), usage, rows, 0.01, cosines)
    for position in range(len(rows)):
        row = unsigned(rows[position])
        free_sum = free_squares = free_logs = left_sum = left_squares = left_logs = penalty = 0.0
        for index in range(len(columns)):
            column = unsigned(columns[index])
            capacity, taken = allocatable[column, row], float(used[column, row])
            free, left = _free_share(capacity, taken), _free_share(capacity, taken + amounts[index])
            if free > 0.0:
                free_sum += free
                free_squares += free * free
                free_logs += free * math.log(free)
            if left > 0.0:
                left_sum += left
                left_squares += left * left
                left_logs += left * math.log(left)
                penalty += 0.15 * (left > 0.7 and amounts[index] / capacity < 0.1)
        bonus = entropy_sign * PHI * (_entropy(free_sum, free_logs) - _entropy(left_sum, left_logs))
        if free_squares > 0.0:
            bonus += 1.0 - math.sqrt(left_squares / free_squares)
        score = min(max(30.0 * (PHI * cosines[position] + bonus - penalty) + 50.0, 0.0), 100.0)
        for either in cpu_and_memory:
            capacity = allocatable[either, row]
            if capacity > 0 and (capacity - used[either, row]) / capacity < 0.2:
                score = 5.0
        scores[position] += weight * score
