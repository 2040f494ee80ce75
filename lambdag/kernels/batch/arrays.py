"""A batch's plan as arrays, and the steps that its filters allow."""

from typing import NamedTuple

from lambdag.kernels.candidates import MoveRanks
from lambdag.kernels.jit import Ints, Mask, inlined, kernel, unsigned, zero

NOBODY = -1


class BatchArrays(NamedTuple):
    """The nodes, and the pods of one batch. `used`, `free` and `rows` change as pods move."""

    allocatable: Ints
    used: Ints  # What scorers see.
    free: Ints  # What fit sees: reserved room is taken.
    loads: Ints  # [pod, resource]
    must_fit: Mask  # By resource: whether it must fit.
    rows: Ints
    movable: Ints
    # [line, node]: 0 if a pod may not go there. Higher is better, by the tiers above packing.
    move_ranks: MoveRanks
    lines: Ints  # By pod.
    conflicts: Mask  # [pod, pod]: whether one must not join the other.
    has_conflicts: Mask


@inlined
def _has_room(batch: BatchArrays, pod: int, row: int, leaving: int) -> bool:
    loads, free, own, node = batch.loads, batch.free, unsigned(pod), unsigned(row)
    is_short = False
    for column in range(loads.shape[1]):
        extra = loads[own, column] - (0 if leaving == NOBODY else loads[unsigned(leaving), column])
        is_short |= (extra > max(free[column, node], 0)) & batch.must_fit[column]
    if is_short:
        return False
    if not batch.has_conflicts[pod]:
        return True
    rows, conflicts, count = batch.rows, batch.conflicts[pod], zero()
    for other in range(len(rows)):
        count += (rows[other] == row) & conflicts[other]
    return count == (leaving != NOBODY and conflicts[leaving])


@inlined
def may_step(batch: BatchArrays, pod: int, target: int, other: int) -> bool:
    """Whether `pod` may move to `target`, and `other`, if any, from there to its place."""
    source, move_ranks, lines = batch.rows[pod], batch.move_ranks, batch.lines
    if source == target or move_ranks[lines[pod], target] != move_ranks[lines[pod], source]:
        return False
    if other != NOBODY and move_ranks[lines[other], target] != move_ranks[lines[other], source]:
        return False
    return _has_room(batch, pod, target, other) and (
        other == NOBODY or _has_room(batch, other, source, pod)
    )


@inlined
def shift(batch: BatchArrays, pod: int, row: int) -> None:
    loads, used, free, source = batch.loads, batch.used, batch.free, batch.rows[pod]
    for column in range(loads.shape[1]):
        used[column, source] -= loads[pod, column]
        used[column, row] += loads[pod, column]
        free[column, source] += loads[pod, column]
        free[column, row] -= loads[pod, column]
    batch.rows[pod] = row


@inlined
def step(batch: BatchArrays, pod: int, target: int, other: int) -> None:
    """Move the pod, or swap it with `other`. The same step back to its old node undoes it."""
    if other != NOBODY:
        shift(batch, other, batch.rows[pod])
    shift(batch, pod, target)


@inlined
def preview(batch: BatchArrays, pod: int, target: int, other: int, sign: int) -> None:
    """Show scorers a step, or with a negative `sign` take that back. Most are never made."""
    loads, used, own = batch.loads, batch.used, unsigned(pod)
    source = unsigned(batch.rows[own])
    for column in range(loads.shape[1]):
        extra = loads[own, column] - (0 if other == NOBODY else loads[unsigned(other), column])
        used[column, source] -= sign * extra
        used[column, unsigned(target)] += sign * extra


@inlined
def are_alike(batch: BatchArrays, pod: int, other: int) -> bool:
    """Whether a swap of the two would leave every node as it is."""
    loads, differs = batch.loads, False
    for column in range(loads.shape[1]):
        differs |= loads[unsigned(pod), column] != loads[unsigned(other), column]
    return not differs


@kernel
def promote(batch: BatchArrays) -> None:
    """Give the room that moves have opened on a preferred node to the pods that lacked it."""
    has_moved = True
    while has_moved:
        has_moved = False
        for pod in batch.movable:
            move_ranks, best = batch.move_ranks[batch.lines[pod]], batch.rows[pod]
            for row in range(len(move_ranks)):
                if move_ranks[row] > move_ranks[best] and _has_room(batch, pod, row, NOBODY):
                    best = row
            if best != batch.rows[pod]:
                shift(batch, pod, best)
                has_moved = True
