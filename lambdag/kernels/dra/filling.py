"""Backtracking on one node: a device for every slot."""

from lambdag.kernels.dra import costs
from lambdag.kernels.dra import slots as layout
from lambdag.kernels.dra import tables as devices
from lambdag.kernels.dra.state import (
    ALTERNATIVE,
    ANY,
    BUDGET,
    CONSTRAINT_BROKEN,
    CULPRIT,
    CULPRIT_ALTERNATIVE,
    DEEPEST,
    DEVICE,
    FIXED,
    FOUND,
    GAVE_UP,
    NONE,
    NOT_FOUND,
    REQUEST,
    SELECTOR_FAILED,
    SLOT_COUNT,
    Search,
    are_neighbours,
    is_available,
)
from lambdag.kernels.dra.tables import FAULT, LACKING
from lambdag.kernels.jit import Floats, Ints, inlined, zero


@inlined
def _is_in_claim(job: Search, depth: int, device: int) -> bool:
    slots, claims = job.work.slots, job.wishes.claims
    for slot in range(depth * (not job.hardware.is_shared[device])):
        is_same_claim = claims[slots[REQUEST, slot]] == claims[slots[REQUEST, depth]]
        if is_same_claim and slots[DEVICE, slot] == device:
            return True
    return False


@inlined
def _meets_constraints(job: Search, depth: int, device: int) -> bool:
    wishes, slots = job.wishes, job.work.slots
    for constraint in range(len(wishes.is_distinct)):
        if not wishes.binds[slots[ALTERNATIVE, depth], constraint]:
            continue
        code = wishes.codes[constraint, device]
        if code == LACKING:
            return False
        for slot in range(depth):
            is_same = wishes.codes[constraint, slots[DEVICE, slot]] == code
            is_bound = wishes.binds[slots[ALTERNATIVE, slot], constraint]
            if is_bound and is_same == wishes.is_distinct[constraint]:
                return False
    return True


@inlined
def _are_twins(job: Search, first: int, second: int) -> bool:
    """Whether a search that fails with one must fail with the other."""
    hardware, free_devices, wishes = job.hardware, job.free_devices, job.wishes
    if devices.is_partition(hardware, first) or devices.is_partition(hardware, second):
        return False
    is_same = hardware.forms[first] == hardware.forms[second]
    is_same &= not (free_devices.users[first] or free_devices.users[second])
    for alternative in range(len(wishes.counts)):
        is_same &= wishes.verdicts[alternative, first] == wishes.verdicts[alternative, second]
    for constraint in range(len(wishes.is_distinct)):
        is_same &= wishes.codes[constraint, first] == wishes.codes[constraint, second]
    return bool(is_same)


@inlined
def _judge(job: Search, nearby: Ints, depth: int, device: int, trials: int, key: Floats) -> int:
    """Fill in the device's key. Returns how many trials the sheet now remembers."""
    hardware, free_devices, guide, sheet = job.hardware, job.free_devices, job.guide, job.sheet
    slots = job.work.slots
    alternative, picked = slots[ALTERNATIVE, depth], slots[DEVICE, :depth]
    key[costs.REPEATS] = 0.0
    for slot in range(depth):
        key[costs.REPEATS] += picked[slot] == device and slots[ALTERNATIVE, slot] == alternative
    key[costs.RANK] = guide.ranks[device] / job.work.sizes[alternative]
    key[costs.SCATTER] = costs.scatter(guide, picked, device)
    key[costs.SIZE] = hardware.sizes[device]
    key[costs.SLACK] = costs.slack(hardware, free_devices, guide, nearby, device)
    if not len(job.forecast.needs):
        return 0
    digest, trial = costs.card_digest(hardware, free_devices, guide, device), 0
    while trial < trials and sheet.digests[trial] != digest:
        trial += 1
    if trial == trials:
        sheet.digests[trial] = digest
        sheet.results[trial] = costs.fragments_after(
            hardware,
            free_devices,
            job.wishes,
            job.forecast,
            sheet,
            min(depth, 1),
            alternative,
            device,
        )
    key[costs.FRAGMENTS] = sheet.results[trial] + job.wishes.excess[alternative, device]
    for slot in range(depth):
        key[costs.FRAGMENTS] += job.wishes.excess[slots[ALTERNATIVE, slot], picked[slot]]
    return max(trials, trial + 1)


