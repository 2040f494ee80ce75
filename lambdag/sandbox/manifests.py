"""Short ways to write nodes and pods."""

from collections.abc import Mapping
from typing import Any

from lambdag.model.api.wire import Json


def node(
    name: str, allocatable: Mapping[str, object], labels: Json | None = None, **spec: Any
) -> Json:
    resources = {"pods": "110", **_quantities(allocatable)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {"capacity": resources, "allocatable": resources},
    }


def container(requests: Mapping[str, object], name: str = "main", **fields: Any) -> Json:
    # The API server wants limits on extended resources and hugepages.
    limits = {key: value for key, value in requests.items() if key not in ("cpu", "memory")}
    resources = {"requests": _quantities(requests), "limits": _quantities(limits)}
    return {"name": name, "image": "pause", "resources": resources, **fields}


def pod(
    name: str, requests: Mapping[str, object], metadata: Json | None = None, **spec: Any
) -> Json:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "default", **(metadata or {})},
        "spec": {"schedulerName": "lambda-g", "containers": [container(requests)], **spec},
    }


def _quantities(amounts: Mapping[str, object]) -> dict[str, str]:
    return {name: str(amount) for name, amount in amounts.items()}
