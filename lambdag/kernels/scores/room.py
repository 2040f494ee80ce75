"""The scores of what a pod costs a node: how far it lowers the value of the room that is left.

`given` has two parameters, whether a move is judged, and then a scale for each resource. A node's
size is the sum of scale x capacity, and at most 1 for a machine. A move compares each node with
itself empty.
"""

from lambdag.kernels.jit import Floats, Ints, Usage, helper, inlined, unsigned
from lambdag.kernels.scores import formulas
from lambdag.kernels.scores.formulas import ALIGNMENT, BALANCE, STRANDING, Parameters, Sums

USABLE_ROOM, BOTTLENECKS = 5, 6  # Kinds of term, after those of `formulas`.
FOR_MOVES, FIRST_SCALE = 2, 3  # Positions in `given`.
# The parts of the score of bottlenecks. They sum to 1.
_OF_CROWDING, _OF_BALANCE, _OF_STRANDING, _OF_ALIGNMENT = 0.70, 0.17, 0.06, 0.07


@inlined
def add_resource(sums: Sums, capacity: float, taken: float, amount: float, scale: float) -> Sums:
    """The step of usable room: the fullest share without the pod and with it, and the size."""
    before, after, size = sums
    inverse = 1.0 / capacity
    return (
        max(before, taken * inverse),
        max(after, (taken + amount) * inverse),
        size + scale * capacity,
    )


@inlined
def _value(given: Parameters, fullest: float, size: float) -> float:
    """Room is usable only as far as every resource has some, so the fullest one decides."""
    whole, headroom = given
    fullest = min(fullest, 1.0)
    free, squared = 1.0 - fullest, fullest * fullest
    brim = (squared * squared) * (squared * squared)  # Next to nothing up to 70%.
    return size * (free + whole * free * free * 0.5 * (1.0 + size) - headroom * brim)


@inlined
def finish(given: Parameters, sums: Sums, weight: float) -> float:
    """Weight x a score of 0-100, which is 0 for a pod that fills the largest node."""
    before, after, size = sums
    loss = _value(given, before, size) - _value(given, after, size)
    return weight * (100.0 - loss * (100.0 / (1.0 + given[0] + given[1])))


@inlined
def add_usable_room(
    usage: Usage, daemons: Ints, given: Floats, rows: Ints, weight: float, scores: Floats
) -> None:
    """What `daemons` use is not part of the node, or the room they strand would draw pods to it."""
    allocatable, used, columns, amounts = usage
    for position in range(len(rows)):
        row, sums = unsigned(rows[position]), (0.0, 0.0, 0.0)
        for index in range(len(columns)):
            column = unsigned(columns[index])
            capacity = allocatable[column, row] - daemons[column, row]
            if capacity > 0:
                taken = used[column, row] - daemons[column, row]
                scale, amount = given[FIRST_SCALE + index], float(amounts[index])
                sums = add_resource(sums, float(capacity), float(taken), amount, scale)
        if given[FOR_MOVES]:
            sums = 0.0, sums[1], sums[2]
        scores[position] += finish((given[0], given[1]), sums, weight)


@helper
def bottleneck_points(usage: Usage, given: Floats, row: int, weight: float) -> float:
    """Weight x a score of 0-100. Only the bottlenecks have a scale, and a node with none gets 100.

    Crowding is the growth of the squared shares, so the nodes that have most of them fill last.
    """
    allocatable, used, columns, amounts = usage
    limits, by_variance = (given[0], given[1]), (1.0, 0.0)
    shares = strandings = directions = (0.0, 0.0, 0.0)
    size = squares_before = 0.0
    for index in range(len(columns)):
        column = unsigned(columns[index])
        capacity = float(allocatable[column, row])
        if capacity > 0.0:
            taken, amount = float(used[column, row]), float(amounts[index])
            share = (taken + amount) / capacity
            size += given[FIRST_SCALE + index] * capacity
            shares = formulas.add_share(BALANCE, by_variance, shares, share)
            strandings = formulas.add_share(STRANDING, limits, strandings, share)
            if not given[FOR_MOVES]:
                squares_before += min(taken / capacity, 1.0) ** 2
                free = max(capacity - taken, 0.0)
                directions = formulas.add_direction(directions, capacity, free, amount)
    if size == 0.0:
        return weight * 100.0
    crowding = size * (shares[2] - squares_before) / shares[0]
    return weight * (
        _OF_CROWDING * 100.0 * (1.0 - crowding)
        + formulas.finish(BALANCE, by_variance, shares, _OF_BALANCE)
        + formulas.finish(STRANDING, limits, strandings, _OF_STRANDING)
        + formulas.finish(ALIGNMENT, limits, directions, _OF_ALIGNMENT)
    )


@inlined
def add_bottlenecks(usage: Usage, given: Floats, rows: Ints, weight: float, scores: Floats) -> None:
    for position in range(len(rows)):
        scores[position] += bottleneck_points(usage, given, unsigned(rows[position]), weight)
