"""Lists the candidate nodes, and narrows the list from tier to tier."""

from lambdag.kernels.jit import Floats, Ints, Mask, kernel

# Scores this close differ by rounding alone, which must not decide a placement.
ROUNDING = 1e-9


@kernel
def list_rows(mask: Mask, rows: Ints) -> int:
    """Write the rows that `mask` allows to the front of `rows`, and return how many."""
    count = 0
    for row in range(len(mask)):
        rows[count] = row
        count += mask[row]
    return count


@kernel
def keep_near_best(scores: Floats, tolerance: float, rows: Ints) -> int:
    """Move the rows within `tolerance` of the best score to the front, and return how many."""
    best = scores[0]
    for position in range(len(rows)):
        best = max(best, scores[position])
    threshold = best - tolerance - ROUNDING
    count = 0
    for position in range(len(rows)):
        rows[count] = rows[position]
        count += int(scores[position] >= threshold)
    return count
