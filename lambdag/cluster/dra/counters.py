"""Numbers the counters of a pool of devices, and finds what each device takes of them."""

from typing import NamedTuple

from lambdag.kernels.dra.tables import UNOPPOSED
from lambdag.model.dra.devices import Device, Slice

MAX_THOUSANDTHS = 2**60  # In thousandths. Sums of a few must stay within int64.
_NO_GROUP = (None,)  # Devices in no compatibility group go only with each other.

_SetKey = tuple[str, int]  # A counter set's name, and the number of its slice.


class Inconsistent(Exception):
    """Why a pool cannot be used."""


class Counters(NamedTuple):
    """A pool's counters. After those that it states comes one for each compatibility group."""

    limits: tuple[int, ...] = ()
    sets: tuple[int, ...] = ()  # By counter.
    first_group: int = 0
    consumed: tuple[dict[int, int], ...] = ()  # By device, then by counter.
    groups: tuple[list[list[int]], ...] = ()  # By device and counter set: the groups that it is in.


def resolve_counters(slices: list[Slice]) -> Counters:
    limits, sets = list[int](), list[int]()
    positions: dict[_SetKey, dict[str, int]] = {}
    homes: dict[str, list[int]] = {}
    for number, each in enumerate(slices):
        for set_name, amounts in each.counter_sets.items():
            homes.setdefault(set_name, []).append(number)
            positions[set_name, number] = {n: len(limits) + at for at, (n, _) in enumerate(amounts)}
            sets += [len(positions)] * len(amounts)
            limits += [amount for _, amount in amounts]

    devices = [(device, number) for number, each in enumerate(slices) for device in each.devices]
    consumed, first_group = tuple(dict[int, int]() for _ in devices), len(limits)
    users: dict[_SetKey, list[tuple[int, tuple[str | None, ...]]]] = {key: [] for key in positions}
    for index, (device, number) in enumerate(devices):
        for set_name, amounts, stated in device.consumed_counters:
            key = set_name, _home(set_name, homes.get(set_name, []), device, number)
            users[key].append((index, stated or _NO_GROUP))
            for name, amount in amounts:
                if (at := positions[key].get(name)) is None:
                    raise Inconsistent(f"the counter {name} of {device.name} is missing")
                consumed[index][at] = min(consumed[index].get(at, 0) + amount, MAX_THOUSANDTHS + 1)

    groups = tuple(list[list[int]]() for _ in devices)
    for set_number, drawing in enumerate(users.values(), 1):
        if len(names := dict.fromkeys(name for _, own in drawing for name in own)) < 2:
            continue
        counters = {name: len(limits) + at for at, name in enumerate(names)}
        sets += [set_number] * len(names)
        limits += [UNOPPOSED] * len(names)
        for index, own in drawing:
            consumed[index].update({at: int(name not in own) for name, at in counters.items()})
            groups[index].append([counters[name] for name in own])
    return Counters(tuple(limits), tuple(sets), first_group, consumed, groups)


def _home(set_name: str, homes: list[int], device: Device, own: int) -> int:
    """A device's own slice comes first: in Kubernetes 1.34, a set's name is unique only there."""
    if own not in homes and len(homes) != 1:
        fault = "is defined twice" if homes else "is missing"
        raise Inconsistent(f"the counter set {set_name} of {device.name} {fault}")
    return own if own in homes else homes[0]
