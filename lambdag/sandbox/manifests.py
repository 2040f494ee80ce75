"""Short ways to write nodes, pods, and what controls and schedules them."""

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


def workload(kind: str, template: Json, replicas: int) -> Json:
    """It has the name, labels and namespace of the pod that is its `template`."""
    metadata = template["metadata"]
    inherited = {key: metadata[key] for key in ("labels", "annotations") if key in metadata}
    spec = {"replicas": replicas, "template": {"metadata": inherited, "spec": template["spec"]}}
    return _selecting("apps/v1", kind, template, spec)


def budget_of_one(like: Json) -> Json:
    """A PodDisruptionBudget that lets one of the pods with this pod's labels be unavailable."""
    return _selecting("policy/v1", "PodDisruptionBudget", like, {"maxUnavailable": 1})


def packing_profile(*accelerators: str) -> Json:
    """For a KubeSchedulerConfiguration: the profile that `kube-packing` stands for."""
    weights = {"cpu": 1, "memory": 1} | dict.fromkeys(accelerators, 10)
    resources = [{"name": name, "weight": weight} for name, weight in weights.items()]
    strategy = {"type": "MostAllocated", "resources": resources}
    return {
        "plugins": {"multiPoint": {"disabled": [{"name": "NodeResourcesBalancedAllocation"}]}},
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": strategy}}],
    }


def _selecting(version: str, kind: str, like: Json, spec: Json) -> Json:
    metadata = {key: like["metadata"][key] for key in ("name", "namespace", "labels")}
    spec = {"selector": {"matchLabels": metadata["labels"]}, **spec}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def _quantities(amounts: Mapping[str, object]) -> dict[str, str]:
    return {name: str(amount) for name, amount in amounts.items()}
