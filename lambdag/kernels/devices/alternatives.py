"""Tries a pod's alternatives on one node, in order, and keeps the best set of devices."""

from lambdag.kernels.devices import filling, merits
from lambdag.kernels.devices import hardware as devices
from lambdag.kernels.devices.filling import (
    ALTERNATIVE,
    ANY,
    BUDGET,
    DEVICE,
    FIXED,
    FOUND,
    NONE,
    NOT_FOUND,
    REQUEST,
    Job,
)
from lambdag.kernels.devices.hardware import BARRED, EVERY, FAULT, MATCH
from lambdag.kernels.jit import Ints, inlined

MAX_RESULTS = 32  # Per claim.
_MAX_ALTERNATIVES = 8


@inlined
def _is_one_of_all(job: Job, alternative: int, device: int) -> bool:
    """As in kube-scheduler, "all" leaves out a shared device that has too little room."""
    verdict = job.wishes.verdicts[alternative, device]
    has_room = devices.has_room(job.hardware, job.stock, job.wishes.takes, alternative, device)
    return bool(has_room and (verdict == MATCH or verdict == BARRED))  # noqa: SIM109


@inlined
def _size_up(job: Job, nearby: Ints, is_unsettled: bool) -> int:
    """Note each alternative's slots, and rule out those that cannot work even alone."""
    wishes, work = job.wishes, job.work
    is_judged, may_fail = len(job.guide.criteria) > 0, False
    for alternative in range(len(wishes.counts)):
        size, supply = wishes.counts[alternative], 0
        is_every = size == EVERY
        may_fail |= is_every and len(wishes.is_distinct) > 0
        for device in nearby[: len(nearby) * (is_every or len(wishes.counts) > 1)]:
            if wishes.verdicts[alternative, device] == FAULT and not is_judged:
                may_fail = True
                if is_every:
                    work.notes[filling.CULPRIT] = device
                    work.notes[filling.CULPRIT_ALTERNATIVE] = alternative
                    return filling.SELECTOR_FAILED
            size += is_every and not is_unsettled and _is_one_of_all(job, alternative, device)
            if filling.is_available(job, alternative, device):
                supply += MAX_RESULTS if job.hardware.is_shared[device] else 1
        work.sizes[alternative] = size
        work.is_viable[alternative] = len(wishes.counts) == 1 or 0 < size <= supply
    outcome, least = FOUND, 0
    for request in range(len(wishes.claims)):
        smallest, has_viable = MAX_RESULTS + 1, False
        for alternative in range(*_bounds(job, request)):
            # A shortcut must not skip an error that kube-scheduler would meet.
            work.is_viable[alternative] |= may_fail
            has_viable |= work.is_viable[alternative]
            smallest = min(smallest, work.sizes[alternative])
        least = smallest + least * _continues_claim(job, request)
        if least > MAX_RESULTS:
            work.notes[filling.CULPRIT_ALTERNATIVE] = wishes.alternative_starts[request]
            return filling.TOO_MANY
        outcome = outcome if has_viable else NOT_FOUND
    return outcome


@inlined
def _bounds(job: Job, request: int) -> tuple[int, int]:
    return job.wishes.alternative_starts[request], job.wishes.alternative_starts[request + 1]


@inlined
def _continues_claim(job: Job, request: int) -> bool:
    return bool(request > 0 and job.wishes.claims[request - 1] == job.wishes.claims[request])


@inlined
def _next_viable(job: Job, alternative: int, end: int) -> int:
    while alternative < end and not job.work.is_viable[alternative]:
        alternative += 1
    return alternative


@inlined
def _advance(job: Job, request: int) -> bool:
    """To the next alternatives that differ at this request or an earlier one, if there are any."""
    chosen = job.work.chosen
    while request >= 0:
        end = _bounds(job, request)[1]
        chosen[request] = _next_viable(job, chosen[request] + 1, end)
        if chosen[request] < end:
            _restart_from(job, request + 1)
            return True
        request -= 1
    return False


@inlined
def _restart_from(job: Job, first: int) -> None:
    for request in range(first, len(job.work.chosen)):
        job.work.chosen[request] = _next_viable(job, *_bounds(job, request))


