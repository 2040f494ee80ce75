"""All that a search for devices reads and writes."""

from typing import NamedTuple

from lambdag.kernels.dra import tables as devices
from lambdag.kernels.dra.costs import Criteria, ScoreScratch
from lambdag.kernels.dra.fragments import Forecast
from lambdag.kernels.dra.tables import MATCH, DeviceTable, FreeDevices, RequestTable
from lambdag.kernels.jit import Floats, Ints, Mask, inlined

# What a search of one node comes to. The last three stop the pod on every node.
UNKNOWN, FOUND, NOT_FOUND, GAVE_UP, SELECTOR_FAILED, TOO_MANY, CONSTRAINT_BROKEN = range(7)
REQUEST, ALTERNATIVE, FIXED, DEVICE = range(4)  # The lines of `Scratch.slots`.
ANY, NONE = -1, -2  # For a position among the node's devices.
BUDGET, DEEPEST, CULPRIT, CULPRIT_ALTERNATIVE, SLOT_COUNT, BEST_COUNT = range(6)  # In `notes`.


class Scratch(NamedTuple):
    """Working memory for searching one node."""

    nearby: Ints
    slots: Ints  # [line, slot]
    best_slots: Ints
    keys: Floats  # [slot, criterion]; the last three lines are spare.
    bans: Ints  # [request, position]: 1 + the slot at which the device led nowhere.
    chosen: Ints  # By request: its alternative.
    sizes: Ints  # By alternative: its slots on this node.
    is_viable: Mask
    is_member: Mask  # [alternative, position], for one that asks for all devices.
    notes: Ints


class Search(NamedTuple):
    """The arguments that every step of a search shares."""

    table: DeviceTable
    free: FreeDevices
    requests: RequestTable
    scratch: Scratch
    criteria: Criteria
    forecast: Forecast
    scoring: ScoreScratch


@inlined
def is_available(search: Search, alternative: int, device: int) -> bool:
    table, free, requests = search.table, search.free, search.requests
    return bool(
        requests.matches[alternative, device] == MATCH
        and (requests.is_admin[alternative] or not free.owners[device])
        and devices.has_room(table, free, requests.takes, alternative, device)
        and devices.has_counters(table, free, device)
    )


@inlined
def are_neighbours(search: Search, first: int, second: int) -> bool:
    """Whether two devices agree in every locality attribute, and in all that must match."""
    groups, requests, is_same = search.criteria.groups, search.requests, True
    for attribute in range(len(groups)):
        is_same &= groups[attribute, first] == groups[attribute, second]
    for constraint in range(len(requests.is_distinct)):
        is_equal = requests.codes[constraint, first] == requests.codes[constraint, second]
        is_same &= is_equal or requests.is_distinct[constraint]
    return bool(is_same)
