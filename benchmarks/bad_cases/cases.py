"""Small random clusters, and the pods that wait for them."""

import operator
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.quality.gpu_trace import GPU
from lambdag.model.api.wire import Json
from lambdag.sandbox import manifests
from tests import networks, objects

ZONES = ("a", "b", "c")
MOST_GROUPS = 8
_SOFT_TAINT = {"key": "example.com/spare", "effect": "PreferNoSchedule"}


class Size(NamedTuple):
    """The resources of a node, or the requests of a pod."""

    cores: float = 0
    gibibytes: float = 0
    gpus: int = 0

    @property
    def listed(self) -> dict[str, object]:
        amounts = {"cpu": f"{self.cores:g}", "memory": f"{self.gibibytes:g}Gi", GPU: self.gpus}
        return {name: text for (name, text), n in zip(amounts.items(), self, strict=True) if n}

    def __str__(self) -> str:
        return ", ".join(f"{name} {amount}" for name, amount in self.listed.items()) or "nothing"


_CPU_NODES = [Size(4, 16), Size(8, 32), Size(16, 32), Size(16, 64), Size(16, 128), Size(32, 128)]
_GPU_NODES = [Size(8, 32, 1), Size(16, 64, 2), Size(32, 256, 4), Size(64, 512, 8)]


class Host(NamedTuple):
    """A node, and what already runs on it."""

    name: str
    size: Size
    zone: str
    rack: str | None = None
    is_tainted: bool = False
    running: Size | None = None

    def manifests(self) -> Iterator[Json]:
        spec = {"taints": [_SOFT_TAINT]} if self.is_tainted else {}
        yield manifests.node(self.name, self.size.listed, {objects.ZONE: self.zone}, **spec)
        if self.running:
            name = f"on-{self.name}"
            yield manifests.pod(name, self.running.listed, {"uid": name}, nodeName=self.name)

    def __str__(self) -> str:
        parts = [f"node {self.name}: {self.size}", f"zone {self.zone}"]
        parts += [self.rack] if self.rack else []
        parts += ["PreferNoSchedule"] if self.is_tainted else []
        parts += [f"runs {self.running}"] if self.running else []
        return "; ".join(parts)


class Group(NamedTuple):
    """Equal pods. They state at most one preference: a zone, nodes of their own, or a spread."""

    name: str
    size: Size
    replicas: int
    is_replica_set: bool = False
    zone: str | None = None
    avoids_own_nodes: bool = False
    spread: tuple[str, int] | None = None  # The topology key and maxSkew.

    def pods(self) -> list[Json]:
        labels, spec = {"app": self.name}, {}
        if self.zone:
            wanted = {"key": objects.ZONE, "operator": "In", "values": [self.zone]}
            term = {"matchExpressions": [wanted]}
            spec["affinity"] = objects.preferred("nodeAffinity", (100, term))
        if self.avoids_own_nodes:
            spec["affinity"] = objects.preferred("podAntiAffinity", (100, objects.pod_term(labels)))
        if self.spread:
            constraint = objects.spread(labels, *self.spread, when="ScheduleAnyway")
            spec["topologySpreadConstraints"] = [constraint]
        owner = objects.owned_by("ReplicaSet", self.name, self.name) if self.is_replica_set else {}
        return [
            manifests.pod(name, self.size.listed, {"uid": name, "labels": labels} | owner, **spec)
            for name in (f"{self.name}-{number}" for number in range(self.replicas))
        ]

    def replica_set(self) -> Json:
        found = objects.workload("ReplicaSet", self.name, self.pods()[0], replicas=self.replicas)
        found["metadata"]["uid"] = self.name
        return found

    def __str__(self) -> str:
        parts = [f"pods {self.name}: {self.replicas} of {self.size}"]
        parts += ["a ReplicaSet"] if self.is_replica_set else []
        parts += [f"prefer zone {self.zone}"] if self.zone else []
        parts += ["prefer nodes of their own"] if self.avoids_own_nodes else []
        if self.spread:
            parts.append("prefer a spread over {} with maxSkew {}".format(*self.spread))
        return "; ".join(parts)


