"""All that a search for devices reads and writes."""

from typing import NamedTuple

from lambdag.kernels.dra import tables as devices
from lambdag.kernels.dra.costs import Criteria, ScoreScratch
from lambdag.kernels.dra.fragments import Forecast
from lambdag.kernels.dra.tables import MATCH, DeviceTable, FreeDevices, RequestTable
from lambdag.kernels.jit import Floats, Ints, Mask, inlined

# What a search of one node comes to. The last three stop the pod on every node.
UNKNOWN, FOUND, NOT_FOUND, GAVE_UP, SELECTOR_FAILED, TOO_MANY, CONSTRAINT_BROKEN = range(7)
REQUEST, ALTERNATIVE, FIXED, DEVICE = range(4)  # The lines of `Work.slots`.
ANY, NONE = -1, -2  # For a position among the node's devices.
BUDGET, DEEPEST, CULPRIT, CULPRIT_ALTERNATIVE, SLOT_COUNT, BEST_COUNT = range(6)  # In `Work.notes`.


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
    hardware: DeviceTable
    free_devices: FreeDevices
    wishes: RequestTable
    work: Scratch
    guide: Criteria
    forecast: Forecast
    sheet: ScoreScratch


@inlined
def is_available(job: Search, alternative: int, device: int) -> bool:
    hardware, free_devices, wishes = job.hardware, job.free_devices, job.wishes
    return bool(
        wishes.verdicts[alternative, device] == MATCH
        and (wishes.is_admin[alternative] or not free_devices.owners[device])
        and devices.has_room(hardware, free_devices, wishes.takes, alternative, device)
        and devices.has_counters(hardware, free_devices, device)
    )


@inlined
def are_neighbours(job: Search, first: int, second: int) -> bool:
    """In every locality attribute, and in every attribute that must match."""
    groups, wishes, is_same = job.guide.groups, job.wishes, True
    for attribute in range(len(groups)):
        is_same &= groups[attribute, first] == groups[attribute, second]
    for constraint in range(len(wishes.is_distinct)):
        is_equal = wishes.codes[constraint, first] == wishes.codes[constraint, second]
        is_same &= is_equal or wishes.is_distinct[constraint]
    return bool(is_same)
