"""Claims, volumes and the CSI objects around them, reduced to what scheduling reads."""

import msgspec

from lambdag.model import node
from lambdag.model.api import storage_wire, wire
from lambdag.model.storage import attachable
from lambdag.model.values import quantity, selectors
from lambdag.model.values.selectors import NodeTerm, NodeTerms, Requirement
from lambdag.model.values.sharing import shared

SELECTED_NODE = "volume.kubernetes.io/selected-node"
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"
ANNOTATIONS = (SELECTED_NODE, BIND_COMPLETED, BETA_CLASS, MIGRATED_PLUGINS)
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_MAX_INT32 = 2**31 - 1
ZONE_KEYS = (node.ZONE, node.REGION, node.BETA_ZONE, node.BETA_REGION)


class Grade(msgspec.Struct, frozen=True, gc=False):
    """What a claim and its volume must have in common."""

    class_name: str
    mode: str
    attributes_class: str


class Claim(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A PersistentVolumeClaim."""

    namespace: str
    name: str
    uid: str
    version: str
    grade: Grade
    size: int  # Like every size here, in thousandths of a byte.
    access_modes: frozenset[str]
    selector: selectors.Selector
    selector_problem: str | None
    volume_name: str
    bound: bool
    selected_node: str | None
    controller_uid: str
    lost: bool
    terminating: bool

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class Volume(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A PersistentVolume."""

    name: str
    version: str = ""
    labels: dict[str, str] = {}
    grade: Grade
    size: int
    access_modes: frozenset[str]
    affinity: NodeTerms
    in_tree_plugin: str = ""
    migrated_affinity: NodeTerms = None  # On nodes whose CSINode lists the plugin as migrated.
    zones: selectors.Selector = ()
    attachable: attachable.Attachable | None
    is_host_path: bool = False  # Any node takes it, but each has other data there.
    claim_key: str = ""
    claim_uid: str = ""
    available: bool = False
    terminating: bool = False

    @property
    def is_free(self) -> bool:
        return self.available and not self.claim_key

    def can_hold(self, claim: Claim) -> bool:
        return self.size >= claim.size and self.grade == claim.grade and not self.terminating

    def suits(self, access_modes: frozenset[str], selector: selectors.Selector) -> bool:
        """What a claim asks of a volume, unless that is reserved for it."""
        return access_modes <= self.access_modes and selectors.matches(selector, self.labels)

    def is_reserved_for(self, claim: Claim) -> bool:
        return self.claim_key == claim.key and self.claim_uid in ("", claim.uid)


class StorageClass(msgspec.Struct, frozen=True, gc=False):
    provisioner: str
    waits_for_consumer: bool
    provisions_on: NodeTerms


class CsiNode(msgspec.Struct, frozen=True, gc=False):
    limits: dict[str, int]  # By driver.
    migrated_plugins: frozenset[str]
    drivers: frozenset[str] = frozenset()  # Those that are installed, with a limit or without.


class CsiDriver(msgspec.Struct, frozen=True, gc=False):
    reports_capacity: bool
    is_required: bool = False  # Its volumes may go only to nodes on which it is installed.


class Capacity(msgspec.Struct, frozen=True, gc=False):
    """A CSIStorageCapacity: the largest volume that can be made for some nodes."""

    class_name: str
    nodes: NodeTerms
    largest_volume: int
    available: int  # For all new volumes together.


class Attachment(msgspec.Struct, frozen=True, gc=False):
    """A VolumeAttachment."""

    node_name: str
    driver: str
    volume_name: str


class VolumeChoice(msgspec.Struct, frozen=True, gc=False):
    """How a claim gets its volume: this one, or else a new one made for the node."""

    claim: Claim
    node_name: str
    volume: Volume | None


def in_bytes(size: int) -> float:
    """A size for scores, which need not be exact."""
    return float(min(-(-size // 1000), 2**63))


def claim_from_wire(claim: wire.Claim) -> Claim:
    metadata, spec = claim.metadata, claim.spec
    return Claim(
        namespace=metadata.namespace,
        name=metadata.name,
        uid=metadata.uid,
        version=metadata.resource_version,
        grade=_grade(metadata, spec),
        size=_storage(spec.resources.requests, "spec.resources.requests"),
        access_modes=frozenset(spec.access_modes),
        selector=() if spec.selector is None else selectors.from_label_selector(spec.selector),
        selector_problem=selectors.label_selector_problem("spec.selector", spec.selector),
        volume_name=spec.volume_name,
        bound=bool(spec.volume_name) and BIND_COMPLETED in metadata.annotations,
        selected_node=metadata.annotations.get(SELECTED_NODE),
        controller_uid=metadata.controller.uid if metadata.controller else "",
        lost=claim.status.phase == "Lost",
        terminating=metadata.deletion_timestamp is not None,
    )


def volume_from_wire(volume: storage_wire.Volume) -> Volume:
    metadata, spec = volume.metadata, volume.spec
    affinity = selectors.from_node_selector(
        spec.node_affinity.required if spec.node_affinity else None
    )
    # kube-scheduler shows a volume's affinity the labels of a node, but not its name.
    affinity = affinity and tuple(NodeTerm(term.labels) for term in affinity)
    zones, plugin = _zones(metadata.labels), attachable.in_tree_plugin(spec)
    disk = attachable.from_in_tree(spec)
    if spec.csi is not None:
        disk = attachable.Attachable(spec.csi.driver, spec.csi.volume_handle)
    return Volume(
        name=metadata.name,
        version=metadata.resource_version,
        labels=metadata.labels,
        grade=_grade(metadata, spec),
        size=_storage(spec.capacity, "spec.capacity"),
        access_modes=frozenset(spec.access_modes),
        affinity=affinity,
        in_tree_plugin=plugin,
        migrated_affinity=_migrated(affinity, zones, plugin),
        zones=zones,
        attachable=disk,
        is_host_path=spec.host_path is not None,
        claim_key=f"{spec.claim_ref.namespace}/{spec.claim_ref.name}" if spec.claim_ref else "",
        claim_uid=spec.claim_ref.uid if spec.claim_ref else "",
        available=volume.status.phase == "Available",
        terminating=metadata.deletion_timestamp is not None,
    )


def class_from_wire(found: storage_wire.StorageClass) -> StorageClass:
    nodes: NodeTerms = None
    if found.provisioner in ("", _NO_PROVISIONER):
        nodes = ()
    elif found.allowed_topologies:
        nodes = tuple(
            NodeTerm(tuple(Requirement(each.key, "In", tuple(each.values)) for each in expressions))
            for term in found.allowed_topologies
            if (expressions := term.match_label_expressions)
        )
    waits = found.volume_binding_mode == "WaitForFirstConsumer"
    return StorageClass(found.provisioner, waits, nodes)


def csi_node_from_wire(found: storage_wire.CsiNode) -> CsiNode:
    limits = {
        driver.name: min(max(driver.allocatable.count, 0), _MAX_INT32)
        for driver in found.spec.drivers or ()
        if driver.allocatable is not None and driver.allocatable.count is not None
    }
    plugins = found.metadata.annotations.get(MIGRATED_PLUGINS, "").split(",")
    installed = shared(frozenset(driver.name for driver in found.spec.drivers or ()))
    return CsiNode(limits, frozenset(plugins) & attachable.MIGRATIONS.keys(), installed)


def csi_driver_from_wire(found: storage_wire.CsiDriver) -> CsiDriver:
    return CsiDriver(found.spec.storage_capacity, found.spec.prevent_pod_scheduling_if_missing)


def capacity_from_wire(found: storage_wire.Capacity) -> Capacity:
    largest = available = quantity.parse_quantity(found.capacity, "capacity")
    if found.maximum_volume_size is not None:
        largest = quantity.parse_quantity(found.maximum_volume_size, "maximumVolumeSize")
        available = largest if found.capacity is None else available
    nodes = (NodeTerm(selectors.from_label_selector(found.node_topology)),)
    return Capacity(found.storage_class_name, nodes, largest, available)


def attachment_from_wire(found: storage_wire.Attachment) -> Attachment:
    spec = found.spec
    return Attachment(spec.node_name, spec.attacher, spec.source.persistent_volume_name)


def _grade(metadata: wire.Metadata, spec: wire.ClaimSpec | storage_wire.VolumeSpec) -> Grade:
    return Grade(
        metadata.annotations.get(BETA_CLASS, spec.storage_class_name or ""),
        spec.volume_mode or "Filesystem",
        spec.volume_attributes_class_name or "",
    )


def _storage(quantities: wire.Quantities, field: str) -> int:
    return quantity.parse_quantity(quantities.get("storage"), f"{field}.storage")


def _zones(labels: dict[str, str]) -> selectors.Selector:
    zones = {key: labels[key].split("__") for key in ZONE_KEYS if key in labels}
    # kube-scheduler skips a label that has an empty part.
    return tuple(Requirement(key, "In", tuple(parts)) for key, parts in zones.items() if all(parts))


def _migrated(affinity: NodeTerms, zones: selectors.Selector, plugin: str) -> NodeTerms:
    """The CSI driver has its own zone label, and takes the zone from affinity or else labels."""
    driver_key = attachable.MIGRATIONS[plugin].zone_key if plugin else ""
    if not driver_key:
        return affinity
    keys = {each.key for term in affinity or () for each in term.labels}
    zone_key = next((key for key in (node.ZONE, node.BETA_ZONE) if key in keys), None)
    labelled = [each for each in zones if each.key in (node.ZONE, node.BETA_ZONE)]
    added = () if zone_key else tuple(labelled[:1])
    renamed = {zone_key or key: driver_key for key in (node.ZONE, node.BETA_ZONE)}
    renamed[node.BETA_REGION] = node.REGION
    return tuple(
        NodeTerm(
            tuple(
                msgspec.structs.replace(each, key=renamed.get(each.key, each.key))
                for each in term.labels + added
            )
        )
        for term in ((NodeTerm(()),) if affinity is None else affinity)
    )
