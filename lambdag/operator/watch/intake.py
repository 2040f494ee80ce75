"""kopf watches the pods that wait for us.

Only `on.event` is used, and the handler returns nothing: kopf then never writes to a pod.
"""

from collections.abc import Callable
from typing import Any, cast

import kopf
from kopf._core.reactor.inventory import ResourceMemories, ResourceMemory

from lambdag.kube.client import credentials
from lambdag.kube.watch import kinds
from lambdag.model.api import wire
from lambdag.operator import embedded_kopf
from lambdag.operator.watch.watch_filter import WatchFilter
from lambdag.planner import events

_IDENTITY = ("namespace", "name", "uid", "resourceVersion")


class _NoDiffBase(kopf.DiffBaseStorage):
    """Saves kopf a deep copy and a diff of every pod, which event handlers never use."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


class _NoMemories(ResourceMemories):
    """Keeps no pod in kopf's memory, which only the deletions that we filter out would clear."""

    async def recall(self, raw_body: kopf.RawBody, **_: Any) -> ResourceMemory:
        return await super().recall(raw_body, ephemeral=True)


def _take_contents(raw: wire.Json) -> wire.Json:
    """Returns the pod, and leaves kopf only its identity.

    kopf holds it in a reference cycle, which in a burst lasts until a full collection.
    """
    body = dict(raw)
    raw.clear()
    raw["metadata"] = {key: body["metadata"][key] for key in _IDENTITY}
    return body


async def run(
    target: credentials.KubeConfig,
    watch_filter: WatchFilter,
    deliver: Callable[[events.Event], object],
) -> None:
    """Runs kopf until cancelled. `deliver` is called on kopf's thread."""

    async def pod_changed(event: kopf.RawEvent, **_: Any) -> None:
        body = _take_contents(cast(wire.Json, event["object"]))
        if event["type"] == "DELETED":
            deliver(events.PendingPodGone(body["metadata"]["uid"]))
        else:
            deliver(events.PendingPodSeen(kinds.read_pod(body)))

    def set_up(registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings) -> None:
        kopf.on.event("", "v1", "pods", registry=registry)(pod_changed)
        settings.watching.field_selectors["", "v1", "pods"] = kinds.PENDING_PODS.field_selector
        settings.watching.initial_streaming = True  # The filter puts our list in its place.
        settings.persistence.diffbase_storage = _NoDiffBase()
        settings.queueing.idle_timeout = 0.2  # Each pod keeps a task for this long.

    await embedded_kopf.run(target, set_up, [watch_filter], _NoMemories())
