"""For every node at once, the fewest moves that could make room for a pod."""

from typing import NamedTuple

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Mask, Usage, helper, kernel, zero

UNKNOWN, HAS_ROOM, HAS_NO_ROOM = 0, 1, 2


class PodShapes(NamedTuple):
    """The pods on each node, by shape. Pods of one shape have equal requests."""

    requests: Ints  # [shape, resource]
    on_node: Ints  # [node, slot]: shapes.
    counts: Ints  # By node: the slots in use.


@kernel
def bound_moves(
    usage: Usage,
    shapes: PodShapes,
    may_move: Mask,
    chain_moves: Floats,
    room: Ints,
    destinations: Ints,
    rows: Ints,
    bounds: Floats,
) -> None:
    """Fill `bounds` for each of `rows`, with infinity where no moves would do.

    By shape, `chain_moves` is what it adds if a pod fits on none of `destinations`, and `room`
    remembers whether it does.
    """
    allocatable, used, columns, amounts = usage
    of_all = np.empty(shapes.on_node.shape[1], np.int64)
    of_direct = np.empty_like(of_all)
    for at in range(len(rows)):
        row, fewest, fewest_direct, chain = rows[at], 0.0, 0.0, np.inf
        for index in range(len(columns)):
            column = columns[index]
            if amounts[index] > allocatable[column, row]:
                fewest = fewest_direct = np.inf
                break
            lack = used[column, row] - (allocatable[column, row] - amounts[index])
            if lack <= 0:
                continue
            count, direct = zero(), zero()
            for slot in range(shapes.counts[row]):
                shape = shapes.on_node[row, slot]
                amount = shapes.requests[shape, column]
                if amount == 0 or not may_move[shape]:
                    continue
                if room[shape] == UNKNOWN:
                    fits = _fits_somewhere(allocatable, used, shapes.requests, shape, destinations)
                    room[shape] = HAS_ROOM if fits else HAS_NO_ROOM
                if room[shape] == HAS_ROOM:
                    of_direct[direct] = amount
                    direct += 1
                elif chain_moves[shape] == np.inf:
                    continue
                else:
                    chain = min(chain, chain_moves[shape])
                of_all[count] = amount
                count += 1
            needed = _fewest_to_cover(of_all, count, lack)
            fewest = max(fewest, needed)
            if direct < count:
                needed = _fewest_to_cover(of_direct, direct, lack)
            fewest_direct = max(fewest_direct, needed)
        bounds[at] = min(fewest_direct, fewest + chain)


@helper
def _fits_somewhere(allocatable: Ints, used: Ints, requests: Ints, shape: int, rows: Ints) -> bool:
    for row in rows:
        for column in range(requests.shape[1]):
            amount = requests[shape, column]
            if amount and amount > allocatable[column, row] - used[column, row]:
                break
        else:
            return True
    return False


@helper
def _fewest_to_cover(amounts: Ints, count: int, lack: int) -> float:
    """Take the largest of the first `count` amounts, which it destroys, until none is lacking."""
    for taken in range(count):
        largest = taken
        for other in range(taken + 1, count):
            if amounts[other] > amounts[largest]:
                largest = other
        lack -= amounts[largest]
        if lack <= 0:
            return taken + 1.0
        amounts[largest] = amounts[taken]
    return np.inf
