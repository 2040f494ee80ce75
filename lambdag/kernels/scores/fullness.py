"""How full a node is."""

from lambdag.kernels.jit import Floats, Ints, inlined


@inlined
def add_most_allocated(
    allocatable: Ints,
    used: Ints,
    columns: Ints,
    amounts: Ints,
    squared: bool,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    """100 x the mean share in use. Squared, its sum over nodes grows as pods gather."""
    for position in range(len(rows)):
        row = rows[position]
        count = 0
        total = 0.0
        for index in range(len(columns)):
            capacity = allocatable[columns[index], row]
            if capacity > 0:
                count += 1
                total += min((float(used[columns[index], row]) + amounts[index]) / capacity, 1.0)
        mean = total / max(count, 1)
        scores[position] += weight * 100.0 * (mean * mean if squared else mean)


@inlined
def add_dominant_share(
    allocatable: Ints,
    used: Ints,
    columns: Ints,
    amounts: Ints,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    """100 x the share that is left of the fullest resource."""
    for position in range(len(rows)):
        row = rows[position]
        fullest = 0.0
        for index in range(len(columns)):
            capacity = allocatable[columns[index], row]
            if capacity > 0:
                fullest = max(
                    fullest, (float(used[columns[index], row]) + amounts[index]) / capacity
                )
        scores[position] += weight * 100.0 * max(1.0 - fullest, 0.0)


@inlined
def add_overflow(
    allocatable: Ints,
    used: Ints,
    columns: Ints,
    amounts: Ints,
    units: Floats,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    """A penalty for use beyond capacity, where a node that lacks the resource has none.

    It is convex, so overflow that cannot be avoided is shared out.
    """
    for position in range(len(rows)):
        row = rows[position]
        for index in range(len(columns)):
            after = float(used[columns[index], row]) + amounts[index]
            excess = max(after - allocatable[columns[index], row], 0.0) / units[index]
            scores[position] -= weight * 10.0 * excess * (1.0 + excess)
