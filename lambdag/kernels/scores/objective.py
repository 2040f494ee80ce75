"""The packing scorers of a profile, tier by tier, as arrays that a kernel can run."""

import math
from typing import NamedTuple

from lambdag.kernels.jit import Floats, Ints, calling, helper, inlined, inlined_kernel
from lambdag.kernels.scores import balance, fragmentation, fullness
from lambdag.kernels.scores.fragmentation import Shapes

BALANCE, STRANDING, MOST_ALLOCATED, DOMINANT_SHARE, FRAGMENTS, OVERFLOW = range(6)
MODULES = (balance, fragmentation, fullness)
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


@inlined_kernel
@calling(*MODULES)
def add_term(
    kind: int,
    allocatable: Ints,
    used: Ints,
    columns: Ints,
    amounts: Ints,
    given: Floats,
    shapes: Shapes,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    """One packing scorer, with its parameters in `given`."""
    state = (allocatable, used, columns, amounts)
    if kind == BALANCE:
        balance.add_balance(*state, given[0] > 0, rows, weight, scores)
    elif kind == STRANDING:
        balance.add_stranding(*state, given[0], given[1], rows, weight, scores)
    elif kind == MOST_ALLOCATED:
        fullness.add_most_allocated(*state, given[0] > 0, rows, weight, scores)
    elif kind == DOMINANT_SHARE:
        fullness.add_dominant_share(*state, rows, weight, scores)
    elif kind == FRAGMENTS:
        fragmentation.add_fragments(*state, shapes, int(given[0]), rows, weight, scores)
    elif kind == OVERFLOW:
        fullness.add_overflow(*state, given, rows, weight, scores)


def _evaluate(
    allocatable: Ints, used: Ints, objective: Objective, rows: Ints, values: Floats
) -> None:
    """Write to `values`, indexed [tier, position], what each of the rows is worth as it stands."""
    for tier in range(values.shape[0]):
        for position in range(len(rows)):
            values[tier, position] = 0.0
    for term in range(len(objective.kinds)):
        add_term(
            objective.kinds[term],
            allocatable,
            used,
            objective.columns[term, : objective.column_counts[term]],
            objective.zeros,
            objective.parameters[term],
            objective.shapes,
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