@inlined
def _pick(job: Search, nearby: Ints, depth: int, left: int, anchor: int, is_choosy: bool) -> int:
    """Note the slot's device. `left` counts this slot and the request's later ones."""
    wishes, work, guide, slots = job.wishes, job.work, job.guide, job.work.slots
    request, alternative, fixed = (
        slots[REQUEST, depth],
        slots[ALTERNATIVE, depth],
        slots[FIXED, depth],
    )
    is_judged, is_admin = len(guide.criteria) > 0, wishes.is_admin[alternative]
    if is_judged and depth and len(job.forecast.needs):
        costs.survey(job.hardware, job.free_devices, job.forecast, job.sheet, nearby, 1)
    best, supply, trials, key = NONE, 0, zero(), work.keys[-1]
    for position in range(max(fixed, 0), len(nearby) if fixed == ANY else fixed + 1):
        device = nearby[position]
        if work.bans[request, position] or (is_admin and _is_in_claim(job, depth, device)):
            continue
        if wishes.verdicts[alternative, device] == FAULT:
            if not is_judged and (is_admin or not job.free_devices.owners[device]):
                if best == NONE:
                    work.notes[CULPRIT], work.notes[CULPRIT_ALTERNATIVE] = device, alternative
                    return SELECTOR_FAILED
                supply += left  # A later slot must get to meet it.
            continue
        if not is_available(job, alternative, device):
            continue
        if not _meets_constraints(job, depth, device):
            if fixed != ANY and not is_judged:
                work.notes[CULPRIT], work.notes[CULPRIT_ALTERNATIVE] = device, alternative
                return CONSTRAINT_BROKEN
            continue
        supply += left if fixed != ANY or job.hardware.is_shared[device] else 1
        if depth == 0 and anchor != ANY and not are_neighbours(job, anchor, device):
            continue
        if is_judged and (is_choosy or best == NONE):
            trials = _judge(job, nearby, depth, device, trials, key)
            if best == NONE or costs.is_better(key, work.keys[depth], guide):
                best = position
                for criterion in range(costs.CRITERION_COUNT):
                    work.keys[depth, criterion] = key[criterion]
        elif best == NONE:
            best = position
        if supply >= left and not is_choosy:
            break
    if best == NONE or supply < left:
        return NOT_FOUND
    slots[DEVICE, depth] = nearby[best]
    return FOUND


@inlined
def _shift(job: Search, slot: int, sign: int) -> None:
    alternative, device = job.work.slots[ALTERNATIVE, slot], job.work.slots[DEVICE, slot]
    devices.take(job.hardware, job.free_devices, job.wishes.takes, alternative, device, sign)


@inlined
def fill(job: Search, nearby: Ints, anchor: int, is_choosy: bool) -> int:
    """The first device must be a neighbour of `anchor`. The stock is left as it was.

    A device that led nowhere is banned for the request's later slots, so each set is tried once.
    Unless it is choosy, it tries a request's next alternative before other devices for the earlier
    requests. That is kube-scheduler's order, so it meets the same errors.
    """
    work, slots = job.work, job.work.slots
    depth, outcome, has_banned = zero(), FOUND, False
    work.notes[DEEPEST] = 0
    while depth < work.notes[SLOT_COUNT]:
        request, left = slots[REQUEST, depth], 1
        while depth + left < work.notes[SLOT_COUNT] and slots[REQUEST, depth + left] == request:
            left += 1
        work.notes[DEEPEST] = max(work.notes[DEEPEST], request)
        outcome = _pick(job, nearby, depth, left, anchor, is_choosy)
        if outcome == FOUND:
            _shift(job, depth, 1)
            depth += 1
            continue
        start, end = layout.bounds(job, request)
        is_first = depth == 0 or slots[REQUEST, depth - 1] != request
        may_switch = is_first and end > start + 1 and not is_choosy
        if outcome != NOT_FOUND or (depth == 0 and not may_switch):
            break
        if work.notes[BUDGET] <= 0:
            outcome = GAVE_UP
            break
        work.notes[BUDGET] -= 1
        for position in range(len(nearby)):
            work.bans[request, position] *= work.bans[request, position] != depth + 1
        if may_switch and layout.switch(job, request):
            continue
        if depth == 0:
            break
        depth, has_banned = depth - 1, True
        _shift(job, depth, -1)
        request, device = slots[REQUEST, depth], slots[DEVICE, depth]
        for position in range(len(nearby)):
            is_futile = nearby[position] == device or _are_twins(job, device, nearby[position])
            if is_futile and not work.bans[request, position]:
                work.bans[request, position] = depth + 1
    for slot in range(depth - 1, -1, -1):
        _shift(job, slot, -1)
    for request in range(len(work.bans) * has_banned):
        for position in range(len(nearby)):
            work.bans[request, position] = 0
    return outcome
