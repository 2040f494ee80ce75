"""Pools of devices as arrays. They only grow, so what is known about a device stays true."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from lambdag.cluster.dra.pools import MAX_THOUSANDTHS, Pool
from lambdag.kernels.dra.tables import DeviceTable, FreeDevices
from lambdag.model.api import wire
from lambdag.model.dra.claims import Result
from lambdag.model.dra.devices import Capacity, Device


class DeviceType(NamedTuple):
    """What decides whether a device that the selectors accept can serve a request."""

    is_shared: bool
    capacities: tuple[Capacity, ...]
    taints: tuple[wire.Taint, ...]
    has_binding_conditions: bool


class DeviceTensors:
    def __init__(self) -> None:
        self.devices: list[Device] = []
        self.homes: list[str] = []  # By device: the only node that reaches its card, if any.
        self.drivers: dict[str, int] = {}  # Numbered from 1.
        self.local_drivers = np.zeros(0, np.int64)  # By device: its driver, or 0 with no home.
        self.forms: dict[DeviceType, int] = {}
        self.widest_form = 1  # In shared capacities.
        self.largest_card = 1
        nothing, start = np.zeros(0, np.int64), np.zeros(1, np.int64)
        self.hardware = DeviceTable._make([nothing] * len(DeviceTable._fields))._replace(
            is_shared=np.zeros(0, np.bool_),
            sizes=np.zeros(0),
            worths=np.zeros(0),
            room_starts=start,
            draw_starts=start,
            member_starts=start,
        )
        self.free_devices = FreeDevices(nothing, nothing, nothing, nothing)
        self._counter_limits = nothing

    def extend(self, pools: Iterable[Pool]) -> None:
        """Their devices get the next numbers, in order."""
        added: defaultdict[str, list[Any]] = defaultdict(list)
        counters, first = list[int](), len(self.devices)
        for pool in pools:
            self._add_devices(pool, added, len(self._counter_limits) + len(counters))
            self._add_cards(pool, added)
            self.devices += pool.devices
            counters += pool.counters
        drivers = [
            self.drivers.setdefault(device.pool.driver, len(self.drivers) + 1) * bool(home)
            for device, home in zip(self.devices[first:], self.homes[first:], strict=True)
        ]
        self.local_drivers = _joined(self.local_drivers, drivers)
        old = self.hardware._asdict()
        for name in ("room_starts", "draw_starts", "member_starts"):
            added[name] = list(itertools.accumulate(added[name], initial=old[name][-1]))[1:]
        self.hardware = self.hardware._replace(**{n: _joined(old[n], added[n]) for n in added})
        self._counter_limits = _joined(self._counter_limits, counters)
        idle = [0] * len(added["forms"])
        self.free_devices = FreeDevices(
            *map(_joined, self.free_devices, (idle, idle, added["room_limits"], counters))
        )

    def idle_devices(self) -> FreeDevices:
        nobody = np.zeros(len(self.devices), np.int64)
        limits = self.hardware.room_limits.copy(), self._counter_limits.copy()
        return FreeDevices(nobody, nobody.copy(), *limits)

    def apply(self, free_devices: FreeDevices, number: int, result: Result, sign: int) -> None:
        hardware, device = self.hardware, self.devices[number]
        free_devices.users[number] += sign
        if device.draws and (not device.is_shared or free_devices.users[number] == (sign > 0)):
            draws = slice(*hardware.draw_starts[number : number + 2])
            free_devices.counters[hardware.draw_counters[draws]] -= (
                sign * hardware.draw_amounts[draws]
            )
        if not device.is_shared or result.consumed is None:
            free_devices.owners[number] += sign
            return
        consumed, start = dict(result.consumed), hardware.room_starts[number]
        for at, capacity in enumerate(device.capacities):
            free_devices.room[start + at] -= sign * min(
                consumed.get(capacity.name, 0), MAX_THOUSANDTHS
            )

    def is_overdrawn(self, free_devices: FreeDevices, number: int) -> bool:
        hardware = self.hardware
        room = free_devices.room[slice(*hardware.room_starts[number : number + 2])]
        counters = hardware.draw_counters[slice(*hardware.draw_starts[number : number + 2])]
        if free_devices.owners[number] and free_devices.users[number] > 1:
            return True
        return min(room.tolist() + free_devices.counters[counters].tolist(), default=0) < 0

    def _add_devices(self, pool: Pool, added: dict[str, list[Any]], first_counter: int) -> None:
        for device, draws in zip(pool.devices, pool.draws, strict=True):
            shared = [each.value for each in device.capacities] if device.is_shared else []
            form = DeviceType(
                device.is_shared, device.capacities, device.taints, device.has_binding_conditions
            )
            self.widest_form = max(self.widest_form, len(shared))
            added["forms"].append(self.forms.setdefault(form, len(self.forms)))
            added["is_shared"].append(device.is_shared)
            # Bytes of memory outweigh all other capacities, which then only break ties.
            added["sizes"].append(sum(min(each.value, 2**100) for each in device.capacities) / 1000)
            added["room_starts"].append(len(shared))
            added["room_limits"] += shared
            added["draw_starts"].append(len(draws))
            added["draw_counters"] += [first_counter + position for position in draws]
            added["draw_amounts"] += draws.values()

    def _add_cards(self, pool: Pool, added: dict[str, list[Any]]) -> None:
        first, count = len(self.devices), len(pool.devices)
        cards, builds, worths, homes = [0] * count, [0] * count, [1.0] * count, [""] * count
        forms = added["forms"][len(added["forms"]) - count :]
        for members in _cards(pool):
            number = len(self.hardware.member_starts) - 1 + len(added["member_starts"])
            added["member_starts"].append(len(members))
            self.largest_card = max(self.largest_card, len(members))
            names = {pool.devices[member].reach.node_name for member in members}
            home = names.pop() if len(names) == 1 else ""
            counters = sorted({position for member in members for position in pool.draws[member]})
            limits = [pool.counters[position] for position in counters]
            for place, member in enumerate(members):
                draws = [pool.draws[member].get(position, 0) for position in counters]
                if counters:
                    shares = (
                        min(n / max(most, 1), 1) for n, most in zip(draws, limits, strict=True)
                    )
                    worths[member] = statistics.fmean(shares)
                # Other nodes can use a card that has no home, so it is like no other.
                builds[member] = hash(
                    (forms[member], place, 0 if home else number + 1, *draws, *limits)
                )
                cards[member], homes[member] = number, home
            added["members"] += [first + each for each in sorted(members, key=worths.__getitem__)]
        added["cards"] += cards
        added["builds"] += builds
        added["worths"] += worths
        self.homes += homes


def _cards(pool: Pool) -> list[list[int]]:
    """The devices that counter sets tie together, directly or through others."""
    cards = [[position] for position, draws in enumerate(pool.draws) if not draws]
    tied: list[tuple[set[int], list[int]]] = []
    for position, draws in enumerate(pool.draws):
        if sets := {pool.counter_sets[counter] for counter in draws}:
            touching = [each for each in tied if not sets.isdisjoint(each[0])]
            tied = [each for each in tied if sets.isdisjoint(each[0])]
            members = [member for _, own in touching for member in own]
            tied.append((sets.union(*(own for own, _ in touching)), [*members, position]))
    return cards + [sorted(members) for _, members in tied]


def _joined(array: Any, more: list[Any]) -> Any:
    return np.concatenate([array, np.array(more, array.dtype)])
