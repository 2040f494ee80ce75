"""What a scheduler writes: bindings, conditions, evictions, and claims to volumes."""

from lambdag.kube.client.api import Api, ApiError, decode_reply
from lambdag.kube.clock import timestamp
from lambdag.kube.watch.kinds import PartialObject, read_pod
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.dra.claims import ResourceClaim
from lambdag.model.gangs.spec import START_KEY, STARTED
from lambdag.model.pods import eviction_mark
from lambdag.model.pods.pod import REASON_KEY, Pod, SchedulingFailure
from lambdag.model.storage import storage


async def bind(api: Api, pod: Pod, node_name: str, reason: str, gang_start: str = "") -> None:
    """Posts the Binding, whose annotations the API server copies to the pod.

    It succeeds only on the very version of the pod that was planned, so resending is safe.
    """
    annotations = {REASON_KEY: reason} | ({START_KEY: gang_start} if gang_start else {})
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, "annotations": annotations, **_preconditions(pod)},
        "target": {"kind": "Node", "name": node_name},
    }
    await api.request("POST", f"{_path(pod)}/binding", binding)


async def set_failure(api: Api, pod: Pod, failure: SchedulingFailure) -> Pod:
    """Writes `PodScheduled=False`. Fails if the pod has changed, so it never marks a bound pod."""
    return await patch_status(api, pod, failure_fields(pod, failure))


def failure_fields(pod: Pod, failure: SchedulingFailure) -> wire.Json:
    now = timestamp()
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": failure.reason,
        "message": failure.message,
        "lastProbeTime": now,
    }
    if pod.failure is None:
        condition["lastTransitionTime"] = now
    return {"conditions": [condition], "nominatedNodeName": failure.nominated_node or None}


def extended_claim_fields(claim: ResourceClaim | None) -> wire.Json:
    """The status through which the kubelet finds the devices of extended resources, or none."""
    named = claim and {
        "resourceClaimName": claim.name,
        "requestMappings": [
            {"containerName": container, "resourceName": resource, "requestName": request}
            for container, resource, request in claim.mappings
        ],
    }
    return {"extendedResourceClaimStatus": named}


async def patch_status(api: Api, pod: Pod, status: wire.Json) -> Pod:
    """Merges these fields into the pod's status, unless the pod has changed."""
    patch = {"metadata": _preconditions(pod), "status": status}
    return _pod_from(await api.request("PATCH", f"{_path(pod)}/status", patch))


async def mark_as_disrupted(api: Api, victim: Pod, reason: str, message: str) -> bool:
    """Writes `DisruptionTarget`. False if the pod is being deleted already."""
    reply = await _set_condition(api, victim, "DisruptionTarget", reason, message)
    return decode_reply(reply, wire.Object).metadata.deletion_timestamp is None


async def set_eviction_mark(api: Api, victim: Pod, mark: eviction_mark.EvictionMark) -> None:
    await _set_condition(api, victim, eviction_mark.CONDITION, mark.reason, mark.message)


async def clear_eviction_mark(api: Api, pod: Pod) -> None:
    """Does nothing if the pod has changed, since it may have a newer mark."""
    removal = {"type": eviction_mark.CONDITION, "$patch": "delete"}
    patch = {"metadata": _preconditions(pod), "status": {"conditions": [removal]}}
    try:
        await api.request("PATCH", f"{_path(pod)}/status", patch)
    except ApiError as error:
        if not error.stale:
            raise


async def mark_as_started(api: Api, member: Pod) -> None:
    """The status route takes annotations too, so this needs no right to edit pods."""
    patch = {"metadata": {"uid": member.uid, "annotations": {START_KEY: STARTED}}}
    await api.request("PATCH", f"{_path(member)}/status", patch)


async def delete(api: Api, pod: Pod, *, dry_run: bool) -> None:
    """Deletes the pod with its own grace period, and never another pod of the same name."""
    options = {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry_run else []}
    await api.request("DELETE", _path(pod), options)


async def claim_volume(api: Api, choice: storage.VolumeChoice) -> str:
    """Records the choice on the PVC or volume, unless that has changed. Returns its version."""
    claim, volume = choice.claim, choice.volume
    patch: dict[str, object]
    if volume is None:
        if claim.selected_node == choice.node_name:
            return claim.version
        path = catalog.PVCS.path_of(claim.key)
        annotations = {storage.SELECTED_NODE: choice.node_name}
        patch = {"metadata": {"resourceVersion": claim.version, "annotations": annotations}}
    else:
        if volume.claim_uid == claim.uid:
            return volume.version
        path = catalog.VOLUMES.path_of(volume.name)
        # The mark lets the controller undo the reference. It must not undo the admin's own.
        annotations = {} if volume.claim_key else {"pv.kubernetes.io/bound-by-controller": "yes"}
        reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": claim.uid}
        patch = {
            "metadata": {"resourceVersion": volume.version, "annotations": annotations},
            "spec": {"claimRef": reference | {"namespace": claim.namespace, "name": claim.name}},
        }
    reply = await api.request("PATCH", path, patch)
    return decode_reply(reply, PartialObject).metadata.resource_version


async def read_back(api: Api, pod: Pod) -> Pod | None:
    """The pod as it is now. None if it is gone or finished, or if another has taken its name."""
    if (reply := await api.get_if_present(_path(pod))) is None:
        return None
    current = _pod_from(reply)
    return current if current.uid == pod.uid and not current.finished else None


async def _set_condition(api: Api, pod: Pod, kind: str, reason: str, message: str) -> bytes:
    condition = {
        "type": kind,
        "status": "True",
        "reason": reason,
        "message": message,
        "lastTransitionTime": timestamp(),
    }
    patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
    return await api.request("PATCH", f"{_path(pod)}/status", patch)


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def _preconditions(pod: Pod) -> dict[str, str]:
    return {"uid": pod.uid, "resourceVersion": pod.version}


def _pod_from(reply: bytes) -> Pod:
    if not decode_reply(reply, PartialObject).metadata.uid:
        raise ApiError("the server's reply is not a pod")
    return read_pod(reply)
