"""How long the search takes on a large cluster, as ratios to other work in the same run."""

import gc
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, get_args

from benchmarks import commands
from benchmarks.quality.gpu_trace import GPU, LARGE
from benchmarks.quality.running import ready_pod
from benchmarks.rebalance import large_cluster
from benchmarks.rebalance.cluster import MovingCluster
from benchmarks.rebalance.part import Run, print_table
from benchmarks.target import Target
from lambdag.inputs.from_files import read_files
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.moves.plan import Goal
from lambdag.model.pods.pod import Pod
from lambdag.offline.api_server import server
from lambdag.planner.moves.search.request import MoveRequest
from lambdag.sandbox import manifests

GOALS: tuple[Goal, ...] = get_args(Goal)
PLAIN, FIRST, LATER = "Planning a plain pod", "Room for one pod, first", "Room for one pod, later"
READ = "Reading the file and loading it"
MOST_GROWTH = 15  # Linear, with half as much again for the processor's caches.
_PLAIN_PODS, _SEARCHES = 200, 12


class Timing(NamedTuple):
    """One piece of work."""

    seconds: float
    result: str = ""


def run(options: Run) -> Iterator[Target]:
    sizes = options.nodes // 10, options.nodes
    measure(sizes[0], options.first_seed)  # Whatever happens once in a process.
    small, large = (measure(size, options.first_seed) for size in sizes)
    growth = {name: large[name].seconds / small[name].seconds for name in large}

    def ratio(name: str) -> float:
        return large[name].seconds / large[PLAIN if name in (PLAIN, FIRST, LATER) else READ].seconds

    print_table(
        f"Scale, with {large_cluster.PODS_PER_NODE} pods to a node."
        " A ratio is to the plain pod, or to reading.",
        ["Work", *(f"{size:,} nodes, ms" for size in sizes), "Growth", "Ratio", "Result"],
        (
            [
                name,
                *(f"{1000 * each[name].seconds:,.2f}" for each in (small, large)),
                f"{growth[name]:.1f}",
                f"{ratio(name):.2f}",
                large[name].result,
            ]
            for name in large
        ),
    )
    for name in (FIRST, LATER):
        yield Target(f"Scale, over a plain pod: {name}", ratio(name), 100, True)
    for goal in GOALS:
        yield Target(f"Scale: a plan for `{goal}`, over reading", ratio(_title(goal)), 1, True)
    for name in (FIRST, LATER, *map(_title, GOALS)):
        yield Target(f"Scale, growth from a tenth: {name}", growth[name], MOST_GROWTH, True)


def measure(node_count: int, seed: int) -> dict[str, Timing]:
    """Each whole plan is the first search of a new planner, as it is for `lambdag rebalance`."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cluster.json"
        commands.write_list(path, large_cluster.manifests_of(node_count, seed))
        began = time.process_time()
        snapshot = read_files([path])
        reading = time.process_time() - began
    cluster, loading = _load(snapshot)
    timings = {PLAIN: _plain_pod(cluster), **_room_for_one(cluster)}
    timings[READ] = Timing(reading + loading, f"{len(snapshot.pods):,} pods")
    del cluster
    return timings | {_title(goal): _whole_plan(snapshot, goal) for goal in GOALS}


def _title(goal: Goal) -> str:
    return f"A plan for `{goal}`"


def _load(snapshot: Snapshot) -> tuple[MovingCluster, float]:
    cluster = MovingCluster(snapshot.nodes, "default")
    gc.collect()
    began = time.process_time()
    scheduler = server.load(snapshot, large_cluster.CONFIG)
    seconds = time.process_time() - began
    cluster.adopt(scheduler, snapshot.pods)
    return cluster, seconds


def _large_pod(number: int) -> Pod:
    requests = {"cpu": f"{64_000 + number}m", "memory": "512Gi", GPU: LARGE}
    return ready_pod(
        manifests.pod(f"large-{number}", requests, tolerations=large_cluster.TOLERATIONS)
    )


def _plain_pod(cluster: MovingCluster) -> Timing:
    seconds = []
    for number in range(_PLAIN_PODS):
        pod = ready_pod(manifests.pod(f"plain-{number}", {"cpu": 1, "memory": "2Gi"}))
        seconds.append(cluster.time_planning(pod))
        cluster.stop(pod.name)
    return Timing(statistics.median(seconds), f"median of {_PLAIN_PODS}")


def _room_for_one(cluster: MovingCluster) -> dict[str, Timing]:
    """Each plan is carried out, so the next search finds a changed cluster."""
    seconds, moves = [], []
    for number in range(_SEARCHES):
        pod, cluster.search_seconds = _large_pod(number), 0.0
        plan = cluster.find_moves(MoveRequest(goal="pending", waiting=[pod])).plan
        cluster.carry_out(plan, [pod])
        if plan.moves:
            seconds.append(cluster.search_seconds)
            moves.append(len(plan.moves))
    if len(seconds) < 2:
        raise AssertionError("the search found no room to time")
    later = f"median of {len(seconds) - 1}, with {statistics.fmean(moves[1:]):.1f} moves each"
    return {
        FIRST: Timing(seconds[0], f"{moves[0]} moves"),
        LATER: Timing(statistics.median(seconds[1:]), later),
    }


def _whole_plan(snapshot: Snapshot, goal: Goal) -> Timing:
    """For a waiting pod or a spare node to every 50 nodes, or for all that can be emptied."""
    cluster, count = _load(snapshot)[0], len(snapshot.nodes) // 50
    waiting = [_large_pod(number) for number in range(count * (goal == "pending"))]
    found = cluster.find_moves(MoveRequest(goal=goal, waiting=waiting, count=count))
    cluster.carry_out(found.plan, waiting)
    if goal == "empty-nodes":
        gain = f"{len(cluster.used) - len(cluster.occupied())} nodes emptied"
    elif goal == "pending":
        gain = f"{sum(pod.name in cluster.uids for pod in waiting)} of {count} pods placed"
    else:
        spare = sum(
            has.get(GPU, 0) > 0 == cluster.used[name][GPU] for name, has in cluster.capacity.items()
        )
        gain = f"{spare} of {count} nodes spare"
    ending = ", cut short" if found.is_cut_short else ""
    return Timing(cluster.search_seconds, f"{gain} by {len(found.plan.moves):,} moves{ending}")
