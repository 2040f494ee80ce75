"""Raises the packing scores of a batch's plan by moves and swaps: simulated annealing."""

import math

import numpy as np

from lambdag.kernels.batch import arrays as steps
from lambdag.kernels.batch.arrays import NOBODY, BatchArrays
from lambdag.kernels.jit import inlined, kernel
from lambdag.kernels.scores import objective as values
from lambdag.kernels.scores.objective import LEAST_GAIN, Objective

# The first and last temperature, as shares of the mean loss of the steps tried.
_HOT, _COLD = 0.3, 0.01


@inlined
def _remainder(number: int, divisor: int) -> int:
    """Of numbers below 2**32, for which division is quickest."""
    return int(np.int64(np.uint32(number) % np.uint32(divisor)))


@inlined
def _next_random(state: int) -> int:
    """The minimal standard generator: below 2**31, and the same on every machine."""
    return int(np.int64(np.uint64(state * 48271) % np.uint64(2147483647)))


@inlined
def _is_risked(draw: float, gain: float, first_heat: float, progress: float) -> bool:
    # The heat is convex and exp(-x) < 1 / (1 + x + x²/2), which settles most draws cheaply.
    least_loss = -gain / (first_heat * (1.0 - progress * (1.0 - _COLD / _HOT)))
    if draw * (1.0 + least_loss * (1.0 + 0.5 * least_loss)) > 1.00001:  # Clear of rounding.
        return False
    return draw < math.exp(gain / (first_heat * math.pow(_COLD / _HOT, progress)))


@kernel
def anneal(batch: BatchArrays, objective: Objective, budget: int) -> None:
    """Try `budget` steps, and leave `batch` at the best plan seen.

    No step lowers a tier above the last. The plan stays as it was unless some tier gains more
    than its tolerance.
    """
    rows, movable, node_count = batch.rows, batch.movable, batch.move_ranks.shape[1]
    tier_count = len(objective.tolerances)
    worth = np.zeros((tier_count, node_count))
    values.evaluate(batch.allocatable, batch.used, objective, np.arange(node_count), worth)
    pair, before, after = (
        np.zeros(2, np.int64),
        np.zeros((tier_count, 2)),
        np.zeros((tier_count, 2)),
    )
    best_rows = rows.copy()
    lead = -objective.tolerances[-1]  # Over the best plan.
    losses, loss_count, chance = 0.0, 0, 20240229

    for attempt in range(budget):
        chance = _next_random(chance)
        pod = movable[_remainder(chance, len(movable))]
        chance = _next_random(chance)
        # Half are swaps, a quarter join another of the pods, and a quarter go to any node.
        kind, pick = chance & 3, chance >> 2
        picked = movable[_remainder(pick, len(movable))]
        other = picked if kind < 2 else NOBODY
        source, target = rows[pod], _remainder(pick, node_count) if kind == 3 else rows[picked]
        if other != NOBODY and steps.are_alike(batch, pod, other):
            continue
        if not steps.may_step(batch, pod, target, other):
            continue

        steps.preview(batch, pod, target, other, +1)
        pair[0], pair[1] = source, target
        for tier in range(tier_count):
            before[tier, 0], before[tier, 1] = worth[tier, source], worth[tier, target]
        values.evaluate_inline(batch.allocatable, batch.used, objective, pair, after)
        steps.preview(batch, pod, target, other, -1)
        gain = values.gain(before, after, objective.tolerances)
        is_kept = gain > LEAST_GAIN
        if -math.inf < gain < -LEAST_GAIN:
            losses, loss_count = losses - gain, loss_count + 1
            chance = _next_random(chance)
            is_kept = _is_risked(chance / 2**31, gain, losses / loss_count * _HOT, attempt / budget)
        if not is_kept:
            continue

        steps.step(batch, pod, target, other)
        for tier in range(tier_count):
            worth[tier, source], worth[tier, target] = after[tier, 0], after[tier, 1]
        lead += gain
        if lead > LEAST_GAIN:
            lead = 0.0
            for each in movable:
                best_rows[each] = rows[each]

    for pod in movable:
        steps.shift(batch, pod, best_rows[pod])
