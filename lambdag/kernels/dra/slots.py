"""Which alternatives are being tried, and the slots that they need filled with a device."""

from lambdag.kernels.dra import tables as devices
from lambdag.kernels.dra.state import (
    ALTERNATIVE,
    ANY,
    CULPRIT,
    CULPRIT_ALTERNATIVE,
    FIXED,
    FOUND,
    NONE,
    NOT_FOUND,
    REQUEST,
    SELECTOR_FAILED,
    SLOT_COUNT,
    TOO_MANY,
    Search,
    is_available,
)
from lambdag.kernels.dra.tables import BARRED, EVERY, FAULT, MATCH
from lambdag.kernels.jit import Ints, inlined

MAX_RESULTS = 32  # Per claim.


@inlined
def _is_one_of_all(job: Search, alternative: int, device: int) -> bool:
    """As in kube-scheduler, "all" leaves out a shared device that has too little room."""
    verdict = job.wishes.verdicts[alternative, device]
    has_room = devices.has_room(
        job.hardware, job.free_devices, job.wishes.takes, alternative, device
    )
    return bool(has_room and (verdict == MATCH or verdict == BARRED))  # noqa: SIM109


@inlined
def size_up(job: Search, nearby: Ints, is_unsettled: bool) -> int:
    """Note each alternative's slots, and rule out those that cannot work even alone."""
    wishes, work = job.wishes, job.work
    is_judged, may_fail = len(job.guide.criteria) > 0, False
    for alternative in range(len(wishes.counts)):
        size, supply = wishes.counts[alternative], 0
        is_every = size == EVERY
        may_fail |= is_every and len(wishes.is_distinct) > 0
        for position in range(len(nearby) * (is_every or len(wishes.counts) > 1)):
            device = nearby[position]
            if wishes.verdicts[alternative, device] == FAULT and not is_judged:
                may_fail = True
                if is_every:
                    work.notes[CULPRIT] = device
                    work.notes[CULPRIT_ALTERNATIVE] = alternative
                    return SELECTOR_FAILED
            is_member = is_every and not is_unsettled and _is_one_of_all(job, alternative, device)
            work.is_member[alternative, position] = is_member
            size += is_member
            if is_available(job, alternative, device):
                supply += MAX_RESULTS if job.hardware.is_shared[device] else 1
        work.sizes[alternative] = size
        work.is_viable[alternative] = len(wishes.counts) == 1 or 0 < size <= supply
    outcome, least = FOUND, 0
    for request in range(len(wishes.claims)):
        smallest, has_viable = MAX_RESULTS + 1, False
        for alternative in range(*bounds(job, request)):
            # A shortcut must not skip an error that kube-scheduler would meet.
            work.is_viable[alternative] |= may_fail
            has_viable |= work.is_viable[alternative]
            smallest = min(smallest, work.sizes[alternative])
        least = smallest + least * _continues_claim(job, request)
        if least > MAX_RESULTS:
            work.notes[CULPRIT_ALTERNATIVE] = wishes.alternative_starts[request]
            return TOO_MANY
        outcome = outcome if has_viable else NOT_FOUND
    return outcome


@inlined
def bounds(job: Search, request: int) -> tuple[int, int]:
    return job.wishes.alternative_starts[request], job.wishes.alternative_starts[request + 1]


@inlined
def _continues_claim(job: Search, request: int) -> bool:
    return bool(request > 0 and job.wishes.claims[request - 1] == job.wishes.claims[request])


@inlined
def _next_viable(job: Search, alternative: int, end: int) -> int:
    while alternative < end and not job.work.is_viable[alternative]:
        alternative += 1
    return alternative


@inlined
def advance(job: Search, request: int) -> bool:
    """To the next alternatives that differ at this request or an earlier one, if there are any."""
    chosen = job.work.chosen
    while request >= 0:
        end = bounds(job, request)[1]
        chosen[request] = _next_viable(job, chosen[request] + 1, end)
        if chosen[request] < end:
            restart_from(job, request + 1)
            return True
        request -= 1
    return False


@inlined
def restart_from(job: Search, first: int) -> None:
    for request in range(first, len(job.work.chosen)):
        job.work.chosen[request] = _next_viable(job, *bounds(job, request))


@inlined
def lay_out(job: Search) -> None:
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
                while not work.is_member[alternative, position]:
                    position += 1
            slots[REQUEST, count], slots[ALTERNATIVE, count] = request, alternative
            slots[FIXED, count] = NONE if is_hopeless else position
            count += 1
        if is_hopeless:
            break
    work.notes[SLOT_COUNT] = count


@inlined
def switch(job: Search, request: int) -> bool:
    """To the request's next alternative. False if it has none, and is back at its first."""
    end = bounds(job, request)[1]
    job.work.chosen[request] = _next_viable(job, job.work.chosen[request] + 1, end)
    has_next = job.work.chosen[request] < end
    restart_from(job, request + has_next)
    lay_out(job)
    return bool(has_next)
