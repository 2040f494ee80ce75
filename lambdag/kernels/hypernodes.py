"""Packing at every tier of the network. Domain 0 is the root, and parents precede children."""

from lambdag.kernels.jit import Floats, Ints, kernel

# Per node, so that sums over a domain stay within int64.
MAX_PER_NODE = 2**46


@kernel
def recount(
    allocatable: Ints,
    amounts: Ints,
    rows: Ints,
    leaf_of: Ints,
    parents: Ints,
    counted: Ints,
    totals: Ints,
) -> None:
    """Bring `totals`, [resource, domain], in step with the amounts that these rows now have."""
    for row in rows:
        for column in range(len(totals)):
            amount = min(amounts[column, row], allocatable[column, row], MAX_PER_NODE)
            change, domain = amount - counted[column, row], leaf_of[row]
            counted[column, row] = amount
            while change and domain >= 0:
                totals[column, domain] += change
                domain = parents[domain]


@kernel
def fullness(
    capacity: Ints, used: Ints, columns: Ints, amounts: Ints, weights: Floats, out: Floats
) -> None:
    """Each domain's weighted mean share in use after the request; 0 if it would overflow."""
    for domain in range(len(out)):
        total = total_weight = 0.0
        for index in range(len(columns)):
            after = float(used[columns[index], domain]) + amounts[index]
            if after > capacity[columns[index], domain]:
                total_weight = 0.0
                break
            total += weights[index] * after / capacity[columns[index], domain]
            total_weight += weights[index]
        out[domain] = total / total_weight if total_weight > 0.0 else 0.0


@kernel
def add_binpack(
    shares: Floats,
    tier_weights: Floats,
    leaf_of: Ints,
    parents: Ints,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> None:
    """100 x the weighted mean of `shares` above each node. A tier that it lacks counts as full.

    `tier_weights` is by domain, and `shares` is overwritten.
    """
    for domain in range(len(shares)):
        above = shares[parents[domain]] if domain else 1.0
        shares[domain] = above - tier_weights[domain] * (1.0 - shares[domain])
    for position in range(len(rows)):
        scores[position] += weight * 100.0 * shares[max(leaf_of[rows[position]], 0)]
