"""The search over many nodes."""

from typing import NamedTuple

from lambdag.kernels.dra import alternatives, costs, filling, fragments
from lambdag.kernels.dra import slots as layout
from lambdag.kernels.dra import state as jobs
from lambdag.kernels.dra import tables as devices
from lambdag.kernels.dra.state import BUDGET, FOUND, GAVE_UP, Search
from lambdag.kernels.dra.tables import MATCH, DeviceTable, FreeDevices, RequestTable
from lambdag.kernels.jit import Floats, Ints, Mask, calling, inlined, inlined_kernel, kernel

# Steps back. A node gets the first number until the second is spent, and from then on the third.
STEPS_PER_NODE = 10_000
STEPS_PER_SEARCH = 200_000
LEAST_STEPS = 20
_STEPS_TO_CHOOSE = 200  # Past these, a node is judged by the first devices that fit.


class Nodes(NamedTuple):
    allocatable: Ints
    used: Ints
    columns: Ints  # The forecast's resources.
    amounts: Ints  # What the pod takes of them.
    is_unsettled: Mask  # It reaches a pool that is skipped, so "all" has no meaning there.


@inlined
def _digest(job: Search, nodes: Nodes, nearby: Ints, row: int) -> int:
    """Equal for nodes that would be judged alike. Only scores rest on it."""
    wishes, digest = job.wishes, devices.mix(1, nodes.is_unsettled[row])
    if len(job.forecast.needs):
        digest = devices.mix(digest, job.forecast.reach_kinds[row])
        for column in nodes.columns:
            digest = devices.mix(digest, nodes.allocatable[column, row] - nodes.used[column, row])
    for device in nearby:
        digest = devices.mix(digest, job.guide.kinds[device])
        digest = devices.mix_state(digest, job.hardware, job.free_devices, device)
        for alternative in range(len(wishes.counts)):
            digest = devices.mix(digest, wishes.verdicts[alternative, device])
        for constraint in range(len(wishes.is_distinct)):
            digest = devices.mix(digest, wishes.codes[constraint, device])
        for attribute in range(len(job.guide.groups)):
            digest = devices.mix(digest, job.guide.groups[attribute, device])
    return digest


@inlined
def _first_with(table: Ints, digest: int, index: int) -> int:
    """The first index that was noted with this digest."""
    last = table.shape[1] - 1
    for step in range(last):
        at = (digest + step) & last
        if not table[1, at]:
            table[0, at], table[1, at] = digest, index + 1
        if table[0, at] == digest:
            return int(table[1, at] - 1)
    return index


@inlined
def _take_stock(job: Search, nodes: Nodes, nearby: Ints, row: int) -> bool:
    """Survey the node, and see what its other resources hold with and without the pod.

    False if the pod can make no difference there.
    """
    sheet = job.sheet
    costs.survey(job.hardware, job.free_devices, job.forecast, sheet, nearby, 0)
    is_at_stake = len(job.wishes.claims) > 0
    for need in range(len(job.forecast.counts)):
        is_at_stake |= sheet.surveys[0, fragments.PLACES, need] >= job.forecast.counts[need]
    for with_pod in range(2 * is_at_stake):
        for index in range(len(nodes.columns)):
            column = nodes.columns[index]
            free = max(nodes.allocatable[column, row] - nodes.used[column, row], 0)
            sheet.room[index] = max(free - with_pod * nodes.amounts[index], 0)
        fragments.count_pods(job.forecast, row, sheet.room, sheet.pods[with_pod])
    return is_at_stake


@inlined_kernel
@calling(alternatives, filling, layout, jobs, fragments, costs, devices)
def search(
    job: Search, nodes: Nodes, rows: Ints, table: Ints, outcomes: Ints, found: Floats
) -> None:
    """Write each row's outcome and, if the guide has criteria, the merits of its best devices.

    `table` is zeros, [2, a power of two above the rows]. `job.work` keeps the last row's result.
    """
    work, spare = job.work, STEPS_PER_SEARCH
    is_judged, is_forecast = len(job.guide.criteria) > 0, len(job.forecast.needs) > 0
    for index in range(len(rows)):
        row = rows[index]
        nearby = work.nearby[: devices.gather(job.hardware, row, work.nearby)]
        if is_judged:
            twin = _first_with(table, _digest(job, nodes, nearby, row), index)
            if twin != index:
                outcomes[index] = outcomes[twin]
                for criterion in range(costs.CRITERION_COUNT):
                    found[index, criterion] = found[twin, criterion]
                continue
            if is_forecast and not _take_stock(job, nodes, nearby, row):
                outcomes[index] = FOUND
                continue

        outcome = FOUND
        for attempt in range(0 if is_judged else 1, 2 if len(job.wishes.claims) else 0):
            steps = min(max(spare, LEAST_STEPS), STEPS_PER_NODE if attempt else _STEPS_TO_CHOOSE)
            work.notes[BUDGET] = steps
            outcome = alternatives.solve(job, nearby, nodes.is_unsettled[row], attempt == 0)
            spare -= steps - work.notes[BUDGET]
            if outcome != GAVE_UP:
                break
        outcomes[index] = outcome
        if is_judged and outcome == FOUND:
            for criterion in range(costs.CRITERION_COUNT):
                found[index, criterion] = work.keys[-3, criterion]
            for with_pod in range(is_forecast * (1 if len(job.wishes.claims) else 2)):
                held = costs.fragments_at(job.forecast, job.sheet, 0, with_pod)
                found[index, costs.FRAGMENTS] += held if with_pod else -held


@kernel
@calling(devices)
def count_slots(
    hardware: DeviceTable,
    free_devices: FreeDevices,
    wishes: RequestTable,
    nearby: Ints,
    slots: Ints,
) -> None:
    """Lower each node's `slots` to a bound on the copies of the wishes that it has devices for."""
    for row in range(len(slots)):
        count = devices.gather(hardware, row, nearby)
        for request in range(len(wishes.claims) if slots[row] else 0):
            copies = 0
            starts = wishes.alternative_starts
            for alternative in range(starts[request], starts[request + 1]):
                supply = 0
                for device in nearby[:count]:
                    if wishes.verdicts[alternative, device] == MATCH:
                        supply += _copies_on(hardware, free_devices, wishes, alternative, device)
                copies += supply // max(wishes.counts[alternative], 1)
            slots[row] = min(slots[row], copies)


@inlined
def _copies_on(
    hardware: DeviceTable,
    free_devices: FreeDevices,
    wishes: RequestTable,
    alternative: int,
    device: int,
) -> int:
    if wishes.is_admin[alternative]:
        return int(fragments.UNBOUNDED)
    if free_devices.owners[device] or not devices.has_counters(hardware, free_devices, device):
        return 0
    copies = int(fragments.UNBOUNDED) if hardware.is_shared[device] else 1
    start = hardware.room_starts[device]
    for at in range(start, hardware.room_starts[device + 1]):
        amount = wishes.takes[alternative, hardware.forms[device], at - start]
        if amount > 0:
            copies = min(copies, max(free_devices.room[at], 0) // amount)
    return copies
