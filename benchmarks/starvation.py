"""Whole-node pods in a stream of small ones, with and without reservations.

The real planner runs on a simulated clock. Run it with `make bench-starvation`.
"""

import argparse
import heapq
import math
import random
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.quality.simulation import make_node, make_pod
from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.config.network_settings import GangSettings
from lambdag.planner import actions, events
from lambdag.planner.scheduler import Scheduler

HOUR = 3600
GPU, GPUS = "nvidia.com/gpu", 8
SETTINGS = {
    "No reservation": GangSettings(reserve_after_seconds=None),
    "The defaults": GangSettings(),
}


class Outcome(NamedTuple):
    """Waits are in hours. That of a pod which never started counts up to the end."""

    large_waits: list[float]
    large_started: int
    small_started: int
    gpus_in_use: float  # As a share, over the whole time.


def run(seed: int, settings: GangSettings, node_count: int, hours: int) -> Outcome:
    """Four 1-GPU pods always wait, and a large one comes every 8 hours, until 16 before the end.

    Run times are exponential, with a mean of one hour.
    """
    draw, scheduler = random.Random(seed), Scheduler(Config(gangs=settings))
    nodes = [make_node(str(n), {"cpu": 96, GPU: GPUS}) for n in range(node_count)]
    scheduler.handle(events.NodesListed(nodes), 0.0)
    end, now = hours * HOUR, 0.0
    arrivals = {f"large-{at}": at * HOUR for at in range(1, hours - 16, 8)}
    timers: list[tuple[float, str]] = [(at, name) for name, at in arrivals.items()]
    starts, small_count, gpu_seconds = dict[str, float](), 0, 0.0

    def offer(name: str, gpus: int) -> None:
        scheduler.handle(events.PendingPodSeen(make_pod(name, {"cpu": 8 * gpus, GPU: gpus})), now)

    while now < end:
        while small_count < len(starts.keys() - arrivals.keys()) + 4:
            offer(f"small-{small_count}", 1)
            small_count += 1
        while timers and timers[0][0] <= now:
            if (name := heapq.heappop(timers)[1]) in starts:
                scheduler.handle(events.BoundPodGone(name), now)
            else:
                offer(name, GPUS)
        before = len(starts)
        for action in scheduler.handle(events.Plan(DEFAULT_BATCH), now):
            if isinstance(action, actions.Bind):
                pod, seconds = action.pod, draw.expovariate(1 / HOUR)
                scheduler.handle(events.BoundPodSeen(replace(pod, node_name=action.node_name)), now)
                heapq.heappush(timers, (now + seconds, pod.name))
                starts[pod.name] = now
                gpu_seconds += min(seconds, end - now) * (GPUS if pod.name in arrivals else 1)
        if len(starts) == before:
            now = max(now, min(scheduler.next_plan(), timers[0][0] if timers else math.inf))
    waits = [(starts.get(name, end) - at) / HOUR for name, at in arrivals.items()]
    large = len(starts.keys() & arrivals.keys())
    return Outcome(waits, large, len(starts) - large, gpu_seconds / (node_count * GPUS * end))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=4)
    parser.add_argument("--first-seed", type=int, default=1000)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.draws)
    print("| | Large pods started | Mean wait | Longest wait | Small pods started | GPUs in use |")
    print("|---|---|---|---|---|---|")
    for title, settings in SETTINGS.items():
        found = [run(seed, settings, node_count=10, hours=64) for seed in seeds]
        waits = [wait for each in found for wait in each.large_waits]
        print(
            f"| {title} | {sum(each.large_started for each in found)} of {len(waits)}"
            f" | {fmean(waits):.1f} h | {max(waits):.1f} h"
            f" | {sum(each.small_started for each in found):,}"
            f" | {fmean(each.gpus_in_use for each in found):.1%} |"
        )


if __name__ == "__main__":
    main()
