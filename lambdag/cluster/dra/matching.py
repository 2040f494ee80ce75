"""Which devices can serve a request, and how much of a shared one it takes."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lambdag.cluster.dra import attributes
from lambdag.cluster.dra.inventory import Inventory
from lambdag.cluster.dra.tensors import DeviceTensors, DeviceType
from lambdag.cluster.objects import Objects
from lambdag.kernels.dra.tables import BARRED, FAULT, MATCH, NO_MATCH, MatchCodes
from lambdag.kernels.jit import Codes, Floats, Ints, Mask
from lambdag.model import catalog
from lambdag.model.dra.cel.programs import CelResult, program
from lambdag.model.dra.devices import Device
from lambdag.model.dra.requests import DeviceFilter
from lambdag.model.values import taints

_CACHED_COLUMNS = 1024


class Matches(NamedTuple):
    """How each device matches one `DeviceFilter`."""

    codes: MatchCodes  # By device.
    takes: Ints  # [device type, capacity]
    excess: Floats  # By device, in cards.
    kept_out: dict[str, Ints]  # By unsupported field: the devices that might match but for it.

    def despite(self, fields: frozenset[str]) -> MatchCodes:
        codes = self.codes.copy()
        for field in fields & self.kept_out.keys():
            codes[self.kept_out[field]] = MATCH
        return codes


class _Column:
    """One number per device, worked out only for the devices that are new."""

    def __init__(
        self, dtype: type[np.integer], compute: Callable[[Sequence[Device]], list[int]]
    ) -> None:
        self._compute = compute
        self._values: Any = np.zeros(0, dtype)
        self._tensors: DeviceTensors | None = None

    def of(self, tensors: DeviceTensors) -> Any:
        if tensors is not self._tensors:
            self._tensors, self._values = tensors, self._values[:0]
        if new := tensors.devices[len(self._values) :]:
            added = np.array(self._compute(new), self._values.dtype)
            self._values = np.concatenate([self._values, added])
        return self._values


class _Selector:
    def __init__(self, expression: str) -> None:
        self._program = program(expression)
        self._known: dict[Hashable, CelResult] = {}
        self._errors: dict[str, int] = {}
        self._column = _Column(np.int32, self._evaluate)

    def codes(self, tensors: DeviceTensors) -> Codes:
        """`NO_MATCH`, `MATCH`, or `FAULT` and up for each distinct error."""
        if len(self._known) > 2 * len(tensors.devices):  # Those of departed devices pile up.
            self._known.clear()
        codes: Codes = self._column.of(tensors)
        return codes

    def error(self, code: int) -> str:
        return list(self._errors)[code - FAULT]

    def _evaluate(self, devices: Sequence[Device]) -> list[int]:
        errors = self._errors
        return [
            errors.setdefault(each, FAULT + len(errors)) if isinstance(each, str) else each
            for each in self._program.evaluate(devices, self._known)
        ]


class Matching:
    """Evaluates selectors and attributes on all devices, and caches the results."""

    def __init__(self, inventory: Inventory, objects: Objects) -> None:
        self._inventory = inventory
        self.classes = objects.of(catalog.DEVICE_CLASSES)
        self._selector = functools.lru_cache(_CACHED_COLUMNS)(_Selector)
        self._attribute = functools.lru_cache(_CACHED_COLUMNS)(_attribute_column)
        self._matches = functools.lru_cache(_CACHED_COLUMNS)(self._match)
        self._basis: tuple[object, ...] = ()
        self._generation = 0
        objects.follow(catalog.DEVICE_CLASSES, self._forget)

    def generation(self) -> int:
        """A number that moves on whenever earlier answers may be out of date."""
        tensors = self._inventory.tensors()
        if self._basis != (tensors, len(tensors.devices)):
            self._forget()
            self._basis = (tensors, len(tensors.devices))
        return self._generation

    def matches(self, wanted: DeviceFilter) -> Matches:
        self.generation()
        return self._matches(wanted)

    def accepted(self, expression: str) -> np.typing.NDArray[np.bool_]:
        """By device: whether the selector accepts it. An error counts as no match."""
        return np.equal(self._selector(expression).codes(self._inventory.tensors()), MATCH)

    def attributes(self, names: Sequence[str], firsts: Sequence[str] = ()) -> attributes.ValueSets:
        """The values of each of `names`, and then only the first value of each of `firsts`."""
        tensors = self._inventory.tensors()
        found = [self._attribute(name, False) for name in names]
        found += [self._attribute(name, True) for name in firsts]
        columns = [(column.of(tensors), encoder.lists) for column, encoder in found]
        return attributes.stacked(columns, len(tensors.devices))

    def error(self, wanted: DeviceFilter, device: int) -> str:
        """The CEL error on a device whose code is `FAULT`."""
        own = len(self.classes[wanted.class_name].selectors)
        for index, expression in enumerate(self._expressions(wanted)):
            selector = self._selector(expression)
            if (code := selector.codes(self._inventory.tensors())[device]) >= FAULT:
                place = f"{index} of class {wanted.class_name}" if index < own else index - own
                return f"selector {place}: {selector.error(code)}"
        raise AssertionError("no selector fails on the device")

    def _forget(self, *_: object) -> None:
        self._matches.cache_clear()
        self._generation += 1

    def _expressions(self, wanted: DeviceFilter) -> tuple[str, ...]:
        return self.classes[wanted.class_name].selectors + wanted.selectors

    def _match(self, wanted: DeviceFilter) -> Matches:
        tensors = self._inventory.tensors()
        codes = np.full(len(tensors.devices), NO_MATCH, np.int8)
        takes = np.zeros((len(tensors.types), tensors.widest_type), np.int64)
        if wanted.class_name not in self.classes:
            return Matches(codes, takes, np.zeros(len(codes)), {})
        by_type = np.zeros((len(tensors.types), 2), np.int8)  # If selected, and if at fault.
        for kind, number in tensors.types.items():
            by_type[number] = _match_code(wanted, kind, takes[number]), FAULT
        is_open = np.ones(len(codes), np.bool_)
        for expression in self._expressions(wanted):
            selected = self._selector(expression).codes(tensors)
            is_failing = is_open & (selected >= FAULT)
            codes[is_failing] = by_type[tensors.table.types[is_failing], 1]
            is_open &= selected == MATCH
        codes[is_open] = by_type[tensors.table.types[is_open], 0]
        kept_out = _keep_out(codes, tensors)
        return Matches(codes, takes, _excess(wanted, tensors, codes == MATCH), kept_out)


def _keep_out(codes: MatchCodes, tensors: DeviceTensors) -> dict[str, Ints]:
    """Bar the devices that have an unsupported field, which may also be why a selector fails."""
    types: defaultdict[str, list[int]] = defaultdict(list)
    for kind, number in tensors.types.items():
        if kind.unsupported:
            types[kind.unsupported].append(number)
    kept_out = {}
    for field, numbers in types.items():
        is_own = np.isin(tensors.table.types, numbers) & np.isin(codes, (MATCH, FAULT))
        if is_own.any():
            kept_out[field], codes[is_own] = np.flatnonzero(is_own), BARRED
    return kept_out


def _excess(wanted: DeviceFilter, tensors: DeviceTensors, serves: Mask) -> Floats:
    """What a device has beyond the smallest partition of its card, or a share, that would do.

    Taking too much leaves no fragments behind, so it would otherwise look ideal.
    """
    table, requested = tensors.table, dict(wanted.capacity)
    least = np.ones(len(table.member_starts))
    np.minimum.at(least, table.cards[serves], table.card_shares[serves])
    needed = least[table.cards]
    if requested and table.is_shared[serves].any():
        shares = np.ones(len(tensors.types))
        for kind, number in tensors.types.items():
            own = [
                requested[c.name] / max(c.value, 1) for c in kind.capacities if c.name in requested
            ]
            shares[number] = 1 if kind.is_shared else max(own, default=1)
        needed = np.minimum(needed, table.card_shares * shares[table.types])
    return np.where(serves, table.card_shares - needed, 0.0)


def _match_code(wanted: DeviceFilter, kind: DeviceType, takes: Ints) -> int:
    requested = dict(wanted.capacity)
    if requested.keys() - {each.name for each in kind.capacities}:
        return NO_MATCH
    for at, capacity in enumerate(kind.capacities):
        if (amount := capacity.taken_by(requested.get(capacity.name))) is None:
            return NO_MATCH
        if kind.is_shared:
            takes[at] = amount
    return MATCH if all(taints.is_tolerated(t, wanted.tolerations) for t in kind.taints) else BARRED


def _attribute_column(name: str, takes_first: bool) -> tuple[_Column, attributes.Encoder]:
    encoder = attributes.Encoder(name, takes_first)
    return _Column(np.int32, encoder.encode), encoder
