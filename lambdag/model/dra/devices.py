"""What drivers and admins publish: devices in slices, classes, and rules that taint devices."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from lambdag.model.api import device_wire, schema, wire
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.values import selectors
from lambdag.model.values.quantity import parse_quantity

SKIP_FEATURE = "DRAOptionalNodeOperations"  # A node needs it for devices that skip operations.
_BARRING_EFFECTS = ("NoSchedule", "NoExecute")  # Kubernetes says to treat any other as None.
_ITEM_TYPES = {"ints": "number", "bools": "truth", "strings": "string", "versions": "version"}

Amounts = tuple[tuple[str, int], ...]  # In thousandths, by name.
Scalar = int | bool | str


class PoolId(NamedTuple):
    """The name of a resource pool, which is unique within its driver."""

    driver: str
    name: str

    def __str__(self) -> str:
        return f"{self.driver}/{self.name}"


class Attribute(NamedTuple):
    """A device's attribute. The type tells `1` from `true`, which Python finds equal."""

    type: str  # For a list, that of its items.
    value: Scalar | tuple[Scalar, ...]

    @property
    def items(self) -> tuple[Scalar, ...]:
        return self.value if isinstance(self.value, tuple) else (self.value,)


class Consumption(NamedTuple):
    """What a device takes of one counter set."""

    counter_set: str
    amounts: Amounts
    groups: tuple[str, ...]  # Its `compatibilityGroups`.


class Capacity(msgspec.Struct, frozen=True, gc=False):
    """A device's capacity, with its policy for shares. Amounts are in thousandths."""

    name: str
    value: int
    default: int | None = None
    valid_values: tuple[int, ...] = ()
    least: int = 0
    most: int | None = None
    step: int = 0

    def taken_by(self, requested: int | None) -> int | None:
        """What a share takes of it. None if even an idle device refuses the request."""
        if requested is None:
            amount = self.value if self.default is None else self.default
        elif self.valid_values:
            amount = next((each for each in self.valid_values if each >= requested), -1)
        else:
            amount = max(requested, self.least)
            amount += -(amount - self.least) % self.step if self.step else 0
            if self.most is not None and amount > self.most:
                return None
        return amount if 0 <= amount <= self.value else None


class NodeSelection(msgspec.Struct, frozen=True, gc=False):
    """One node, or the nodes of a term. With neither, every node."""

    node_name: str = ""
    term: selectors.NodeTerm | None = None


class Device(msgspec.Struct, frozen=True, gc=False):
    """One device of a ResourceSlice."""

    pool: PoolId
    name: str
    nodes: NodeSelection
    attributes: dict[str, Attribute]  # By domain/name.
    capacities: tuple[Capacity, ...]
    consumed_counters: tuple[Consumption, ...]
    taints: tuple[wire.Taint, ...]
    is_shared: bool
    binds_to_node: bool
    binding_conditions: tuple[str, ...]
    failure_conditions: tuple[str, ...]
    skipped_operations: tuple[str, ...] = ()  # Its slice's `skipNodeOperations`.
    unsupported: str = ""  # A field that keeps it from being allocated, if any.


class Slice(msgspec.Struct, frozen=True, gc=False):
    """A ResourceSlice."""

    pool: PoolId
    generation: int
    slice_count: int
    nodes: NodeSelection | None  # None if each device has its own.
    devices: tuple[Device, ...]
    counter_sets: dict[str, Amounts]
    unsupported_sets: dict[str, str] = {}  # By counter set: a field that keeps its devices out.
    problem: str | None = None  # Why it cannot be read.


class DeviceClass(msgspec.Struct, frozen=True, gc=False):
    """A DeviceClass. With a `problem`, no claim can use it."""

    selectors: tuple[str, ...]
    config: tuple[wire.Json, ...] = ()
    problem: str | None = None
    extended_resource: str = ""
    created: str = ""


class TaintRule(msgspec.Struct, frozen=True, gc=False):
    """A DeviceTaintRule whose taint keeps new pods off."""

    taint: wire.Taint
    names: tuple[str | None, str | None, str | None]  # Driver, pool and device; None for any.
    class_name: str | None = None
    selectors: tuple[str, ...] = ()
    unsupported: str = ""  # If set, the devices that it may select are kept out.

    def may_name(self, device: Device) -> bool:
        own = (*device.pool, device.name)
        return all(name in (None, each) for name, each in zip(self.names, own, strict=True))


def accelerator_name(driver: str) -> str:
    """How the config's `accelerators` names a driver's devices."""
    return f"dra:{driver}"


