"""The nodes and pods of the throughput benchmark."""

import random
from collections.abc import Iterator

from lambdag.sandbox import manifests
from lambdag.sandbox.client import Json
from tests import objects
from tests.audit import crowded_replicas, overcommitments
from tests.helpers import anti_affinity

NAMES = ["plain", "spread"]
# Cores, GiB.
NODE_SHAPES = [(32, 64), (16, 128), (32, 128)]
POD_SHAPES = [(4, 4), (2, 2), (1, 16), (0.5, 8), (1, 4), (0.25, 0.5), (8, 16), (4, 32)]
POD_WEIGHTS = [15, 20, 10, 15, 20, 10, 5, 5]
ZONES = 5
APPS = 50


def make_nodes(count: int) -> Iterator[Json]:
    for number in range(count):
        cores, gibibytes = NODE_SHAPES[number % len(NODE_SHAPES)]
        size, labels = (
            {"cpu": cores, "memory": f"{gibibytes}Gi"},
            {objects.ZONE: f"z{number % ZONES}"},
        )
        yield manifests.node(f"node-{number:05}", size, labels)


def make_pods(workload: str, count: int, scheduler_name: str) -> Iterator[Json]:
    shapes = random.Random(0).choices(POD_SHAPES, POD_WEIGHTS, k=count)
    for number, (cores, gibibytes) in enumerate(shapes):
        requests = {"cpu": cores, "memory": f"{gibibytes}Gi"}
        pod = manifests.pod(f"pod-{number:05}", requests, schedulerName=scheduler_name)
        if workload == "spread":
            labels = pod["metadata"]["labels"] = {"app": f"app-{number % APPS}"}
            pod["spec"]["affinity"] = anti_affinity(labels)
            pod["spec"]["topologySpreadConstraints"] = [objects.spread(labels)]
        yield pod


def audit(nodes: list[Json], pods: list[Json]) -> list[str]:
    return overcommitments(nodes, pods) + crowded_replicas(nodes, pods, "app")
