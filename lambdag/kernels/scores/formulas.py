"""The scores that are a sum over a node's resources, each written once, in two steps.

One step adds a resource to three running sums, and `finish` turns those into points. `add_rows`
runs the steps for a list of nodes, and `dense` for all nodes at once, so both give the same bits.
"""

import math

from lambdag.kernels.jit import Floats, Ints, Usage, inlined, unsigned

BALANCE, STRANDING, MOST_ALLOCATED, ALIGNMENT, DOMINANT_SHARE = range(5)
Sums = tuple[float, float, float]
# Balance: whether by variance. Stranding: the shares that count as full and as idle.
# Most allocated: whether squared, so that its sum over the nodes grows as pods gather.
Parameters = tuple[float, float]


@inlined
def add_share(kind: int, given: Parameters, sums: Sums, share: float) -> Sums:
    """The step of all but alignment. `share` is how much of a resource would be in use."""
    if kind == STRANDING or kind == DOMINANT_SHARE:  # noqa: SIM109
        count, fullest, wasted = sums
        return count + 1.0, max(fullest, share), wasted + (1.0 - share if share < given[1] else 0.0)
    count, total, squares = sums
    share = min(share, 1.0)
    return count + 1.0, total + share, squares + share * share


@inlined
def add_direction(sums: Sums, capacity: float, free: float, amount: float) -> Sums:
    """The step of alignment, which is the cosine of the request and the free room, as shares."""
    product, free_squares, request_squares = sums
    free, amount = free / capacity, amount / capacity
    return product + free * amount, free_squares + free * free, request_squares + amount * amount


@inlined
def finish(kind: int, given: Parameters, sums: Sums, weight: float) -> float:
    """Weight x a score of 0-100."""
    if kind == BALANCE:
        count, total, squares = sums
        variance = max(count * squares - total * total, 0.0) / (count * count) if count > 1 else 0.0
        return weight * (100.0 * (1.0 - (4.0 * variance if given[0] else math.sqrt(variance))))
    if kind == STRANDING:  # A stranded node gets from 50 down to 0, as more of it lies idle.
        count, fullest, wasted = sums
        is_stranded = (fullest > given[0]) & (wasted > 0.0)
        return weight * (50.0 - 50.0 * wasted / (count - 1) if is_stranded else 100.0)
    if kind == MOST_ALLOCATED:
        mean = sums[1] / max(sums[0], 1.0)
        return weight * 100.0 * (mean * mean if given[0] else mean)
    if kind == ALIGNMENT:
        product, free_squares, request_squares = sums
        points = weight * 100.0 * product / math.sqrt(free_squares * request_squares)
        return points if product > 0.0 else 0.0
    return weight * 100.0 * max(1.0 - sums[1], 0.0)  # What is left of the fullest resource.


@inlined
def add_rows(
    kind: int, given: Parameters, usage: Usage, rows: Ints, weight: float, scores: Floats
) -> None:
    allocatable, used, columns, amounts = usage
    for position in range(len(rows)):
        row, sums = unsigned(rows[position]), (0.0, 0.0, 0.0)
        for index in range(len(columns)):
            column = unsigned(columns[index])
            capacity, taken = allocatable[column, row], used[column, row]
            if capacity > 0 and kind == ALIGNMENT:
                free = float(max(capacity - taken, 0))
                sums = add_direction(sums, float(capacity), free, float(amounts[index]))
            elif capacity > 0:
                sums = add_share(kind, given, sums, (float(taken) + amounts[index]) / capacity)
        scores[position] += finish(kind, given, sums, weight)
