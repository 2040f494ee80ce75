"""The kinds that scheduling reads besides nodes and pods. Watches, rights and files follow it."""

from typing import Any

from lambdag.model import hypernode
from lambdag.model.api import device_v1beta1, device_wire, storage_wire, wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.dra import claims, devices
from lambdag.model.gangs import sources
from lambdag.model.pods import daemons, groups, priority
from lambdag.model.storage import storage
from lambdag.model.workloads import adapters, stateful_set, succeeded

_STORAGE = "storage.k8s.io"
NAMESPACES = ObjectKind(
    "Namespace", "", groups.WireNamespace, groups.namespace_labels, namespaced=False
)
SERVICES = ObjectKind("Service", "", groups.WireService, groups.labelled_pods)
REPLICATION_CONTROLLERS = ObjectKind(
    "ReplicationController", "", groups.WireReplicationController, groups.replicas_from_wire
)
REPLICA_SETS = ObjectKind("ReplicaSet", "apps", groups.WireController, groups.replicas_from_wire)
STATEFUL_SETS = stateful_set.STATEFUL_SETS
DAEMON_SETS = ObjectKind("DaemonSet", "apps", daemons.WireDaemonSet, daemons.daemon_from_wire)
BUDGETS = ObjectKind("PodDisruptionBudget", "policy", groups.WireBudget, groups.budget_from_wire)
PRIORITY_CLASSES = ObjectKind(
    "PriorityClass",
    "scheduling.k8s.io",
    priority.WirePriorityClass,
    priority.class_from_wire,
    namespaced=False,
    is_optional=True,  # A cluster can switch its API off, and let pods state their priority.
)
PVCS = ObjectKind("PersistentVolumeClaim", "", wire.Claim, storage.claim_from_wire)
VOLUMES = ObjectKind(
    "PersistentVolume", "", storage_wire.Volume, storage.volume_from_wire, namespaced=False
)
STORAGE_CLASSES = ObjectKind(
    "StorageClass", _STORAGE, storage_wire.StorageClass, storage.class_from_wire, namespaced=False
)
CSI_NODES = ObjectKind(
    "CSINode", _STORAGE, storage_wire.CsiNode, storage.csi_node_from_wire, namespaced=False
)
CSI_DRIVERS = ObjectKind(
    "CSIDriver", _STORAGE, storage_wire.CsiDriver, storage.csi_driver_from_wire, namespaced=False
)
CAPACITIES = ObjectKind(
    "CSIStorageCapacity", _STORAGE, storage_wire.Capacity, storage.capacity_from_wire
)
ATTACHMENTS = ObjectKind(
    "VolumeAttachment",
    _STORAGE,
    storage_wire.Attachment,
    storage.attachment_from_wire,
    namespaced=False,
)
SUCCEEDED_MEMBERS = ObjectKind(
    "Pod",
    "",
    succeeded.WireSucceededPod,
    succeeded.member_from_wire,
    field_selector="status.phase=Succeeded",
)
HYPERNODES = ObjectKind(
    "HyperNode",
    "topology.volcano.sh",
    hypernode.WireHyperNode,
    hypernode.hypernode_from_wire,
    namespaced=False,
    version="v1alpha1",
    is_custom=True,
)
_RESOURCE = "resource.k8s.io"
DEVICE_CLASSES = ObjectKind(
    "DeviceClass",
    _RESOURCE,
    device_wire.DeviceClass,
    devices.class_from_wire,
    namespaced=False,
    is_optional=True,
    other_versions={"v1beta2": None, "v1beta1": None},
)
SLICES = ObjectKind(
    "ResourceSlice",
    _RESOURCE,
    device_wire.Slice,
    devices.slice_from_wire,
    read_in_part=devices.unreadable_slice,
    namespaced=False,
    is_optional=True,
    other_versions={"v1beta2": None, "v1beta1": device_v1beta1.resource_slice},
)
RESOURCE_CLAIMS = ObjectKind(
    "ResourceClaim",
    _RESOURCE,
    device_wire.Claim,
    claims.claim_from_wire,
    is_optional=True,
    other_versions={"v1beta2": None, "v1beta1": device_v1beta1.claim},
)
TAINT_RULES = ObjectKind(
    "DeviceTaintRule",
    _RESOURCE,
    device_wire.TaintRule,
    devices.rule_from_wire,
    read_in_part=devices.unreadable_rule,
    namespaced=False,
    is_optional=True,
    other_versions={"v1beta2": None, "v1alpha3": None},
)

# The controllers whose replicas are spread by default.
REPLICA_CONTROLLERS = {
    kind.name: kind for kind in (REPLICATION_CONTROLLERS, REPLICA_SETS, STATEFUL_SETS)
}
# The owners of jobs. Without one of these kinds, only the gangs that follow from it are lost.
OWNER_KINDS = adapters.KINDS
GANG_KINDS = (
    *OWNER_KINDS,
    *(each.kind for each in sources.BY_NAME.values() if each.kind),
    SUCCEEDED_MEMBERS,
)
ALL: tuple[ObjectKind[Any], ...] = (
    NAMESPACES,
    SERVICES,
    *REPLICA_CONTROLLERS.values(),
    DAEMON_SETS,
    BUDGETS,
    PRIORITY_CLASSES,
    PVCS,
    VOLUMES,
    STORAGE_CLASSES,
    CSI_NODES,
    CSI_DRIVERS,
    CAPACITIES,
    ATTACHMENTS,
    *GANG_KINDS,
    HYPERNODES,
    DEVICE_CLASSES,
    SLICES,
    RESOURCE_CLAIMS,
    TAINT_RULES,
)
