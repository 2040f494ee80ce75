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
def _is_one_of_all(search: Search, alternative: int, device: int) -> bool:
    """As in kube-scheduler, "all" leaves out a shared device that has too little room."""
    code = search.requests.matches[alternative, device]
    has_room = devices.has_room(
        search.table, search.free, search.requests.takes, alternative, device
    )
    return bool(has_room and (code == MATCH or code == BARRED))  # noqa: SIM109


@inlined
def size_up(search: Search, nearby: Ints, is_unsettled: bool) -> int:
    """Note each alternative's slots, and exclude those that cannot work even alone."""
    requests, scratch = search.requests, search.scratch
    is_scored, may_fail = len(search.criteria.order) > 0, False
    for alternative in range(len(requests.counts)):
        size, supply = requests.counts[alternative], 0
        is_every = size == EVERY
        may_fail |= is_every and len(requests.is_distinct) > 0
        for position in range(len(nearby) * (is_every or len(requests.counts) > 1)):
            device = nearby[position]
            if requests.matches[alternative, device] == FAULT and not is_scored:
                may_fail = True
                if is_every:
                    scratch.notes[CULPRIT] = device
                    scratch.notes[CULPRIT_ALTERNATIVE] = alternative
                    return SELECTOR_FAILED
            is_member = (
                is_every and not is_unsettled and _is_one_of_all(search, alternative, device)
            )
            scratch.is_member[alternative, position] = is_member
            size += is_member
            if is_available(search, alternative, device):
                supply += MAX_RESULTS if search.table.is_shared[device] else 1
        scratch.sizes[alternative] = size
        scratch.is_viable[alternative] = len(requests.counts) == 1 or 0 < size <= supply
    outcome, least = FOUND, 0
    for request in range(len(requests.claims)):
        smallest, has_viable = MAX_RESULTS + 1, False
        for alternative in range(*bounds(search, request)):
            # A shortcut must not skip an error that kube-scheduler would meet.
            scratch.is_viable[alternative] |= may_fail
            has_viable |= scratch.is_viable[alternative]
            smallest = min(smallest, scratch.sizes[alternative])
        least = smallest + least * _continues_claim(search, request)
        if least > MAX_RESULTS:
            scratch.notes[CULPRIT_ALTERNATIVE] = requests.alternative_starts[request]
            return TOO_MANY
        outcome = outcome if has_viable else NOT_FOUND
    return outcome


@inlined
def bounds(search: Search, request: int) -> tuple[int, int]:
    return search.requests.alternative_starts[request], search.requests.alternative_starts[
        request + 1
    ]


@inlined
def _continues_claim(search: Search, request: int) -> bool:
    return bool(
        request > 0 and search.requests.claims[request - 1] == search.requests.claims[request]
    )


@inlined
def _next_viable(search: Search, alternative: int, end: int) -> int:
    while alternative < end and not search.scratch.is_viable[alternative]:
        alternative += 1
    return alternative


@inlined
def advance(search: Search, request: int) -> bool:
    """Go to the next alternatives that differ at this request or an earlier one, if any."""
    chosen = search.scratch.chosen
    while request >= 0:
        end = bounds(search, request)[1]
        chosen[request] = _next_viable(search, chosen[request] + 1, end)
        if chosen[request] < end:
            restart_from(search, request + 1)
            return True
        request -= 1
    return False


@inlined
def restart_from(search: Search, first: int) -> None:
    for request in range(first, len(search.scratch.chosen)):
        search.scratch.chosen[request] = _next_viable(search, *bounds(search, request))


@inlined
def lay_out(search: Search) -> None:
    """Write the chosen alternatives' slots. They end early, at one that nothing can fill."""
    scratch, slots, count, in_claim = search.scratch, search.scratch.slots, 0, 0
    for request in range(len(scratch.chosen)):
        alternative, position = scratch.chosen[request], ANY
        size = scratch.sizes[alternative]
        in_claim = size + in_claim * _continues_claim(search, request)
        is_hopeless = size == 0 or in_claim > MAX_RESULTS
        for _ in range(1 if is_hopeless else size):
            if search.requests.counts[alternative] == EVERY and not is_hopeless:
                position += 1
                while not scratch.is_member[alternative, position]:
                    position += 1
            slots[REQUEST, count], slots[ALTERNATIVE, count] = request, alternative
            slots[FIXED, count] = NONE if is_hopeless else position
            count += 1
        if is_hopeless:
            break
    scratch.notes[SLOT_COUNT] = count


@inlined
def switch(search: Search, request: int) -> bool:
    """Go to the request's next alternative. False if it has none, and is back at its first."""
    end = bounds(search, request)[1]
    search.scratch.chosen[request] = _next_viable(search, search.scratch.chosen[request] + 1, end)
    has_next = search.scratch.chosen[request] < end
    restart_from(search, request + has_next)
    lay_out(search)
    return bool(has_next)
