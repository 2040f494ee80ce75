"""All that a search for devices reads and writes."""

from typing import NamedTuple

from lambdag.kernels.dra import tables as devices
from lambdag.kernels.dra.costs import Guide, Sheet
from lambdag.kernels.dra.fragments import Forecast
from lambdag.kernels.dra.tables import MATCH, Hardware, Stock, Wishes
from lambdag.kernels.jit import Floats, Ints, Mask, inlined

# What a search of one node comes to. The last three stop the pod on every node.
UNKNOWN, FOUND, NOT_FOUND, GAVE_UP, SELECTOR_FAILED, TOO_MANY, CONSTRAINT_BROKEN = range(7)
REQUEST, ALTERNATIVE, FIXED, DEVICE = range(4)  # The lines of `Work.slots`.
ANY, NONE = -1, -2  # For a position among the node's devices.
BUDGET, DEEPEST, CULPRIT, CULPRIT_ALTERNATIVE, SLOT_COUNT, BEST_COUNT = range(6)  # In `Work.notes`.


class Work(NamedTuple):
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


class Job(NamedTuple):
    hardware: Hardware
    stock: Stock
    wishes: Wishes
    work: Work
    guide: Guide
    forecast: Forecast
    sheet: Sheet


@inlined
def is_available(job: Job, alternative: int, device: int) -> bool:
    hardware, stock, wishes = job.hardware, job.stock, job.wishes
    return bool(
        wishes.verdicts[alternative, device] == MATCH
        and (wishes.is_admin[alternative] or not stock.owners[device])
        and devices.has_room(hardware, stock, wishes.takes, alternative, device)
        and devices.has_counters(hardware, stock, device)
    )


@inlined
def are_neighbours(job: Job, first: int, second: int) -> bool:
    """In every locality attribute, and in every attribute that must match."""
    groups, wishes, is_same = job.guide.groups, job.wishes, True
    for attribute in range(len(groups)):
        is_same &= groups[attribute, first] == groups[attribute, second]
    for constraint in range(len(wishes.is_distinct)):
        is_equal = wishes.codes[constraint, first] == wishes.codes[constraint, second]
        is_same &= is_equal or wishes.is_distinct[constraint]
    return bool(is_same)
