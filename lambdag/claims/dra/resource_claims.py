"""Looks up a pod's ResourceClaims, and finds what would stop it on every node."""

from collections.abc import Hashable, Iterable

from lambdag.cluster.changes import Change, ChangeKey
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.dra.claims import ResourceClaim, Result
from lambdag.model.pods.pod import Pod, ResourceClaimUse

# What a search for devices rests on. A change to one of its own claims wakes a pod in any case.
CHANGE_KEYS: tuple[ChangeKey, ...] = (
    catalog.DEVICE_CLASSES,
    catalog.SLICES,
    catalog.TAINT_RULES,
    Change.REMOTE_DEVICES,
)


def found(cluster: Cluster, pod: Pod) -> list[ResourceClaim]:
    """The pod's claims that exist."""
    claims = cluster.allocations.claims
    return [claims[use.key] for use in pod.resource_claims if use.key in claims]


def held(cluster: Cluster, pod: Pod) -> list[ResourceClaim]:
    """The claims of a pod that has a node, with the one for its extended resources."""
    return list(filter(None, map(cluster.allocations.find, pod.claim_keys)))


def is_missing_any(cluster: Cluster, pod: Pod) -> bool:
    return any(use.key not in cluster.allocations.claims for use in pod.resource_claims)


def needs_kernels(cluster: Cluster, pod: Pod) -> bool:
    """Whether the pod cannot be attempted until the kernels for devices are compiled."""
    if cluster.inventory.has_kernels:
        return False
    return bool(found(cluster, pod)) or cluster.extended.backs(pod)


def signature_of(cluster: Cluster, pod: Pod) -> Hashable:
    """The claims' part of a pod's signature: where it is equal, the same devices fit."""
    claims, allocations = found(cluster, pod), cluster.allocations
    if find_problem(cluster, pod) or any(map(allocations.choice_for, claims)):
        return pod.uid
    if allocations.reserved:  # A claim that is reserved for a nominee is not in its own way.
        reserved = {each.claim.key for choices in allocations.reserved.values() for each in choices}
        if any(claim.key in reserved for claim in claims):
            return pod.uid
    return tuple(claim.spec for claim in claims)


def freed_for(cluster: Cluster, pod: Pod, leaving: Iterable[Pod]) -> list[Result]:
    """What these pods' going would free, and what those that have gone are about to free."""
    allocations, pods = cluster.allocations, {each.uid: each for each in leaving}
    keys = {key for each in pods.values() for key in each.claim_keys}
    keys |= allocations.draining()
    freed = allocations.freed_by(pods, keys - {use.key for use in pod.resource_claims})
    return [result for _, allocation in freed for result in allocation.results]


def releasable(cluster: Cluster, pod: Pod) -> list[ResourceClaim]:
    """The claims in which a pod that has no node holds a reservation or idle devices."""
    allocations = cluster.allocations
    return [
        claim
        for claim in found(cluster, pod)
        if pod.releasing(claim) != claim
        and not (allocations.is_assumed(claim.key) or allocations.releaser(claim.key))
        and not _has_other_placed_user(cluster, claim, pod)
    ]


def has_bound_user(cluster: Cluster, claim: ResourceClaim) -> bool:
    placements = (cluster.placements.get(uid) for uid, _ in cluster.demand.claimants(claim.key))
    return any(each.pod.node_name for each in placements if each)


def _has_other_placed_user(cluster: Cluster, claim: ResourceClaim, pod: Pod) -> bool:
    """Whether a placed pod names the claim but is not in `reservedFor`, as in a PodGroup."""
    others = {uid for uid, _ in cluster.demand.claimants(claim.key)} - {pod.uid}
    return any(u in cluster.placements and not claim.is_reserved_for(u) for u in others)


def find_problem(cluster: Cluster, pod: Pod) -> str | None:
    if needs_kernels(cluster, pod):
        return "the kernels for devices are not compiled yet"
    return next(filter(None, (_problem(cluster, pod, use) for use in pod.resource_claims)), None)


def _problem(cluster: Cluster, pod: Pod, use: ResourceClaimUse) -> str | None:
    if not use.key:
        return (
            f'waiting for the ResourceClaim "{use.name}" to be made from template "{use.template}"'
        )
    title = f'resourceclaim "{use.key.partition("/")[2]}"'
    if (claim := cluster.allocations.claims.get(use.key)) is None:
        return f"{title} not found"
    if claim.terminating:
        return f"{title} is being deleted"
    if use.template and claim.controller_uid not in (pod.uid, use.group and use.group.uid):
        return f"{title} was not created for pod {pod.key} (pod is not owner)"
    if (releaser := cluster.allocations.releaser(claim.key)) == pod.uid or (releaser and use.group):
        return f"{title} is giving back the devices of an earlier attempt"
    if claim.allocation is None:
        problem = claim.spec.problem or _class_problem(cluster, claim)
        return problem and f"{title}: {problem}"
    problem = cluster.binding_failures.problem(claim)
    return problem and f"{title}: {problem}"


def _class_problem(cluster: Cluster, claim: ResourceClaim) -> str | None:
    classes = cluster.objects.of(catalog.DEVICE_CLASSES)
    for alternative in (each for request in claim.spec.requests for each in request):
        if (name := alternative.device_filter.class_name) not in classes:
            return f"request {alternative.name}: device class {name} does not exist"
        if problem := classes[name].problem:
            return f"lambdag does not support {problem} of device class {name}"
    return None
