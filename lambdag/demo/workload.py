"""The demo's cluster, and a seeded mix of pods that asks for about all of it."""

import random

from lambdag.model.api.wire import Json
from lambdag.sandbox import manifests

GPU = "nvidia.com/gpu"
# Kind: count, cores, GiB, GPUs.
_NODES = {"compute": (4, 32, 64, 0), "memory": (4, 16, 128, 0), "gpu": (4, 32, 128, 4)}
# Kind: count, cores, GiB, GPUs.
_PODS = {
    "encode": (16, 8, 4, 0),
    "api": (24, 2, 2, 0),
    "cache": (14, 1, 32, 0),
    "queue": (20, 0.5, 8, 0),
    "web": (24, 1, 4, 0),
    "database": (4, 4, 32, 0),
    "serve": (8, 4, 16, 1),
    "train": (4, 8, 32, 2),
}
POD_COUNT = sum(count for count, *_ in _PODS.values())
_SEED = 0


def nodes() -> list[Json]:
    return [
        manifests.node(f"{kind}-{number}", _resources(*size))
        for kind, (count, *size) in _NODES.items()
        for number in range(1, count + 1)
    ]


def pods(scheduler_name: str) -> list[Json]:
    """The pods, named in order of arrival so that all schedulers meet them in one order."""
    arrivals = [kind for kind, (count, *_) in _PODS.items() for _ in range(count)]
    random.Random(_SEED).shuffle(arrivals)
    return [_pod(f"{n:03}-{kind}", kind, scheduler_name) for n, kind in enumerate(arrivals)]


def controllers(scheduler_name: str) -> list[Json]:
    """For each kind of pod: a ReplicaSet that adopts them, its Deployment, and a budget."""
    return [
        manifest
        for kind, (count, *_) in _PODS.items()
        for manifest in (
            manifests.workload("ReplicaSet", _pod(kind, kind, scheduler_name), count),
            manifests.workload("Deployment", _pod(kind, kind, scheduler_name), count),
            manifests.budget_of_one(_pod(kind, kind, scheduler_name)),
        )
    ]


def _pod(name: str, kind: str, scheduler_name: str) -> Json:
    spec = {"schedulerName": scheduler_name, "terminationGracePeriodSeconds": 1}
    return manifests.pod(name, _resources(*_PODS[kind][1:]), {"labels": {"app": kind}}, **spec)


def _resources(cores: float, gibibytes: float, gpus: float) -> dict[str, object]:
    return {"cpu": cores, "memory": f"{gibibytes}Gi", **({GPU: gpus} if gpus else {})}
