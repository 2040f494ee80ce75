"""Tries a pod's alternatives on one node, in order, and keeps the best set of devices."""

from lambdag.kernels.dra import costs, filling
from lambdag.kernels.dra import slots as layout
from lambdag.kernels.dra.state import (
    ALTERNATIVE,
    ANY,
    BEST_COUNT,
    BUDGET,
    DEEPEST,
    DEVICE,
    FOUND,
    GAVE_UP,
    NOT_FOUND,
    SLOT_COUNT,
    Search,
    are_neighbours,
    is_available,
)
from lambdag.kernels.jit import Ints, inlined

_MAX_ALTERNATIVES = 8


@inlined
def _keep_if_better(search: Search, slot_count: int, is_first: bool, is_other_choice: bool) -> None:
    scratch, criteria = search.scratch, search.criteria
    total, best = scratch.keys[-2], scratch.keys[-3]
    for criterion in range(costs.CRITERION_COUNT):
        total[criterion] = 0.0
        for slot in range(slot_count):
            total[criterion] += scratch.keys[slot, criterion]
    total[costs.FRAGMENTS] = scratch.keys[slot_count - 1, costs.FRAGMENTS]
    weight = 1.0
    for request in range(len(scratch.chosen)):
        start, end = layout.bounds(search, request)
        total[costs.CHOICE] += weight * (scratch.chosen[request] - start)
        weight /= _MAX_ALTERNATIVES if end > start + 1 else 1
    if is_other_choice:
        is_kept = total[costs.RANK] < best[costs.RANK] - criteria.tolerances[costs.RANK]
    else:
        is_kept = is_first or costs.is_better(total, best, criteria)
    if is_kept:
        for criterion in range(costs.CRITERION_COUNT):
            best[criterion] = total[criterion]
        for slot in range(slot_count):
            scratch.best_slots[ALTERNATIVE, slot] = scratch.slots[ALTERNATIVE, slot]
            scratch.best_slots[DEVICE, slot] = scratch.slots[DEVICE, slot]
        scratch.notes[BEST_COUNT] = slot_count


@inlined
def _is_best_choice(search: Search, slot_count: int) -> bool:
    """Whether the best set so far is for the alternatives that are being tried."""
    scratch = search.scratch
    is_same = scratch.notes[BEST_COUNT] == slot_count
    for slot in range(slot_count):
        is_same &= scratch.best_slots[ALTERNATIVE, slot] == scratch.slots[ALTERNATIVE, slot]
    return bool(is_same)


@inlined
def _opens_group(search: Search, nearby: Ints, position: int) -> bool:
    """Whether it is the first device of its group that the first slot could take."""
    alternative, device = search.scratch.slots[ALTERNATIVE, 0], nearby[position]
    for other in nearby[: position + 1]:
        if are_neighbours(search, other, device) and is_available(search, alternative, other):
            return bool(other == device)
    return False


@inlined
def solve(search: Search, nearby: Ints, is_unsettled: bool, is_choosy: bool) -> int:
    """Search one node. The devices end up in `best_slots`, and their costs in `keys[-3]`."""
    scratch = search.scratch
    outcome = layout.size_up(search, nearby, is_unsettled)
    if outcome != FOUND:
        return outcome
    layout.restart_from(search, 0)
    has_found = False
    while True:
        layout.lay_out(search)
        failed_at = len(scratch.chosen) - 1
        has_groups = len(search.criteria.groups) + len(search.requests.is_distinct) > 0
        is_anchored = is_choosy and scratch.notes[SLOT_COUNT] > 1 and has_groups
        # First freely. Then from each group, since the first device decides where the rest go.
        for position in range(-1, len(nearby) * is_anchored):
            if position >= 0 and not _opens_group(search, nearby, position):
                continue
            anchor = ANY if position < 0 else nearby[position]
            outcome = filling.fill(search, nearby, anchor, is_choosy)
            if outcome == FOUND:
                slot_count = scratch.notes[SLOT_COUNT]
                is_other = has_found and not _is_best_choice(search, slot_count)
                _keep_if_better(search, slot_count, not has_found, is_other)
                has_found = True
            elif outcome != NOT_FOUND:
                return FOUND if has_found else outcome
            elif position < 0:
                failed_at = scratch.notes[DEEPEST]
                break
        is_done = not is_choosy or (has_found and not search.criteria.rank_decides)
        if is_done or not layout.advance(search, failed_at):
            return FOUND if has_found else NOT_FOUND
        if scratch.notes[BUDGET] <= 0:
            return FOUND if has_found else GAVE_UP
        scratch.notes[BUDGET] -= 1
