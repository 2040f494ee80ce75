"""The cluster and the stream of jobs, and the clock that plays them to a scheduler."""

import heapq
import math
import random
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

# Nodes in a leaf, a spine and a block: tiers 1 to 3.
SPANS = (16, 64, 256)
NODE_COUNT = 1024
SIZES, WEIGHTS = (1, 2, 4, 8, 16, 32, 64), (40, 20, 15, 12, 7, 4, 2)
LOAD = 0.9
LARGE = 16
MEAN_RUN_SECONDS = 3600.0


class Job(NamedTuple):
    """A gang of the stream."""

    number: int
    arrival: float
    seconds: float
    size: int
    tier: int | None  # It is hard at this tier, or has no need.


class Figures(NamedTuple):
    """Waits are in mean run times."""

    large_wait: float
    longest_wait: float
    small_wait: float
    percent_in_use: float


class Scheduler(Protocol):
    """What `play` needs of the planner and of each baseline."""

    def offer(self, job: Job, now: float) -> None: ...

    def finish(self, job: Job, now: float) -> None: ...

    def start_jobs(self, now: float) -> Iterable[tuple[Job, list[int]]]: ...

    def next_deadline(self) -> float: ...


def draw(seed: int, count: int) -> list[Job]:
    chance, now, jobs = random.Random(seed), 0.0, []
    rate = LOAD * NODE_COUNT / statistics.fmean(SIZES, WEIGHTS) / MEAN_RUN_SECONDS
    for number, size in enumerate(chance.choices(SIZES, WEIGHTS, k=count)):
        now += chance.expovariate(rate)
        lowest = next(tier for tier, span in enumerate(SPANS, start=1) if span >= size)
        tier = lowest if size >= 8 or chance.random() < 0.25 else None
        jobs.append(Job(number, now, chance.expovariate(1 / MEAN_RUN_SECONDS), size, tier))
    return jobs


def play(jobs: Sequence[Job], scheduler: Scheduler) -> Figures:
    """Runs until every job has started, and checks each placement by its own count."""
    coming, ends = list(reversed(jobs)), list[tuple[float, Job, list[int]]]()
    busy, waits = set[int](), dict[Job, float]()
    now = node_seconds = 0.0
    while len(waits) < len(jobs):
        arrival, end = coming[-1].arrival if coming else math.inf, ends[0][0] if ends else math.inf
        if (moment := min(arrival, end)) == math.inf:
            raise AssertionError("a job waits on an empty cluster")
        moment = max(min(moment, scheduler.next_deadline()), now)
        node_seconds += len(busy) * (moment - now) * bool(coming)
        if (now := moment) == arrival:
            scheduler.offer(coming.pop(), now)
        elif now == end:
            _, job, nodes = heapq.heappop(ends)
            busy.difference_update(nodes)
            scheduler.finish(job, now)
        for job, nodes in scheduler.start_jobs(now):
            span = NODE_COUNT if job.tier is None else SPANS[job.tier - 1]
            is_whole = len(set(nodes) - busy) == len(nodes) == job.size
            if job in waits or not is_whole or len({node // span for node in nodes}) > 1:
                raise AssertionError(f"{job} must not get the nodes {nodes}")
            busy.update(nodes)
            waits[job] = (now - job.arrival) / MEAN_RUN_SECONDS
            heapq.heappush(ends, (now + job.seconds, job, nodes))
    return Figures(
        statistics.fmean(wait for job, wait in waits.items() if job.size >= LARGE),
        max(waits.values()),
        statistics.fmean(wait for job, wait in waits.items() if job.size < LARGE),
        100 * node_seconds / jobs[-1].arrival / NODE_COUNT,
    )
