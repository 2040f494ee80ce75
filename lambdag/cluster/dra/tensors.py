"""Pools of devices as arrays. They only grow, so what is known about a device stays true."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from lambdag.cluster.dra.counters import MAX_THOUSANDTHS, Counters
from lambdag.cluster.dra.pools import Pool
from lambdag.kernels.dra.tables import END_OF_SET, UNOPPOSED, DeviceTable, FreeDevices
from lambdag.kernels.jit import Mask
from lambdag.model.api import wire
from lambdag.model.dra.claims import Result
from lambdag.model.dra.devices import Capacity, Device


class DeviceType(NamedTuple):
    """What decides whether a device that the selectors accept can serve a request."""

    is_shared: bool
    capacities: tuple[Capacity, ...]
    taints: tuple[wire.Taint, ...]
    has_binding_conditions: bool
    skips_operations: bool
    unsupported: str


class DeviceTensors:
    """Every device that has been published, by number, and what is free of each."""

    def __init__(self) -> None:
        self.devices: list[Device] = []
        self.local_nodes: list[str] = []  # By device: the only node that can use its card, if any.
        self.drivers: dict[str, int] = {}  # Numbered from 1.
        self.local_drivers = np.zeros(0, np.int64)  # By device: its driver, or 0 if not local.
        self.types: dict[DeviceType, int] = {}
        self.widest_type = 1  # In shared capacities.
        self.largest_card = 1
        nothing, start = np.zeros(0, np.int64), np.zeros(1, np.int64)
        self.table = DeviceTable._make([nothing] * len(DeviceTable._fields))._replace(
            is_shared=np.zeros(0, np.bool_),
            sizes=np.zeros(0),
            card_shares=np.zeros(0),
            room_starts=start,
            consumed_starts=start,
            group_starts=start,
            member_starts=start,
        )
        self.free_devices = FreeDevices(nothing, nothing, nothing, nothing)
        self._counter_limits = nothing

    def extend(self, pools: Iterable[Pool]) -> None:
        """Add the pools. Their devices get the next numbers, in order."""
        added: defaultdict[str, list[Any]] = defaultdict(list)
        counters, first = list[int](), len(self.devices)
        for pool in pools:
            self._add_devices(pool, added, len(self._counter_limits) + len(counters))
            self._add_cards(pool, added)
            self.devices += pool.devices
            counters += pool.counters.limits
        drivers = [
            self.drivers.setdefault(device.pool.driver, len(self.drivers) + 1) * bool(node)
            for device, node in zip(self.devices[first:], self.local_nodes[first:], strict=True)
        ]
        self.local_drivers = _joined(self.local_drivers, drivers)
        old = self.table._asdict()
        for name in ("room_starts", "consumed_starts", "group_starts", "member_starts"):
            added[name] = list(itertools.accumulate(added[name], initial=old[name][-1]))[1:]
        self.table = self.table._replace(**{n: _joined(old[n], added[n]) for n in added})
        self._counter_limits = _joined(self._counter_limits, counters)
        idle = [0] * len(added["types"])
        self.free_devices = FreeDevices(
            *map(_joined, self.free_devices, (idle, idle, added["room_limits"], counters))
        )

    def with_binding_conditions(self) -> Mask | None:
        """By device. None if no device has any."""
        by_type = [each.has_binding_conditions for each in self.types]
        return np.array(by_type)[self.table.types] if any(by_type) else None

    def idle_devices(self) -> FreeDevices:
        nobody = np.zeros(len(self.devices), np.int64)
        limits = self.table.room_limits.copy(), self._counter_limits.copy()
        return FreeDevices(nobody, nobody.copy(), *limits)

    def apply(self, free: FreeDevices, number: int, result: Result, sign: int) -> None:
        """Count one allocation result in `free`, or with a negative sign take it back."""
        table, device = self.table, self.devices[number]
        free.users[number] += sign
        if device.consumed_counters and (not device.is_shared or free.users[number] == (sign > 0)):
            own = slice(*table.consumed_starts[number : number + 2])
            free.counters[table.consumed_counters[own]] -= sign * table.consumed_amounts[own]
        if not device.is_shared or result.consumed is None:
            free.owners[number] += sign
            return
        consumed, start = dict(result.consumed), table.room_starts[number]
        for at, capacity in enumerate(device.capacities):
            free.room[start + at] -= sign * min(consumed.get(capacity.name, 0), MAX_THOUSANDTHS)

    def is_overdrawn(self, free: FreeDevices, number: int) -> bool:
        table = self.table
        room = free.room[slice(*table.room_starts[number : number + 2])]
        counters = table.consumed_counters[slice(*table.consumed_starts[number : number + 2])]
        if free.owners[number] and free.users[number] > 1:
            return True
        groups = table.group_counters[slice(*table.group_starts[number : number + 2])].tolist()
        for is_end, own in itertools.groupby(groups, END_OF_SET.__eq__):
            if not is_end and UNOPPOSED not in free.counters[list(own)]:
                return True
        return min(room.tolist() + free.counters[counters].tolist(), default=0) < 0

    def _add_devices(self, pool: Pool, added: dict[str, list[Any]], first_counter: int) -> None:
        by_device = zip(pool.devices, pool.counters.consumed, pool.counters.groups, strict=True)
        for device, consumed, groups in by_device:
            shared = [each.value for each in device.capacities] if device.is_shared else []
            device_type = DeviceType(
                device.is_shared,
                device.capacities,
                device.taints,
                bool(device.binding_conditions),
                bool(device.skipped_operations),
                device.unsupported,
            )
            self.widest_type = max(self.widest_type, len(shared))
            added["types"].append(self.types.setdefault(device_type, len(self.types)))
            added["is_shared"].append(device.is_shared)
            # Bytes of memory outweigh all other capacities, which then only break ties.
            added["sizes"].append(sum(min(each.value, 2**100) for each in device.capacities) / 1000)
            added["room_starts"].append(len(shared))
            added["room_limits"] += shared
            added["consumed_starts"].append(len(consumed))
            added["consumed_counters"] += [first_counter + position for position in consumed]
            added["consumed_amounts"] += consumed.values()
            added["group_starts"].append(len(groups))
            for own in groups:
                added["group_starts"][-1] += len(own)
                added["group_counters"] += [*(first_counter + at for at in own), END_OF_SET]

    def _add_cards(self, pool: Pool, added: dict[str, list[Any]]) -> None:
        first, count = len(self.devices), len(pool.devices)
        cards, builds, shares, local_nodes = [0] * count, [0] * count, [1.0] * count, [""] * count
        types = added["types"][len(added["types"]) - count :]
        for members in _cards(pool.counters):
            number = len(self.table.member_starts) - 1 + len(added["member_starts"])
            added["member_starts"].append(len(members))
            self.largest_card = max(self.largest_card, len(members))
            names = {pool.devices[member].nodes.node_name for member in members}
            node = names.pop() if len(names) == 1 else ""
            counters = sorted({at for member in members for at in pool.counters.consumed[member]})
            limits = [pool.counters.limits[position] for position in counters]
            stated = sum(position < pool.counters.first_group for position in counters)
            for place, member in enumerate(members):
                consumed = [pool.counters.consumed[member].get(at, 0) for at in counters]
                if stated:
                    pairs = zip(consumed[:stated], limits[:stated], strict=True)
                    shares[member] = statistics.fmean(min(n / max(most, 1), 1) for n, most in pairs)
                # Other nodes can use a card that is not local, so it is like no other.
                builds[member] = hash(
                    (types[member], place, 0 if node else number + 1, *consumed, *limits)
                )
                cards[member], local_nodes[member] = number, node
            added["members"] += [first + each for each in sorted(members, key=shares.__getitem__)]
        added["cards"] += cards
        added["builds"] += builds
        added["card_shares"] += shares
        self.local_nodes += local_nodes


def _cards(counters: Counters) -> list[list[int]]:
    """The devices that counter sets tie together, directly or through others."""
    cards = [[position] for position, consumed in enumerate(counters.consumed) if not consumed]
    tied: list[tuple[set[int], list[int]]] = []
    for position, consumed in enumerate(counters.consumed):
        if sets := {counters.sets[counter] for counter in consumed}:
            touching = [each for each in tied if not sets.isdisjoint(each[0])]
            tied = [each for each in tied if sets.isdisjoint(each[0])]
            members = [member for _, own in touching for member in own]
            tied.append((sets.union(*(own for own, _ in touching)), [*members, position]))
    return cards + [sorted(members) for _, members in tied]


def _joined(array: Any, more: list[Any]) -> Any:
    return np.concatenate([array, np.array(more, array.dtype)])