class Case(NamedTuple):
    """A cluster and its waiting pods."""

    hosts: Sequence[Host]
    groups: Sequence[Group]

    def cluster(self, shuffle: int = 0) -> Iterator[Json]:
        """Everything but the waiting pods."""
        for host in self.in_order(shuffle):
            yield from host.manifests()
        racks = list(dict.fromkeys(host.rack for host in self.hosts if host.rack))
        for rack in racks:
            yield networks.hypernode(rack, 1, [h.name for h in self.hosts if h.rack == rack])
        if racks:
            yield networks.hypernode("row", 2, children=racks)
        yield from (group.replica_set() for group in self.groups if group.is_replica_set)

    def in_order(self, shuffle: int) -> list[Host]:
        """A tie goes to the first node here, and to any in kube-scheduler, so the order varies."""
        return random.Random(f"nodes {shuffle}").sample(self.hosts, len(self.hosts))

    def arrivals(self, shuffle: int) -> list[str]:
        """The waiting pods' names. In an odd shuffle, each group arrives together."""
        chance = random.Random(shuffle)
        groups = chance.sample(self.groups, len(self.groups))
        names = [f"{group.name}-{number}" for group in groups for number in range(group.replicas)]
        return names if shuffle % 2 else chance.sample(names, len(names))

    def __str__(self) -> str:
        return "\n".join(map(str, [*self.hosts, *self.groups]))


def generated(seed: int) -> Case:
    chance = random.Random(seed)
    hosts = list(_hosts(chance))
    return Case(hosts, list(_groups(chance, hosts)))


def _hosts(chance: random.Random) -> Iterator[Host]:
    types = chance.sample(_CPU_NODES, chance.randint(1, 3))
    if chance.random() < 0.4:
        types = types[: chance.randint(0, 2)] + chance.sample(_GPU_NODES, chance.randint(1, 2))
    sizes = chance.choices(types, k=chance.randint(3, 8))
    has_tree, has_taints, is_in_use = (chance.random() < each for each in (0.3, 0.15, 0.4))
    if has_tree:  # A rack is usually of one type.
        sizes.sort(key=types.index)
    per_rack, zones = chance.randint(2, 3), chance.randint(1, len(ZONES))
    for number, size in enumerate(sizes):
        cpu, memory = (chance.choice([0.25, 0.5, 0.75, 1]) for _ in range(2))
        running = Size(cpu * size.cores, memory * size.gibibytes, chance.randint(0, size.gpus))
        yield Host(
            f"n{number}",
            size,
            ZONES[number % zones],
            f"rack{number // per_rack}" if has_tree else None,
            has_taints and chance.random() < 0.3,
            running if is_in_use and chance.random() < 0.4 else None,
        )


def _groups(chance: random.Random, hosts: Sequence[Host]) -> Iterator[Group]:
    """Together they ask for no more than a drawn share of any resource's free room."""
    load, has_preferences = chance.choice([0.6, 0.8, 0.9, 1]), chance.random() < 0.4
    free = [
        [total - used for total, used in zip(host.size, host.running or Size(), strict=True)]
        for host in hosts
    ]
    left = [load * sum(amounts) for amounts in zip(*free, strict=True)]
    for number in range(MOST_GROUPS):
        size, wanted = _requests(chance, chance.choice(hosts).size)
        replicas = min([wanted, *(int(room / n) for room, n in zip(left, size, strict=True) if n)])
        if not replicas or not any(all(map(operator.le, size, room)) for room in free):
            continue
        left = [room - replicas * n for room, n in zip(left, size, strict=True)]
        group = Group(f"g{number}", size, replicas, chance.random() < 0.4)
        if has_preferences and chance.random() < 0.5:
            spread = chance.choice([objects.ZONE, objects.HOSTNAME]), chance.randint(1, 2)
            preferences = [("zone", chance.choice(hosts).zone), ("avoids_own_nodes", True)]
            group = group._replace(**dict([chance.choice([*preferences, ("spread", spread)])]))
        yield group


def _requests(chance: random.Random, node: Size) -> tuple[Size, int]:
    """A pod's size, in proportion to that node's, and a number of replicas."""
    part = chance.choice([1 / 8, 1 / 4, 1 / 2])
    if node.gpus and chance.random() < 0.7:
        gpus = chance.choice([n for n in (1, 1, 2, 4, 8) if n <= node.gpus])
        cpu, memory = (chance.choice([0, 0.25, 0.5, 1]) * gpus / node.gpus for _ in range(2))
        return Size(cpu * node.cores, memory * node.gibibytes, gpus), chance.randint(1, 6)
    cores, huge = part * node.cores, chance.choice([0.625, 0.75, 1])
    kinds = [
        (8, Size(cores, cores * chance.choice([1, 2, 4, 8])), chance.randint(2, 8)),
        (3, Size(huge * node.cores, huge * node.gibibytes), chance.randint(1, 2)),
        (2, Size(cores=cores), chance.randint(2, 8)),
        (2, Size(gibibytes=part * node.gibibytes), chance.randint(2, 8)),
        (2, Size(0.125, 0.25), chance.randint(4, 12)),
        (1, Size(), chance.randint(10, 20)),
    ]
    ((_, size, replicas),) = chance.choices(kinds, [weight for weight, _, _ in kinds])
    return size, replicas
