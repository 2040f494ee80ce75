"""The fields of pods and nodes that scheduling reads. Decoding skips all others."""

import re
from typing import Annotated, Any, TypeVar

import msgspec

from lambdag.model.errors import BadInput

T = TypeVar("T")
Json = dict[str, Any]
Quantities = dict[str, Any]
Int32 = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
Count = Annotated[int, msgspec.Meta(ge=0)]
NOT_YET = "~"  # Sorts after every timestamp.
Source = bytes | msgspec.Raw | dict[str, Any]
_TEXT_MAPS = ("labels", "annotations", "nodeSelector", "matchLabels")
_VERBATIM_MAPS = ("requests", "limits", "parameters")


class Fields(msgspec.Struct, rename="camel", gc=False):
    pass


class OwnerReference(Fields):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    api_version: str = ""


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

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Object(Fields):
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class VersionedMetadata(Metadata):
    generation: int = 0


class Expression(Fields):
    key: str = ""
    operator: str = ""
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
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
WEIGHTS = range(1, 101)


class WeightedNodeTerm(Fields):
    weight: int = 0
    preference: NodeSelectorTerm = msgspec.field(default_factory=NodeSelectorTerm)


class NodeAffinity(Fields):
    required: NodeSelector | None = msgspec.field(default=None, name=REQUIRED)
    preferred: list[WeightedNodeTerm] = msgspec.field(default_factory=list, name=PREFERRED)


class PodAffinityTerm(Fields):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: list[str] = []
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    mismatch_label_keys: list[str] = []


class WeightedPodTerm(Fields):
    weight: int = 0
    pod_affinity_term: PodAffinityTerm = msgspec.field(default_factory=PodAffinityTerm)


class PodAffinity(Fields):
    required: list[PodAffinityTerm] = msgspec.field(default_factory=list, name=REQUIRED)
    preferred: list[WeightedPodTerm] = msgspec.field(default_factory=list, name=PREFERRED)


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
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = ""


class RestartRule(Fields):
    action: str = ""


class VolumeMount(Fields):
    bind_mount_options: list[str] = []


class Mounting(Fields, omit_defaults=True, kw_only=True):
    """A container of any kind, with those of its mounts that ask something of the node."""

    volume_mounts: list[VolumeMount] = []

    def __post_init__(self) -> None:
        if self.volume_mounts:
            self.volume_mounts = [each for each in self.volume_mounts if each.bind_mount_options]


class Container(Mounting):
    name: str = ""
    image: str = ""
    resources: Requirements = msgspec.field(default_factory=Requirements)
    restart_policy: str = ""
    restart_policy_rules: list[RestartRule] = []
    ports: list[Port] = []

    @property
    def is_sidecar(self) -> bool:
        """Meaningful for init containers only."""
        return self.restart_policy == "Always"


class SpreadConstraint(Fields):
    max_skew: int = 0
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    min_domains: int | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class Named(Fields):
    name: str = ""


class Disk(Fields):
    """What names a disk, in any of the in-tree volume sources."""

    volume_id: str = msgspec.field(default="", name="volumeID")
    disk_uri: str = msgspec.field(default="", name="diskURI")
    pd_name: str = ""
    iqn: str = ""
    monitors: list[str] = []
    pool: str = ""
    image: str = ""
    read_only: bool = False


class DiskSources(Fields):
    aws_elastic_block_store: Disk | None = None
    azure_disk: Disk | None = None
    cinder: Disk | None = None
    gce_persistent_disk: Disk | None = None
    iscsi: Disk | None = None
    portworx_volume: Disk | None = None
    rbd: Disk | None = None


class ClaimSpec(Fields):
    access_modes: list[str] = []
    selector: LabelSelector | None = None
    resources: Requirements = msgspec.field(default_factory=Requirements)
    volume_name: str = ""
    storage_class_name: str | None = None
    volume_mode: str | None = None
    volume_attributes_class_name: str | None = None


class ClaimStatus(Fields):
    phase: str = ""


class Claim(Object):
    spec: ClaimSpec = msgspec.field(default_factory=ClaimSpec)
    status: ClaimStatus = msgspec.field(default_factory=ClaimStatus)


class ClaimSource(Fields):
    claim_name: str = ""


class EphemeralSource(Fields):
    volume_claim_template: Claim | None = None


class HostPathSource(Fields):
    """Only its presence matters."""


class EmptyDirSource(Fields):
    medium: str = ""


class ImageSource(Fields):
    reference: str = ""


