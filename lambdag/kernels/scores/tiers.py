"""Runs a profile's tiers over the candidate nodes, on raw scores that are kept between pods.

A step is one scorer. Its raw scores are in a line, indexed by row, in which `UNKNOWN` marks those
that are still to be computed. Only candidates are ever computed, unless all nodes are as quick.
"""

import math
from typing import NamedTuple

import numpy as np

from lambdag.kernels import candidates
from lambdag.kernels.candidates import AS_GOOD, BETTER, ROUNDING, MoveRanks
from lambdag.kernels.jit import Floats, Ints, Mask, helper, inlined, kernel, unsigned, zero
from lambdag.kernels.scores import dense, normalizers, objective
from lambdag.kernels.scores.equal_nodes import ALLOCATABLE, DAEMONS, USED
from lambdag.kernels.scores.penalties import Shapes

UNKNOWN = -1e300
NONE = -1
KEEP_ALL = math.inf  # The tolerance of a tier that is run only for its scores.
# The kinds of step that are no packing term. Python computes their lines: before the call, or
# when the kernel asks.
COUNTED, ASKED = 100, 101
BLANK, PARTIAL, COMPLETE = range(3)  # How much of a line is known. A blank one holds anything.
(
    KIND,
    NORMALIZER,
    FOLLOWS_USAGE,
    LINE,
    PAST_LINES,
    COLUMN,
    PAST_COLUMNS,
    PARAMETER,
    PAST_PARAMETERS,
) = STEP_FIELDS = range(9)
STEP, PAST_STEPS, OUTRANKS_PACKING = TIER_FIELDS = range(3)
# From this share of the nodes, scoring them all is quicker than reading only the listed rows.
_DENSE_FROM = 0.2


class Steps(NamedTuple):
    """The scorers that have something to say about a pod, in the order of their tiers."""

    table: Ints  # [step, field]. The last six fields give its parts of the arrays below.
    weights: Floats  # By step: its share of its tier, or 0 if it skips this pod after all.
    lines: Floats  # [line, node]
    states: Ints  # By line.
    columns: Ints
    amounts: Ints  # The pod's, one for each of `columns`.
    parameters: Floats


class Nodes(NamedTuple):
    """What packing terms read."""

    allocatable: Ints
    used: Ints
    daemons: Ints
    groups: Ints  # Of `equal_nodes`, as are the next two.
    group_of: Ints
    group_count: int  # 0 if they are not grouped.


@kernel
def _arguments(steps: Steps, step: Ints) -> tuple[Ints, Ints, Floats]:
    """A term's columns, amounts and parameters."""
    first, past = step[COLUMN], step[PAST_COLUMNS]
    given = steps.parameters[step[PARAMETER] : step[PAST_PARAMETERS]]
    return steps.columns[first:past], steps.amounts[first:past], given


@kernel
def _without_repeats(nodes: Nodes, admits: Mask, rows: Ints) -> tuple[Ints, Ints]:
    """The rows that differ from the one before, and for each row the place of its like."""
    unlike, places, count = np.empty_like(rows), np.empty_like(rows), zero()
    for at in range(len(rows)):
        row, last, differs = unsigned(rows[at]), unsigned(rows[max(at - 1, 0)]), at == 0
        for column in range(len(nodes.used)):
            differs |= nodes.used[column, row] != nodes.used[column, last]
            differs |= nodes.allocatable[column, row] != nodes.allocatable[column, last]
        for shape in range(0 if differs else admits.shape[1]):
            differs |= admits[row, shape] != admits[last, shape]
        unlike[count] = rows[at]
        count += differs
        places[at] = count - 1
    return unlike[:count], places


@kernel
def _compute_rows(steps: Steps, step: Ints, nodes: Nodes, shapes: Shapes, rows: Ints) -> None:
    columns, amounts, given = _arguments(steps, step)
    line, unlike, places = steps.lines[step[LINE]], rows, rows[:0]
    if step[KIND] == objective.FRAGMENTS:  # It is costly, and idle nodes are mostly adjacent.
        unlike, places = _without_repeats(nodes, shapes.admits, rows)
    values = np.zeros(len(unlike))
    # For a penalty, what counts is how much the pod adds to it.
    for turn in range(2 if step[NORMALIZER] == normalizers.BELOW_BEST else 1):
        usage = nodes.allocatable, nodes.used, columns, np.zeros_like(amounts) if turn else amounts
        sign = -1.0 if turn else 1.0
        objective.add_term(step[KIND], usage, given, shapes, nodes.daemons, unlike, sign, values)
    for at in range(len(rows)):
        line[unsigned(rows[at])] = values[places[at] if len(places) else at]


