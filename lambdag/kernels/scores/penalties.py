"""The packing scores that have no bound: stranded accelerators, and use beyond capacity."""

from typing import NamedTuple

from lambdag.kernels.jit import Floats, Ints, Mask, Usage, inlined, unsigned

POINTS_PER_ACCELERATOR = 10.0
_BY_DEMAND = 0  # The other weighting, by popularity, is the published measure.


class Shapes(NamedTuple):
    """The pods to expect. Resources are indexed as in the `columns` that go with them."""

    requests: Ints  # [resource, shape]
    admits: Mask  # [node, shape]: whether its labels and taints admit the shape.
    accelerators: Ints  # The resources that are accelerators.
    weights: Ints  # [weighting, accelerator, shape]; 0 if the shape does not want it.
    totals: Ints  # [weighting, accelerator]
    scratch: Mask  # [shape]


@inlined
def _left_over(shapes: Shapes, kind: int, row: int, size: int, free: int) -> float:
    """What copies of the shapes that fit would leave, unless some shape takes the whole node.

    With no such shape, breaking into an empty node would cost nothing, and each would be broken.
    """
    requests, admits, accelerators, weights, totals, fits = shapes
    resource, largest = accelerators[kind], 0
    for shape in range(len(fits)):
        largest = max(largest, requests[resource, shape] * admits[row, shape])
    if largest >= size or largest <= 1:
        return 0.0
    total = 0.0
    for shape in range(len(fits)):
        if fits[shape] and requests[resource, shape] > 1:
            total += weights[_BY_DEMAND, kind, shape] * float(free % requests[resource, shape])
    return float(total / totals[_BY_DEMAND, kind])


@inlined
def add_fragments(
    usage: Usage, shapes: Shapes, weighting: int, rows: Ints, weight: float, scores: Floats
) -> None:
    """A penalty for each free accelerator, times the share of the shapes that no longer fit."""
    allocatable, used, columns, amounts = usage
    requests, admits, accelerators, weights, totals, fits = shapes
    for position in range(len(rows)):
        row = unsigned(rows[position])
        knows_fits = False
        for kind in range(len(accelerators)):
            own = unsigned(columns[accelerators[kind]])
            free = max(allocatable[own, row] - used[own, row], 0)
            free -= amounts[accelerators[kind]]
            if free <= 0:
                continue
            if not knows_fits:
                knows_fits = True
                for shape in range(len(fits)):
                    fits[shape] = admits[row, shape]
                for index in range(len(columns)):
                    column = unsigned(columns[index])
                    room = max(allocatable[column, row] - used[column, row], 0)
                    room = max(room - amounts[index], 0)
                    for shape in range(len(fits)):
                        fits[shape] &= requests[index, shape] <= room
            served = 0
            for shape in range(len(fits)):
                served += weights[weighting, kind, shape] * fits[shape]
            unserved = 1.0 - served / totals[weighting, kind]
            scores[position] -= weight * POINTS_PER_ACCELERATOR * free * unserved
            if weighting == _BY_DEMAND:
                left_over = _left_over(shapes, kind, row, allocatable[own, row], free)
                scores[position] -= weight * POINTS_PER_ACCELERATOR * left_over


@inlined
def add_overflow(usage: Usage, units: Floats, rows: Ints, weight: float, scores: Floats) -> None:
    """A penalty for use beyond capacity, where a node that lacks the resource has none.

    It is convex, so overflow that cannot be avoided is shared out.
    """
    allocatable, used, columns, amounts = usage
    for position in range(len(rows)):
        row = unsigned(rows[position])
        for index in range(len(columns)):
            column = unsigned(columns[index])
            after = float(used[column, row]) + amounts[index]
            excess = max(after - allocatable[column, row], 0.0) / units[index]
            scores[position] -= weight * 10.0 * excess * (1.0 + excess)
