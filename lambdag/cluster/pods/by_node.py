"""Which pods are on which node."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.table import RowClock
from lambdag.cluster.nodes.tensors import MAX_AMOUNT, ResourceTensors
from lambdag.kernels.jit import Ints
from lambdag.model.pods.pod import Pod

_CACHED_PRIORITIES = 32


class Placement(NamedTuple):
    pod: Pod
    row: int


class PodsByNode:
    def __init__(self, tensors: ResourceTensors) -> None:
        self._tensors = tensors
        self.by_uid: dict[str, Placement] = {}
        self.by_row: dict[int, dict[str, Pod]] = {}
        self.clock = RowClock()
        self._evictable_priorities: Counter[int] = Counter()
        self._unpreemptible_usage = functools.lru_cache(_CACHED_PRIORITIES)(
            self._track_unpreemptible_usage
        )
        self._lowest = _Summary(self, _lowest_priority)
        self._lasting = self._track_usage(lambda pod: pod.is_long_running)

    def add(self, pod: Pod, row: int) -> None:
        self.refresh(pod, row)
        self._evictable_priorities[pod.priority] += pod.evictable
        self.clock.touch(row)

    def move(self, uid: str, row: int) -> Placement:
        """Returns where it was."""
        before = self._take_off(uid)
        self.refresh(before.pod, row)
        self.clock.touch(row)
        return before

    def refresh(self, pod: Pod, row: int) -> None:
        """Keep a newer version of a pod whose footprint is unchanged."""
        self.by_uid[pod.uid] = Placement(pod, row)
        self.by_row.setdefault(row, {})[pod.uid] = pod

    def remove(self, uid: str) -> Placement | None:
        if uid not in self.by_uid:
            return None
        pod, _ = placement = self._take_off(uid)
        self._evictable_priorities[pod.priority] -= pod.evictable
        if not self._evictable_priorities[pod.priority]:
            del self._evictable_priorities[pod.priority]
        return placement

    def on(self, row: int) -> Iterable[Pod]:
        return self.by_row[row].values() if row in self.by_row else ()

    def has_preemptible(self, priority: int) -> bool:
        return any(count and each < priority for each, count in self._evictable_priorities.items())

    def unpreemptible_usage(self, priority: int) -> Ints:
        """[resource, node]: what is taken by the pods that do not yield to this priority."""
        return self._unpreemptible_usage(priority).current(self._tensors.used.shape)

    def long_running_usage(self) -> Ints:
        """[resource, node]: what is taken by the pods that will not end by themselves."""
        return self._lasting.current(self._tensors.used.shape)

    def lowest_priorities(self) -> Ints:
        lowest: Ints = self._lowest.current((1, self._tensors.used.shape[1]))[0]
        return lowest

    def _take_off(self, uid: str) -> Placement:
        _, row = placement = self.by_uid.pop(uid)
        del self.by_row[row][uid]
        if not self.by_row[row]:
            del self.by_row[row]
        self.clock.touch(row)
        return placement

    def _track_unpreemptible_usage(self, priority: int) -> "_Summary":
        return self._track_usage(lambda pod: not pod.is_preemptible_by(priority))

    def _track_usage(self, counts: Callable[[Pod], bool]) -> "_Summary":
        def total_requests(pods: Iterable[Pod]) -> list[int]:
            columns, totals = self._tensors.columns, [0] * len(self._tensors.used)
            for pod in pods:
                for name, amount in pod.requests if counts(pod) else ():
                    if name in columns:
                        totals[columns[name]] += amount
            return [min(total, MAX_AMOUNT) for total in totals]

        return _Summary(self, total_requests)


class _Summary:
    """Numbers about each node's pods, worked out again only in the rows that changed."""

    def __init__(self, residents: PodsByNode, sum_up: Callable[[Iterable[Pod]], list[int]]) -> None:
        self._pods = residents
        self._sum_up = sum_up
        self._values = np.zeros((0, 0), np.int64)
        self._generation = 0

    def current(self, shape: tuple[int, ...]) -> Ints:
        clock = self._pods.clock
        if self._values.shape != shape:
            self._values, self._generation = np.zeros(shape, np.int64), 0
        if self._generation != clock.generation:
            for row in clock.changed_since(self._generation).tolist():
                self._values[:, row] = self._sum_up(self._pods.on(row))
            self._generation = clock.generation
        return self._values


def _lowest_priority(pods: Iterable[Pod]) -> list[int]:
    return [min((pod.priority for pod in pods), default=0)]
