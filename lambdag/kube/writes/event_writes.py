"""The Events that a scheduler records."""

import random
import socket

import msgspec

from lambdag.kube import clock
from lambdag.kube.client.api import Api
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod

_MAX_NOTE_BYTES = 1024
_HOSTNAME = socket.gethostname()


class Event(msgspec.Struct, frozen=True):
    """An Event that is yet to be posted. Its time is when it was made."""

    regarding: dict[str, str]
    reporter: str  # A scheduler's name.
    reason: str
    note: str
    type: str = "Warning"
    action: str = "Scheduling"
    related: dict[str, str] | None = None
    time: str = msgspec.field(default_factory=clock.micro_timestamp)


def scheduled_event(pod: Pod, node_name: str) -> Event:
    note = f"Successfully assigned {pod.key} to {node_name}"
    return Event(_reference(pod), pod.scheduler_name, "Scheduled", note, "Normal", "Binding")


def devices_pending_event(pod: Pod, message: str) -> Event:
    return Event(_reference(pod), pod.scheduler_name, "BindingConditionsPending", message, "Normal")


def warning_event(pod: Pod, reason: str, message: str) -> Event:
    return Event(_reference(pod), pod.scheduler_name, reason, message)


def preempted_event(victim: Pod, preemptor: Pod, node_name: str) -> Event:
    note = f"Preempted by pod {preemptor.uid} on node {node_name}"
    details = ("Preempted", note, "Normal", "Preempting", _reference(preemptor))
    return Event(_reference(victim), preemptor.scheduler_name, *details)


def moved_event(victim: Pod, scheduler_name: str, message: str) -> Event:
    return Event(_reference(victim), scheduler_name, "Moved", message, "Normal", "Evicting")


def plan_event(
    journal: dict[str, str], scheduler_name: str, reason: str, message: str, *, is_fault: bool
) -> Event:
    """`journal` has the ConfigMap's namespace, name and uid."""
    regarding = {"apiVersion": "v1", "kind": "ConfigMap", **journal}
    severity = "Warning" if is_fault else "Normal"
    return Event(regarding, scheduler_name, reason, message, severity, "Rebalancing")


def hypernode_event(name: str, uid: str, scheduler_name: str, reason: str, message: str) -> Event:
    kind = catalog.HYPERNODES
    regarding = {"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": uid}
    return Event(regarding, scheduler_name, reason, message)


async def post_event(api: Api, event: Event) -> None:
    name, scheduler_name = event.regarding["name"], event.reporter
    namespace = event.regarding.get("namespace", "default")
    body = {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": f"{name[:230].rstrip('.-')}.{random.getrandbits(64):016x}"},
        "eventTime": event.time,
        "reportingController": scheduler_name,
        "reportingInstance": f"{scheduler_name}-{_HOSTNAME}"[:128],
        "type": event.type,
        "reason": event.reason,
        "action": event.action,
        "note": _shortened(event.note),
        "regarding": event.regarding,
        "related": event.related,
    }
    path = f"/apis/events.k8s.io/v1/namespaces/{namespace}/events"
    await api.request("POST", path, body, is_harmless=True)


def _reference(pod: Pod) -> dict[str, str]:
    names = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    return {"apiVersion": "v1", "kind": "Pod", **names, "resourceVersion": pod.version}


def _shortened(note: str) -> str:
    encoded = note.encode()
    if len(encoded) <= _MAX_NOTE_BYTES:
        return note
    return encoded[: _MAX_NOTE_BYTES - 4].decode(errors="ignore") + " ..."
