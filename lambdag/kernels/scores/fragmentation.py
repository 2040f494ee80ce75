"""Free accelerators that the expected pods could not use."""

from typing import NamedTuple

from lambdag.kernels.jit import Floats, Ints, Mask, inlined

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
    allocatable: Ints,
    used: Ints,
    columns: Ints,
    amounts: Ints,
    shapes: Shapes,
    weighting: int,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    """A penalty for each free accelerator, times the share of the shapes that no longer fit."""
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
