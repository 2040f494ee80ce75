"""Devices as arrays, what is left of them, and what a pod requests of them.

A card is one piece of hardware: the partitions that consume the same counters, or else one device.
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
# A compatibility group is a counter. It starts at this, and a device outside the group takes one.
UNOPPOSED = 2**60
END_OF_SET = -1


class DeviceTable(NamedTuple):
    """What never changes about the devices."""

    types: Ints  # By device. Those of one type have the same capacities and taints.
    builds: Ints  # Equal for devices of one type, in the same place on the same kind of card.
    is_shared: Mask
    sizes: Floats
    card_shares: Floats
    cards: Ints
    room_starts: Ints  # The capacities of a shared device.
    room_limits: Ints
    consumed_starts: Ints
    consumed_counters: Ints
    consumed_amounts: Ints
    group_starts: Ints
    group_counters: Ints  # Of its own groups on each counter set, and then `END_OF_SET`.
    member_starts: Ints  # By card.
    members: Ints  # The smallest first.
    span_starts: Ints  # By node: the runs of devices that it can use.
    spans: Ints  # [span, 2]


class FreeDevices(NamedTuple):
    """What is left of the devices, their shared capacities and their counters."""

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
    matches: MatchCodes  # [alternative, device]
    takes: Ints  # [alternative, device type, capacity]
    excess: Floats  # [alternative, device]: cards that it would get and not need.
    binds: Mask  # [alternative, constraint]
    is_distinct: Mask  # By constraint.
    codes: Codes  # [constraint, device]
    lists: Codes  # See `value_sets`.


@inlined
def gather(table: DeviceTable, row: int, nearby: Ints) -> int:
    """Write the devices that the node can use to `nearby`, and return how many."""
    count = 0
    for span in range(table.span_starts[row], table.span_starts[row + 1]):
        for device in range(table.spans[span, 0], table.spans[span, 1]):
            nearby[count] = device
            count += 1
    return count


@inlined
def is_partition(table: DeviceTable, device: int) -> bool:
    return bool(table.consumed_starts[device + 1] > table.consumed_starts[device])


@inlined
def has_counters(table: DeviceTable, free: FreeDevices, device: int) -> bool:
    """Whether the device's counters suffice. A shared one consumes them for its first user only."""
    for at in range(table.consumed_starts[device], table.consumed_starts[device + 1]):
        if table.consumed_amounts[at] > free.counters[table.consumed_counters[at]]:
            return bool(table.is_shared[device] and free.users[device] > 0)
    if not len(table.group_counters):
        return True
    has_group = False  # One that all the devices in use on this counter set are in.
    for at in range(table.group_starts[device], table.group_starts[device + 1]):
        counter = table.group_counters[at]
        if counter != END_OF_SET:
            has_group |= free.counters[counter] == UNOPPOSED
        elif has_group:
            has_group = False
        else:
            return False
    return True


@inlined
def consume_counters(table: DeviceTable, free: FreeDevices, device: int, sign: int) -> None:
    for at in range(table.consumed_starts[device], table.consumed_starts[device + 1]):
        free.counters[table.consumed_counters[at]] -= sign * table.consumed_amounts[at]


@inlined
def has_room(
    table: DeviceTable, free: FreeDevices, takes: Ints, alternative: int, device: int
) -> bool:
    start, device_type = table.room_starts[device], table.types[device]
    for at in range(start, table.room_starts[device + 1]):
        if takes[alternative, device_type, at - start] > free.room[at]:
            return False
    return True


@inlined
def take(
    table: DeviceTable, free: FreeDevices, takes: Ints, alternative: int, device: int, sign: int
) -> None:
    """Take the device for the alternative. The opposite sign gives it back."""
    free.users[device] += sign
    if not table.is_shared[device] or free.users[device] == (sign > 0):
        consume_counters(table, free, device, sign)
    free.owners[device] += sign * (not table.is_shared[device])
    start, device_type = table.room_starts[device], table.types[device]
    for at in range(start, table.room_starts[device + 1]):
        free.room[at] -= sign * takes[alternative, device_type, at - start]


@inlined
def free_share(table: DeviceTable, free: FreeDevices, device: int) -> float:
    """The share of the device's card that is free."""
    if is_partition(table, device):
        card, unused = table.cards[device], 1.0
        for at in range(table.member_starts[card], table.member_starts[card + 1]):
            member = table.members[at]
            unused -= table.card_shares[member] * (free.users[member] > 0)
        return max(unused, 0.0)
    start, end = table.room_starts[device], table.room_starts[device + 1]
    if free.owners[device] or start == end:
        return 0.0 if free.owners[device] else 1.0
    unused = 0.0
    for at in range(start, end):
        unused += max(free.room[at], 0) / max(table.room_limits[at], 1)
    return float(unused / (end - start))


@inlined
def mix(digest: int, value: int) -> int:
    digest = (digest ^ value) * MIXER
    return digest ^ (digest >> 29)


@inlined
def mix_state(digest: int, table: DeviceTable, free: FreeDevices, device: int) -> int:
    digest = mix(digest, 2 * free.owners[device] + (free.users[device] > 0))
    for at in range(table.room_starts[device], table.room_starts[device + 1]):
        digest = mix(digest, free.room[at])
    return digest
