"""Devices as arrays, what is left of them, and what a pod wants of them.

A card is one piece of hardware: the partitions that draw on the same counters, or else one device.
Each `starts` array has one more entry than items, and delimits their runs in other arrays.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lambdag.kernels.jit import MIXER, Codes, Floats, Ints, Mask, inlined

MatchCodes = NDArray[np.int8]
# A barred device is selected but tainted, which matters to a request for all.
NO_MATCH, MATCH, FAULT, BARRED = range(4)
EVERY = 0  # As a count.
LACKING = 0  # As an attribute's code.


class DeviceTable(NamedTuple):
    forms: Ints  # By device. Those of one form have the same capacities and taints.
    builds: Ints  # Equal for devices of one form, in the same place on the same kind of card.
    is_shared: Mask
    sizes: Floats
    worths: Floats  # Its share of its card.
    cards: Ints
    room_starts: Ints  # The capacities of a shared device.
    room_limits: Ints
    draw_starts: Ints
    draw_counters: Ints
    draw_amounts: Ints
    member_starts: Ints  # By card.
    members: Ints  # The smallest first.
    span_starts: Ints  # By node: the runs of devices that it reaches.
    spans: Ints  # [span, 2]


class FreeDevices(NamedTuple):
    owners: Ints  # By device: allocations of the whole.
    users: Ints  # And of shares too.
    room: Ints
    counters: Ints


class RequestTable(NamedTuple):
    """The requests of all the claims that a pod needs allocated."""

    alternative_starts: Ints  # By request.
    claims: Ints
    counts: Ints  # By alternative.
    is_admin: Mask
    verdicts: MatchCodes  # [alternative, device]
    takes: Ints  # [alternative, form, capacity]
    excess: Floats  # [alternative, device]: cards that it would get and not need.
    binds: Mask  # [alternative, constraint]
    is_distinct: Mask  # By constraint.
    codes: Codes  # [constraint, device]


@inlined
def gather(hardware: DeviceTable, row: int, nearby: Ints) -> int:
    count = 0
    for span in range(hardware.span_starts[row], hardware.span_starts[row + 1]):
        for device in range(hardware.spans[span, 0], hardware.spans[span, 1]):
            nearby[count] = device
            count += 1
    return count


@inlined
def is_partition(hardware: DeviceTable, device: int) -> bool:
    return bool(hardware.draw_starts[device + 1] > hardware.draw_starts[device])


@inlined
def has_counters(hardware: DeviceTable, free_devices: FreeDevices, device: int) -> bool:
    """A shared partition draws on its counters once, for its first user."""
    for at in range(hardware.draw_starts[device], hardware.draw_starts[device + 1]):
        if hardware.draw_amounts[at] > free_devices.counters[hardware.draw_counters[at]]:
            return bool(hardware.is_shared[device] and free_devices.users[device] > 0)
    return True


@inlined
def draw(hardware: DeviceTable, free_devices: FreeDevices, device: int, sign: int) -> None:
    for at in range(hardware.draw_starts[device], hardware.draw_starts[device + 1]):
        free_devices.counters[hardware.draw_counters[at]] -= sign * hardware.draw_amounts[at]


@inlined
def has_room(
    hardware: DeviceTable, free_devices: FreeDevices, takes: Ints, alternative: int, device: int
) -> bool:
    start, form = hardware.room_starts[device], hardware.forms[device]
    for at in range(start, hardware.room_starts[device + 1]):
        if takes[alternative, form, at - start] > free_devices.room[at]:
            return False
    return True


@inlined
def take(
    hardware: DeviceTable,
    free_devices: FreeDevices,
    takes: Ints,
    alternative: int,
    device: int,
    sign: int,
) -> None:
    """The opposite sign gives it back."""
    free_devices.users[device] += sign
    if not hardware.is_shared[device] or free_devices.users[device] == (sign > 0):
        draw(hardware, free_devices, device, sign)
    free_devices.owners[device] += sign * (not hardware.is_shared[device])
    start, form = hardware.room_starts[device], hardware.forms[device]
    for at in range(start, hardware.room_starts[device + 1]):
        free_devices.room[at] -= sign * takes[alternative, form, at - start]


@inlined
def free_share(hardware: DeviceTable, free_devices: FreeDevices, device: int) -> float:
    """Of the device's card."""
    if is_partition(hardware, device):
        card, free = hardware.cards[device], 1.0
        for at in range(hardware.member_starts[card], hardware.member_starts[card + 1]):
            member = hardware.members[at]
            free -= hardware.worths[member] * (free_devices.users[member] > 0)
        return max(free, 0.0)
    start, end = hardware.room_starts[device], hardware.room_starts[device + 1]
    if free_devices.owners[device] or start == end:
        return 0.0 if free_devices.owners[device] else 1.0
    free = 0.0
    for at in range(start, end):
        free += max(free_devices.room[at], 0) / max(hardware.room_limits[at], 1)
    return float(free / (end - start))


@inlined
def mix(digest: int, value: int) -> int:
    digest = (digest ^ value) * MIXER
    return digest ^ (digest >> 29)


@inlined
def mix_state(digest: int, hardware: DeviceTable, free_devices: FreeDevices, device: int) -> int:
    digest = mix(digest, 2 * free_devices.owners[device] + (free_devices.users[device] > 0))
    for at in range(hardware.room_starts[device], hardware.room_starts[device + 1]):
        digest = mix(digest, free_devices.room[at])
    return digest
