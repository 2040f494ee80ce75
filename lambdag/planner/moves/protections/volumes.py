"""The volumes that tie a pod to its node."""

from lambdag.cluster.pods.constraints import claim_token
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.pods import local_data
from lambdag.model.pods.pod import Pod

_MANY_NODES = frozenset(["ReadWriteMany", "ReadOnlyMany"])


def why_tied(cluster: Cluster, pod: Pod) -> str | None:
    """Why its replacement could not have its data on another node."""
    claims, volumes = cluster.objects.of(catalog.PVCS), cluster.objects.of(catalog.VOLUMES)
    for use in pod.pvcs:
        title = f"uses the PersistentVolumeClaim {use.key}"
        if (claim := claims.get(use.key)) is None:
            return f"{title}, which was not found"
        if claim.terminating:
            return f"{title}, which is being deleted"
        if claim.volume_name:
            if (volume := volumes.get(claim.volume_name)) is None:
                return f"{title}, whose volume was not found"
            if volume.is_host_path or (
                volume.affinity is not None and len(cluster.selection.reach(volume.affinity)) < 2
            ):
                return f"{title}, whose volume is bound to its node"
        # No filter sees this: the replacement would be bound, and fail to attach the volume.
        users = cluster.existing_constraints.holders(claim_token(use.key))
        if _MANY_NODES.isdisjoint(claim.access_modes) and users.counts.sum() > 1:
            return f"{title}, which only one node can attach, together with another pod"
    return None


def why_loses_data(pod: Pod) -> str | None:
    if pod.local_volumes == local_data.UNRECORDED:
        return "has volumes that may be local, which this old snapshot does not record"
    return f"has local data in its volume {pod.local_volumes[0]}" if pod.local_volumes else None
