"""Which pods are on which node."""

import functools
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.table import RowClock
from lambdag.cluster.nodes.tensors import ResourceTensors
from lambdag.kernels.jit import Ints
from lambdag.model.pods.pod import Pod
from lambdag.model.values.indexes import tally, unfile

_CACHED_PRIORITIES = 32
_WORK_PER_ROW = 3


class Placement(NamedTuple):
    """A pod, and the row of the node on which it is assumed or bound."""

    pod: Pod
    row: int


class RowSummary:
    """Numbers about each node's pods, worked out again only in the rows that changed."""

    def __init__(self, clock: RowClock, sum_up: Callable[[int], list[int]]) -> None:
        self._clock = clock
        self._sum_up = sum_up
        self._values = np.zeros((0, 0), np.int64)
        self._generation = 0

    def current(self, shape: tuple[int, ...]) -> Ints:
        if self._values.shape != shape or self._generation != self._clock.generation:
            deque(self.catch_up(shape), 0)
        return self._values

    def catch_up(self, shape: tuple[int, ...]) -> Iterator[int]:
        """Do the work of `current` a row at a time. Yields the work done, and may be abandoned."""
        if self._values.shape != shape:
            self._values, self._generation = np.zeros(shape, np.int64), 0
        values, generation = self._values, self._clock.generation
        for row in self._clock.changed_since(self._generation).tolist():
            values[:, row] = self._sum_up(row)
            yield _WORK_PER_ROW
            if self._values is not values or self._generation >= generation:
                return  # Another caller has caught up meanwhile.
        self._generation = generation


class PodsByNode:
    """The placed pods, by uid and by node. On a node they are in order of arrival."""

    def __init__(self, tensors: ResourceTensors) -> None:
        self._tensors = tensors
        self.by_uid: dict[str, Placement] = {}
        self.by_row: dict[int, dict[str, Pod]] = {}
        self.clock = RowClock()
        self._evictable_priorities: Counter[int] = Counter()
        self._unpreemptible = functools.lru_cache(_CACHED_PRIORITIES)(
            lambda priority: self._usage_of(lambda pod: not pod.is_preemptible_by(priority))
        )
        self._long_running = self._usage_of(lambda pod: pod.is_long_running)

    def add(self, pod: Pod, row: int) -> None:
        self.refresh(pod, row)
        if pod.evictable:
            self._evictable_priorities[pod.priority] += 1
        self.clock.touch(row)

    def refresh(self, pod: Pod, row: int) -> None:
        """Keep a newer version of a pod that counts just as the older one did."""
        if (before := self.by_uid.get(pod.uid)) and before.pod.preempted != pod.preempted:
            self.clock.touch(row)  # It changes what a preemption there would cost.
        self.by_uid[pod.uid] = Placement(pod, row)
        self.by_row.setdefault(row, {})[pod.uid] = pod

    def remove(self, uid: str) -> Placement:
        pod, row = placement = self.by_uid.pop(uid)
        unfile(self.by_row, row, uid)
        if pod.evictable:
            tally(self._evictable_priorities, pod.priority, -1)
        self.clock.touch(row)
        return placement

    def move(self, uid: str, row: int) -> Placement:
        """Put the pod on another node. Returns where it was."""
        pod, former_row = before = self.by_uid[uid]
        unfile(self.by_row, former_row, uid)
        self.refresh(pod, row)
        self.clock.touch(former_row)
        self.clock.touch(row)
        return before

    def on(self, row: int) -> Iterable[Pod]:
        return self.by_row[row].values() if row in self.by_row else ()

    def lowest_evictable_priority(self) -> int | None:
        return min(self._evictable_priorities, default=None)

    def has_preemptible(self, priority: int) -> bool:
        return any(each < priority for each in self._evictable_priorities)

    def unpreemptible_usage(self, priority: int) -> Ints:
        """[resource, node]: what is taken by the pods that this priority cannot evict."""
        return self._unpreemptible(priority).current(self._tensors.used.shape)

    def long_running_usage(self) -> Ints:
        """[resource, node]: what is taken by the pods that will not end by themselves."""
        return self._long_running.current(self._tensors.used.shape)

    def _usage_of(self, counts: Callable[[Pod], bool]) -> RowSummary:
        total = self._tensors.total
        return RowSummary(
            self.clock, lambda row: total(pod.requests for pod in self.on(row) if counts(pod))
        )
