"""How often the planner finds the best plan that there is."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.quality.running import ready_pod
from benchmarks.quality.simulation import make_node
from benchmarks.rebalance import cases, exact
from benchmarks.rebalance.cases import Case, SmallPod
from benchmarks.rebalance.cluster import MOVABLE, MovingCluster
from benchmarks.rebalance.exact import Score
from benchmarks.rebalance.part import Run, print_table
from benchmarks.target import Target
from lambdag.config.config import Config
from lambdag.config.network_settings import TopologySettings
from lambdag.model.gangs.spec import GANG_KEY, MODE_KEY, SIZE_KEY, TIER_KEY
from lambdag.model.moves.plan import Goal
from lambdag.model.pods.pod import Pod
from lambdag.planner import events
from lambdag.planner.moves.search.request import MoveRequest
from lambdag.sandbox import manifests
from tests import objects

POOL, RACK = "example.com/pool", "example.com/rack"
_GOALS: dict[str, Goal] = {"spare": "spare-gpu-nodes", "empty": "empty-nodes"}


class Result(NamedTuple):
    """One case."""

    kind: str
    seed: int
    ours: Score
    best: Score
    is_proved: bool  # Otherwise `best` is only a bound, which can make an optimum look missed.
    seconds: float

    @property
    def is_optimal(self) -> bool:
        return self.ours.gain == self.best.gain if self.kind == "empty" else self.ours == self.best


def run(options: Run) -> Iterator[Target]:
    draws = itertools.product(cases.KINDS, options.seeds(200))
    results = list(options.pool.map(compare, *zip(*draws, strict=True)))
    groups = {title: [r for r in results if r.kind == kind] for kind, title in cases.KINDS.items()}
    headers = [
        "Kind",
        "Drawn",
        "Best without a move",
        "No plan gains",
        "Counted",
        "Unproved",
        "Optimal, %",
    ]
    headers += ["Best gain, %", "Moves there", "Fewest moves there", "ms", "First seeds missed"]
    rows = [[title, *_cells(each)] for title, each in (groups | {"All": results}).items()]
    rows[-1][-1] = ""
    print_table("Small cases. Those count whose optimum has a move.", headers, rows)
    counted = [each.is_optimal for each in results if each.best.moves]
    yield Target("Small cases: the optimum, %", 100 * sum(counted) / max(len(counted), 1), 95)


def compare(kind: str, seed: int) -> Result:
    case = cases.draw(kind, seed)
    cluster, waiting = _cluster(case), [_pod(case, pod) for pod in case.waiting]
    for pod in waiting:
        cluster.send(events.PendingPodSeen(pod))
    goal = _GOALS.get(kind, "pending")
    found = cluster.find_moves(MoveRequest(goal=goal, waiting=waiting, count=case.spare or 1))
    cluster.carry_out(found.plan, waiting)
    ours = exact.score(case, {pod.name: int(node) for pod, node in cluster.placed.values()})
    best, is_proved = exact.optimum(case, ours)
    if (ours.gain, -ours.moves) > (best.gain, -best.moves):
        raise AssertionError(f"{kind} {seed}: {ours} is better than the optimum, {best}")
    if is_proved and ours.gain == best.gain and found.lower_bound > best.moves:
        raise AssertionError(f"{kind} {seed}: the bound {found.lower_bound} is over {best}")
    return Result(kind, seed, ours, best, is_proved, cluster.search_seconds)


def _cells(results: list[Result]) -> list[object]:
    counted = [each for each in results if each.best.moves]
    at_rest = sum(each.best.gain > 0 for each in results if not each.best.moves)
    as_good = [each for each in counted if each.ours.gain == each.best.gain]
    count = max(len(counted), 1)
    return [
        len(results),
        at_rest,
        len(results) - len(counted) - at_rest,
        len(counted),
        sum(not each.is_proved for each in counted),
        f"{100 * sum(each.is_optimal for each in counted) / count:.1f}",
        f"{100 * len(as_good) / count:.1f}",
        sum(each.ours.moves for each in as_good),
        sum(each.best.moves for each in as_good),
        f"{1000 * sum(each.seconds for each in counted) / count:.0f}",
        " ".join([str(each.seed) for each in results if not each.is_optimal][:8]),
    ]


def _cluster(case: Case) -> MovingCluster:
    nodes = [
        make_node(str(number), each.size.listed, {POOL: each.pool, RACK: each.rack})
        for number, each in enumerate(case.nodes)
    ]
    cluster = MovingCluster(nodes, "default", Config(topology=TopologySettings(labels=(RACK,))))
    for pod in case.running:
        cluster.start(_pod(case, pod), str(pod.node))
    return cluster


def _pod(case: Case, pod: SmallPod) -> Pod:
    metadata = objects.owned_by("Task", pod.name, f"task-{pod.name}")
    metadata["annotations"] = {MOVABLE: "true"}
    if pod.is_pinned:
        metadata = {}  # Nothing would make it again.
    elif case.kind == "gang" and pod.node is None:
        metadata = {"labels": {GANG_KEY: "gang"}, "annotations": {SIZE_KEY: str(len(case.waiting))}}
        if case.needs_one_rack:
            metadata["annotations"] |= {MODE_KEY: "hard", TIER_KEY: "1"}
    selector = {POOL: pod.pool} if pod.pool else {}
    return ready_pod(manifests.pod(pod.name, pod.size.listed, metadata, nodeSelector=selector))
