"""Puts slices together as pools of devices, and finds the pools that must be skipped."""

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

from msgspec.structs import replace

from lambdag.cluster.objects import Objects
from lambdag.model import catalog
from lambdag.model.dra.cel.programs import CelResult, program
from lambdag.model.dra.devices import Device, DeviceClass, NodeSelection, PoolId, Slice, TaintRule

MAX_THOUSANDTHS = 2**60  # In thousandths. Sums of a few must stay within int64.
_MAX_RESULTS = 100_000


class Pool(NamedTuple):
    """A resource pool, from its newest slices. One that is skipped has a problem and no devices."""

    selections: tuple[NodeSelection, ...]
    problem: str | None = None
    devices: tuple[Device, ...] = ()
    consumed_counters: tuple[dict[int, int], ...] = ()  # By device, then by counter.
    counters: tuple[int, ...] = ()
    counter_sets: tuple[int, ...] = ()  # By counter.


class Pools:
    """The ResourceSlices by pool, and which pools have changed."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._slices: dict[PoolId, dict[str, Slice]] = {}
        self.changed: set[PoolId] = set()
        self._results: dict[str, dict[Hashable, CelResult]] = {}  # By a rule's selector.
        objects.follow(catalog.SLICES, self._file_slice)
        objects.follow(catalog.DEVICE_CLASSES, self._note_class)
        objects.follow(catalog.TAINT_RULES, self._note_rule)

    def all_ids(self) -> set[PoolId]:
        return set(self._slices)

    def assemble(self, pool: PoolId) -> Pool | None:
        if not (known := self._slices.get(pool)):
            return None
        generation = max(each.generation for each in known.values())
        slices = [known[name] for name in sorted(known) if known[name].generation == generation]
        slices.sort(key=lambda each: any(device.binding_conditions for device in each.devices))
        selections = [each.nodes for each in slices if each.nodes]
        selections += [device.nodes for each in slices for device in each.devices]
        skipped = Pool(tuple(dict.fromkeys(selections)))
        try:
            _check(slices)
            consumed, counters, counter_sets = _resolve_counters(slices)
        except _Inconsistent as problem:
            return skipped._replace(problem=str(problem))
        rules = list(self._objects.of(catalog.TAINT_RULES).values())
        devices = (self._tainted(device, rules) for each in slices for device in each.devices)
        return Pool(skipped.selections, None, tuple(devices), consumed, counters, counter_sets)

    def _tainted(self, device: Device, rules: list[TaintRule]) -> Device:
        added = tuple(rule.taint for rule in rules if self._applies(rule, device))
        return replace(device, taints=device.taints + added) if added else device

    def _applies(self, rule: TaintRule, device: Device) -> bool:
        classes = self._objects.of(catalog.DEVICE_CLASSES)
        if not rule.may_name(device) or (rule.class_name and rule.class_name not in classes):
            return False
        selectors = (classes[rule.class_name].selectors if rule.class_name else ()) + rule.selectors
        return all(self._accepts(each, device) for each in selectors)

    def _accepts(self, selector: str, device: Device) -> bool:
        if len(known := self._results.setdefault(selector, {})) > _MAX_RESULTS:
            known.clear()
        return program(selector).evaluate([device], known) == [True]

    def _file_slice(self, name: str, before: Slice | None, after: Slice | None) -> None:
        if before is not None:
            self.changed.add(before.pool)
            del self._slices[before.pool][name]
            if not self._slices[before.pool]:
                del self._slices[before.pool]
        if after is not None:
            self.changed.add(after.pool)
            self._slices.setdefault(after.pool, {})[name] = after

    def _note_rule(self, _: str, before: TaintRule | None, after: TaintRule | None) -> None:
        self._results.clear()
        for driver, name, _device in (rule.names for rule in (before, after) if rule):
            named = (
                p for p in self._slices if driver in (None, p.driver) and name in (None, p.name)
            )
            self.changed.update(named)

    def _note_class(self, name: str, *_: DeviceClass | None) -> None:
        for rule in self._objects.of(catalog.TAINT_RULES).values():
            if rule.class_name == name:
                self._note_rule(name, rule, None)


class _Inconsistent(Exception):
    pass


def _check(slices: list[Slice]) -> None:
    for expected in sorted({each.slice_count for each in slices} - {len(slices)}):
        state = "incomplete" if expected > len(slices) else "inconsistent"
        raise _Inconsistent(f"it is {state}: it has {len(slices)} of {expected} slices")
    devices = [device for each in slices for device in each.devices]
    for name, count in Counter(device.name for device in devices).items():
        if count > 1:
            raise _Inconsistent(f"it has the device {name} twice")
    amounts = [each.value for device in devices if device.is_shared for each in device.capacities]
    amounts += [
        n for each in slices for counters in each.counter_sets.values() for _, n in counters
    ]
    if max(amounts, default=0) > MAX_THOUSANDTHS:
        raise _Inconsistent("it has a counter or a shared capacity above 1Pi")


def _resolve_counters(
    slices: list[Slice],
) -> tuple[tuple[dict[int, int], ...], tuple[int, ...], tuple[int, ...]]:
    """A device's own slice comes first: in Kubernetes 1.34, a set's name is unique only there."""
    counters, counter_sets = list[int](), list[int]()
    positions: dict[str, dict[int, dict[str, int]]] = {}  # By set, slice and counter.
    for number, each in enumerate(slices):
        for set_name, amounts in each.counter_sets.items():
            own = {name: len(counters) + at for at, (name, _) in enumerate(amounts)}
            positions.setdefault(set_name, {})[number] = own
            counter_sets += [len(counters)] * len(amounts)
            counters += [amount for _, amount in amounts]

    def consumed_by(device: Device, number: int) -> dict[int, int]:
        consumed: dict[int, int] = {}
        for set_name, amounts in device.consumed_counters:
            by_slice = positions.get(set_name, {})
            if number not in by_slice and len(by_slice) != 1:
                fault = "is defined twice" if by_slice else "is missing"
                raise _Inconsistent(f"the counter set {set_name} of {device.name} {fault}")
            own = by_slice[number if number in by_slice else next(iter(by_slice))]
            for name, amount in amounts:
                if name not in own:
                    raise _Inconsistent(f"the counter {name} of {device.name} is missing")
                consumed[own[name]] = min(consumed.get(own[name], 0) + amount, MAX_THOUSANDTHS + 1)
        return consumed

    consumed = tuple(consumed_by(d, at) for at, each in enumerate(slices) for d in each.devices)
    return consumed, tuple(counters), tuple(counter_sets)
