"""Whether the controllers of some pods would make them again, if they were deleted."""

from collections.abc import Iterable, Sequence
from typing import Any

from lambdag.cluster.objects import Objects
from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.owner import Controller, Owner
from lambdag.model.gangs import jobs
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.gangs.spec import whole_number
from lambdag.model.pods.pod import Pod

# Another kind may end its job when it loses a pod, or not watch its pods at all.
_KINDS: tuple[ObjectKind[Any], ...] = (JOBS, *catalog.REPLICA_CONTROLLERS.values())
_KNOWN = {(kind.group, kind.name): kind for kind in _KINDS}


def by_owner(pods: Iterable[Pod]) -> dict[Owner | None, list[Pod]]:
    found: dict[Owner | None, list[Pod]] = {}
    for pod in pods:
        found.setdefault(pod.controller, []).append(pod)
    return found


def controller_of(objects: Objects, owner: Owner | None) -> Controller | None:
    """None unless it is of a known kind, and still exists."""
    if owner is None or (kind := _KNOWN.get((owner.group, owner.kind))) is None:
        return None
    found: Controller | None = objects.of(kind).get(owner.key)
    return found if found is not None and found.uid == owner.uid else None


def why_not_replaced(objects: Objects, pods: Sequence[Pod]) -> str | None:
    """Why deleting all these pods could lose one for good, if it could."""
    for owner, own in by_owner(pods).items():
        if owner is None:
            return f"the pod {own[0].name} has no controller to make it again"
        if (owner.group, owner.kind) not in _KNOWN:
            obstacle: str | None = "is of a kind that may not make its pods again"
        elif (controller := controller_of(objects, owner)) is None:
            obstacle = "is gone or has ended"
        else:
            obstacle = _obstacle(controller, own)
        if obstacle:
            return f"the {owner.kind} {owner.key} {obstacle}"
    return None


def _obstacle(controller: Controller, pods: list[Pod]) -> str | None:
    if controller.obstacle:
        return controller.obstacle
    if controller.wanted < len(pods):
        return "wants fewer pods than it has"
    if not isinstance(controller, jobs.Job) or controller.on_deletion == "Ignore":
        return None
    remedy = "; a first podFailurePolicy rule that ignores DisruptionTarget would prevent that"
    if controller.on_deletion == "Fail":
        return f"could fail by its podFailurePolicy{remedy}"
    if controller.failed + len(pods) > controller.backoff_limit:
        return f"would exceed its backoffLimit{remedy}"
    if (limit := controller.backoff_limit_per_index) is not None:
        counts = (whole_number(pod.annotations.get(jobs.INDEX_FAILURES, "0")) for pod in pods)
        if any(count is None or count >= limit for count in counts):
            return f"would exceed its backoffLimitPerIndex{remedy}"
    return None
