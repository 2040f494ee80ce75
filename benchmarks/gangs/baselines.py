"""Three simple schedulers to compare with. They imitate Kueue and Volcano, and are not them."""

import abc
import math
import random
from collections.abc import Iterator

import numpy as np

from benchmarks.gangs.jobs import NODE_COUNT, SPANS, Job

LEAF = SPANS[0]


class Baseline(abc.ABC):
    """Waiting jobs are retried in order of arrival, and one that does not fit blocks no other."""

    def __init__(self, seed: int) -> None:
        self.chance = random.Random(seed)
        self.is_free = np.ones(NODE_COUNT, np.bool_)
        self._waiting: list[Job] = []
        self._nodes_of: dict[Job, list[int]] = {}

    @abc.abstractmethod
    def domain(self, fitting: list[int], free: list[int]) -> int:
        """For a hard job, one of the domains of its tier."""

    @abc.abstractmethod
    def nodes(self, job: Job, first: int, span: int) -> Iterator[int]:
        """Free nodes from that range. Each is taken before the next is asked for."""

    def offer(self, job: Job, now: float) -> None:
        self._waiting.append(job)

    def finish(self, job: Job, now: float) -> None:
        self.is_free[self._nodes_of.pop(job)] = True

    def next_deadline(self) -> float:
        return math.inf

    def start_jobs(self, now: float) -> Iterator[tuple[Job, list[int]]]:
        refused = set()
        for job in list(self._waiting):
            if (job.size, job.tier) in refused:
                continue
            span = NODE_COUNT if job.tier is None else SPANS[job.tier - 1]
            free = self.free_per(span).tolist()
            if not (fitting := [index for index, count in enumerate(free) if count >= job.size]):
                refused.add((job.size, job.tier))
                continue
            offered = self.nodes(job, self.domain(fitting, free) * span, span)
            self._nodes_of[job] = taken = []
            for _ in range(job.size):
                taken.append(next(offered))
                self.is_free[taken[-1]] = False
            self._waiting.remove(job)
            yield job, taken

    def free_per(self, span: int) -> np.ndarray:
        return self.is_free.reshape(-1, span).sum(axis=1)

    def free_in(self, first: int, span: int) -> list[int]:
        return (first + np.flatnonzero(self.is_free[first : first + span])).tolist()


class AtRandom(Baseline):
    """Ignores how full a domain is."""

    title = "Any domain or node that fits, at random"

    def domain(self, fitting: list[int], free: list[int]) -> int:
        return self.chance.choice(fitting)

    def nodes(self, job: Job, first: int, span: int) -> Iterator[int]:
        return iter(self.chance.sample(self.free_in(first, span), job.size))


class SmallestFit(Baseline):
    """Ties go by name. A hard job takes the fewest leaves, and any other the fullest ones."""

    title = "Smallest domain that fits, as in Kueue"

    def domain(self, fitting: list[int], free: list[int]) -> int:
        return min(fitting, key=free.__getitem__)

    def nodes(self, job: Job, first: int, span: int) -> Iterator[int]:
        left = job.size
        while True:
            free = self.free_per(LEAF).tolist()
            leaves = [leaf for leaf in range(first // LEAF, (first + span) // LEAF) if free[leaf]]
            if holding := [leaf for leaf in leaves if free[leaf] >= left]:
                leaf = min(holding, key=free.__getitem__)
            else:
                leaf = (max if job.tier else min)(leaves, key=free.__getitem__)
            left -= free[leaf]
            yield from self.free_in(leaf * LEAF, LEAF)


class Binpack(Baseline):
    """Ties go at random. Nodes are scored over all tiers, with a fading of 0.8."""

    title = "HyperNode binpack, as in Volcano"

    def domain(self, fitting: list[int], free: list[int]) -> int:
        return min(fitting, key=lambda index: (free[index], self.chance.random()))

    def nodes(self, job: Job, first: int, span: int) -> Iterator[int]:
        while True:
            emptiness = sum(
                0.8**level * np.repeat(self.free_per(each) - 1, each // LEAF) / each
                for level, each in enumerate(SPANS)
            )
            free = self.free_per(LEAF)
            leaves = [leaf for leaf in range(first // LEAF, (first + span) // LEAF) if free[leaf]]
            leaf = min(leaves, key=lambda each: (emptiness[each], self.chance.random()))
            yield self.free_in(leaf * LEAF, LEAF)[0]


ALL_BASELINES = (AtRandom, SmallestFit, Binpack)
