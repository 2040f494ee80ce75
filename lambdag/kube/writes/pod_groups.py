"""PodGroups: whose one of Volcano's is, its status, and the conditions of Kubernetes' own."""

import uuid
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from lambdag.kube import clock
from lambdag.kube.client.api import Api, ApiError, decode_reply
from lambdag.model.api import wire
from lambdag.model.gangs.native import Condition, GroupStatus
from lambdag.model.gangs.pod_groups import Progress
from lambdag.model.gangs.sources.volcano import VOLCANO_GROUPS

# The controllers that create no pod until their group has been accepted.
OWNER_GROUPS = ("batch.volcano.sh", "kubeflow.org")
_VOLCANO = "volcano"  # They give this scheduler's name to a pod whose template has none.


async def schedulers_of_owner(api: Api, namespace: str, owner: wire.OwnerReference) -> set[str]:
    """The schedulers that the owner's pod templates name. Empty if it does not wait for us."""
    group, _, version = owner.api_version.partition("/")
    if group not in OWNER_GROUPS:
        return set()
    steps = (group, version, "namespaces", namespace, f"{owner.kind.lower()}s", owner.name)
    reply = await api.request("GET", "/apis/" + "/".join(quote(each, safe="") for each in steps))
    spec = decode_reply(reply, dict[str, Any]).get("spec")
    fallback = spec.get("schedulerName") if isinstance(spec, dict) else None
    return {str(each.get("schedulerName") or fallback or _VOLCANO) for each in _pod_specs(spec)}


async def set_progress(api: Api, key: str, uid: str, progress: Progress) -> None:
    conditions = []
    if progress.message or progress.phase in ("Running", "Completed"):
        conditions.append(
            {
                "type": "Unschedulable" if progress.message else "Scheduled",
                "status": "True",
                "reason": "NotEnoughResources" if progress.message else "tasks in gang are ready",
                "message": progress.message,
                "transitionID": str(uuid.uuid4()),
                "lastTransitionTime": clock.timestamp(),
            }
        )
    counts = {"running": progress.running, "succeeded": progress.succeeded}
    status = {"phase": progress.phase, **counts, "conditions": conditions}
    patch, path = {"metadata": {"uid": uid}, "status": status}, VOLCANO_GROUPS.path_of(key)
    try:
        # Volcano's definition has no status subresource. One that has ignores the other route.
        await api.request("PATCH", f"{path}/status", patch, is_custom=True)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        await api.request("PATCH", path, patch, is_custom=True)


async def set_conditions(
    api: Api, path: str, status: GroupStatus, conditions: Sequence[Condition]
) -> None:
    """A merge patch replaces the list, so it repeats the others, and is for this version only."""
    by_type = {each.get("type"): each for each in status.conditions}
    for each in conditions:
        before = status.find(each.type)
        since = before.get("lastTransitionTime") if before.get("status") == each.status else None
        by_type[each.type] = each._asdict() | {
            "lastTransitionTime": since or clock.timestamp(),
            "observedGeneration": status.generation,
        }
    patch = {
        "metadata": {"resourceVersion": status.version},
        "status": {"conditions": list(by_type.values())},
    }
    await api.request("PATCH", f"{path}/status", patch, is_custom=True)


def _pod_specs(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and "containers" in value:
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _pod_specs(child)
