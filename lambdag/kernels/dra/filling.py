"""Backtracking on one node: a device for every slot."""

from lambdag.kernels.dra import costs, value_sets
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
from lambdag.kernels.dra.tables import FAULT
from lambdag.kernels.dra.value_sets import LACKING
from lambdag.kernels.jit import Floats, Ints, inlined, zero


@inlined
def _is_in_claim(search: Search, depth: int, device: int) -> bool:
    slots, claims = search.scratch.slots, search.requests.claims
    for slot in range(depth * (not search.table.is_shared[device])):
        is_same_claim = claims[slots[REQUEST, slot]] == claims[slots[REQUEST, depth]]
        if is_same_claim and slots[DEVICE, slot] == device:
            return True
    return False


@inlined
def _sets_meet_constraints(search: Search, depth: int, device: int) -> bool:
    """To match, one value must be in all the earlier sets. To be distinct, each must be in none."""
    requests, slots, lists = search.requests, search.scratch.slots, search.requests.lists
    for constraint in range(len(requests.is_distinct)):
        if not requests.binds[slots[ALTERNATIVE, depth], constraint]:
            continue
        code, is_distinct = requests.codes[constraint, device], requests.is_distinct[constraint]
        suits = False
        for position in range(value_sets.size(lists, code)):
            value, suits = value_sets.item(lists, code, position), True
            for slot in range(depth):
                if requests.binds[slots[ALTERNATIVE, slot], constraint]:
                    earlier = requests.codes[constraint, slots[DEVICE, slot]]
                    suits &= value_sets.holds(lists, earlier, value) != is_distinct
            if suits != is_distinct:
                break
        if not suits:
            return False
    return True


@inlined
def _meets_constraints(search: Search, depth: int, device: int) -> bool:
    requests, slots = search.requests, search.scratch.slots
    if len(requests.lists):  # Apart, since sets would slow the search for single values.
        return _sets_meet_constraints(search, depth, device)
    for constraint in range(len(requests.is_distinct)):
        if not requests.binds[slots[ALTERNATIVE, depth], constraint]:
            continue
        code = requests.codes[constraint, device]
        if code == LACKING:
            return False
        for slot in range(depth):
            is_same = requests.codes[constraint, slots[DEVICE, slot]] == code
            is_bound = requests.binds[slots[ALTERNATIVE, slot], constraint]
            if is_bound and is_same == requests.is_distinct[constraint]:
                return False
    return True


@inlined
def _are_interchangeable(search: Search, first: int, second: int) -> bool:
    """Whether a search that fails with one must fail with the other."""
    table, free, requests = search.table, search.free, search.requests
    if devices.is_partition(table, first) or devices.is_partition(table, second):
        return False
    is_same = table.types[first] == table.types[second]
    is_same &= not (free.users[first] or free.users[second])
    for alternative in range(len(requests.counts)):
        is_same &= requests.matches[alternative, first] == requests.matches[alternative, second]
    for constraint in range(len(requests.is_distinct)):
        is_same &= requests.codes[constraint, first] == requests.codes[constraint, second]
    return bool(is_same)


@inlined
def _put_costs(
    search: Search, nearby: Ints, depth: int, device: int, trials: int, key: Floats
) -> int:
    """Fill in the device's key. Returns how many trials the scratch now remembers."""
    table, free, criteria, scoring = search.table, search.free, search.criteria, search.scoring
    slots = search.scratch.slots
    alternative, picked = slots[ALTERNATIVE, depth], slots[DEVICE, :depth]
    key[costs.REPEATS] = 0.0
    for slot in range(depth):
        key[costs.REPEATS] += picked[slot] == device and slots[ALTERNATIVE, slot] == alternative
    key[costs.RANK] = criteria.ranks[device] / search.scratch.sizes[alternative]
    key[costs.SCATTER] = costs.scatter(criteria, picked, device)
    key[costs.SIZE] = table.sizes[device]
    key[costs.SLACK] = costs.slack(table, free, criteria, nearby, device)
    if not len(search.forecast.needs):
        return 0
    digest, trial = costs.card_digest(table, free, criteria, device), 0
    while trial < trials and scoring.digests[trial] != digest:
        trial += 1
    if trial == trials:
        scoring.digests[trial] = digest
        scoring.results[trial] = costs.fragments_after(
            table,
            free,
            search.requests,
            search.forecast,
            scoring,
            min(depth, 1),
            alternative,
            device,
        )
    key[costs.FRAGMENTS] = scoring.results[trial] + search.requests.excess[alternative, device]
    for slot in range(depth):
        key[costs.FRAGMENTS] += search.requests.excess[slots[ALTERNATIVE, slot], picked[slot]]
    return max(trials, trial + 1)


