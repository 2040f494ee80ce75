"""The fields of API objects that scheduling reads. Decoding skips all others."""

import re
from typing import Any, TypeVar

import msgspec

from lambdag.model.errors import BadInput

T = TypeVar("T")
Quantities = dict[str, Any]
Source = bytes | msgspec.Raw | dict[str, Any]


class Fields(msgspec.Struct, rename="camel", gc=False):
    pass


class OwnerReference(Fields):
    kind: str = ""
    name: str = ""
    controller: bool = False


class Metadata(Fields):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[OwnerReference] = []


class Object(Fields):
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class Expression(Fields):
    key: str
    operator: str
    values: list[str] = []


class LabelSelector(Fields):
    match_labels: dict[str, str] = {}
    match_expressions: list[Expression] = []


class NodeSelectorTerm(Fields):
    match_expressions: list[Expression] = []
    match_fields: list[Expression] = []


class NodeSelector(Fields):
    node_selector_terms: list[NodeSelectorTerm] = []


REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(Fields):
    required: NodeSelector | None = msgspec.field(default=None, name=REQUIRED)


class PodAffinityTerm(Fields):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: list[str] = []
    namespace_selector: LabelSelector | None = None


class PodAffinity(Fields):
    required: list[PodAffinityTerm] = msgspec.field(default_factory=list, name=REQUIRED)


class Affinity(Fields):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class Taint(msgspec.Struct, frozen=True, gc=False):
    key: str
    effect: str
    value: str = ""


class Toleration(msgspec.Struct, frozen=True, gc=False):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Requirements(Fields):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(Fields):
    container_port: int = 0
    host_port: int = 0


class Container(Fields):
    name: str = ""
    resources: Requirements = msgspec.field(default_factory=Requirements)
    restart_policy: str = ""
    ports: list[Port] = []

    @property
    def is_sidecar(self) -> bool:
        """Meaningful for init containers only."""
        return self.restart_policy == "Always"


class SpreadConstraint(Fields):
    when_unsatisfiable: str = "DoNotSchedule"


class Named(Fields):
    name: str = ""


class PodSpec(Fields):
    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: Requirements | None = None
    overhead: Quantities = {}
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int | None = None
    priority_class_name: str = ""
    runtime_class_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = msgspec.field(default_factory=Affinity)
    tolerations: list[Toleration] = []
    scheduling_gates: list[Named] = []
    host_network: bool = False
    topology_spread_constraints: list[SpreadConstraint] = []
    volumes: list[dict[str, Any]] = []
    resource_claims: list[Named] = []
    workload_ref: Any = None
    scheduling_group: Any = None


class Condition(Fields):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class ContainerStatus(Fields):
    name: str = ""
    resources: Requirements | None = None
    allocated_resources: Quantities = {}


class PodStatus(Fields):
    phase: str = ""
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class Pod(Object):
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)


class NodeSpec(Fields):
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeStatus(Fields):
    capacity: Quantities = {}
    allocatable: Quantities | None = None


class Node(Object):
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: NodeStatus = msgspec.field(default_factory=NodeStatus)


def is_whole_object(item: Any) -> bool:
    """Whether an item of a list can be read without the list."""
    return isinstance(item, dict) and item.keys() >= {"kind", "metadata"}


def decode(source: Source, shape: type[T]) -> T:
    """Read JSON text or a parsed object. An error starts with the field at fault."""
    try:
        if isinstance(source, dict):
            return msgspec.convert(source, shape)
        return msgspec.json.decode(source, type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        problem, _, place = str(error).partition(" - at ")
        field = place.replace("`", "").replace("$.", "")
        if field.endswith("[...]"):
            field = field.removesuffix("[...]") + _key_without_text(source, field)
        if re.fullmatch(r"Expected `str`, got `(int|float|bool)`", problem):
            problem += "; put it in quotes"
        raise BadInput(f"{field}: {problem}" if field else problem) from None


def _key_without_text(source: Any, field: str) -> str:
    """msgspec does not say which key of a map is at fault."""
    if not isinstance(source, dict):
        return ""
    for step in re.findall(r"\w+", field):
        source = source[int(step) if isinstance(source, list) else step]
    return next((f".{key}" for key, value in source.items() if not isinstance(value, str)), "")
