"""Takes pods off their nodes in a snapshot, so that the planner can place them again."""

import dataclasses
from collections.abc import Container

from msgspec.structs import replace

from lambdag.inputs.snapshot import Snapshot
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod


def unbound(snapshot: Snapshot, uids: Container[str]) -> Snapshot:
    """A copy with these pods pending. They give up their devices; their volumes stay put."""
    claims = dict(snapshot.objects.get(catalog.RESOURCE_CLAIMS, {}))
    for pod in (each for each in snapshot.pods if each.uid in uids):
        for key in (use.key for use in pod.resource_claims if claims.get(use.key)):
            claims[key] = claims[key].released_by(pod.uid)
    return dataclasses.replace(
        snapshot,
        pods=[as_new(pod) if pod.uid in uids else pod for pod in snapshot.pods],
        objects=snapshot.objects | {catalog.RESOURCE_CLAIMS: claims},
    )


def as_new(pod: Pod) -> Pod:
    return replace(pod, node_name="", nominated_node="", failure=None, terminating=False)
