"""Plays the volume controllers: every claim gets what the planner chose for it."""

from collections.abc import Iterator

from msgspec.structs import replace

from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.node import ZONE
from lambdag.model.storage import attachable
from lambdag.model.storage.storage import Volume, VolumeChoice
from lambdag.model.values import selectors
from lambdag.model.values.selectors import NodeTerm, NodeTerms
from lambdag.planner import actions, events

_SHARED_MODES = frozenset(["ReadWriteMany", "ReadOnlyMany"])


def bind_claims(action: actions.ClaimVolumes, cluster: Cluster) -> Iterator[events.Event]:
    yield events.VolumesClaimed(action, {c.claim.key: c.claim.version for c in action.choices})
    for choice in action.choices:
        claim = choice.claim
        if not cluster.storage.claims[claim.key].bound:  # Pods can share one.
            volume = replace(choice.volume or _new_volume(choice, cluster), claim_key=claim.key)
            bound = replace(claim, bound=True, volume_name=volume.name)
            yield events.ObjectSeen(catalog.VOLUMES, volume.name, volume)
            yield events.ObjectSeen(catalog.PVCS, claim.key, bound)


def _new_volume(choice: VolumeChoice, cluster: Cluster) -> Volume:
    claim = choice.claim
    storage_class = cluster.storage.classes[claim.grade.class_name]
    is_shared = bool(claim.access_modes & _SHARED_MODES)
    return Volume(
        name=f"for {claim.key}",
        grade=claim.grade,
        size=claim.size,
        access_modes=claim.access_modes,
        affinity=storage_class.provisions_on if is_shared else _near(choice.node_name, cluster),
        attachable=attachable.to_be_provisioned(storage_class.provisioner, claim.key),
    )


def _near(node_name: str, cluster: Cluster) -> NodeTerms:
    node = cluster.node(node_name)
    if node is not None and ZONE in node.labels:
        return (NodeTerm(selectors.from_labels({ZONE: node.labels[ZONE]})),)
    return (NodeTerm((), name=selectors.from_labels({"metadata.name": node_name})),)
