"""Puts slices together as pools of devices, and finds the pools that must be skipped."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from lambdag.cluster.dra.counters import MAX_THOUSANDTHS, Counters, Inconsistent, resolve_counters
from lambdag.cluster.objects import Objects
from lambdag.model import catalog
from lambdag.model.dra.cel.programs import CelResult, program
from lambdag.model.dra.devices import Device, DeviceClass, NodeSelection, PoolId, Slice, TaintRule

_MAX_RESULTS = 100_000


class Pool(NamedTuple):
    """A resource pool, from its newest slices. One that is skipped has a problem and no devices."""

    selections: tuple[NodeSelection, ...]
    problem: str | None = None
    devices: tuple[Device, ...] = ()
    counters: Counters = Counters()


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
            counters = resolve_counters(slices)
        except Inconsistent as problem:
            return skipped._replace(problem=str(problem))
        rules = list(self._objects.of(catalog.TAINT_RULES).values())
        devices = (self._tainted(device, rules) for each in slices for device in each.devices)
        if by_set := {name: f for each in slices for name, f in each.unsupported_sets.items()}:
            devices = (
                _kept_out(each, (by_set.get(c.counter_set, "") for c in each.consumed_counters))
                for each in devices
            )
        return Pool(skipped.selections, None, tuple(devices), counters)

    def _tainted(self, device: Device, rules: list[TaintRule]) -> Device:
        if not (own := [rule for rule in rules if self._applies(rule, device)]):
            return device
        added = tuple(rule.taint for rule in own if not rule.unsupported)
        device = replace(device, taints=device.taints + added)
        return _kept_out(device, (rule.unsupported for rule in own))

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


def _kept_out(device: Device, fields: Iterable[str]) -> Device:
    field = device.unsupported or max(fields, default="")
    return device if field == device.unsupported else replace(device, unsupported=field)


def _check(slices: list[Slice]) -> None:
    for problem in filter(None, (each.problem for each in slices)):
        raise Inconsistent(problem)
    for expected in sorted({each.slice_count for each in slices} - {len(slices)}):
        state = "incomplete" if expected > len(slices) else "inconsistent"
        raise Inconsistent(f"it is {state}: it has {len(slices)} of {expected} slices")
    devices = [device for each in slices for device in each.devices]
    for name, count in Counter(device.name for device in devices).items():
        if count > 1:
            raise Inconsistent(f"it has the device {name} twice")
    amounts = [each.value for device in devices if device.is_shared for each in device.capacities]
    amounts += [
        n for each in slices for counters in each.counter_sets.values() for _, n in counters
    ]
    if max(amounts, default=0) > MAX_THOUSANDTHS:
        raise Inconsistent("it has a counter or a shared capacity above 1Pi")
