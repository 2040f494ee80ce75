"""How evenly a node's resources are used."""

import math

from lambdag.kernels.jit import Floats, Ints, inlined


@inlined
def evenness(count: float, total: float, squares: float, as_variance: bool) -> float:
    """0-100, from the sum of `count` shares and the sum of their squares."""
    variance = max(count * squares - total * total, 0.0) / (count * count) if count > 1 else 0.0
    return 100.0 * (1.0 - (4.0 * variance if as_variance else math.sqrt(variance)))


@inlined
def usability(count: float, fullest: float, wasted: float, full: float) -> float:
    """100, unless one share is over `full` and another is idle.

    Such a node scores from 50 down to 0, as more of it lies free in the idle resources.
    """
    is_stranded = (fullest > full) & (wasted > 0.0)
    return 50.0 - 50.0 * wasted / (count - 1) if is_stranded else 100.0


@inlined
def add_balance(
    allocatable: Ints,
    used: Ints,
    columns: Ints,
    amounts: Ints,
    as_variance: bool,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    for position in range(len(rows)):
        row = rows[position]
        count = total = squares = 0.0
        for index in range(len(columns)):
            capacity = allocatable[columns[index], row]
            if capacity > 0:
                share = min((float(used[columns[index], row]) + amounts[index]) / capacity, 1.0)
                count += 1
                total += share
                squares += share * share
        scores[position] += weight * evenness(count, total, squares, as_variance)


@inlined
def add_stranding(
    allocatable: Ints,
    used: Ints,
    columns: Ints,
    amounts: Ints,
    full: float,
    idle: float,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    for position in range(len(rows)):
        row = rows[position]
        count = fullest = wasted = 0.0
        for index in range(len(columns)):
            capacity = allocatable[columns[index], row]
            if capacity > 0:
                share = (float(used[columns[index], row]) + amounts[index]) / capacity
                count += 1
                fullest = max(fullest, share)
                wasted += 1.0 - share if share < idle else 0.0
        scores[position] += weight * usability(count, fullest, wasted, full)
