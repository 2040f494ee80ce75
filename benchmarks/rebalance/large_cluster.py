"""A large cluster as real ones are: racks, zones, tainted GPU nodes, ReplicaSets and budgets."""

import itertools
import random
from collections.abc import Iterator

from benchmarks.quality.gpu_trace import GPU, Size
from benchmarks.quality.running import ready, replica, replica_set
from benchmarks.rebalance.layout import Layout
from lambdag.config.config import Config
from lambdag.config.network_settings import TopologySettings
from lambdag.model.api.wire import Json
from lambdag.sandbox import manifests
from tests import objects

PODS_PER_NODE, ZONES, GPU_LOAD = 30, 3, 0.7
RACK, ROW = "example.com/rack", "example.com/row"
CONFIG = Config(topology=TopologySettings(labels=(RACK, ROW)))
TOLERATIONS = [{"key": GPU, "operator": "Exists"}]
_CPU_NODE, _GPU_NODE = Size(64_000, 256 * 1024, 0), Size(96_000, 768 * 1024, 8)
_REPLICAS = (2, 3, 3, 5, 10, 40)
_AVOIDING, _SPREAD, _BUDGETED = 0.2, 0.15, 0.3


def manifests_of(node_count: int, seed: int) -> Iterator[Json]:
    """Pods sit at random, so about two thirds of each node are in use, and no GPU node is whole."""
    chance = random.Random(seed)
    layout = Layout([_GPU_NODE if n // 16 % 5 == 2 else _CPU_NODE for n in range(node_count)])
    for number, size in enumerate(layout.nodes):
        labels = {RACK: f"rack{number // 16}", ROW: f"row{number // 64}"}
        labels[objects.ZONE] = f"z{number % ZONES}"
        taints = [{"key": GPU, "effect": "NoSchedule"}] if size.gpus else []
        yield manifests.node(_name(number), _listed(size), labels, taints=taints)

    nodes = _Nodes(layout, chance)
    for number in itertools.count():
        if (left := PODS_PER_NODE * node_count - len(layout.node_of)) == 0:
            return
        gpus = chance.choice([1, 1, 2, 4]) if layout.percent_of_gpus() < 100 * GPU_LOAD else 0
        scale = 4 * gpus or 1
        size = Size(scale * chance.randint(100, 2100), scale * chance.randint(256, 8192), gpus)
        count = min(chance.choice(_REPLICAS[:-1] if gpus else _REPLICAS), left)
        yield from _replica_set(f"app{number}", size, count, nodes, chance)


class _Nodes:
    """Finds room at random, in the zones by turns."""

    def __init__(self, layout: Layout, chance: random.Random) -> None:
        self._layout, self._chance = layout, chance
        self._turns = itertools.cycle(range(ZONES))
        self._choices: dict[tuple[bool, int], list[int]] = {}
        for number, size in enumerate(layout.nodes):
            self._choices.setdefault((size.gpus > 0, number % ZONES), []).append(number)
        self._unused = {key: chance.sample(each, len(each)) for key, each in self._choices.items()}

    def place(self, name: str, size: Size) -> str | None:
        key = size.gpus > 0, next(self._turns)
        for _ in range(100):
            unused = self._unused[key]
            node = unused.pop() if unused else self._chance.choice(self._choices[key])
            if (self._layout.free[:, node] >= size).all():
                self._layout.add(name, size, node)
                return _name(node)
        return None


def _replica_set(
    name: str, size: Size, count: int, nodes: _Nodes, chance: random.Random
) -> Iterator[Json]:
    labels, rule = {"app": name}, chance.random()
    spec: Json = {"tolerations": TOLERATIONS} if size.gpus else {}
    if rule < _AVOIDING:
        spec["affinity"] = objects.preferred("podAntiAffinity", (100, objects.pod_term(labels)))
    elif rule < _AVOIDING + _SPREAD:
        spec["topologySpreadConstraints"] = [objects.spread(labels)]
    placed = 0
    while placed < count and (node := nodes.place(f"{name}-{placed}", size)):
        yield ready(replica(f"{name}-{placed}", name, _listed(size), nodeName=node, **spec))
        placed += 1
    yield replica_set(name, replica(name, name, _listed(size), **spec), placed)
    if chance.random() < _BUDGETED:
        yield objects.budget(name, labels, allowed=1, maxUnavailable=1)


def _name(node: int) -> str:
    return f"node-{node:05}"


def _listed(size: Size) -> dict[str, object]:
    return {name: amount for name, amount in size.listed.items() if amount}
