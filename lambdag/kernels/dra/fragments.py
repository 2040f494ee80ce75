"""A node's free devices that the expected pods could not use, in cards.

For one shape, the usable part is a blend of two views: all that is free on the cards with room for
it, and what copies of it would really fill. Partitions take only the second. Under the first, the
last partition of a card would always look like a loss, and every card would be opened.
"""

from typing import NamedTuple

import numpy as np

from lambdag.kernels.dra import tables as devices
from lambdag.kernels.dra.tables import DeviceTable, FreeDevices
from lambdag.kernels.jit import Floats, Ints, Mask, inlined, kernel, summing

OPEN, FILLED, COPIES, PLACES, SCRATCH, SPARE = range(6)  # The lines of a survey, by need.
LINES = 6
UNBOUNDED = 1e9


class Forecast(NamedTuple):
    """The pods with claims to expect next.

    A need is a kind of device and a count. A shape is a need, and a pod's other requests.
    """

    is_counted: Mask  # By device: on one node only, and of a driver that serves some need.
    serves: Mask  # [device, need]
    inverse_takes: Floats  # [device type, capacity, need]
    units: Floats  # [device type, need]: the share of a device that one copy takes.
    counts: Floats  # By need.
    needs: Ints  # By shape.
    weights: Floats
    inverse_requests: Floats  # [resource, shape]
    admits: Mask  # [node, set of node constraints]
    constraints: Ints  # By shape.
    admits_kinds: Ints  # By node: equal where `admits` is.
    fill: float  # The weight of the second view.


@inlined
def leads_card(table: DeviceTable, is_counted: Mask, device: int) -> bool:
    """Whether the device is the first of a counted card, so that each card counts once."""
    first = table.members[table.member_starts[table.cards[device]]]
    return bool(is_counted[device] and first == device)


@inlined
def add_card(
    table: DeviceTable,
    free: FreeDevices,
    forecast: Forecast,
    device: int,
    sign: float,
    survey: Floats,
    trail: Ints,
) -> float:
    """Add what the device's card offers each need. Returns its free share, with the sign."""
    unused = devices.free_share(table, free, device)
    if unused <= 0:
        return 0.0
    if devices.is_partition(table, device):
        _add_partitions(table, free, forecast, table.cards[device], sign, survey, trail)
        return sign * unused
    start, end = table.room_starts[device], table.room_starts[device + 1]
    device_type, most = table.types[device], UNBOUNDED if table.is_shared[device] else 1.0
    for need in range(len(forecast.counts)):
        survey[SCRATCH, need] = most * forecast.serves[device, need]
    for at in range(start, end):
        room = max(free.room[at], 0) + 0.5  # The half keeps rounding from losing a copy.
        for need in range(len(forecast.counts)):
            fitting = room * forecast.inverse_takes[device_type, at - start, need]
            survey[SCRATCH, need] = min(survey[SCRATCH, need], fitting)
    for need in range(len(forecast.counts)):
        copies = np.floor(survey[SCRATCH, need])
        survey[OPEN, need] += sign * unused * min(copies, 1.0)
        survey[FILLED, need] += sign * copies * forecast.units[device_type, need]
        survey[COPIES, need] += sign * copies
        survey[PLACES, need] += sign * min(copies, 1.0)
    return sign * unused


@inlined
def _add_partitions(
    table: DeviceTable,
    free: FreeDevices,
    forecast: Forecast,
    card: int,
    sign: float,
    survey: Floats,
    trail: Ints,
) -> None:
    for need in range(len(forecast.counts)):
        copies, filled = 0, 0.0
        for at in range(table.member_starts[card], table.member_starts[card + 1]):
            member = table.members[at]
            is_idle = forecast.serves[member, need] and not free.users[member]
            if is_idle and devices.has_counters(table, free, member):
                devices.consume_counters(table, free, member, 1)
                trail[copies] = member
                copies += 1
                filled += table.card_shares[member]
        for at in range(copies):
            devices.consume_counters(table, free, trail[at], -1)
        survey[OPEN, need] += sign * filled
        survey[FILLED, need] += sign * filled
        survey[COPIES, need] += sign * copies
        survey[PLACES, need] += sign * copies


@inlined
def count_pods(forecast: Forecast, row: int, room: Floats, pods: Floats) -> None:
    """By shape: how many pods the node's other resources would hold."""
    is_open_to_all = True
    for kind in range(forecast.admits.shape[1]):
        is_open_to_all &= forecast.admits[row, kind]
    for shape in range(len(pods)):
        is_open = is_open_to_all or forecast.admits[row, forecast.constraints[shape]]
        pods[shape] = UNBOUNDED * is_open
    for resource in range(len(room)):
        for shape in range(len(pods)):
            fitting = (room[resource] + 0.5) * forecast.inverse_requests[resource, shape]
            pods[shape] = min(pods[shape], fitting)
    for shape in range(len(pods)):
        pods[shape] = np.floor(pods[shape])


@summing
def usable(
    survey: Floats, pods: Floats, counts: Floats, needs: Ints, weights: Floats, fill: float
) -> float:
    """The mean, over the expected shapes, of the cards that each could use."""
    for need in range(len(counts)):
        has_places = survey[PLACES, need] > counts[need] - 0.5
        survey[SCRATCH, need] = has_places * np.floor((survey[COPIES, need] + 0.5) / counts[need])
        survey[SPARE, need] = survey[FILLED, need] * counts[need] / max(survey[COPIES, need], 1.0)
    total = 0.0
    for shape in range(len(needs)):
        at = np.uint64(needs[shape])  # Unsigned, or each read would allow for a negative index.
        count = min(pods[shape], survey[SCRATCH, at])
        opened = min(count, 1.0) * survey[OPEN, at]
        total += weights[shape] * ((1.0 - fill) * opened + fill * count * survey[SPARE, at])
    return total


@kernel
def count_cards(
    table: DeviceTable,
    free: FreeDevices,
    is_counted: Mask,
    rows: Ints,
    nearby: Ints,
    totals: Ints,
    taken: Ints,
) -> None:
    """Each node's counted cards, and how much of them is allocated, in thousandths."""
    for row in rows:
        cards, unused = 0, 0.0
        for position in range(devices.gather(table, row, nearby)):
            if leads_card(table, is_counted, nearby[position]):
                cards += 1
                unused += devices.free_share(table, free, nearby[position])
        totals[row], taken[row] = 1000 * cards, round(1000 * (cards - unused))
