"""What a scheduler writes: bindings, the PodScheduled condition and events."""

import datetime
import secrets
import socket
from http import HTTPStatus
from typing import NamedTuple

from lambdag.kube.api import Api, ApiError, decode_reply
from lambdag.kube.kinds import Outline, read_pod
from lambdag.model.pod import Pod, Refusal

_MAX_NOTE_BYTES = 1024
_HOSTNAME = socket.gethostname()


class Event(NamedTuple):
    pod: Pod
    type: str
    reason: str
    action: str
    note: str
    time: datetime.datetime


def scheduled_event(pod: Pod, node_name: str) -> Event:
    note = f"Successfully assigned {pod.key} to {node_name}"
    return Event(pod, "Normal", "Scheduled", "Binding", note, _now())


def failed_scheduling_event(pod: Pod, message: str) -> Event:
    return Event(pod, "Warning", "FailedScheduling", "Scheduling", message, _now())


async def bind(api: Api, pod: Pod, node_name: str) -> None:
    """Lands only on the very version of the pod that was planned, so resending is safe."""
    binding = {
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name, **_preconditions(pod)},
        "target": {"kind": "Node", "name": node_name},
    }
    await api.request("POST", f"{_path(pod)}/binding", binding)


async def set_refusal(api: Api, pod: Pod, refusal: Refusal) -> Pod:
    """Fails if the pod has changed, so a late write never marks a bound pod as unscheduled."""
    now = _now().strftime("%Y-%m-%dT%H:%M:%SZ")
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": refusal.reason,
        "message": refusal.message,
        "lastProbeTime": now,
    }
    if pod.refusal is None:
        condition["lastTransitionTime"] = now
    patch = {"metadata": _preconditions(pod), "status": {"conditions": [condition]}}
    return _pod_from(await api.request("PATCH", f"{_path(pod)}/status", patch))


async def read_back(api: Api, pod: Pod) -> Pod | None:
    """The pod as it is now. None if it is gone or finished, or if another has taken its name."""
    try:
        current = _pod_from(await api.request("GET", _path(pod)))
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise
    return current if current.uid == pod.uid and not current.finished else None


async def post_event(api: Api, event: Event) -> None:
    pod = event.pod
    body = {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": f"{pod.name[:230].rstrip('.-')}.{secrets.token_hex(8)}"},
        "eventTime": event.time.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "reportingController": pod.scheduler_name,
        "reportingInstance": f"{pod.scheduler_name}-{_HOSTNAME}"[:128],
        "type": event.type,
        "reason": event.reason,
        "action": event.action,
        "note": _shortened(event.note),
        "regarding": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.namespace,
            "name": pod.name,
            **_preconditions(pod),
        },
    }
    await api.request("POST", f"/apis/events.k8s.io/v1/namespaces/{pod.namespace}/events", body)


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def _preconditions(pod: Pod) -> dict[str, str]:
    return {"uid": pod.uid, "resourceVersion": pod.version}


def _pod_from(reply: bytes) -> Pod:
    if not decode_reply(reply, Outline).metadata.uid:
        raise ApiError("the server's reply is not a pod")
    return read_pod(reply)


def _shortened(note: str) -> str:
    encoded = note.encode()
    if len(encoded) <= _MAX_NOTE_BYTES:
        return note
    return encoded[: _MAX_NOTE_BYTES - 4].decode(errors="ignore") + " ..."


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
