"""Packing at every tier of the network. Domain 0 is the root, and parents precede children."""

import numpy as np

from lambdag.kernels.jit import Floats, Ints, helper, kernel, unsigned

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
        for at in range(len(columns)):
            after = float(used[columns[at], domain]) + amounts[at]
            if after > capacity[columns[at], domain]:
                total_weight = 0.0
                break
            total += weights[at] * after / capacity[columns[at], domain]
            total_weight += weights[at]
        out[domain] = total / total_weight if total_weight > 0.0 else 0.0


@kernel
def _totals(by_node: Ints, leaf_of: Ints, parents: Ints) -> Ints:
    """The sum over each domain's nodes."""
    sums = np.zeros(len(parents), np.int64)
    for row in range(len(leaf_of)):
        if by_node[row] and leaf_of[row] >= 0:
            sums[unsigned(leaf_of[row])] += by_node[row]
    for domain in range(len(parents) - 1, 0, -1):
        sums[parents[domain]] += sums[domain]
    return sums


@helper
def _put_by_leaf(points: Floats, leaf_of: Ints, line: Floats) -> None:
    for row in range(len(line)):
        line[row] = points[unsigned(max(leaf_of[row], 0))]


@kernel
def put_binpack(
    shares: Floats, fading: float, tiers: Ints, leaf_of: Ints, parents: Ints, line: Floats
) -> None:
    """100 x the weighted mean of `shares` above each node. A tier that it lacks counts as full.

    Each tier weighs `fading` times the one below. `shares` is overwritten.
    """
    lowest = tiers[0]
    for tier in tiers:
        lowest = min(lowest, tier)
    count = tiers[0] - lowest + 1.0  # Up to the root's, whether or not each has domains.
    total = count if fading == 1.0 else (1.0 - fading**count) / (1.0 - fading)
    for domain in range(len(shares)):
        above = shares[parents[domain]] if domain else 100.0
        weight = fading ** (tiers[domain] - lowest) / total
        shares[domain] = above - 100.0 * weight * (1.0 - shares[domain])
    _put_by_leaf(shares, leaf_of, line)


@kernel
def put_busy(pods: Ints, jobs: Ints, leaf_of: Ints, parents: Ints, line: Floats) -> None:
    """0 in an idle domain. Elsewhere from 50, by the jobs in the domain above the node's own."""
    pods, jobs = _totals(pods, leaf_of, parents), _totals(jobs, leaf_of, parents)
    points = np.empty(len(parents))
    points[0] = 100.0
    for domain in range(1, len(parents)):
        points[domain] = 50 + 50 * jobs[parents[domain]] / (jobs[0] + 1) if pods[domain] else 0.0
    _put_by_leaf(points, leaf_of, line)
