"""Moves a batch's pods out of the way of those that it left out."""

import math

import numpy as np

from lambdag.kernels import board as steps
from lambdag.kernels import objective as values
from lambdag.kernels.board import NOBODY, Board
from lambdag.kernels.jit import Ints, Mask, kernel, kernel_calling
from lambdag.kernels.objective import Objective

# A step that the rules refuse costs about this much less than one that is scored.
_LOOKS_PER_MOVE = 16
_calling = kernel_calling(steps, values, *values.MODULES)


@kernel
def _shortfall(free: Ints, wanted: Ints, row: int) -> float:
    total = 0.0
    for column in range(len(wanted)):
        if wanted[column] > max(free[column, row], 0):
            total += (float(wanted[column]) - free[column, row]) / wanted[column]
    return total


@_calling
def _step_aside(board: Board, objective: Objective, wanted: Ints, pod: int, looks: Ints) -> bool:
    """Move or swap the pod, if that brings its node closer to having room."""
    source, node_count = board.rows[pod], board.standings.shape[1]
    shortfall = _shortfall(board.free, wanted, source)
    for choice in range(node_count + len(board.movable)):
        other = NOBODY if choice < node_count else board.movable[choice - node_count]
        target = choice if other == NOBODY else board.rows[other]
        looks[0] -= 1
        if not steps.may_step(board, pod, target, other):
            continue
        steps.step(board, pod, target, other)
        helps = _shortfall(board.free, wanted, source) < shortfall
        steps.step(board, pod, source, other)
        if not helps:
            if other == NOBODY:
                return False  # It has nothing that is lacking.
            continue
        looks[0] -= _LOOKS_PER_MOVE
        pair = np.array([source, target])
        before, after = (
            np.zeros((len(objective.tolerances), 2)),
            np.zeros((len(objective.tolerances), 2)),
        )
        values.add_values(board.allocatable, board.used, objective, pair, before)
        steps.step(board, pod, target, other)
        values.add_values(board.allocatable, board.used, objective, pair, after)
        if values.gain(before, after, objective.tolerances) > -math.inf:
            return True
        steps.step(board, pod, source, other)
    return False


@_calling
def _clear(board: Board, objective: Objective, wanted: Ints, row: int, looks: Ints) -> bool:
    """Leaves the board as it was if the node cannot be given room."""
    first_rows = board.rows.copy()
    for pod in board.movable:
        if board.rows[pod] == row and looks[0] > 0 and _shortfall(board.free, wanted, row) > 0.0:
            _step_aside(board, objective, wanted, pod, looks)
    if _shortfall(board.free, wanted, row) == 0.0:
        return True
    for pod in board.movable:
        if board.rows[pod] != first_rows[pod]:
            steps.shift(board, pod, first_rows[pod])
    return False


@_calling
def clear_room(board: Board, objective: Objective, needs: Ints, allowed: Mask, budget: int) -> None:
    """For each waiting pod in turn, clear a node that it is `allowed`, and keep that room for it.

    Only the last packing tier may suffer. `needs` is indexed [waiting pod, resource].
    """
    looks = np.array([budget * _LOOKS_PER_MOVE])
    most_free = board.free.copy()  # With no movable pod on any node.
    for pod in board.movable:
        for column in range(needs.shape[1]):
            most_free[column, board.rows[pod]] += board.loads[pod, column]
    for waiting in range(len(needs)):
        wanted = needs[waiting]
        for row in range(allowed.shape[1]):
            if looks[0] <= 0:
                return
            is_hopeful = allowed[waiting, row] and _shortfall(most_free, wanted, row) == 0.0
            if is_hopeful and _clear(board, objective, wanted, row, looks):
                for column in range(len(wanted)):
                    board.free[column, row] -= wanted[column]
                    most_free[column, row] -= wanted[column]
                break