@kernel
def _compute_all(steps: Steps, step: Ints, tensors: tuple[Ints, Ints, Ints], line: Floats) -> None:
    (allocatable, used, daemons), (columns, amounts, given) = tensors, _arguments(steps, step)
    dense.put_term(step[KIND], (allocatable, used, columns, amounts), given, daemons, line)


@inlined
def _is_by_groups(step: Ints, nodes: Nodes) -> bool:
    is_plain = dense.can_run(step[KIND]) and step[NORMALIZER] == normalizers.AS_IS
    return is_plain and nodes.group_count > 0


@kernel
def _put_by_groups(steps: Steps, first: int, past: int, nodes: Nodes, points: Floats) -> bool:
    """Score each group of equal nodes by those steps that allow it. False if none does."""
    groups, sums, is_any = nodes.groups, np.zeros((2, nodes.group_count)), False
    total, own = sums[0], sums[1]
    for number in range(first, past):
        if _is_by_groups(steps.table[number], nodes):
            tensors, is_any = (groups[ALLOCATABLE], groups[USED], groups[DAEMONS]), True
            _compute_all(steps, steps.table[number], tensors, own)
            weight = steps.weights[number]
            for group in range(len(total)):
                total[group] += weight * own[group]
    for row in range(len(points) if is_any else 0):
        points[row] = total[unsigned(nodes.group_of[row])]
    return is_any


@helper
def _fill(line: Floats, value: float) -> None:
    for row in range(len(line)):
        line[row] = value


@kernel
def _open_line(steps: Steps, step: Ints, nodes: Nodes, shapes: Shapes) -> None:
    """Mark the scores of a blank line as unknown. With no free accelerator, none is stranded."""
    line, is_fragments = steps.lines[step[LINE]], step[KIND] == objective.FRAGMENTS
    _fill(line, 0.0 if is_fragments else UNKNOWN)
    for kind in range(len(shapes.accelerators) if is_fragments else 0):
        column = steps.columns[step[COLUMN] + shapes.accelerators[kind]]
        capacity, taken = nodes.allocatable[column], nodes.used[column]
        for row in range(len(line)):
            line[row] = UNKNOWN if capacity[row] > taken[row] else line[row]
    steps.states[step[LINE]] = PARTIAL


@kernel
def _complete(
    steps: Steps, step: Ints, nodes: Nodes, shapes: Shapes, mask: Mask, left: int, unknown: Ints
) -> int:
    """Compute the step's scores for the candidates that lack them.

    If only Python can, it writes those rows to the front of `unknown`, and returns how many.
    """
    line, state, needed = steps.lines[step[LINE]], steps.states[step[LINE]], left
    if state == BLANK and not (dense.can_run(step[KIND]) and left > _DENSE_FROM * len(mask)):
        _open_line(steps, step, nodes, shapes)
        state = PARTIAL
    if state == PARTIAL:
        needed = candidates.count_equal(line, UNKNOWN, mask)
    if state == COMPLETE or not needed:
        return 0
    if dense.can_run(step[KIND]) and needed > _DENSE_FROM * len(mask):
        _compute_all(steps, step, (nodes.allocatable, nodes.used, nodes.daemons), line)
        steps.states[step[LINE]] = COMPLETE
        return 0
    candidates.list_equal(line, UNKNOWN, mask, unknown)
    if step[KIND] == ASKED:
        return needed
    _compute_rows(steps, step, nodes, shapes, unknown[:needed])
    return 0


@helper
def _is_even(steps: Steps, step: Ints, mask: Mask) -> bool:
    """Whether the step gives all candidates one score."""
    stride = 2 if step[NORMALIZER] == normalizers.EVENNESS else 1  # It skips the domains' codes.
    for line in range(step[LINE], step[PAST_LINES], stride):
        if not candidates.are_all_equal(steps.lines[line], mask):
            return False
    return True


@kernel
def _add_step(steps: Steps, number: int, mask: Mask, scratch: Floats, points: Floats) -> None:
    step, weight = steps.table[number], steps.weights[number]
    lines = steps.lines[step[LINE] : step[PAST_LINES]]
    if step[NORMALIZER] == normalizers.EVENNESS:
        normalizers.add_evenness(lines, _arguments(steps, step)[2], mask, weight, scratch, points)
    elif step[NORMALIZER] == normalizers.SKEW:
        normalizers.add_skew(lines, mask, weight, scratch, points)
    else:
        normalizers.add_points(step[NORMALIZER], lines[0], mask, weight, points)


