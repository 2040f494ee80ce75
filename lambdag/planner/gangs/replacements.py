"""Whether the controllers of some pods would make them again, if they were deleted."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from lambdag.cluster.objects import Objects
from lambdag.cluster.transaction import Transaction
from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.owner import Controller, Owner
from lambdag.model.dra.claims import ResourceClaim
from lambdag.model.gangs import jobs
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.gangs.spec import whole_number
from lambdag.model.pods.groups import Replicas
from lambdag.model.pods.pod import Pod

# Another kind may end its job when it loses a pod, or not watch its pods at all.
_KINDS: tuple[ObjectKind[Any], ...] = (JOBS, *catalog.REPLICA_CONTROLLERS.values())
# An owner in a file may lack its apiVersion.
_KNOWN = {(group, kind.name): kind for kind in _KINDS for group in (kind.group, "")}
IN_ORDER = "makes each pod only once the one before is ready"
_REPLACEMENT = "~replacement"  # No real name has a tilde.


def with_new_claims(transaction: Transaction, pod: Pod) -> Pod:
    """The replacement of a pod that the trial has removed.

    A claim that other pods still use, or a PodGroup's, keeps its devices, and ties the pod to them.
    """
    allocations, uses = transaction.cluster.allocations, []
    for use in pod.resource_claims:
        claim = allocations.claims.get(use.key)
        is_new = use.template or allocations.is_suspended(use.key)
        if claim is not None and is_new and not use.group:
            use = use._replace(key=use.key + _REPLACEMENT)
            new = ResourceClaim(key=use.key, uid=use.key, controller_uid=pod.uid, spec=claim.spec)
            transaction.add_claim(new)
        uses.append(use)
    return replace(pod, resource_claims=tuple(uses)) if uses else pod


def by_owner(pods: Iterable[Pod]) -> dict[Owner | None, list[Pod]]:
    found: dict[Owner | None, list[Pod]] = {}
    for pod in pods:
        found.setdefault(pod.controller, []).append(pod)
    return found


def kind_of(owner: Owner) -> ObjectKind[Any] | None:
    """None unless it is one of Kubernetes' own, whose ways we know."""
    return _KNOWN.get((owner.group, owner.kind))


def controller_of(objects: Objects, owner: Owner | None) -> Controller | None:
    """None unless it is of a known kind, and still exists."""
    if owner is None or (kind := kind_of(owner)) is None:
        return None
    found: Controller | None = objects.of(kind).get(owner.key)
    return found if found is not None and found.uid == owner.uid else None


def why_not_replaced(objects: Objects, pods: Sequence[Pod]) -> str | None:
    """Why deleting all these pods could lose one for good, if it could."""
    for owner, own in by_owner(pods).items():
        if owner is None:
            return f"the pod {own[0].name} has no controller to make it again"
        if kind_of(owner) is None:
            obstacle: str | None = "is of a kind that may not make its pods again"
        elif (controller := controller_of(objects, owner)) is None:
            obstacle = "is gone or has ended"
        elif isinstance(controller, Replicas) and controller.is_ordered:
            obstacle = IN_ORDER
        else:
            obstacle = why_no_new_pods(controller, len(own)) or why_job_suffers(controller, own)
        if obstacle:
            return f"the {owner.kind} {owner.key} {obstacle}"
    return None


def why_no_new_pods(controller: Controller, pod_count: int) -> str | None:
    """Why it would not get back to this many pods, in words that follow its name."""
    if controller.obstacle:
        return controller.obstacle
    has_too_many = controller.wanted is not None and controller.wanted < pod_count
    return "wants fewer pods than it has" if has_too_many else None


def why_job_suffers(
    controller: Controller, pods: Sequence[Pod], *, spares_last_retry: bool = False
) -> str | None:
    """Why a Job cannot afford to count these pods as failed, in words that follow its name."""
    if not isinstance(controller, jobs.Job) or controller.on_deletion == "Ignore":
        return None
    remedy = "; a first podFailurePolicy rule that ignores DisruptionTarget would prevent that"
    if controller.on_deletion == "Fail":
        return f"could fail by its podFailurePolicy{remedy}"
    harm = "would use up" if spares_last_retry else "would exceed"
    if controller.failed + len(pods) + spares_last_retry > controller.backoff_limit:
        return f"{harm} its backoffLimit{remedy}"
    if (limit := controller.backoff_limit_per_index) is not None:
        counts = (whole_number(pod.annotations.get(jobs.INDEX_FAILURES, "0")) for pod in pods)
        if any(count is None or count + spares_last_retry >= limit for count in counts):
            return f"{harm} its backoffLimitPerIndex{remedy}"
    return None
