"""Plays the API server and the claim controller for ResourceClaims."""

from collections.abc import Iterator

from msgspec.structs import replace

from lambdag.claims.dra import resource_claims
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.dra.claims import FINALIZER, Consumer, ResourceClaim
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events


def reserve(action: actions.ClaimDevices, cluster: Cluster) -> Iterator[events.Event]:
    pod, versions = action.pod, {}
    for choice in action.choices:
        claim = cluster.allocations.claims[choice.claim.key]
        if claim.allocation is None:
            finalizers = tuple(dict.fromkeys((*claim.finalizers, FINALIZER)))
            claim = replace(claim, allocation=choice.allocation, finalizers=finalizers)
        if not claim.is_reserved_for(pod.uid):
            claim = replace(claim, consumers=(*claim.consumers, Consumer(pod.uid, pod.name)))
        versions[claim.key] = claim.version
        yield _seen(claim)
    yield events.DevicesWritten(action, versions)


def release(action: actions.ReleaseDevices, cluster: Cluster) -> Iterator[events.Event]:
    for claim in action.claims:
        if cluster.allocations.claims.get(claim.key) == claim:
            yield _seen(claim.released_by(action.pod.uid))


def clear_up_after(pod: Pod, cluster: Cluster) -> Iterator[events.Event]:
    """Deletes the claims that a departed pod owned, and takes it off those that it shared."""
    for claim in resource_claims.found(cluster, pod):
        if claim.controller_uid == pod.uid:
            yield events.ObjectSeen(catalog.RESOURCE_CLAIMS, claim.key, None)
        elif claim.is_reserved_for(pod.uid):
            yield _seen(claim.released_by(pod.uid))


def _seen(claim: ResourceClaim) -> events.Event:
    return events.ObjectSeen(catalog.RESOURCE_CLAIMS, claim.key, claim)
