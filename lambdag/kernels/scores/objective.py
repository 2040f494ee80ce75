"""The packing scorers of a profile, tier by tier, as arrays that a kernel can run."""

import math
from typing import NamedTuple

from lambdag.kernels.jit import Floats, Ints, Usage, helper, inlined, inlined_kernel
from lambdag.kernels.scores import formulas, penalties, room
from lambdag.kernels.scores.penalties import Shapes

FRAGMENTS, OVERFLOW = -1, -2  # The kinds of term that are in `penalties`.
LEAST_GAIN = 1e-5  # A smaller gain or loss counts as none.


class Objective(NamedTuple):
    """What moves within a batch try to raise. A term is one scorer of one tier."""

    tolerances: Floats  # By tier; the rest are by term.
    kinds: Ints
    tiers: Ints
    weights: Floats
    column_counts: Ints
    columns: Ints  # [term, resource]
    parameters: Floats  # [term, parameter]
    zeros: Ints  # One for each resource.
    shapes: Shapes
    daemons: Ints  # [resource, node]


@inlined_kernel
def add_term(
    kind: int,
    usage: Usage,
    given: Floats,
    shapes: Shapes,
    daemons: Ints,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    """One packing scorer, with its parameters in `given`, padded to at least two."""
    if kind == FRAGMENTS:
        penalties.add_fragments(usage, shapes, int(given[0]), rows, weight, scores)
    elif kind == OVERFLOW:
        penalties.add_overflow(usage, given, rows, weight, scores)
    elif kind == room.USABLE_ROOM:
        room.add_usable_room(usage, daemons, given, rows, weight, scores)
    elif kind == room.BOTTLENECKS:
        room.add_bottlenecks(usage, given, rows, weight, scores)
    else:
        formulas.add_rows(kind, (given[0], given[1]), usage, rows, weight, scores)


def _evaluate(
    allocatable: Ints, used: Ints, objective: Objective, rows: Ints, values: Floats
) -> None:
    """Write to `values`, indexed [tier, position], what each of the rows is worth as it stands."""
    for tier in range(values.shape[0]):
        for position in range(len(rows)):
            values[tier, position] = 0.0
    for term in range(len(objective.kinds)):
        columns = objective.columns[term, : objective.column_counts[term]]
        add_term(
            objective.kinds[term],
            (allocatable, used, columns, objective.zeros),
            objective.parameters[term],
            objective.shapes,
            objective.daemons,
            rows,
            objective.weights[term],
            values[objective.tiers[term]],
        )


# Each inlined call takes long to compile, so only the annealer's loop has one.
evaluate, evaluate_inline = helper(_evaluate), inlined(_evaluate)


@inlined
def gain(before: Floats, after: Floats, tolerances: Floats) -> float:
    """What two nodes have gained in the last tier, or an infinity if a higher tier decides."""
    change = 0.0
    for tier in range(len(tolerances)):
        change = after[tier, 0] + after[tier, 1] - before[tier, 0] - before[tier, 1]
        if tier < len(tolerances) - 1:
            if change < -LEAST_GAIN:
                return -math.inf
            if change > tolerances[tier] + LEAST_GAIN:
                return math.inf
    return change