def qualified(name: str, driver: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


def class_from_wire(found: device_wire.DeviceClass) -> DeviceClass:
    spec = found.spec
    unknown = [schema.spelled(path, positions=True) for path in found.unsupported]
    unknown += [f"spec.selectors[{i}]" for i, each in enumerate(spec.selectors) if not each.cel]
    return DeviceClass(
        expressions(spec.selectors),
        tuple(spec.config),
        next(iter(unknown), None),
        spec.extended_resource_name,
        found.metadata.creation_timestamp or wire.NOT_YET,
    )


def rule_from_wire(found: device_wire.TaintRule) -> TaintRule | None:
    which, taint = found.spec.device_selector, found.spec.taint
    if taint.effect not in _BARRING_EFFECTS or not (which or found.unsupported):
        return None
    which = which or device_wire.RuleSelector()
    fields = (schema.spelled(path, positions=False) for path in found.unsupported)
    return TaintRule(
        taint,
        (which.driver, which.pool, which.device),
        which.device_class_name,
        expressions(which.selectors),
        next((f"{field} of DeviceTaintRule {found.metadata.name}" for field in fields), ""),
    )


def unreadable_rule(source: wire.Source, cause: str) -> TaintRule:
    found = wire.decode_despite_nulls(source, device_wire.RuleOutline)
    which, title = found.spec.device_selector, f"DeviceTaintRule {found.metadata.name} ({cause})"
    names = which.driver, which.pool, which.device
    return TaintRule(wire.Taint("", "NoSchedule"), names, unsupported=title)


def slice_from_wire(found: device_wire.Slice) -> Slice:
    spec, devices = found.spec, []
    # An unknown field keeps out its device, the users of its counter set, or else all of them.
    unknown: dict[schema.Path, str] = {}
    for path in found.unsupported:
        part = path[1:3] if path[1:2] in (("devices",), ("sharedCounters",)) else ()
        unknown.setdefault(part, f"{schema.spelled(path, positions=False)} of a ResourceSlice")
    of_all = unknown.get((), "")
    with errors_at("spec"):
        nodes = None if spec.per_device_node_selection else _node_selection(spec, of_all)
    for index, device in enumerate(spec.devices or ()):
        own = unknown.get(("devices", index), of_all)
        with errors_at(f"spec.devices[{index}]"):
            devices.append(_device(device, spec, nodes or _node_selection(device, own), own))
    with errors_at("spec.sharedCounters"):
        counter_sets = {each.name: _counters(each.counters) for each in spec.shared_counters}
    return Slice(
        PoolId(spec.driver, spec.pool.name),
        spec.pool.generation,
        spec.pool.resource_slice_count,
        nodes,
        tuple(devices),
        counter_sets,
        {
            each.name: field
            for index, each in enumerate(spec.shared_counters)
            if (field := unknown.get(("sharedCounters", index), of_all))
        },
    )


def unreadable_slice(source: wire.Source, cause: str) -> Slice:
    """Were it left out, its pool could seem complete at an older generation, or not to exist."""
    found = wire.decode_despite_nulls(source, device_wire.SliceOutline)
    spec, problem = found.spec, f"its slice {found.metadata.name} cannot be read: {cause}"
    place = spec.pool.generation, spec.pool.resource_slice_count, NodeSelection(spec.node_name)
    return Slice(PoolId(spec.driver, spec.pool.name), *place, (), {}, problem=problem)


def expressions(written: list[device_wire.Selector]) -> tuple[str, ...]:
    return tuple(each.cel.expression for each in written if each.cel)


def _node_selection(placed: device_wire.Placed, unsupported: str) -> NodeSelection:
    """An unsupported field may be a new way to say where a device is, so it may be anywhere."""
    try:
        return _stated_nodes(placed)
    except BadInput:
        if not unsupported:
            raise
        return NodeSelection(placed.node_name)


def _stated_nodes(placed: device_wire.Placed) -> NodeSelection:
    terms = selectors.from_node_selector(placed.node_selector)
    if bool(placed.node_name) + (terms is not None) + placed.all_nodes != 1:
        raise BadInput("needs exactly one of nodeName, nodeSelector and allNodes")
    if terms is not None and len(terms) != 1:
        raise BadInput("nodeSelector needs exactly one term")
    return NodeSelection(placed.node_name, terms[0] if terms else None)


def _device(
    device: device_wire.Device, spec: device_wire.SliceSpec, nodes: NodeSelection, unsupported: str
) -> Device:
    pool = PoolId(spec.driver, spec.pool.name)
    return Device(
        pool,
        device.name,
        nodes,
        {
            qualified(name, pool.driver): value
            for name, written in device.attributes.items()
            if (value := _attribute(written)) is not None
        },
        tuple(_capacity(name, device.capacity[name]) for name in sorted(device.capacity)),
        tuple(
            Consumption(
                each.counter_set, _counters(each.counters), tuple(each.compatibility_groups)
            )
            for each in device.consumes_counters
        ),
        tuple(taint for taint in device.taints if taint.effect in _BARRING_EFFECTS),
        device.allow_multiple_allocations,
        device.binds_to_node,
        tuple(device.binding_conditions),
        tuple(device.binding_failure_conditions),
        tuple(spec.skip_node_operations),
        unsupported,
    )


def _attribute(written: device_wire.Attribute) -> Attribute | None:
    """None for a type of a later release."""
    for field in written.__struct_fields__:
        if (value := getattr(written, field)) is not None:
            is_list = field in _ITEM_TYPES
            return (
                Attribute(_ITEM_TYPES[field], tuple(value)) if is_list else Attribute(field, value)
            )
    return None


def _counters(counters: Mapping[str, device_wire.Amount]) -> Amounts:
    return tuple((n, parse_quantity(counters[n].value, f"counters.{n}")) for n in sorted(counters))


def _capacity(name: str, written: device_wire.Amount) -> Capacity:
    def amount(value: object) -> int:
        return parse_quantity(value, f"capacity.{name}")

    if (policy := written.request_policy) is None:
        return Capacity(name, amount(written.value))
    limits = policy.valid_range or device_wire.ValidRange()
    return Capacity(
        name,
        amount(written.value),
        None if policy.default is None else amount(policy.default),
        tuple(sorted(map(amount, policy.valid_values))),
        amount(limits.min),
        None if limits.max is None else amount(limits.max),
        amount(limits.step),
    )
