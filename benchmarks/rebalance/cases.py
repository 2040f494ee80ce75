"""Seeded clusters that are small enough to solve exactly."""

import random
from typing import NamedTuple

from benchmarks.quality.gpu_trace import Size
from benchmarks.rebalance.layout import Layout, fits

KINDS = {
    "pod": "One waiting pod",
    "pods": "Several waiting pods",
    "gang": "A gang",
    "spare": "Spare GPU nodes",
    "empty": "Emptying nodes",
}
# Cores, GiB, GPUs.
_NODE_SHAPES = [(96, 384, 8), (96, 384, 8), (64, 512, 8), (32, 192, 4), (48, 128, 4), (32, 128, 0)]
_PINNED, _SELECTING = 0.12, 0.15


class SmallNode(NamedTuple):
    """A node, with the label that pods may select and its place in the network."""

    size: Size
    pool: str
    rack: str

    @property
    def cents(self) -> int:
        """Its monthly price, at the audit's defaults."""
        millicores, mebibytes, gpus = self.size
        return 3450 * millicores // 1000 + 431 * mebibytes // 1024 + 146_000 * gpus


class SmallPod(NamedTuple):
    """A pod that runs on `node`, or waits."""

    name: str
    size: Size
    node: int | None = None
    pool: str | None = None  # That it selects.
    is_pinned: bool = False

    def may_use(self, node: SmallNode) -> bool:
        is_large_enough = all(a <= b for a, b in zip(self.size, node.size, strict=True))
        return is_large_enough and self.pool in (None, node.pool)


class Case(NamedTuple):
    """A cluster, and what is asked of it."""

    kind: str
    nodes: list[SmallNode]
    running: list[SmallPod]
    waiting: list[SmallPod]
    spare: int = 0  # The nodes whose GPUs must all be free.
    needs_one_rack: bool = False


def draw(kind: str, seed: int) -> Case:
    chance = random.Random(f"{kind} {seed}")
    shapes = [each for each in _NODE_SHAPES if kind != "spare" or each[2] != 4]
    nodes = [
        SmallNode(_size(*shape), chance.choice("ab"), f"rack{number % 2}")
        for number, shape in enumerate([shapes[0], *chance.choices(shapes, k=chance.randint(3, 7))])
    ]
    load = chance.uniform(0.4, 0.7) if kind in ("empty", "gang") else chance.uniform(0.55, 0.8)
    case = Case(kind, nodes, _running(chance, nodes, load), [])
    match kind:
        case "pod":
            return case._replace(waiting=[_waiting(chance, "w0", [4, 8, 8])])
        case "pods":
            names = (f"w{number}" for number in range(chance.randint(2, 4)))
            return case._replace(waiting=[_waiting(chance, name, [2, 4, 4, 8]) for name in names])
        case "gang":
            member = _waiting(chance, "", [4, 4, 8])
            members = [member._replace(name=f"w{n}") for n in range(chance.randint(2, 3))]
            return case._replace(waiting=members, needs_one_rack=chance.random() < 0.5)
        case "spare":
            return case._replace(spare=chance.randint(1, 2))
    return case


def _size(cores: int, gibibytes: int, gpus: int) -> Size:
    return Size(1000 * cores, 1024 * gibibytes, gpus)


def _pod_size(chance: random.Random, gpus: int) -> Size:
    scale = gpus or 2
    return _size(scale * chance.randint(2, 12), scale * 8 * chance.randint(1, 6), gpus)


def _waiting(chance: random.Random, name: str, gpus: list[int]) -> SmallPod:
    pool = chance.choice("ab") if chance.random() < _SELECTING else None
    return SmallPod(name, _pod_size(chance, chance.choice(gpus)), pool=pool)


def _running(chance: random.Random, nodes: list[SmallNode], load: float) -> list[SmallPod]:
    """Pods at random, first on the empty nodes, until that share of the GPUs is allocated."""
    layout, pods = Layout([node.size for node in nodes]), list[SmallPod]()
    for _ in range(100):
        if layout.percent_of_gpus() >= 100 * load and all(layout.pods_on):
            break
        size = _pod_size(chance, chance.choice([0, 1, 1, 1, 2, 2, 2, 4, 4]))
        if feasible := fits(layout.free, size).nonzero()[0].tolist():
            node = chance.choice([n for n in feasible if not layout.pods_on[n]] or feasible)
            pool = nodes[node].pool if chance.random() < _SELECTING else None
            pods.append(SmallPod(f"p{len(pods)}", size, node, pool, chance.random() < _PINNED))
            layout.add(pods[-1].name, size, node)
    return pods