@kernel
def _keep_for_moves(
    scores: Floats,
    margin: float,
    lead: float,
    chosen: int,
    has_room: Mask,
    mask: Mask,
    ranks: MoveRanks,
) -> int:
    """Keep the nodes as good as the pod's own, and those that only a lack of room cost the pod."""
    own, open_ones = scores[chosen], np.empty_like(mask)
    for row in range(len(mask)):
        open_ones[row] = mask[row] & has_room[row]
    least = min(own, candidates.highest(scores, open_ones) - margin) - ROUNDING
    for row in range(len(mask)):
        would_win = (mask[row] ^ open_ones[row]) & (scores[row] > own + lead + ROUNDING)
        ranks[row] |= np.int16(BETTER * would_win)
        mask[row] &= (ranks[row] != 0) | (scores[row] >= least)
    return candidates.count(mask)


@kernel
def run(
    of_steps: Steps,
    of_nodes: Nodes,
    of_shapes: Shapes,
    tiers: tuple[Ints, Floats],
    moves: tuple[int, Mask, MoveRanks],
    changed_rows: Ints,
    start: int,
    mask: Mask,
    scores: Floats,
    unknown: Ints,
) -> tuple[int, int, int, int, int]:
    """Narrow `mask` by the tiers from `start` on. Named tuples come as plain ones, for speed.

    `tiers` is their table and their tolerances. `scores` has a line for each, and one to spare.
    `moves` is the pod's row, the nodes with room, and zeros for its move ranks. If that row is
    `NONE`, each tier keeps the best nodes instead, and all write the first line of `scores`.

    Returns how many nodes are left, and a bit for each tier that ruled some out. With `moves` it
    returns the highest rank, and a bit for each tier that scored. The other three are for a step
    that Python must score: its tier, the step or else `NONE`, and how many rows it needs from the
    front of `unknown`. Python then runs it again from that tier.
    """
    steps, nodes, shapes = Steps(*of_steps), Nodes(*of_nodes), Shapes(*of_shapes)
    (table, tolerances), (chosen, has_room, ranks), scratch = tiers, moves, scores[-1]
    for number in range(len(steps.table) if len(changed_rows) else 0):
        step = steps.table[number]
        if step[FOLLOWS_USAGE] and steps.states[step[LINE]] != BLANK:
            if step[KIND] == ASKED:
                steps.states[step[LINE]] = PARTIAL
                for row in changed_rows:
                    steps.lines[step[LINE], row] = UNKNOWN
            else:
                _compute_rows(steps, step, nodes, shapes, changed_rows)

    left, deciders = candidates.count(mask), zero()
    for tier in range(start, len(tolerances)):
        first, past, tolerance = table[tier, STEP], table[tier, PAST_STEPS], tolerances[tier]
        is_even = tolerance != KEEP_ALL  # Most tiers like all candidates alike, and can be skipped.
        for number in range(first, past):
            step = steps.table[number]
            if _is_by_groups(step, nodes):
                is_even = False
            elif steps.weights[number]:
                needed = _complete(steps, step, nodes, shapes, mask, left, unknown)
                if needed:
                    return left, deciders, tier, number, needed
                is_even = is_even and _is_even(steps, step, mask)
        if is_even:
            continue

        points = scores[0 if chosen == NONE else tier]
        if not (nodes.group_count and _put_by_groups(steps, first, past, nodes, points)):
            _fill(points, 0.0)
        for number in range(first, past):
            if steps.weights[number] and not _is_by_groups(steps.table[number], nodes):
                _add_step(steps, number, mask, scratch, points)
        if chosen == NONE:
            kept = candidates.keep_near_best(points, tolerance, mask)
            deciders |= (kept < left) << tier
            left = kept
        else:
            lead = tolerance if table[tier, OUTRANKS_PACKING] else math.inf
            left = _keep_for_moves(points, tolerance, lead, chosen, has_room, mask, ranks)
            deciders |= 1 << tier
        if left == 1:
            break
    best_rank = np.int16(0)
    for row in range(len(ranks)):
        ranks[row] = max(ranks[row], np.int16(AS_GOOD * mask[row]))
        best_rank = max(best_rank, ranks[row])
    return left if chosen == NONE else int(best_rank), deciders, zero(), NONE, zero()
