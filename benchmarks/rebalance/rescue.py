"""8-GPU pods wait on a cluster that kube-scheduler's scoring has fragmented."""

import copy
import hashlib
import itertools
import json
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.quality.gpu_trace import GPU, LARGE, Size, Trace, churn_rounds
from benchmarks.quality.simulation import make_node
from benchmarks.rebalance import bound, room_peers
from benchmarks.rebalance.cluster import MovingCluster, task
from benchmarks.rebalance.layout import Layout
from benchmarks.rebalance.part import OURS, Run, means, print_table
from benchmarks.target import Target
from lambdag.planner.moves.search.request import MoveRequest

ROUNDS = 30
OFFERED = (50, 100, 200, 300)
KAI_CYCLES = 60  # A minute of them, for the pool that is drawn anew in each.


class Peer(NamedTuple):
    """A rule, and whether its pods land where it expects."""

    is_kai: bool = False
    draws_pool: bool = False
    is_steered: bool = True


PEERS = {
    "Fewest pods first": Peer(),
    "KAI's rule, 17 jobs, as simulated": Peer(True, True),
    "KAI's rule, 17 jobs, really scheduled": Peer(True, True, False),
    "KAI's rule, all jobs, as simulated": Peer(True),
    "KAI's rule, all jobs, really scheduled": Peer(True, False, False),
}


class Running(NamedTuple):
    """A pod of the fragmented cluster."""

    name: str
    size: Size
    node: int
    hours: int  # The rounds for which it has run.


class Outcome(NamedTuple):
    """What one rule made of one set of waiting pods."""

    placed: float
    moves: float
    gpus: float  # Percent allocated.
    gpu_hours: float  # Lost, if a moved pod starts over.
    homeless: float  # Evicted pods that found no node.
    seconds: float
    own_bound: float = 0
    solver_bound: float = 0


def run(options: Run) -> Iterator[Target]:
    trace, seeds = options.trace, options.seeds(3)
    assert trace is not None
    filling = [options.pool.submit(fragmented, trace, seed, options.cache) for seed in seeds]
    jobs = {
        count: [
            options.pool.submit(compare, trace, pods.result(), count, seed)
            for seed, pods in zip(seeds, filling, strict=True)
        ]
        for count in OFFERED
    }
    rows, bounds = [], []
    for count, draws in jobs.items():
        outcomes = {name: means([d.result()[name] for d in draws]) for name in (OURS, *PEERS)}
        rows += [[count, name, *(f"{x:.1f}" for x in each[:6])] for name, each in outcomes.items()]
        ours = outcomes[OURS]
        bounds.append([count, *(f"{x:.1f}" for x in (ours.moves, *ours[6:]))])
        yield from targets(count, outcomes)
    yield Target(f"Rescue, {OFFERED[-1]} offered: GPUs allocated, %", ours.gpus, 99)
    headers = ["Placed", "Moves", "GPUs allocated, %", "GPU-hours lost", "Left without a node"]
    print_table(
        f"Rescuing a fragmented cluster, means of {len(seeds)} draws."
        " The other rules are reimplementations.",
        ["Offered", "Rule", *headers, "Seconds"],
        rows,
    )
    print_table(
        "The fewest moves that could place as many pods",
        ["Offered", "lambdag's moves", "Its own bound", "The solver's bound"],
        bounds,
    )


def targets(count: int, outcomes: dict[str, Outcome]) -> Iterator[Target]:
    """Against each peer: more pods, or as many with a tenth fewer moves or the fewest possible."""
    ours = outcomes[OURS]
    for name in PEERS:
        title, peer = f"Rescue, {count} offered, against {name}", outcomes[name]
        # A pod that is placed at the price of another is no gain.
        if (lead := ours.placed - (peer.placed - peer.homeless)) != 0:
            yield Target(f"{title}: more pods", lead, 0)
        elif ours.moves == ours.solver_bound:
            yield Target(f"{title}: moves over the proven minimum", 0, 0, True)
        else:
            yield Target(f"{title}: fewer moves, %", 100 - 100 * ours.moves / peer.moves, 10)


def fragmented(trace: Trace, seed: int, cache: Path | None = None) -> list[Running]:
    """The pods that run after the churn, oldest first."""
    if cache is None:
        return _churn(trace, seed)
    path = cache / f"fragmented-{seed}-{hashlib.sha256(repr(trace).encode()).hexdigest()[:12]}.json"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(_churn(trace, seed)))
    saved = json.loads(path.read_text())
    return [Running(name, Size(*size), node, hours) for name, size, node, hours in saved]


