"""The Events that a scheduler records."""

import datetime
import random
import socket
from typing import NamedTuple

from lambdag.kube import clock
from lambdag.kube.client.api import Api
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod

_MAX_NOTE_BYTES = 1024
_HOSTNAME = socket.gethostname()


class Event(NamedTuple):
    regarding: dict[str, str]
    reporter: str  # A scheduler's name.
    type: str
    reason: str
    action: str
    note: str
    time: datetime.datetime
    related: dict[str, str] | None = None


def scheduled_event(pod: Pod, node_name: str) -> Event:
    note = f"Successfully assigned {pod.key} to {node_name}"
    return Event(
        _reference(pod), pod.scheduler_name, "Normal", "Scheduled", "Binding", note, clock.now()
    )


def failed_scheduling_event(pod: Pod, message: str) -> Event:
    return warning_event(pod, "FailedScheduling", message)


def warning_event(pod: Pod, reason: str, message: str) -> Event:
    return Event(
        _reference(pod), pod.scheduler_name, "Warning", reason, "Scheduling", message, clock.now()
    )


def preempted_event(victim: Pod, preemptor: Pod, node_name: str) -> Event:
    note = f"Preempted by pod {preemptor.uid} on node {node_name}"
    details = ("Normal", "Preempted", "Preempting", note, clock.now(), _reference(preemptor))
    return Event(_reference(victim), preemptor.scheduler_name, *details)


def hypernode_event(name: str, uid: str, scheduler_name: str, reason: str, message: str) -> Event:
    kind = catalog.HYPERNODES
    regarding = {"apiVersion": kind.api_version, "kind": kind.name, "name": name, "uid": uid}
    return Event(regarding, scheduler_name, "Warning", reason, "Scheduling", message, clock.now())


async def post_event(api: Api, event: Event) -> None:
    name, scheduler_name = event.regarding["name"], event.reporter
    namespace = event.regarding.get("namespace", "default")
    body = {
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": f"{name[:230].rstrip('.-')}.{random.getrandbits(64):016x}"},
        "eventTime": event.time.isoformat(timespec="microseconds"),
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
    names = {"namespace": pod.namespace, "name": pod.name}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        **names,
        "uid": pod.uid,
        "resourceVersion": pod.version,
    }


def _shortened(note: str) -> str:
    encoded = note.encode()
    if len(encoded) <= _MAX_NOTE_BYTES:
        return note
    return encoded[: _MAX_NOTE_BYTES - 4].decode(errors="ignore") + " ..."
