"""Small seeded clusters that lack room, with node types to buy."""

import random
from typing import NamedTuple

from lambdag.model.api import wire
from lambdag.model.api.wire import Json
from lambdag.model.gangs.spec import GANG_KEY, SIZE_KEY
from lambdag.model.node import HOSTNAME, ZONE
from lambdag.sandbox import manifests

GPU = "nvidia.com/gpu"
ZONES = ("a", "b")
KINDS = ("replicas", "single pods", "rules")
Size = tuple[int, int, int]  # Millicores, MiB and GPUs.
DAEMON: Size = (200, 256, 0)


class Type(NamedTuple):
    name: str
    size: Size
    price: float


class Existing(NamedTuple):
    zone: str
    size: Size
    used: Size


class Workload(NamedTuple):
    """Pods of one size. `rule` is apart, spread, gang, the name of a zone, or nothing."""

    name: str
    count: int
    size: Size
    rule: str = ""


class Case(NamedTuple):
    types: list[Type]
    nodes: list[Existing]
    workloads: list[Workload]

    @property
    def zones(self) -> tuple[str, ...]:
        """Those to buy in. One will do if no pod minds."""
        return (
            ZONES if any(each.rule in ("spread", *ZONES) for each in self.workloads) else ZONES[:1]
        )


def draw(kind: str, seed: int) -> Case:
    """3 to 5 types, 2 to 4 nodes that are partly full, and 6 to 30 waiting pods."""
    rng, types = random.Random(f"{kind} {seed}"), []
    has_gpus = rng.random() < 0.5
    shapes = [(16, 4, 0)]
    shapes += rng.sample([(c, m, 0) for c in (4, 8, 32) for m in (2, 4, 8)], rng.randint(2, 3))
    shapes[-1:] = [(32, 4, 4), (64, 8, 8)] if has_gpus else shapes[-1:]
    for cores, ratio, gpus in shapes:
        price = (cores * (25 + 3 * ratio) + 1200 * gpus) * rng.uniform(0.8, 1.2)
        size = 1000 * cores, 1024 * cores * ratio, gpus
        types.append(Type(f"c{cores}-m{cores * ratio}-g{gpus}", size, round(price, 2)))
    nodes = []
    for index in range(rng.randint(2, 4)):
        cpu, memory, gpus = size = rng.choice(types).size
        used = (int(each * rng.uniform(0.5, 1)) for each in (cpu, memory))
        nodes.append(Existing(ZONES[index % 2], size, (*used, rng.randint(gpus // 2, gpus))))
    workloads = []
    for index in range(rng.randint(6, 14) if kind == "single pods" else rng.randint(3, 5)):
        gpus = rng.choice((0, 0, 1, 2, 4)) if has_gpus else 0
        size = 250 * rng.randint(1, 32), 512 * rng.randint(1, 48), gpus
        rule = rng.choice(("", "apart", "spread", "gang", *ZONES)) if kind == "rules" else ""
        count = 1 if kind == "single pods" else rng.randint(2, 6)
        workloads.append(Workload(f"w{index}", count, size, rule))
    return Case(types, nodes, workloads)


def cluster(case: Case) -> list[Json]:
    """The manifests of its nodes and pods. Only the new nodes lack the DaemonSet's pod."""
    daemon = manifests.pod("agent", resources(DAEMON), {"labels": {"app": "agent"}})
    found = [manifests.workload("DaemonSet", daemon, 0)]
    del found[0]["spec"]["replicas"]
    for index, each in enumerate(case.nodes):
        node = manifests.node(name := f"n{index}", resources(each.size), {ZONE: each.zone})
        node["metadata"]["creationTimestamp"] = "2025-01-01T00:00:00Z"
        found += [node, manifests.pod(f"on-{name}", resources(each.used), nodeName=name)]
    return found + [manifest for each in case.workloads for manifest in _workload(each)]


def node_types(case: Case) -> Json:
    return {
        "nodeTypes": [
            {"name": each.name, "resources": resources(each.size), "price": each.price}
            for each in case.types
        ]
    }


def less(size: Size, used: Size) -> Size:
    return size[0] - used[0], size[1] - used[1], size[2] - used[2]


def resources(size: Size) -> Json:
    return {"cpu": f"{size[0]}m", "memory": f"{size[1]}Mi"} | ({GPU: size[2]} if size[2] else {})


def _workload(workload: Workload) -> list[Json]:
    name, count, size, rule = workload
    metadata: Json = {"labels": {"app": name}}
    selecting = {"labelSelector": {"matchLabels": {"app": name}}}
    spec: Json = {"nodeSelector": {ZONE: rule}} if rule in ZONES else {}
    if rule == "apart":
        term = selecting | {"topologyKey": HOSTNAME}
        spec["affinity"] = {"podAntiAffinity": {wire.REQUIRED: [term]}}
    if rule == "spread":
        skew = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [selecting | skew]
    if rule == "gang":
        metadata = {"labels": {GANG_KEY: name}, "annotations": {SIZE_KEY: str(count)}}
        return [manifests.pod(f"{name}-{n}", resources(size), metadata) for n in range(count)]
    pod = manifests.pod(name, resources(size), metadata, **spec)
    return [manifests.workload("Deployment", pod, count) if count > 1 else pod]
