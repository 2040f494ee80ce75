"""Ranks the nodes that a moved pod could go to."""

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Mask, kernel, zero


@kernel
def best_destinations(
    allocatable: Ints,
    used: Ints,
    request: Ints,
    worth: Floats,
    mix: Floats,
    stranding: float,
    penalties: Floats,
    mask: Mask,
    best: Ints,
) -> int:
    """Fill `best` with the rows of `mask` that lose least, and return how many there are.

    A node loses its penalty, the `worth` of the room that stays free, and `stranding` times the
    worth of the room that the pod leaves unusable for pods of the usual `mix`. Of nodes that lose
    the same, only the first is taken: where the pod leads to a dead end on one, it does on all.
    """
    losses, count = np.empty(len(best)), zero()
    columns = np.flatnonzero(worth)
    for row in range(len(mask)):
        if not mask[row]:
            continue
        left = taken = usual = 0.0
        pods_before = pods_after = np.inf
        for column in columns:
            if allocatable[column, row]:
                free = float(max(allocatable[column, row] - used[column, row], 0))
                after = max(free - request[column], 0.0)
                left += worth[column] * after
                if mix[column]:
                    taken += worth[column] * (free - after)
                    usual += worth[column] * mix[column]
                    pods_before = min(pods_before, free / mix[column])
                    pods_after = min(pods_after, after / mix[column])
        stranded = usual * (pods_before - pods_after) - taken if usual else 0.0
        loss, at = penalties[row] + left + stranding * stranded, count
        while at and losses[at - 1] > loss:
            at -= 1
        if at == len(best) or (at and losses[at - 1] == loss):
            continue
        count = min(count + 1, len(best))
        for later in range(count - 1, at, -1):
            losses[later], best[later] = losses[later - 1], best[later - 1]
        losses[at], best[at] = loss, row
    return count
