"""The five scenarios of the Lambda-G proposal (KAI-Scheduler pull request 1374)."""

import random
import statistics
from collections.abc import Sequence

from benchmarks.quality.simulation import (
    CONFIG,
    IDLE,
    Figures,
    SimulatedCluster,
    make_node,
    make_pod,
)
from lambdag.config.config import Config

_EXTENDED = ("gpu-compute", "gpu-memory", "iops", "network")
RESOURCES = ("cpu", "memory", *(f"example.com/{name}" for name in _EXTENDED))
MONTHLY_PRICES = (34.50, 4.31, 150, 50, 0.10, 2)
# Every amount is in thousandths of a unit. This many bytes stand for a thousandth of a GiB.
_SCALES = (1, 2**30 // 1000, 1, 1, 1, 1)
NODE_KINDS = (
    (16, 32, 0, 0, 50, 10),  # cpu
    (8, 128, 0, 0, 50, 10),  # ram
    (8, 32, 50, 80, 100, 25),  # inference
    (32, 128, 100, 80, 200, 100),  # training
    (8, 32, 0, 0, 50, 10),  # general
)
POD_KINDS = (
    ((1, 3), (8, 16), (5, 15), (30, 60), (5, 15), (2, 8)),  # serve
    ((0.5, 2), (2, 8), (20, 40), (5, 15), (10, 30), (1, 5)),  # batch
    ((4, 16), (16, 64), (30, 80), (20, 60), (50, 150), (10, 50)),  # train
    ((2, 8), (4, 16), (0, 0), (0, 0), (20, 80), (2, 10)),  # preprocess
    ((0.2, 1), (0.5, 2), (0, 0), (0, 0), (1, 5), (1, 5)),  # api
    ((1, 4), (8, 32), (0, 0), (0, 0), (50, 150), (5, 20)),  # etl
)
# Nodes of each kind, copies of that cluster, the weight of each kind of pod, and how many pods.
SCENARIOS = {
    "mixed": ((8, 4, 8, 4, 6), 1, (15, 15, 10, 25, 20, 15), 120),
    "inference": ((4, 2, 8, 6, 0), 1, (35, 25, 5, 15, 15, 5), 80),
    "training": ((4, 2, 8, 6, 0), 1, (10, 10, 35, 20, 10, 15), 60),
    "cpu": ((10, 6, 3, 0, 6), 1, (5, 5, 0, 40, 30, 20), 100),
    "scale": ((8, 4, 8, 4, 6), 2, (15, 15, 10, 25, 20, 15), 300),
}
PUBLISHED_SEED = 42
Amounts = Sequence[int]
# By scenario: its nodes, and its pods in order of arrival.
Draw = dict[str, tuple[list[Amounts], list[Amounts]]]


def generated(seed: int) -> Draw:
    """It uses its random numbers in the proposal's order, so `PUBLISHED_SEED` gives that draw."""
    draw = {}
    for name, (node_counts, copies, weights, pod_count) in SCENARIOS.items():
        chance = random.Random(seed)
        kinds = [kind for kind, n in zip(NODE_KINDS, node_counts, strict=True) for _ in range(n)]
        pods = [
            [round(1000 * chance.uniform(low, high)) if high else 0 for low, high in kind]
            for _ in range(pod_count)
            for kind in chance.choices(POD_KINDS, weights)
        ]
        chance.shuffle(pods)
        draw[name] = [[1000 * amount for amount in kind] for kind in kinds * copies], pods
    return draw


def run(profile: str, draw: Draw, at_once: bool, config: Config = CONFIG) -> Figures:
    figures = dict.fromkeys([*SCENARIOS, "balance", "stranded", "waste", "pending"], 0.0)
    for name, (nodes, pods) in draw.items():
        cluster = SimulatedCluster(
            [make_node(f"n{i}", _listed(each)) for i, each in enumerate(nodes)], profile, config
        )
        backlog = [make_pod(f"p{i}", _listed(each)) for i, each in enumerate(pods)]
        cluster.offer_backlog(backlog, at_once=at_once)

        variance = statistics.fmean(
            statistics.pvariance(cluster.shares(node, RESOURCES).values())
            for node in cluster.occupied()
        )
        figures[name] = 0.7 * max(0, 100 - 400 * variance) + 30 * len(cluster.placed) / len(pods)
        figures["balance"] += figures[name] / len(draw)
        figures["pending"] += len(pods) - len(cluster.placed)
        for node in cluster.stranded(RESOURCES):
            figures["stranded"] += 1
            figures["waste"] += _idle_dollars(cluster, node)
    return figures


def _listed(amounts: Amounts) -> dict[str, str]:
    return {
        name: f"{amount}m" if name == "cpu" else str(amount * scale)
        for name, amount, scale in zip(RESOURCES, amounts, _SCALES, strict=True)
    }


def _idle_dollars(cluster: SimulatedCluster, node: str) -> float:
    shares = cluster.shares(node, RESOURCES)
    return sum(
        (1 - shares[name]) * cluster.capacity[node][name] / scale / 1000 * price
        for name, scale, price in zip(RESOURCES, _SCALES, MONTHLY_PRICES, strict=True)
        if shares.get(name, 1) < IDLE
    )
