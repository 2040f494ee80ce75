"""Sees from outside what a scheduler has done."""

import time
from collections.abc import Iterator

from lambdag.model.api import wire
from lambdag.sandbox.client import ALL_PODS, Client

_EVENTS = "/api/v1/namespaces/default/events"


class _WatchEvent(wire.Fields):
    object: wire.Object


def binding_times(client: Client, version: str, path: str = ALL_PODS) -> Iterator[float]:
    """When a watch sees each pod become bound, after this version."""
    # The API server ends a watch that falls behind in a burst, so resume it.
    while True:
        line = None
        for line in client.watch(path, version, fieldSelector="spec.nodeName!="):
            if line.startswith(b'{"type":"ERROR"'):
                raise SystemExit(f"the watch of bindings failed: {line.decode()}")
            if line.startswith(b'{"type":"ADDED"'):
                yield time.monotonic()
        if line is not None:
            version = wire.decode(line, _WatchEvent).object.metadata.resource_version


def count_events(client: Client) -> int:
    return count(client, _EVENTS)


def count(client: Client, path: str) -> int:
    page = client.request("GET", f"{path}?limit=1")
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))
