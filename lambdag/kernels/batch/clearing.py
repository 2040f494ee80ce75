"""Moves a batch's pods out of the way of those that it left out."""

import math
from typing import NamedTuple

import numpy as np

from lambdag.kernels.batch import arrays as steps
from lambdag.kernels.batch.arrays import NOBODY, BatchArrays
from lambdag.kernels.jit import Floats, Ints, Mask, helper, inlined, kernel
from lambdag.kernels.scores import objective as values
from lambdag.kernels.scores.objective import Objective

# A step that the filters refuse costs about this much less than one that is scored.
_LOOKS_PER_MOVE = 16


class _Scratch(NamedTuple):
    looks: Ints  # One number: what is left of the budget.
    pair: Ints
    before: Floats  # [tier, node of the pair]
    after: Floats
    first_rows: Ints


@inlined
def _shortfall(free: Ints, wanted: Ints, row: int) -> float:
    total = 0.0
    for column in range(len(wanted)):
        if wanted[column] > max(free[column, row], 0):
            total += (float(wanted[column]) - free[column, row]) / wanted[column]
    return total


@helper
def _step_aside(
    batch: BatchArrays, objective: Objective, scratch: _Scratch, wanted: Ints, pod: int
) -> float:
    """Move or swap the pod, if that brings its node closer to having room. Returns the cost."""
    looks, pair, before, after, _ = scratch
    source, node_count = batch.rows[pod], batch.move_ranks.shape[1]
    shortfall = _shortfall(batch.free, wanted, source)
    best_other, best_target, least_cost = NOBODY, NOBODY, math.inf
    for choice in range(node_count + len(batch.movable)):
        other = NOBODY if choice < node_count else batch.movable[choice - node_count]
        target = choice if other == NOBODY else batch.rows[other]
        # A move frees more than any swap.
        if looks[0] <= 0 or (choice == node_count and best_target != NOBODY):
            break
        looks[0] -= 1
        if not steps.may_step(batch, pod, target, other):
            continue
        pair[0], pair[1] = source, target
        steps.step(batch, pod, target, other)
        helps = _shortfall(batch.free, wanted, source) < shortfall
        if helps:
            values.evaluate(batch.allocatable, batch.used, objective, pair, after)
        steps.step(batch, pod, source, other)
        if helps:
            looks[0] -= _LOOKS_PER_MOVE
            values.evaluate(batch.allocatable, batch.used, objective, pair, before)
            cost = before[-1, 0] + before[-1, 1] - after[-1, 0] - after[-1, 1]
            if cost < least_cost and values.gain(before, after, objective.tolerances) > -math.inf:
                best_other, best_target, least_cost = other, target, cost
        elif other == NOBODY:
            break  # It has nothing that is lacking.
    if best_target == NOBODY:
        return 0.0
    steps.step(batch, pod, best_target, best_other)
    return least_cost


@inlined
def _reserve(batch: BatchArrays, wanted: Ints, row: int, sign: int) -> None:
    for column in range(len(wanted)):
        batch.used[column, row] += sign * wanted[column]
        batch.free[column, row] -= sign * wanted[column]


@helper
def _clear(
    batch: BatchArrays,
    objective: Objective,
    scratch: _Scratch,
    wanted: Ints,
    row: int,
    price: float,
) -> bool:
    """Reserve room on the node, or else leave `batch` as it was."""
    _, pair, before, after, first_rows = scratch
    cost = 0.0
    for pod in batch.movable:
        first_rows[pod] = batch.rows[pod]
    for pod in batch.movable:
        if batch.rows[pod] == row and _shortfall(batch.free, wanted, row) > 0.0:
            cost += _step_aside(batch, objective, scratch, wanted, pod)
    if _shortfall(batch.free, wanted, row) == 0.0:
        pair[0] = pair[1] = row
        values.evaluate(batch.allocatable, batch.used, objective, pair, before)
        _reserve(batch, wanted, row, +1)
        values.evaluate(batch.allocatable, batch.used, objective, pair, after)
        if cost + before[-1, 0] - after[-1, 0] <= price:
            return True
        _reserve(batch, wanted, row, -1)
    for pod in batch.movable:
        if batch.rows[pod] != first_rows[pod]:
            steps.shift(batch, pod, first_rows[pod])
    return False


@kernel
def clear_room(
    batch: BatchArrays, objective: Objective, needs: Ints, allowed: Mask, price: float, budget: int
) -> None:
    """For each waiting pod, in order, clear a node that it is `allowed`, and keep that room for it.

    Only the last packing tier may suffer, by up to `price` points for each pod let in.
    `needs` is indexed [waiting pod, resource].
    """
    looks, worth = np.zeros(1, np.int64), np.zeros((len(objective.tolerances), 2))
    looks[0] = budget * _LOOKS_PER_MOVE
    scratch = _Scratch(looks, np.zeros(2, np.int64), worth, worth.copy(), batch.rows.copy())
    most_free = batch.free.copy()  # With no movable pod on any node.
    for pod in batch.movable:
        for column in range(needs.shape[1]):
            most_free[column, batch.rows[pod]] += batch.loads[pod, column]
    for waiting in range(len(needs)):
        wanted = needs[waiting]
        for row in range(allowed.shape[1]):
            if looks[0] <= 0:
                return
            is_hopeful = allowed[waiting, row] and _shortfall(most_free, wanted, row) == 0.0
            if is_hopeful and _clear(batch, objective, scratch, wanted, row, price):
                for column in range(len(wanted)):
                    most_free[column, row] -= wanted[column]
                break
