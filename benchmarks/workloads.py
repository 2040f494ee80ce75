"""The nodes and pods that the benchmarks of the running operator share."""

import random
from collections.abc import Iterator

from lambdag.model.api.server import Server
from lambdag.model.api.wire import Json
from lambdag.sandbox import manifests
from tests import objects

# The release of the sandbox's kube-scheduler, which `kube-default` stands for in every figure.
SERVER = Server(34)
# Cores, GiB.
NODE_SHAPES = [(32, 64), (16, 128), (32, 128)]
POD_SHAPES = [(4, 4), (2, 2), (1, 16), (0.5, 8), (1, 4), (0.25, 0.5), (8, 16), (4, 32)]
POD_WEIGHTS = [15, 20, 10, 15, 20, 10, 5, 5]
ZONES = 5


def make_nodes(count: int) -> Iterator[Json]:
    for number in range(count):
        cores, gibibytes = NODE_SHAPES[number % len(NODE_SHAPES)]
        size, labels = (
            {"cpu": cores, "memory": f"{gibibytes}Gi"},
            {objects.ZONE: f"z{number % ZONES}"},
        )
        yield manifests.node(f"node-{number:05}", size, labels)


def make_pods(count: int, prefix: str = "pod", scale: float = 1) -> Iterator[Json]:
    for number, (cores, gibibytes) in enumerate(_shapes(count)):
        requests = {"cpu": scale * cores, "memory": f"{scale * gibibytes}Gi"}
        yield manifests.pod(f"{prefix}-{number:05}", requests)


def make_unlike_pods(count: int) -> Iterator[Json]:
    """About the usual sizes, but no two ask for the same."""
    for number, (cores, gibibytes) in enumerate(_shapes(count)):
        millicores, kibibytes = int(1000 * cores) + number % 97, int(2**20 * gibibytes) + number
        requests = {"cpu": f"{millicores}m", "memory": f"{kibibytes}Ki"}
        yield manifests.pod(f"pod-{number:05}", requests)


def _shapes(count: int) -> list[tuple[float, float]]:
    return random.Random(0).choices(POD_SHAPES, POD_WEIGHTS, k=count)
