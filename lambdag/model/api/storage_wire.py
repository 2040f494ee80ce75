"""The fields of storage objects that scheduling reads. Claims are in `wire`: pods embed them."""

from typing import Any

import msgspec

from lambdag.model.api import wire


class ClaimReference(wire.Fields):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class CsiSource(wire.Fields):
    driver: str = ""
    volume_handle: str = ""


class VolumeAffinity(wire.Fields):
    required: wire.NodeSelector | None = None


class VolumeSpec(wire.DiskSources):
    capacity: wire.Quantities = {}
    access_modes: list[str] = []
    claim_ref: ClaimReference | None = None
    storage_class_name: str = ""
    volume_mode: str | None = None
    volume_attributes_class_name: str | None = None
    node_affinity: VolumeAffinity | None = None
    csi: CsiSource | None = None
    host_path: wire.HostPathSource | None = None


class Volume(wire.Object):
    spec: VolumeSpec = msgspec.field(default_factory=VolumeSpec)
    status: wire.ClaimStatus = msgspec.field(default_factory=wire.ClaimStatus)


class TopologyExpression(wire.Fields):
    key: str
    values: list[str] = []


class TopologyTerm(wire.Fields):
    match_label_expressions: list[TopologyExpression] = []


class StorageClass(wire.Object):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: list[TopologyTerm] = []


class AttachLimit(wire.Fields):
    count: int | None = None


class NodeDriver(wire.Named):
    allocatable: AttachLimit | None = None


class CsiNodeSpec(wire.Fields):
    drivers: list[NodeDriver] | None = None


class CsiNode(wire.Object):
    spec: CsiNodeSpec = msgspec.field(default_factory=CsiNodeSpec)


class CsiDriverSpec(wire.Fields):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CsiDriver(wire.Object):
    spec: CsiDriverSpec = msgspec.field(default_factory=CsiDriverSpec)


class Capacity(wire.Object):
    storage_class_name: str = ""
    node_topology: wire.LabelSelector | None = None
    capacity: Any = None
    maximum_volume_size: Any = None


class AttachmentSource(wire.Fields):
    persistent_volume_name: str = ""


class AttachmentSpec(wire.Fields):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = msgspec.field(default_factory=AttachmentSource)


class Attachment(wire.Object):
    spec: AttachmentSpec = msgspec.field(default_factory=AttachmentSpec)
