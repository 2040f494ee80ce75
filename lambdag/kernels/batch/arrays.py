"""A batch's plan as arrays, and the steps that its hard rules allow."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lambdag.kernels.jit import Ints, Mask, inlined, kernel

Standings = NDArray[np.int16]
NOBODY = -1
AS_GOOD = 1  # The standing of a node that the higher tiers like as well as the pod's first.


class Board(NamedTuple):
    """`used`, `free` and `rows` change as pods move."""

    allocatable: Ints
    used: Ints  # What scorers see.
    free: Ints  # What fit sees: held room is taken.
    loads: Ints  # [pod, resource]
    binding: Mask  # By resource: whether it must fit.
    rows: Ints
    movable: Ints
    # [line, node]: 0 if a pod may not go there. Higher is better, by the tiers above packing.
    standings: Standings
    lines: Ints  # By pod.
    rivals: Mask  # [pod, pod]: whether one must not join the other.
    has_rivals: Mask


@inlined
def _has_room(board: Board, pod: int, row: int, leaving: int) -> bool:
    loads, free = board.loads, board.free
    for column in range(loads.shape[1]):
        extra = loads[pod, column] - (0 if leaving == NOBODY else loads[leaving, column])
        if extra > 0 and extra > free[column, row] and board.binding[column]:
            return False
    if board.has_rivals[pod]:
        for other in range(len(board.rows)):
            if board.rows[other] == row and board.rivals[pod, other] and other != leaving:
                return False
    return True


@inlined
def may_step(board: Board, pod: int, target: int, other: int) -> bool:
    """Whether `pod` may move to `target`, and `other`, if any, from there to its place."""
    source, standings, lines = board.rows[pod], board.standings, board.lines
    if source == target or standings[lines[pod], target] != standings[lines[pod], source]:
        return False
    if other != NOBODY and standings[lines[other], target] != standings[lines[other], source]:
        return False
    return _has_room(board, pod, target, other) and (
        other == NOBODY or _has_room(board, other, source, pod)
    )


@inlined
def shift(board: Board, pod: int, row: int) -> None:
    loads, used, free, source = board.loads, board.used, board.free, board.rows[pod]
    for column in range(loads.shape[1]):
        used[column, source] -= loads[pod, column]
        used[column, row] += loads[pod, column]
        free[column, source] += loads[pod, column]
        free[column, row] -= loads[pod, column]
    board.rows[pod] = row


@inlined
def step(board: Board, pod: int, target: int, other: int) -> None:
    """The same step, back to where the pod was, undoes it."""
    if other != NOBODY:
        shift(board, other, board.rows[pod])
    shift(board, pod, target)


@inlined
def preview(board: Board, pod: int, target: int, other: int, sign: int) -> None:
    """Show scorers a step, or with a negative `sign` take that back. Most are never made."""
    loads, used, source = board.loads, board.used, board.rows[pod]
    for column in range(loads.shape[1]):
        extra = sign * (loads[pod, column] - (0 if other == NOBODY else loads[other, column]))
        used[column, source] -= extra
        used[column, target] += extra


@kernel
def promote(board: Board) -> None:
    """Give the room that moves have opened on a preferred node to the pods that lacked it."""
    has_moved = True
    while has_moved:
        has_moved = False
        for pod in board.movable:
            standings, best = board.standings[board.lines[pod]], board.rows[pod]
            for row in range(len(standings)):
                if standings[row] > standings[best] and _has_room(board, pod, row, NOBODY):
                    best = row
            if best != board.rows[pod]:
                shift(board, pod, best)
                has_moved = True
