"""Clusters with only CPU and memory to pack."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from benchmarks.quality.simulation import CONFIG, Figures, SimulatedCluster, make_node, make_pod
from benchmarks.workloads import NODE_SHAPES, POD_SHAPES, POD_WEIGHTS
from lambdag.config.config import Config
from lambdag.config.network_settings import TopologySettings
from lambdag.model import catalog
from lambdag.model.api.owner import Owner
from lambdag.model.node import ZONE, Node
from lambdag.model.pods.groups import Replicas
from lambdag.model.pods.pod import Pod
from lambdag.model.values import selectors
from lambdag.planner import events

RESOURCES = ("cpu", "memory")
NODE_COUNT = 60
ZONES = 3
RACK, NODES_PER_RACK = "example.com/rack", 5
# What real nodes have, and no pod here asks for.
_UNUSED = {"ephemeral-storage": "100Gi", "hugepages-2Mi": 0, "example.com/unused": 4}
_GIB_PER_CORE = 4  # Of the cluster as a whole. A shape below it is heavy on CPU.
# Nodes, pods, the fuller resource's demand over capacity, and which shapes are thrice as common.
PHI_SCENARIOS = {
    "mixed": (20, 200, 0.75, None),
    "scale": (50, 500, 0.75, None),
    "cpu-heavy": (10, 100, 0.75, lambda cores, gib: gib < _GIB_PER_CORE * cores),
    "memory-heavy": (10, 100, 0.75, lambda cores, gib: gib > _GIB_PER_CORE * cores),
    "dense": (10, 150, 0.90, None),
}
Shape = tuple[float, float]


def one_at_a_time(profile: str, seed: int, config: Config = CONFIG) -> Figures:
    """Runs twice: on nodes that have unused resources, and on nodes that lack them."""
    pods = _lone_pods(seed)
    real, bare = (
        SimulatedCluster(_nodes(NODE_COUNT, extras), profile, config) for extras in (_UNUSED, {})
    )
    _offer_each(bare, pods)
    figures = _offer_each(real, pods)
    moved = sum(real.placed.get(pod.uid) != bare.placed.get(pod.uid) for pod in pods)
    return figures | {"moved": moved}


def in_racks(profile: str, seed: int, config: Config = CONFIG) -> Figures:
    """The nodes and pods of `one_at_a_time`, with the racks as the network's topology."""
    config = replace(config, topology=TopologySettings(labels=(RACK,)))
    cluster = SimulatedCluster(_nodes(NODE_COUNT, _UNUSED), profile, config)
    return _offer_each(cluster, _lone_pods(seed))


def deployments(profile: str, seed: int, config: Config = CONFIG) -> Figures:
    nodes, sets = _nodes(NODE_COUNT, _UNUSED), list[list[Pod]]()
    cluster = SimulatedCluster(nodes, profile, config)
    for number, (shape, size) in enumerate(_arrivals(seed, 2, 10)):
        labels, owner = {"app": f"app{number}"}, Owner("ReplicaSet", f"default/app{number}")
        replicas = Replicas(
            selectors.PodMatch(selectors.from_labels(labels), frozenset(["default"]))
        )
        cluster.send(
            events.ObjectSeen(catalog.REPLICA_CONTROLLERS[owner.kind], owner.key, replicas)
        )
        names = (f"app{number}-{index}" for index in range(size))
        sets.append([_pod(name, shape, labels=labels, controller=owner) for name in names])
    figures = _offer_each(cluster, itertools.chain(*sets))

    zone_of = {node.name: node.labels[ZONE] for node in nodes}
    hosts = [[cluster.placed[p.uid][1] for p in pods if p.uid in cluster.placed] for pods in sets]
    hosts = [names for names in hosts if len(names) > 1]
    return figures | {
        "shared node": 100 * sum(len(set(names)) < len(names) for names in hosts) / len(hosts),
        "one zone": 100 * sum(len({*map(zone_of.get, names)}) == 1 for names in hosts) / len(hosts),
    }


def phi_scenarios(profile: str, seed: int, config: Config = CONFIG) -> Figures:
    chance, figures = random.Random(seed), {}
    for name, (node_count, pod_count, load, is_common) in PHI_SCENARIOS.items():
        weights = [
            weight * (3 if is_common and is_common(*shape) else 1)
            for shape, weight in zip(POD_SHAPES, POD_WEIGHTS, strict=True)
        ]
        shapes = chance.choices(POD_SHAPES, weights, k=pod_count)
        scale = load / _fuller_share(shapes, node_count)
        pods = [
            _pod(f"p{i}", (scale * cores, scale * gib)) for i, (cores, gib) in enumerate(shapes)
        ]
        cluster = SimulatedCluster(_nodes(node_count, _UNUSED), profile, config)
        cluster.offer_backlog(pods, at_once=True)
        figures[f"{name} stranded"] = len(cluster.stranded(RESOURCES))
        figures[f"{name} pending"] = pod_count - len(cluster.placed)
    return figures


def _node_shapes(count: int) -> list[Shape]:
    return list(itertools.islice(itertools.cycle(NODE_SHAPES), count))


def _nodes(count: int, extras: dict[str, object]) -> list[Node]:
    """Every zone has nodes of every size, and every rack has nodes of one."""
    nodes = []
    for number, (cores, gib) in enumerate(_node_shapes(count)):
        index, shape = divmod(number, len(NODE_SHAPES))
        labels = {ZONE: f"z{index % ZONES}", RACK: f"r{shape}-{index // NODES_PER_RACK}"}
        allocatable = {"cpu": cores, "memory": f"{gib}Gi", **extras}
        nodes.append(make_node(f"n{number}", allocatable, labels))
    return nodes


def _lone_pods(seed: int) -> list[Pod]:
    return [_pod(f"p{i}", shape) for i, (shape, _) in enumerate(_arrivals(seed, 1, 1))]


def _pod(name: str, shape: Shape, **fields: object) -> Pod:
    cores, gib = shape
    return make_pod(name, {"cpu": f"{cores * 1000:.0f}m", "memory": round(gib * 2**30)}, **fields)


def _fuller_share(shapes: Sequence[Shape], node_count: int) -> float:
    nodes = _node_shapes(node_count)
    return max(sum(pod[i] for pod in shapes) / sum(node[i] for node in nodes) for i in (0, 1))


def _arrivals(seed: int, fewest: int, most: int) -> Iterator[tuple[Shape, int]]:
    """Shapes with their number of replicas, until either resource's demand reaches capacity."""
    chance, total = random.Random(seed), (0.0, 0.0)
    while _fuller_share([total], NODE_COUNT) < 1:
        (shape,), size = chance.choices(POD_SHAPES, POD_WEIGHTS), chance.randint(fewest, most)
        total = (total[0] + size * shape[0], total[1] + size * shape[1])
        yield shape, size


def _offer_each(cluster: SimulatedCluster, pods: Iterable[Pod]) -> Figures:
    def allocated() -> float:
        return sum(map(cluster.percent, RESOURCES)) / len(RESOURCES)

    figures: Figures = {}
    for pod in pods:
        if not cluster.offer(pod):
            figures.setdefault("first refusal", allocated())
    return {"first refusal": allocated()} | figures | {"end": allocated()}