@inlined
def _pick(search: Search, nearby: Ints, depth: int, left: int, anchor: int, is_choosy: bool) -> int:
    """Note the slot's device. `left` counts this slot and the request's later ones."""
    requests, scratch, criteria = search.requests, search.scratch, search.criteria
    slots, fixed = scratch.slots, scratch.slots[FIXED, depth]
    request, alternative = slots[REQUEST, depth], slots[ALTERNATIVE, depth]
    is_scored, is_admin = len(criteria.order) > 0, requests.is_admin[alternative]
    if is_scored and depth and len(search.forecast.needs):
        costs.survey(search.table, search.free, search.forecast, search.scoring, nearby, 1)
    best, supply, trials, key = NONE, 0, zero(), scratch.keys[-1]
    for position in range(max(fixed, 0), len(nearby) if fixed == ANY else fixed + 1):
        device = nearby[position]
        if scratch.bans[request, position] or (is_admin and _is_in_claim(search, depth, device)):
            continue
        if requests.matches[alternative, device] == FAULT:
            if not is_scored and (is_admin or not search.free.owners[device]):
                if best == NONE:
                    scratch.notes[CULPRIT], scratch.notes[CULPRIT_ALTERNATIVE] = device, alternative
                    return SELECTOR_FAILED
                supply += left  # A later slot must get to meet it.
            continue
        if not is_available(search, alternative, device):
            continue
        if not _meets_constraints(search, depth, device):
            if fixed != ANY and not is_scored:
                scratch.notes[CULPRIT], scratch.notes[CULPRIT_ALTERNATIVE] = device, alternative
                return CONSTRAINT_BROKEN
            continue
        supply += left if fixed != ANY or search.table.is_shared[device] else 1
        if depth == 0 and anchor != ANY and not are_neighbours(search, anchor, device):
            continue
        if is_scored and (is_choosy or best == NONE):
            trials = _put_costs(search, nearby, depth, device, trials, key)
            if best == NONE or costs.is_better(key, scratch.keys[depth], criteria):
                best = position
                for criterion in range(costs.CRITERION_COUNT):
                    scratch.keys[depth, criterion] = key[criterion]
        elif best == NONE:
            best = position
        if supply >= left and not is_choosy:
            break
    if best == NONE or supply < left:
        return NOT_FOUND
    slots[DEVICE, depth] = nearby[best]
    return FOUND


@inlined
def _shift(search: Search, slot: int, sign: int) -> None:
    slots = search.scratch.slots
    alternative, device = slots[ALTERNATIVE, slot], slots[DEVICE, slot]
    devices.take(search.table, search.free, search.requests.takes, alternative, device, sign)


@inlined
def fill(search: Search, nearby: Ints, anchor: int, is_choosy: bool) -> int:
    """Fill every slot, the first with a neighbour of `anchor`. `search.free` is left as it was.

    A device that led nowhere is banned for the request's later slots, so each set is tried once.
    Unless it is choosy, it tries a request's next alternative before other devices for the earlier
    requests. That is kube-scheduler's order, so it meets the same errors.
    """
    scratch, slots = search.scratch, search.scratch.slots
    depth, outcome, has_banned = zero(), FOUND, False
    scratch.notes[DEEPEST] = 0
    while depth < scratch.notes[SLOT_COUNT]:
        request, left = slots[REQUEST, depth], 1
        while depth + left < scratch.notes[SLOT_COUNT] and slots[REQUEST, depth + left] == request:
            left += 1
        scratch.notes[DEEPEST] = max(scratch.notes[DEEPEST], request)
        outcome = _pick(search, nearby, depth, left, anchor, is_choosy)
        if outcome == FOUND:
            _shift(search, depth, 1)
            depth += 1
            continue
        start, end = layout.bounds(search, request)
        is_first = depth == 0 or slots[REQUEST, depth - 1] != request
        may_switch = is_first and end > start + 1 and not is_choosy
        if outcome != NOT_FOUND or (depth == 0 and not may_switch):
            break
        if scratch.notes[BUDGET] <= 0:
            outcome = GAVE_UP
            break
        scratch.notes[BUDGET] -= 1
        for position in range(len(nearby)):
            scratch.bans[request, position] *= scratch.bans[request, position] != depth + 1
        if may_switch and layout.switch(search, request):
            continue
        if depth == 0:
            break
        depth, has_banned = depth - 1, True
        _shift(search, depth, -1)
        request, device = slots[REQUEST, depth], slots[DEVICE, depth]
        for position in range(len(nearby)):
            other = nearby[position]
            is_futile = other == device or _are_interchangeable(search, device, other)
            if is_futile and not scratch.bans[request, position]:
                scratch.bans[request, position] = depth + 1
    for slot in range(depth - 1, -1, -1):
        _shift(search, slot, -1)
    for request in range(len(scratch.bans) * has_banned):
        for position in range(len(nearby)):
            scratch.bans[request, position] = 0
    return outcome
