"""The fields of Dynamic Resource Allocation's objects that scheduling reads."""

from typing import Any

import msgspec

from lambdag.model.api import wire
from lambdag.model.api.wire import Json


class Published(wire.Object):
    """What drivers and admins say of devices."""

    # Not on the wire: the paths of its unknown fields. Decoding cannot see them, so `fields` does.
    unsupported: list[tuple[str | int, ...]] = msgspec.field(default_factory=list, name="")


class Cel(wire.Fields):
    expression: str = ""


class Selector(wire.Fields):
    cel: Cel | None = None


class ClassSpec(wire.Fields):
    extended_resource_name: str = ""
    selectors: list[Selector] = []
    config: list[Json] = []


class DeviceClass(Published):
    spec: ClassSpec = msgspec.field(default_factory=ClassSpec)


class ValidRange(wire.Fields):
    min: Any = None
    max: Any = None
    step: Any = None


class RequestPolicy(wire.Fields):
    default: Any = None
    valid_values: list[Any] = []
    valid_range: ValidRange | None = None


class Amount(wire.Fields):
    value: Any
    request_policy: RequestPolicy | None = None


class CounterSet(wire.Named):
    counters: dict[str, Amount] = {}


class Consumption(wire.Fields):
    counter_set: str
    counters: dict[str, Amount] = {}
    compatibility_groups: list[str] = []


class Attribute(wire.Fields):
    number: int | None = msgspec.field(default=None, name="int")
    truth: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None
    ints: list[int] | None = None
    bools: list[bool] | None = None
    strings: list[str] | None = None
    versions: list[str] | None = None


class Placed(wire.Fields):
    """The nodes that can use a slice, or one device."""

    node_name: str = ""
    node_selector: wire.NodeSelector | None = None
    all_nodes: bool = False


class Device(Placed, kw_only=True):
    name: str
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Amount] = {}
    consumes_counters: list[Consumption] = []
    taints: list[wire.Taint] = []
    allow_multiple_allocations: bool = False
    binds_to_node: bool = False
    binding_conditions: list[str] = []
    binding_failure_conditions: list[str] = []


class Pool(wire.Fields):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Placed, kw_only=True):
    driver: str
    pool: Pool
    devices: list[Device] | None = None
    shared_counters: list[CounterSet] = []
    per_device_node_selection: bool = False
    skip_node_operations: list[str] = []


class Slice(Published, kw_only=True):
    spec: SliceSpec


class SliceOutlineSpec(wire.Fields):
    driver: str
    pool: Pool
    node_name: str = ""


class SliceOutline(wire.Object, kw_only=True):
    """What is read of a slice whose devices cannot be."""

    spec: SliceOutlineSpec


class RuleNames(wire.Fields):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None


class RuleOutlineSpec(wire.Fields):
    device_selector: RuleNames = msgspec.field(default_factory=RuleNames)


class RuleOutline(wire.Object):
    """What is read of a rule whose taint cannot be."""

    spec: RuleOutlineSpec = msgspec.field(default_factory=RuleOutlineSpec)


class RuleSelector(RuleNames):
    # These two were dropped after 1.34.
    device_class_name: str | None = None
    selectors: list[Selector] = []


class RuleSpec(wire.Fields):
    taint: wire.Taint
    device_selector: RuleSelector | None = None


class TaintRule(Published, kw_only=True):
    spec: RuleSpec


class CapacityRequests(wire.Fields):
    requests: wire.Quantities = {}


class Exactly(wire.Named):
    device_class_name: str = ""
    selectors: list[Selector] = []
    allocation_mode: str = ""
    count: int = 0
    admin_access: bool = False
    tolerations: list[Json] = []
    capacity: CapacityRequests | None = None


class Request(wire.Named):
    exactly: Exactly | None = None
    first_available: list[Exactly] = []


class Constraint(wire.Fields):
    requests: list[str] = []
    match_attribute: str = ""
    distinct_attribute: str = ""


class Configuration(wire.Fields):
    requests: list[str] = []
    opaque: Json | None = None


class DeviceRequests(wire.Fields):
    requests: list[Request] = []
    constraints: list[Constraint] = []
    config: list[Configuration] = []


class ClaimSpec(wire.Fields):
    devices: DeviceRequests = msgspec.field(default_factory=DeviceRequests)


class Result(wire.Fields):
    driver: str
    pool: str
    device: str
    request: str = ""
    admin_access: bool | None = None  # 1.32 and 1.33 write a null.
    share_id: str | None = msgspec.field(default=None, name="shareID")
    consumed_capacity: wire.Quantities = {}
    binding_conditions: list[str] = []
    binding_failure_conditions: list[str] = []
    skip_node_operations: list[str] = []


class Results(wire.Fields):
    results: list[Result] | None = None


class Allocation(wire.Fields):
    devices: Results = msgspec.field(default_factory=Results)
    allocation_timestamp: str | None = None
    node_selector: wire.NodeSelector | None = None


class Consumer(wire.Named):
    uid: str = ""
    resource: str = ""
    api_group: str = ""


class DeviceStatus(wire.Fields):
    """What a driver reports of an allocated device."""

    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str | None = msgspec.field(default=None, name="shareID")
    conditions: list[wire.Condition] | None = None


class ClaimStatus(wire.Fields):
    devices: list[DeviceStatus] | None = None
    allocation: Allocation | None = None
    reserved_for: list[Consumer] = []


class ClaimMetadata(wire.Metadata):
    finalizers: list[str] = []


class Claim(wire.Object):
    metadata: ClaimMetadata = msgspec.field(default_factory=ClaimMetadata)
    # Read apart: a spec that we cannot read must not hide the devices that the claim holds.
    spec: Json = {}
    status: ClaimStatus = msgspec.field(default_factory=ClaimStatus)


class TemplateSpec(wire.Fields):
    spec: Json


class ClaimTemplate(wire.Object, kw_only=True):
    spec: TemplateSpec