class Volume(DiskSources, omit_defaults=True):
    name: str = ""
    host_path: HostPathSource | None = None
    empty_dir: EmptyDirSource | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    image: ImageSource | None = None


class PodClaim(Named):
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class PodSpec(Fields, omit_defaults=True):
    containers: list[Container] = []
    init_containers: list[Container] = []
    ephemeral_containers: list[Mounting] = []
    resources: Requirements | None = None
    overhead: Quantities = {}
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: str | None = None
    runtime_class_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = msgspec.field(default_factory=Affinity)
    tolerations: list[Toleration] = []
    scheduling_gates: list[Named] = []
    host_network: bool = False
    host_users: bool | None = None
    topology_spread_constraints: list[SpreadConstraint] = []
    volumes: list[Volume] = []
    resource_claims: list[PodClaim] = []
    workload_ref: Any = None
    scheduling_group: Any = None
    # Not on the wire: decoding cannot see these, so `fields` finds them.
    unknown_constraints: list[str] = msgspec.field(default_factory=list, name="")


class Condition(Fields):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class ContainerStatus(Fields):
    name: str = ""
    resources: Requirements | None = None
    allocated_resources: Quantities = {}


class ExtendedClaimStatus(Fields):
    resource_claim_name: str = ""


class MappedResource(Named):
    quantity: Any = None


class DeviceOverhead(Named):
    per_pod: Any = None
    per_container: Any = None


class NodeResourcesOfClaim(Fields):
    """What a claim's devices take of the node. 1.36 writes `resources`, and 1.37 the last two."""

    containers: list[str] = []
    resources: Quantities = {}
    mapping: list[MappedResource] = []
    overhead: list[DeviceOverhead] = []


class PodStatus(Fields):
    phase: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    resources: Requirements | None = None
    allocated_resources: Quantities = {}
    resource_claim_statuses: list[PodClaim] = []
    node_allocatable_resource_claim_statuses: list[NodeResourcesOfClaim] = []
    extended_resource_claim_status: ExtendedClaimStatus | None = None

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class Pod(Object):
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)


class NodeSpec(Fields):
    unschedulable: bool = False
    taints: list[Taint] = []
    provider_id: str = msgspec.field(default="", name="providerID")


class Image(Fields):
    names: list[str] | None = None
    size_bytes: int = 0


class NodeInfo(Fields):
    kubelet_version: str = ""


class NodeStatus(Fields):
    node_info: NodeInfo = msgspec.field(default_factory=NodeInfo)
    images: list[Image] = []
    capacity: Quantities = {}
    allocatable: Quantities | None = None
    declared_features: list[str] = []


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
        if re.fullmatch(r"Expected `str( \| null)?`, got `(int|float|bool)`", problem):
            problem += "; put it in quotes"
        raise BadInput(f"{field}: {problem}" if field else problem) from None


def decode_despite_nulls(source: Source, shape: type[T]) -> T:
    """Like `decode`, but a null is an absent field. People write them, and so do some releases."""
    try:
        return decode(source, shape)
    except BadInput:
        # Only now, because few objects have one and the copy is slow.
        return decode(without_nulls(decode(source, Json)), shape)


def without_nulls(value: Any, field: str = "") -> Any:
    """Drop nulls, as the API server does. In a map of text, a null is an empty value."""
    if isinstance(value, list):
        return [without_nulls(child) for child in value if child is not None]
    if not isinstance(value, dict) or field in _VERBATIM_MAPS:
        return value
    if field in _TEXT_MAPS:
        return {key: "" if child is None else child for key, child in value.items()}
    return {key: without_nulls(child, key) for key, child in value.items() if child is not None}


def _key_without_text(source: Any, field: str) -> str:
    """msgspec does not say which key of a map is at fault."""
    if not isinstance(source, dict):
        return ""
    maps = [source]
    for step in re.findall(r"\w+|\.\.\.", field.removesuffix("[...]")):
        maps = [child for each in maps for child in _children(each, step)]
    pairs = (pair for each in maps if isinstance(each, dict) for pair in each.items())
    return next((f".{key}" for key, value in pairs if not isinstance(value, str)), "")


def _children(value: Any, step: str) -> list[Any]:
    """The step `...` stands for any key of a map."""
    if isinstance(value, list):
        return value[int(step) :][:1] if step.isdecimal() else []
    if isinstance(value, dict):
        return list(value.values()) if step == "..." else [value.get(step)]
    return []
