"""The order in which to examine nodes for victims: by the least harm that each could take."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.cluster.pods.by_node import RowSummary
from lambdag.cluster.state import Cluster
from lambdag.filters.filter import SlackFilter
from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.pod import LOWEST_PRIORITY, Pod
from lambdag.planner.preemption.harm import (
    Harm,
    Order,
    fewest_first,
    is_ending,
    spares_first,
    standing_of,
    weight_of,
)
from lambdag.planner.steps import Steps

_ORDERS = fewest_first, spares_first
_RANK_SIZE = len(Harm._fields) + 1  # The last is the start of the most important victim, negated.


class Bounds(NamedTuple):
    """The fields of `Harm`, each by node."""

    violations: Floats
    top_priority: Floats
    weight: Floats
    stopped_weight: Floats
    broken_gangs: Floats


class HarmBounds:
    """For all nodes at once, a lower bound on the harm of making room for a pod."""

    def __init__(self, cluster: Cluster, is_leaving: Callable[[Pod], bool]) -> None:
        self._cluster = cluster
        self._is_leaving = is_leaving
        self._summary = RowSummary(cluster.placed.clock, self._sum_up)

    def catch_up(self) -> Steps[None]:
        shape = self._shape()
        for work in self._summary.catch_up(shape):
            yield work
            if self._shape() != shape:
                break

    def of(self, pod: Pod) -> Bounds:
        """The pod is taken to fit on no node today."""
        cluster, size = self._cluster, len(self._cluster.table)
        summary, tensors = self._summary.current(self._shape())[:, :size], cluster.tensors
        doubled, has_leaving, has_spares, largest = *summary[:3], summary[3:]
        standing, lowest = doubled / 2, doubled // 2
        columns, amounts = tensors.request(pod.requests)
        free = tensors.allocatable[columns, :size] - tensors.used[columns, :size]
        short = amounts[:, None] - free.astype(np.float64)
        # A little is taken off, so that rounding never makes the bound too high.
        count = np.ceil(short / np.maximum(largest[columns], 1) - 1e-9).max(axis=0, initial=1)
        count[has_leaving > 0] = 0
        if cluster.needs_devices(pod):
            count[cluster.allocations.draining_rows()] = 0
        weight, none = count * weight_of(lowest), np.zeros(size)
        return Bounds(
            none, np.where(count, standing, -np.inf), weight, weight * (1 - has_spares), none
        )

    def _shape(self) -> tuple[int, int]:
        columns, rows = self._cluster.tensors.used.shape
        return 3 + columns, rows

    def _sum_up(self, row: int) -> list[int]:
        pods, tensors = self._cluster.placed.on(row), self._cluster.tensors
        largest = [0] * len(tensors.used)
        for name, amount in {each for pod in pods for each in pod.requests}:
            if (column := tensors.columns.get(name)) is not None:
                largest[column] = min(max(largest[column], amount), MAX_AMOUNT)
        ranks = (LOWEST_PRIORITY if is_ending(p) else standing_of(p) for p in pods if p.evictable)
        return [
            int(2 * min(ranks, default=-LOWEST_PRIORITY)),
            any(map(self._is_leaving, pods)),
            any(pod.member for pod in pods),
            *largest,
        ]


class Ranking:
    """What the searches for equal pods have learned of each node.

    A search examines its winner afresh, so what is learned only has to stay a lower bound.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._ranks = np.zeros((len(_ORDERS), _RANK_SIZE, 0))
        self._is_known = np.zeros(0, np.bool_)
        self._slack = np.zeros(0, np.int64)
        self._clocks = cluster.placed.clock, cluster.reservations.clock, cluster.table.clock
        self._generations = [0] * len(self._clocks)
        self._budget_reliefs = 0
        self._gangs: dict[GangId, tuple[int, set[int]]] = {}  # Its generation, and its known nodes.

    def __len__(self) -> int:
        return len(self._is_known)

    def refresh(self, pod_filters: PodFilters, bounds: Bounds, budget_reliefs: int) -> None:
        """Forget the nodes on which evictions may have become cheaper."""
        size = len(self._cluster.table)
        slack = np.zeros(size, np.int64)
        for filter_ in pod_filters.filters:
            if isinstance(filter_, SlackFilter):
                slack += np.minimum(filter_.slack, 0)
        if len(self._is_known) != size or budget_reliefs != self._budget_reliefs:
            self._ranks = np.zeros((len(_ORDERS), _RANK_SIZE, size))
            self._is_known, self._slack, self._gangs = np.zeros(size, np.bool_), slack, {}
        is_known = self._is_known
        is_known &= slack <= self._slack
        for clock, generation in zip(self._clocks, self._generations, strict=True):
            is_known[clock.changed_since(generation)] = False
        for gang, (generation, rows) in list(self._gangs.items()):
            if self._cluster.gangs[gang].generation != generation:
                is_known[list(rows)] = False
                del self._gangs[gang]
        if any(filter_.change_keys for filter_ in pod_filters.filters):
            is_known &= self._ranks[0, 0] < np.inf  # More than its own pods can open such a node.
        self._slack, self._budget_reliefs = slack, budget_reliefs
        self._generations = [clock.generation for clock in self._clocks]
        for ranks, order in zip(self._ranks, _ORDERS, strict=True):
            for field, at in enumerate(order(Harm(*range(len(bounds))))):
                np.copyto(ranks[field], bounds[int(at)], where=~is_known)
            ranks[-1, ~is_known] = -np.inf

    def learn(
        self, row: int, ranks: Iterable[tuple[float, ...]] | None, gangs: dict[GangId, int]
    ) -> None:
        """Note a node's rank in each order, if eviction helps, and its gangs' generations."""
        self._is_known[row] = True
        self._ranks[:, :, row] = np.inf if ranks is None else list(ranks)
        for gang, generation in gangs.items():
            self._gangs.setdefault(gang, (generation, set()))[1].add(row)

    def of(self, order: Order, rows: Ints) -> Floats:
        """[field, node]: the least rank that each of these nodes can have."""
        ranks: Floats = self._ranks[_ORDERS.index(order)][:, rows]
        return ranks
