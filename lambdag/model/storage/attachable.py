"""Volumes that count against a node's CSI attach limit, those of in-tree plugins included."""

from typing import NamedTuple

from lambdag.model.api import wire


class Attachable(NamedTuple):
    """A volume, as its CSI driver knows it."""

    driver: str
    handle: str


class Migration(NamedTuple):
    """The CSI driver that has taken over an in-tree volume source."""

    source: str
    driver: str
    zone_key: str = ""  # The node label that the driver reads in place of the standard one.


MIGRATIONS = {
    "kubernetes.io/aws-ebs": Migration(
        "aws_elastic_block_store", "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone"
    ),
    "kubernetes.io/gce-pd": Migration(
        "gce_persistent_disk", "pd.csi.storage.gke.io", "topology.gke.io/zone"
    ),
    "kubernetes.io/cinder": Migration(
        "cinder", "cinder.csi.openstack.org", "topology.cinder.csi.openstack.org/zone"
    ),
    "kubernetes.io/azure-disk": Migration("azure_disk", "disk.csi.azure.com"),
    "kubernetes.io/portworx-volume": Migration("portworx_volume", "pxd.portworx.com"),
}


def in_tree_plugin(sources: wire.DiskSources) -> str:
    """Empty unless the source is one that a CSI driver has taken over."""
    return next((name for name, each in MIGRATIONS.items() if getattr(sources, each.source)), "")


def from_in_tree(sources: wire.DiskSources) -> Attachable | None:
    if (migration := MIGRATIONS.get(in_tree_plugin(sources))) is None:
        return None
    disk: wire.Disk = getattr(sources, migration.source)
    handle = disk.volume_id or disk.pd_name or disk.disk_uri
    return Attachable(
        migration.driver, handle.rpartition("/")[2] if handle.startswith("aws://") else handle
    )


def to_be_provisioned(provisioner: str, claim_key: str) -> Attachable:
    driver = MIGRATIONS[provisioner].driver if provisioner in MIGRATIONS else provisioner
    return Attachable(driver, f"claim {claim_key}")
