"""Runs the formulas for all nodes at once, in loops that the compiler can vectorise.

Each loop reads one resource of a block of adjacent nodes.
"""

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Usage, helper, inlined, kernel
from lambdag.kernels.scores import formulas, room
from lambdag.kernels.scores.formulas import ALIGNMENT, Parameters

_BLOCK = 256  # Its sums stay in the first-level cache.
_Lines = tuple[Floats, Floats, Floats]  # The three sums, each by node.


@inlined
def _as_float(amount: int) -> float:
    """For an amount that is not negative. Most processors vectorise only this conversion."""
    return np.float64(np.uint64(amount))


@helper
def _add_shares(
    kind: int, given: Parameters, capacities: Ints, taken: Ints, amount: int, lines: _Lines
) -> None:
    first, second, third = lines
    for node in range(len(first)):
        sums = first[node], second[node], third[node]
        share = (_as_float(taken[node]) + amount) / _as_float(capacities[node])
        added = formulas.add_share(kind, given, sums, share)
        first[node], second[node], third[node] = added if capacities[node] > 0 else sums


@helper
def _add_directions(capacities: Ints, taken: Ints, amount: int, lines: _Lines) -> None:
    first, second, third = lines
    for node in range(len(first)):
        sums, free = (first[node], second[node], third[node]), capacities[node] - taken[node]
        added = formulas.add_direction(
            sums, _as_float(capacities[node]), _as_float(max(free, 0)), float(amount)
        )
        first[node], second[node], third[node] = added if capacities[node] > 0 else sums


@helper
def _add_resources(
    capacities: Ints, taken: Ints, daemons: Ints, amount: int, scale: float, lines: _Lines
) -> None:
    first, second, third = lines
    for node in range(len(first)):
        sums = first[node], second[node], third[node]
        capacity, by_others = capacities[node] - daemons[node], taken[node] - daemons[node]
        added = room.add_resource(
            sums, _as_float(capacity), _as_float(by_others), float(amount), scale
        )
        first[node], second[node], third[node] = added if capacity > 0 else sums


@helper
def _finish_room(given: Parameters, lines: _Lines, scores: Floats) -> None:
    first, second, third = lines
    for node in range(len(scores)):
        scores[node] = room.finish(given, (first[node], second[node], third[node]), 1.0)


@helper
def _finish(kind: int, given: Parameters, lines: _Lines, scores: Floats) -> None:
    first, second, third = lines
    for node in range(len(scores)):
        scores[node] = formulas.finish(kind, given, (first[node], second[node], third[node]), 1.0)


@inlined
def _clear(values: Floats) -> None:
    for node in range(len(values)):
        values[node] = 0.0


@inlined
def can_run(kind: int) -> bool:
    """Penalties and bottlenecks keep more than three sums."""
    return formulas.BALANCE <= kind <= room.USABLE_ROOM


@kernel
def put_term(kind: int, usage: Usage, every: Floats, daemons: Ints, scores: Floats) -> None:
    """Write the term's score for each node. `every` has its parameters."""
    allocatable, used, columns, amounts = usage
    scratch, given = np.empty((3, _BLOCK)), (every[0], every[1])
    for start in range(0, len(scores), _BLOCK):
        stop = min(start + _BLOCK, len(scores))
        lines = scratch[0, : stop - start], scratch[1, : stop - start], scratch[2, : stop - start]
        for line in lines:
            _clear(line)
        for index in range(len(columns)):
            column, amount = columns[index], amounts[index]
            capacities, taken = allocatable[column, start:stop], used[column, start:stop]
            if kind == ALIGNMENT:
                _add_directions(capacities, taken, amount, lines)
            elif kind == room.USABLE_ROOM:
                scale, of_daemons = every[room.FIRST_SCALE + index], daemons[column, start:stop]
                _add_resources(capacities, taken, of_daemons, amount, scale, lines)
            else:
                _add_shares(kind, given, capacities, taken, amount, lines)
        if kind == room.USABLE_ROOM:
            _finish_room(given, lines, scores[start:stop])
        else:
            _finish(kind, given, lines, scores[start:stop])