def compare(trace: Trace, pods: Sequence[Running], count: int, seed: int) -> dict[str, Outcome]:
    layout = Layout(trace.gpu_nodes)
    for pod in pods:
        layout.add(pod.name, pod.size, pod.node)
    large = [size for size in trace.pods if size.gpus == LARGE]
    sizes = random.Random(f"waiting {seed}").choices(large, k=count)
    waiting = {f"w{number}": size for number, size in enumerate(sizes)}
    work = {pod.name: pod.hours * pod.size.gpus for pod in pods}
    return {OURS: _plan(layout, waiting, work)} | {
        name: _follow(peer, copy.deepcopy(layout), waiting, work, seed)
        for name, peer in PEERS.items()
    }


def _churn(trace: Trace, seed: int) -> list[Running]:
    cluster, born = _cluster(Layout(trace.gpu_nodes), "kube-default"), {}
    rounds = itertools.islice(churn_rounds(trace, 1.0, seed), ROUNDS)
    for number, (leavers, arrivals) in enumerate(rounds):
        for name in leavers:
            cluster.stop(name)
        for name, size in arrivals.items():
            born[name] = size, ROUNDS - number
            if not cluster.offer(task(name, size.listed)):
                cluster.stop(name)
    return [
        Running(name, born[name][0], int(node), born[name][1])
        for name, (_, node) in cluster.placed.items()
    ]


def _cluster(layout: Layout, profile: str) -> MovingCluster:
    nodes = [make_node(f"{number:04}", size.listed) for number, size in enumerate(layout.nodes)]
    cluster = MovingCluster(nodes, profile)
    for name, node in layout.node_of.items():
        cluster.start(task(name, layout.sizes[name].listed), nodes[node].name)
    return cluster


def _plan(layout: Layout, waiting: dict[str, Size], work: dict[str, int]) -> Outcome:
    cluster = _cluster(layout, "default")
    pods = [task(name, size.listed) for name, size in waiting.items()]
    found = cluster.find_moves(MoveRequest(goal="pending", waiting=pods))
    cluster.carry_out(found.plan, pods)
    placed, moves = sum(name in cluster.uids for name in waiting), found.plan.moves
    fewest = bound.fewest_moves(layout, list(waiting.values()), placed)
    if len(moves) < max(fewest, found.lower_bound):
        raise AssertionError(f"{len(moves)} moves are fewer than a lower bound")
    lost, gpus = sum(work[move.uid] for move in moves), cluster.percent(GPU)
    return Outcome(
        placed, len(moves), gpus, lost, 0, cluster.search_seconds, found.lower_bound, fewest
    )


def _follow(
    peer: Peer, layout: Layout, waiting: dict[str, Size], work: dict[str, int], seed: int
) -> Outcome:
    """Offers each pod in turn, and again while that may help."""
    cluster = None if peer.is_steered else _cluster(layout, "most-allocated")
    chance = random.Random(seed) if peer.draws_pool else None
    moved, refused, began = list[str](), set[Size](), time.process_time()
    for _ in range(KAI_CYCLES if peer.is_kai else 1):
        for name, size in waiting.items():
            if name in layout.sizes or size in refused:
                continue
            if peer.is_kai:
                room = room_peers.kai(layout, size, chance)
            else:
                room = room_peers.fewest_pods_first(layout, size)
            if room is not None:
                _make_room(layout, cluster, name, size, room)
                moved += room.moves
                refused.clear()
            elif chance is None:  # The answer stays the same until something moves.
                refused.add(size)
    return Outcome(
        placed=sum(name in layout.sizes for name in waiting),
        moves=len(moved),
        gpus=layout.percent_of_gpus(),
        gpu_hours=sum(work.get(name, 0) for name in set(moved)),
        homeless=len(layout.sizes) - len(layout.node_of),
        seconds=time.process_time() - began,
    )


def _make_room(
    layout: Layout, cluster: MovingCluster | None, name: str, size: Size, room: room_peers.Room
) -> None:
    """With a cluster, its scheduler places the replacements, once the waiting pod has its node."""
    destinations: dict[str, int | str | None] = dict(room.moves)
    for victim in room.moves:
        layout.remove(victim)
    layout.add(name, size, room.node)
    if cluster is not None:
        replacements = [cluster.evict(victim) for victim in room.moves]
        cluster.start(task(name, size.listed), f"{room.node:04}")
        for pod in replacements:
            if not cluster.offer(pod):
                cluster.remove(pod.uid)
            destinations[pod.name] = cluster.node_of(pod.name)
    for victim, node in destinations.items():
        if node is not None:
            layout.add(victim, layout.sizes[victim], int(node))
