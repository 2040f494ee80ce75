"""Runs the formulas for all nodes at once, in loops that the compiler can vectorise.

Each loop reads one resource of a block of adjacent nodes.
"""

import numpy as np

from lambdag.kernels.jit import Floats, Ints, Mask, Usage, helper, inlined, kernel
from lambdag.kernels.scores import formulas, room
from lambdag.kernels.scores.formulas import ALIGNMENT, Parameters

_BLOCK = 256  # Its sums stay in the first-level cache.
_LACKING = -1.0
_Lines = tuple[Floats, Floats, Floats]  # The three sums, each by node.


@inlined
def _as_float(amount: int) -> float:
    """For an amount that is not negative. Most processors vectorise only this conversion."""
    return np.float64(np.uint64(amount))


@helper
def _put_shares(capacities: Ints, taken: Ints, amount: int, shares: Floats) -> None:
    for node in range(len(capacities)):
        share = (_as_float(taken[node]) + amount) / _as_float(capacities[node])
        shares[node] = share if capacities[node] > 0 else _LACKING


@helper
def _add_shares(kind: int, given: Parameters, shares: Floats, lines: _Lines) -> None:
    first, second, third = lines
    for node in range(len(first)):
        sums = first[node], second[node], third[node]
        added = formulas.add_share(kind, given, sums, shares[node])
        first[node], second[node], third[node] = added if shares[node] >= 0.0 else sums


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
def _finish_room(given: Parameters, lines: _Lines, weight: float, scores: Floats) -> None:
    first, second, third = lines
    for node in range(len(scores)):
        scores[node] += room.finish(given, (first[node], second[node], third[node]), weight)


@helper
def _finish(kind: int, given: Parameters, lines: _Lines, weight: float, scores: Floats) -> None:
    first, second, third = lines
    for node in range(len(scores)):
        sums = first[node], second[node], third[node]
        scores[node] += formulas.finish(kind, given, sums, weight)


@inlined
def _clear(values: Floats) -> None:
    for node in range(len(values)):
        values[node] = 0.0


@kernel
def add_terms(usage: Usage, daemons: Ints, terms: Floats, wanted: Mask, scores: Floats) -> None:
    """Add the terms to `scores`, at least for the `wanted` nodes.

    A term is its kind, its weight, and its parameters. One without weight ends the list.
    """
    allocatable, used, columns, amounts = usage
    scratch = np.empty((3 + len(columns), _BLOCK))
    for start in range(0, len(wanted), _BLOCK):
        stop = min(start + _BLOCK, len(wanted))
        if not _count(wanted[start:stop]):
            continue
        size, has_shares = stop - start, False
        lines = scratch[0, :size], scratch[1, :size], scratch[2, :size]
        for number in range(len(terms)):
            kind, weight = int(terms[number, 0]), terms[number, 1]
            if not weight:
                break
            every = terms[number, 2:]
            if kind == room.BOTTLENECKS:  # It has too many sums to gain from lines.
                for node in range(start, stop):
                    if wanted[node]:
                        scores[node] += room.bottleneck_points(usage, every, node, weight)
                continue
            given = every[0], every[1]
            for line in lines:
                _clear(line)
            for index in range(len(columns)):
                column, amount, shares = columns[index], amounts[index], scratch[3 + index]
                capacities, taken = allocatable[column, start:stop], used[column, start:stop]
                if kind == ALIGNMENT:
                    _add_directions(capacities, taken, amount, lines)
                elif kind == room.USABLE_ROOM:
                    scale = every[room.FIRST_SCALE + index]
                    of_daemons = daemons[column, start:stop]
                    _add_resources(capacities, taken, of_daemons, amount, scale, lines)
                else:
                    if not has_shares:
                        _put_shares(capacities, taken, amount, shares)
                    _add_shares(kind, given, shares, lines)
            if kind == room.USABLE_ROOM:
                _finish_room(given, lines, weight, scores[start:stop])
                continue
            has_shares |= kind != ALIGNMENT
            _finish(kind, given, lines, weight, scores[start:stop])


@helper
def _count(mask: Mask) -> int:
    count = np.int32(0)
    for node in range(len(mask)):
        count = np.int32(count + mask[node])
    return int(count)
