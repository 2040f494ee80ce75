"""GPU churn at full load, where a pod that fits nowhere may move a few others."""

import itertools
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.quality import gpu_trace
from benchmarks.quality.gpu_trace import GPU, LARGE, Size, Trace
from benchmarks.quality.simulation import make_node
from benchmarks.rebalance.cluster import MovingCluster, task
from benchmarks.rebalance.part import OURS, Run, means, print_table
from benchmarks.target import Target
from lambdag.planner.moves.search.request import MoveRequest

MAX_MOVES = 4
STILL, CEILING = "lambdag without moves", "All GPUs in one pool"


class Outcome(NamedTuple):
    """Of the measured rounds, but for the seconds of all searches."""

    gpus: float  # Percent allocated.
    large: float  # Percent of 8-GPU pods placed.
    moves: float  # Per 100 arrivals.
    gpu_hours: float  # Lost in a round, if that is an hour and a moved pod starts over.
    seconds: float


class Pool:
    """The ceiling: no GPU is ever stranded, and CPU and memory never run out."""

    seconds = 0.0

    def __init__(self, nodes: list[Size]) -> None:
        self._total = self._free = sum(node.gpus for node in nodes)
        self._held: dict[str, int] = {}

    def offer(self, name: str, size: Size) -> list[str] | None:
        if size.gpus > self._free:
            return None
        self._held[name], self._free = size.gpus, self._free - size.gpus
        return []

    def stop(self, name: str) -> None:
        self._free += self._held.pop(name, 0)

    def percent(self) -> float:
        return 100 - 100 * self._free / self._total


class Planner:
    """The real planner, under `default`."""

    def __init__(self, nodes: list[Size], max_moves: int) -> None:
        listed = [make_node(f"n{number}", size.listed) for number, size in enumerate(nodes)]
        self._cluster, self._max_moves = MovingCluster(listed, "default"), max_moves

    @property
    def seconds(self) -> float:
        return self._cluster.search_seconds

    def offer(self, name: str, size: Size) -> list[str] | None:
        """The pods that moved for it, or None if it is refused and dropped."""
        cluster, pod = self._cluster, task(name, size.listed)
        if cluster.offer(pod):
            return []
        if self._max_moves:
            request = MoveRequest(goal="pending", waiting=[pod], max_moves=self._max_moves)
            plan = cluster.find_moves(request).plan
            cluster.carry_out(plan, [pod])
            if name in cluster.uids:
                return [move.pod.partition("/")[2] for move in plan.moves]
            if plan.moves:
                raise AssertionError(f"pods moved for {name}, which got no node")
        cluster.stop(name)
        return None

    def stop(self, name: str) -> None:
        self._cluster.stop(name)

    def percent(self) -> float:
        return self._cluster.percent(GPU)


def run(options: Run) -> Iterator[Target]:
    seeds = options.seeds(4)
    jobs = {
        rule: [options.pool.submit(play, rule, options.trace, seed) for seed in seeds]
        for rule in (OURS, STILL, CEILING)
    }
    outcomes = {rule: means([job.result() for job in each]) for rule, each in jobs.items()}
    headers = ["Rule", "GPUs allocated, %", "8-GPU pods placed, %", "Moves per 100 arrivals"]
    print_table(
        f"Churn with up to {MAX_MOVES} moves for a pod, means of {len(seeds)} draws",
        [*headers, "GPU-hours lost a round", "Seconds of search"],
        ([rule, *(f"{x:.2f}" for x in each)] for rule, each in outcomes.items()),
    )
    ours = outcomes[OURS]
    yield Target("Churn: points under the ceiling", outcomes[CEILING].gpus - ours.gpus, 0.3, True)
    yield Target("Churn: moves per 100 arrivals", ours.moves, 1, True)


def play(rule: str, trace: Trace, seed: int) -> Outcome:
    nodes = trace.gpu_nodes
    cluster = Pool(nodes) if rule == CEILING else Planner(nodes, MAX_MOVES * (rule == OURS))
    started: dict[str, tuple[int, int]] = {}  # By pod: the round, and its GPUs.
    allocated, large, moves, lost = list[float](), list[bool](), list[int](), 0
    rounds = itertools.islice(gpu_trace.churn_rounds(trace, 1.0, seed), gpu_trace.ROUNDS)
    for number, (leavers, arrivals) in enumerate(rounds, start=1):
        if number == gpu_trace.FIRST_MEASURED_ROUND:
            allocated, large, moves, lost = [], [], [], 0
        for name in leavers:
            cluster.stop(name)
        for name, size in arrivals.items():
            started[name], moved = (number, size.gpus), cluster.offer(name, size)
            moves.append(len(moved or ()))
            if size.gpus == LARGE:
                large.append(moved is not None)
            for victim in moved or ():
                since, gpus = started[victim]
                started[victim], lost = (number, gpus), lost + gpus * (number - since)
        allocated.append(cluster.percent())
    gpus, share, rate = map(statistics.fmean, (allocated, large, moves))
    return Outcome(gpus, 100 * share, 100 * rate, lost / len(allocated), cluster.seconds)
