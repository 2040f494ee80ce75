"""The packing scores that have no bound: stranded accelerators, and use beyond capacity."""

from typing import NamedTuple

from lambdag.kernels.jit import Floats, Ints, Mask, Usage, inlined

POINTS_PER_ACCELERATOR = 10.0


class Shapes(NamedTuple):
    """The pods to expect. Resources are indexed as in the `columns` that go with them."""

    requests: Ints  # [resource, shape]
    admits: Mask  # [node, shape]: whether its labels and taints admit the shape.
    accelerators: Ints  # The resources that are accelerators.
    weights: Ints  # [weighting, accelerator, shape]; 0 if the shape does not want it.
    totals: Ints  # [weighting, accelerator]
    scratch: Mask  # [shape]


@inlined
def add_fragments(
    usage: Usage, shapes: Shapes, weighting: int, rows: Ints, weight: float, scores: Floats
) -> None:
    """A penalty for each free accelerator, times the share of the shapes that no longer fit."""
    allocatable, used, columns, amounts = usage
    requests, admits, accelerators, weights, totals, fits = shapes
    for position in range(len(rows)):
        row = rows[position]
        knows_fits = False
        for kind in range(len(accelerators)):
            column = columns[accelerators[kind]]
            free = max(allocatable[column, row] - used[column, row], 0)
            free -= amounts[accelerators[kind]]
            if free <= 0:
                continue
            if not knows_fits:
                knows_fits = True
                for shape in range(len(fits)):
                    fits[shape] = admits[row, shape]
                for index in range(len(columns)):
                    room = max(allocatable[columns[index], row] - used[columns[index], row], 0)
                    room = max(room - amounts[index], 0)
                    for shape in range(len(fits)):
                        fits[shape] &= requests[index, shape] <= room
            served = 0
            for shape in range(len(fits)):
                served += weights[weighting, kind, shape] * fits[shape]
            unserved = 1.0 - served / totals[weighting, kind]
            scores[position] -= weight * POINTS_PER_ACCELERATOR * free * unserved


@inlined
def add_overflow(usage: Usage, units: Floats, rows: Ints, weight: float, scores: Floats) -> None:
    """A penalty for use beyond capacity, where a node that lacks the resource has none.

    It is convex, so overflow that cannot be avoided is shared out.
    """
    allocatable, used, columns, amounts = usage
    for position in range(len(rows)):
        row = rows[position]
        for index in range(len(columns)):
            after = float(used[columns[index], row]) + amounts[index]
            excess = max(after - allocatable[columns[index], row], 0.0) / units[index]
            scores[position] -= weight * 10.0 * excess * (1.0 + excess)
