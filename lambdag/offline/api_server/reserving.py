"""Plays the API server, the claim controller and the drivers for ResourceClaims."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from lambdag.claims.dra import resource_claims
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.dra.claims import (
    FINALIZER,
    Allocation,
    DeviceChoice,
    ResourceClaim,
    TrueCondition,
)
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events, queries
from lambdag.planner.scheduler import Scheduler


def reserve(action: actions.ClaimDevices, cluster: Cluster) -> Iterator[events.Event]:
    versions = {}
    for choice in action.choices:
        claim = _reserved(choice, action.pod, cluster)
        versions[claim.key] = claim.version
        yield _seen(claim)
    yield events.DevicesWritten(action, versions)


def allocate_in_place(pods: Iterable[Pod], scheduler: Scheduler) -> Iterator[events.Event]:
    """Gives pods that were bound by hand the devices that they would be running on."""
    cluster = scheduler.cluster
    for pod in filter(cluster.needs_devices, pods):
        lacks_claim = pod.extended_requests and not cluster.allocations.find(pod.extended_claim)
        if lacks_claim or any(c.allocation is None for c in resource_claims.found(cluster, pod)):
            for choice in queries.devices_on_own_node(scheduler, pod):
                yield _seen(_reserved(choice, pod, cluster))
                if not choice.claim.exists:
                    yield events.BoundPodSeen(replace(pod, extended_claim=choice.claim.key))


def release(action: actions.ReleaseDevices, cluster: Cluster) -> Iterator[events.Event]:
    for claim in action.claims:
        if cluster.allocations.claims.get(claim.key) == claim:
            yield _seen(action.pod.releasing(claim))
    if action.leftovers is not None:
        pod = action.pod
        yield events.PendingPodSeen(replace(pod, extended_claim="", version=f"{pod.version}0"))
        for claim in action.leftovers:
            yield events.ObjectSeen(catalog.RESOURCE_CLAIMS, claim.key, None)
        yield events.LeftoversCleared(action)


def clear_up_after(pod: Pod, cluster: Cluster) -> Iterator[events.Event]:
    """Deletes the claims that a departed pod owned, and takes it off those that it shared."""
    for claim in resource_claims.held(cluster, pod):
        if claim.controller_uid == pod.uid:
            yield events.ObjectSeen(catalog.RESOURCE_CLAIMS, claim.key, None)
        elif claim.is_reserved_for(pod.uid):
            yield _seen(claim.released_by(pod.uid))


def _reserved(choice: DeviceChoice, pod: Pod, cluster: Cluster) -> ResourceClaim:
    key = choice.claim.key
    is_new = not choice.claim.exists
    claim = (
        replace(choice.claim, uid=key, exists=True) if is_new else cluster.allocations.claims[key]
    )
    if claim.allocation is None:
        finalizers = tuple(dict.fromkeys((*claim.finalizers, FINALIZER)))
        claim = replace(claim, allocation=choice.allocation, finalizers=finalizers)
    if claim.allocation is not None and claim.allocation.has_binding_conditions:
        claim = replace(claim, allocation=_prepared(claim.allocation))
    if not pod.has_reserved(claim):
        claim = replace(claim, consumers=(*claim.consumers, pod.consumer_of(claim.key)))
    return claim


def _prepared(allocation: Allocation) -> Allocation:
    """The driver is taken to succeed, at once."""
    met = (TrueCondition(r, name) for r in allocation.results for name in r.binding_conditions)
    return replace(allocation, true_conditions=(*allocation.failures(), *met))


def _seen(claim: ResourceClaim) -> events.Event:
    return events.ObjectSeen(catalog.RESOURCE_CLAIMS, claim.key, claim)
