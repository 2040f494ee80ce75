"""The cheapest sets of one node's pods whose leaving would free what another pod lacks."""

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Mask, helper, kernel, zero

_STEPS = 4000


@kernel
def cheapest_covers(
    relief: Ints, lack: Ints, costs: Floats, is_repeat: Mask, sets: Mask, totals: Floats
) -> bool:
    """Fill `sets`, indexed [set, pod], and their `totals`. False if some sets went untried.

    `relief` is indexed [pod, lack], and the most useful pods come first. One that `is_repeat` is
    as good as the one before. `totals` holds the cost to stay below, and keeps it where no set is
    found. No set has a pod that it could do without.
    """
    count, width = relief.shape
    # Of the pods from each one on: all that they free, the most that one frees, and the least cost.
    rest, most = np.zeros((count + 1, width)), np.zeros((count + 1, width))
    cheapest = np.full(count + 1, np.inf)
    for pod in range(count - 1, -1, -1):
        cheapest[pod] = min(cheapest[pod + 1], costs[pod])
        for index in range(width):
            rest[pod, index] = rest[pod + 1, index] + relief[pod, index]
            most[pod, index] = max(most[pod + 1, index], relief[pod, index])
    left, chosen, stack = lack.copy(), np.zeros(count, np.bool_), np.empty(count, np.int64)
    pod, depth, dearest, total = zero(), zero(), zero(), 0.0
    for _ in range(_STEPS + 2 * count):
        needed = _fewest_more(left, rest, most, pod)
        if needed == 0:
            if total < totals[dearest] and _is_minimal(relief, left, stack, depth):
                for each in range(count):
                    sets[dearest, each] = chosen[each]
                totals[dearest] = total
                for each in range(len(totals)):
                    dearest = each if totals[each] > totals[dearest] else dearest
        elif total + needed * cheapest[pod] < totals[dearest]:
            is_in_turn = not is_repeat[pod] or chosen[pod - 1]
            if is_in_turn and _helps(relief, left, pod):
                stack[depth], chosen[pod] = pod, True
                depth, total = depth + 1, total + costs[pod]
                for index in range(width):
                    left[index] -= relief[pod, index]
            pod += 1
            continue
        if not depth:
            return True
        depth -= 1
        pod = stack[depth]
        chosen[pod], total = False, total - costs[pod]
        for index in range(width):
            left[index] += relief[pod, index]
        pod += 1
    return False


@helper
def _fewest_more(left: Ints, rest: Floats, most: Floats, pod: int) -> float:
    needed = 0.0
    for index in range(len(left)):
        if left[index] > rest[pod, index]:
            return np.inf
        if left[index] > 0:
            needed = max(needed, np.ceil(left[index] / most[pod, index]))
    return needed


@helper
def _helps(relief: Ints, left: Ints, pod: int) -> bool:
    helps = False
    for index in range(len(left)):
        helps |= left[index] > 0 and relief[pod, index] > 0
    return helps


@helper
def _is_minimal(relief: Ints, left: Ints, stack: Ints, depth: int) -> bool:
    for at in range(depth):
        is_needed = False
        for index in range(len(left)):
            is_needed |= left[index] + relief[stack[at], index] > 0
        if not is_needed:
            return False
    return True
