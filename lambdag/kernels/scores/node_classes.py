"""Nodes that are alike in all that a pod's choice reads, kept as one, and the choice among them."""

from typing import NamedTuple

import numpy as np

from lambdag.kernels import fit
from lambdag.kernels.candidates import ROUNDING
from lambdag.kernels.jit import MIXER, Floats, Ints, Mask, helper, inlined, kernel, zero
from lambdag.kernels.scores import dense

NOWHERE = -1


class NodeClasses(NamedTuple):
    """The classes of equal nodes. The arrays have room for one class per node."""

    capacity: Ints  # [resource, class]
    taken: Ints
    daemons: Ints
    fixed: Floats  # [tier, class]: the points that no placement changes.
    firsts: Ints  # By class: its lowest row.
    sizes: Ints
    in_use: Ints  # One number: how many classes there are.
    class_of: Ints  # By row.
    nexts: Ints  # By row: the next of its class when they were grouped.


@helper
def _are_alike(classes: NodeClasses, first: int, second: int) -> bool:
    capacity, taken, fixed = classes.capacity, classes.taken, classes.fixed
    are_alike = True
    for line in range(len(capacity)):
        are_alike &= capacity[line, first] == capacity[line, second]
        are_alike &= taken[line, first] == taken[line, second]
        are_alike &= classes.daemons[line, first] == classes.daemons[line, second]
    for tier in range(len(fixed)):
        are_alike &= fixed[tier, first] == fixed[tier, second]
    return are_alike


@inlined
def _start_class(classes: NodeClasses, row: int, like: int) -> int:
    new = classes.in_use[0]
    for line in range(len(classes.capacity)):
        classes.capacity[line, new] = classes.capacity[line, like]
        classes.taken[line, new] = classes.taken[line, like]
        classes.daemons[line, new] = classes.daemons[line, like]
    for tier in range(len(classes.fixed)):
        classes.fixed[tier, new] = classes.fixed[tier, like]
    classes.firsts[new], classes.sizes[new], classes.class_of[row] = row, 1, new
    classes.in_use[0] += 1
    return int(new)


@kernel
def group(classes: NodeClasses, eligible: Mask) -> None:
    """Form the classes. The tensors come indexed by row, and are left indexed by class."""
    slots, lasts = np.full(2 * len(eligible), NOWHERE), np.empty(len(eligible), np.int64)
    for row in range(len(eligible)):
        classes.class_of[row] = NOWHERE
        if not eligible[row]:
            continue
        digest = zero()
        for line in range(len(classes.capacity)):
            digest = (digest + classes.capacity[line, row]) * MIXER >> 7
            digest += classes.taken[line, row]
        for tier in range(len(classes.fixed)):
            digest = digest * MIXER + int(1024 * classes.fixed[tier, row])
        slot = (digest * MIXER >> 32 & 0xFFFFFFFF) * len(slots) >> 32
        while slots[slot] != NOWHERE and not _are_alike(classes, slots[slot], row):
            slot = slot + 1 if slot + 1 < len(slots) else 0
        found = slots[slot]
        if found == NOWHERE:
            found = _start_class(classes, row, row)
            slots[slot] = found
        else:
            classes.class_of[row], classes.nexts[lasts[found]] = found, row
            classes.sizes[found] += 1
        lasts[found] = row


@inlined
def _catch_up(classes: NodeClasses, used: Ints, daemons: Ints, columns: Ints, row: int) -> None:
    """Copy the row's new usage, after giving it a class of its own."""
    own = classes.class_of[row]
    if own == NOWHERE:
        return
    if classes.sizes[own] > 1:
        former, own = own, _start_class(classes, row, own)
        classes.sizes[former] -= 1
        while classes.class_of[classes.firsts[former]] != former:
            classes.firsts[former] = classes.nexts[classes.firsts[former]]
    for line in range(len(columns)):
        classes.taken[line, own] = used[columns[line], row]
        classes.daemons[line, own] = daemons[columns[line], row]


@helper
def _count_nodes(sizes: Ints, mask: Mask) -> int:
    total = zero()
    for index in range(len(mask)):
        total += sizes[index] & -np.int64(mask[index])
    return total


@helper
def _greatest(values: Ints, sign: int, mask: Mask) -> int:
    """Of `sign` x the values that the mask allows."""
    greatest = zero() - 2**62
    for index in range(len(mask)):
        value = values[index] if sign > 0 else -values[index]
        greatest = max(greatest, value if mask[index] else -(2**62))
    return greatest


@helper
def _keep_near_best(scores: Floats, tolerance: float, mask: Mask) -> None:
    # Scores are not negative, so their bits are in their order, and that loop can be vectorised.
    best = np.int64(max(_greatest(scores.view(np.int64), +1, mask), 0)).view(np.float64)
    for index in range(len(mask)):
        mask[index] &= scores[index] >= best - tolerance - ROUNDING


@kernel
def choose(
    classes: NodeClasses,
    used: Ints,
    daemons: Ints,
    changed_rows: Ints,
    columns: Ints,
    amounts: Ints,
    must_fit: Ints,
    scored: Ints,
    terms: Floats,
    tolerances: Floats,
) -> tuple[int, int, int, int]:
    """The best row, how many fit, how many are left, and the last tier that ruled any out.

    `columns` and `amounts` go with the classes' resources, into which `must_fit` and `scored` are
    indexes. `terms` is indexed by tier.
    """
    for row in changed_rows:
        _catch_up(classes, used, daemons, columns, row)
    mask = np.ones(classes.in_use[0], np.bool_)
    fit.keep_fitting(classes.capacity, classes.taken, must_fit, _picked(amounts, must_fit), mask)
    fitting = left = _count_nodes(classes.sizes, mask)
    decider, usage = NOWHERE, (classes.capacity, classes.taken, scored, _picked(amounts, scored))
    for tier in range(len(tolerances)):
        if left <= 1:
            break
        scores = classes.fixed[tier, : len(mask)].copy()
        dense.add_terms(usage, classes.daemons, terms[tier], mask, scores)
        _keep_near_best(scores, tolerances[tier], mask)
        kept = _count_nodes(classes.sizes, mask)
        if kept < left:
            left, decider = kept, tier
    return -_greatest(classes.firsts, -1, mask), fitting, left, decider


@kernel
def _picked(amounts: Ints, lines: Ints) -> Ints:
    picked = np.empty(len(lines), np.int64)
    for index in range(len(lines)):
        picked[index] = amounts[lines[index]]
    return picked