@inlined
def _lay_out(job: Job, nearby: Ints) -> int:
    """The slots of the chosen alternatives. They end early, at one that nothing can fill."""
    work, slots, count, in_claim = job.work, job.work.slots, 0, 0
    for request in range(len(work.chosen)):
        alternative, position = work.chosen[request], ANY
        size = work.sizes[alternative]
        in_claim = size + in_claim * _continues_claim(job, request)
        is_hopeless = size == 0 or in_claim > MAX_RESULTS
        for _ in range(1 if is_hopeless else size):
            if job.wishes.counts[alternative] == EVERY and not is_hopeless:
                position += 1
                while not _is_one_of_all(job, alternative, nearby[position]):
                    position += 1
            slots[REQUEST, count], slots[ALTERNATIVE, count] = request, alternative
            slots[FIXED, count] = NONE if is_hopeless else position
            count += 1
        if is_hopeless:
            break
    return count


@inlined
def _keep_if_better(job: Job, slot_count: int, is_first: bool, is_other_choice: bool) -> None:
    work, guide = job.work, job.guide
    total, best = work.keys[-2], work.keys[-3]
    for criterion in range(merits.CRITERIA):
        total[criterion] = 0.0
        for slot in range(slot_count):
            total[criterion] += work.keys[slot, criterion]
    total[merits.FRAGMENTS] = work.keys[slot_count - 1, merits.FRAGMENTS]
    weight = 1.0
    for request in range(len(work.chosen)):
        start, end = _bounds(job, request)
        total[merits.CHOICE] += weight * (work.chosen[request] - start)
        weight /= _MAX_ALTERNATIVES if end > start + 1 else 1
    if is_other_choice:
        is_kept = total[merits.RANK] < best[merits.RANK] - guide.tolerances[merits.RANK]
    else:
        is_kept = is_first or merits.is_better(total, best, guide)
    if is_kept:
        for criterion in range(merits.CRITERIA):
            best[criterion] = total[criterion]
        for slot in range(slot_count):
            work.best_slots[ALTERNATIVE, slot] = work.slots[ALTERNATIVE, slot]
            work.best_slots[DEVICE, slot] = work.slots[DEVICE, slot]
        work.notes[filling.BEST_COUNT] = slot_count


@inlined
def _is_best_choice(job: Job, slot_count: int) -> bool:
    """Whether the best set so far is for the alternatives that are being tried."""
    work = job.work
    is_same = work.notes[filling.BEST_COUNT] == slot_count
    for slot in range(slot_count):
        is_same &= work.best_slots[ALTERNATIVE, slot] == work.slots[ALTERNATIVE, slot]
    return bool(is_same)


@inlined
def _opens_group(job: Job, nearby: Ints, position: int) -> bool:
    """Whether it is the first device of its locality group that the first slot could take."""
    alternative, device = job.work.slots[ALTERNATIVE, 0], nearby[position]
    for other in nearby[: position + 1]:
        if merits.are_neighbours(job.guide, other, device):  # noqa: SIM102
            if filling.is_available(job, alternative, other):
                return bool(other == device)
    return False


@inlined
def solve(job: Job, nearby: Ints, is_unsettled: bool, is_choosy: bool) -> int:
    """The result is in `best_slots`, and its merits in the third spare key."""
    work = job.work
    outcome = _size_up(job, nearby, is_unsettled)
    if outcome != FOUND:
        return outcome
    _restart_from(job, 0)
    has_found = False
    while True:
        slot_count, failed_at = _lay_out(job, nearby), len(work.chosen) - 1
        is_anchored = is_choosy and slot_count > 1 and len(job.guide.groups) > 0
        # First freely. Then from each group, since the first device decides where the rest go.
        for position in range(-1, len(nearby) * is_anchored):
            if position >= 0 and not _opens_group(job, nearby, position):
                continue
            anchor = ANY if position < 0 else nearby[position]
            outcome = filling.fill(job, nearby, slot_count, anchor, is_choosy)
            if outcome == FOUND:
                is_other = has_found and not _is_best_choice(job, slot_count)
                _keep_if_better(job, slot_count, not has_found, is_other)
                has_found = True
            elif outcome != NOT_FOUND:
                return FOUND if has_found else outcome
            elif position < 0:
                failed_at = work.notes[filling.DEEPEST]
                break
        if (has_found and not (is_choosy and job.guide.rank_decides)) or not _advance(
            job, failed_at
        ):
            return FOUND if has_found else NOT_FOUND
        if work.notes[BUDGET] <= 0:
            return FOUND if has_found else filling.GAVE_UP
        work.notes[BUDGET] -= 1
