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
def _keep_if_better(job: Search, slot_count: int, is_first: bool, is_other_choice: bool) -> None:
    work, guide = job.work, job.guide
    total, best = work.keys[-2], work.keys[-3]
    for criterion in range(costs.CRITERION_COUNT):
        total[criterion] = 0.0
        for slot in range(slot_count):
            total[criterion] += work.keys[slot, criterion]
    total[costs.FRAGMENTS] = work.keys[slot_count - 1, costs.FRAGMENTS]
    weight = 1.0
    for request in range(len(work.chosen)):
        start, end = layout.bounds(job, request)
        total[costs.CHOICE] += weight * (work.chosen[request] - start)
        weight /= _MAX_ALTERNATIVES if end > start + 1 else 1
    if is_other_choice:
        is_kept = total[costs.RANK] < best[costs.RANK] - guide.tolerances[costs.RANK]
    else:
        is_kept = is_first or costs.is_better(total, best, guide)
    if is_kept:
        for criterion in range(costs.CRITERION_COUNT):
            best[criterion] = total[criterion]
        for slot in range(slot_count):
            work.best_slots[ALTERNATIVE, slot] = work.slots[ALTERNATIVE, slot]
            work.best_slots[DEVICE, slot] = work.slots[DEVICE, slot]
        work.notes[BEST_COUNT] = slot_count


@inlined
def _is_best_choice(job: Search, slot_count: int) -> bool:
    """Whether the best set so far is for the alternatives that are being tried."""
    work = job.work
    is_same = work.notes[BEST_COUNT] == slot_count
    for slot in range(slot_count):
        is_same &= work.best_slots[ALTERNATIVE, slot] == work.slots[ALTERNATIVE, slot]
    return bool(is_same)


@inlined
def _opens_group(job: Search, nearby: Ints, position: int) -> bool:
    """Whether it is the first device of its group that the first slot could take."""
    alternative, device = job.work.slots[ALTERNATIVE, 0], nearby[position]
    for other in nearby[: position + 1]:
        if are_neighbours(job, other, device) and is_available(job, alternative, other):
            return bool(other == device)
    return False


@inlined
def solve(job: Search, nearby: Ints, is_unsettled: bool, is_choosy: bool) -> int:
    """The result is in `best_slots`, and its merits in the third spare key."""
    work = job.work
    outcome = layout.size_up(job, nearby, is_unsettled)
    if outcome != FOUND:
        return outcome
    layout.restart_from(job, 0)
    has_found = False
    while True:
        layout.lay_out(job)
        failed_at = len(work.chosen) - 1
        has_groups = len(job.guide.groups) + len(job.wishes.is_distinct) > 0
        is_anchored = is_choosy and work.notes[SLOT_COUNT] > 1 and has_groups
        # First freely. Then from each group, since the first device decides where the rest go.
        for position in range(-1, len(nearby) * is_anchored):
            if position >= 0 and not _opens_group(job, nearby, position):
                continue
            anchor = ANY if position < 0 else nearby[position]
            outcome = filling.fill(job, nearby, anchor, is_choosy)
            if outcome == FOUND:
                slot_count = work.notes[SLOT_COUNT]
                is_other = has_found and not _is_best_choice(job, slot_count)
                _keep_if_better(job, slot_count, not has_found, is_other)
                has_found = True
            elif outcome != NOT_FOUND:
                return FOUND if has_found else outcome
            elif position < 0:
                failed_at = work.notes[DEEPEST]
                break
        is_done = not is_choosy or (has_found and not job.guide.rank_decides)
        if is_done or not layout.advance(job, failed_at):
            return FOUND if has_found else NOT_FOUND
        if work.notes[BUDGET] <= 0:
            return FOUND if has_found else GAVE_UP
        work.notes[BUDGET] -= 1
