"""An index of each node's pods by shape, for the kernels. It lasts from one search to the next."""

from collections.abc import Container, Hashable, Iterator

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Ints, Mask
from lambdag.kernels.moves.bounds import PodShapes
from lambdag.model.pods.pod import Pod
from lambdag.model.values.quantity import DEVICES

_SPARE_SHAPES = 1000
_PODS_PER_UNIT = 6  # Of work.


class ShapeIndex:
    """The pods that could move, as far as is known without asking the protections.

    A shape is a pod's priority, node constraints and requests, with the cards that its claims take.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._clear()

    def _clear(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._requests: Ints = np.zeros((0, len(self._cluster.tensors.used)), np.int64)
        self._priorities: Ints = np.zeros(0, np.int64)
        self._on_node: Ints = np.zeros((0, 0), np.int64)
        self._counts: Ints = np.zeros(0, np.int64)
        self._generations = 0, 0
        self._is_outdated: Mask = np.zeros(0, np.bool_)
        self.with_terminating: set[int] = set()

    def catch_up(self, among: Mask | None = None, hidden: Container[str] = ()) -> Iterator[int]:
        """Index those nodes that have changed, without the `hidden` uids. Yields the work done."""
        cluster = self._cluster
        self._make_room(len(cluster.table), 0)
        clocks = cluster.placed.clock, cluster.inventory.clock
        for clock, generation in zip(clocks, self._generations, strict=True):
            if clock.generation != generation:
                self.outdate(clock.changed_since(generation))
        self._generations = clocks[0].generation, clocks[1].generation
        is_due = self._is_outdated if among is None else self._is_outdated[: len(among)] & among
        for row in np.flatnonzero(is_due).tolist():
            self._is_outdated[row] = False
            yield 1 + self._index(row, hidden) // _PODS_PER_UNIT

    def outdate(self, rows: Ints | list[int]) -> None:
        self._make_room(len(self._cluster.table), 0)
        self._is_outdated[rows] = True

    def tidy(self) -> None:
        """Start again if a resource is new, or if most shapes are of pods that have gone."""
        cluster = self._cluster
        cluster.cards.refresh()
        is_bloated = len(self._numbers) > 2 * len(cluster.placements) + _SPARE_SHAPES
        if is_bloated or self._requests.shape[1] != len(cluster.tensors.used):
            self._clear()

    def shapes(self) -> PodShapes:
        self._make_room(len(self._cluster.table), 0)
        return PodShapes(self._requests[: len(self._numbers)], self._on_node, self._counts)

    def priorities(self) -> Ints:
        return self._priorities[: len(self._numbers)]

    def shape_of(self, pod: Pod) -> int:
        cards = self._cards(pod) if pod.resource_claims or pod.extended_requests else 0
        key = pod.requests, pod.constraints, pod.priority, cards
        if (number := self._numbers.get(key)) is None:
            number = self._numbers[key] = len(self._numbers)
            if number == len(self._requests):
                self._requests = np.pad(self._requests, ((0, number + 1), (0, 0)))
                self._priorities = np.pad(self._priorities, (0, number + 1))
            load = (*pod.requests, (DEVICES, cards)) if cards else pod.requests
            columns, amounts = self._cluster.tensors.request(load)
            is_known = columns < self._requests.shape[1]  # Otherwise `tidy` is about to clear all.
            self._requests[number, columns[is_known]] = amounts[is_known]
            self._priorities[number] = pod.priority
        return number

    def request_of(self, pod: Pod) -> Ints:
        """By resource. The caller must not change it."""
        number = self.shape_of(pod)
        request: Ints = self._requests[number]
        return request

    def _index(self, row: int, hidden: Container[str]) -> int:
        numbers, pods = [], self._cluster.placed.by_row.get(row, {})
        self.with_terminating.discard(row)
        for pod in pods.values():
            if pod.terminating:
                self.with_terminating.add(row)
            elif not (pod.controller is None or pod.belongs_to_node or pod.uid in hidden):
                numbers.append(self.shape_of(pod))
        self._make_room(row + 1, len(numbers))
        self._on_node[row, : len(numbers)], self._counts[row] = numbers, len(numbers)
        return len(pods)

    def _make_room(self, rows: int, slots: int) -> None:
        height, width = self._on_node.shape
        if rows > height or slots > width:
            more_rows = max(rows, len(self._cluster.table), height) - height
            more_slots = max(slots, 2 * width) - width if slots > width else 0
            self._on_node = np.pad(self._on_node, ((0, more_rows), (0, more_slots)))
            self._counts = np.pad(self._counts, (0, more_rows))
            self._is_outdated = np.pad(self._is_outdated, (0, more_rows))

    def _cards(self, pod: Pod) -> int:
        cluster, extended = self._cluster, self._cluster.extended
        cards = sum(
            cluster.cards.loads.get(each, 0) for each in cluster.demand.device_requests(pod)
        )
        more = extended.cards_for(pod)
        # A node with a device plugin has no cards, and yet would take the pod.
        return cards if more and any(e.offered().any() for e in extended.of(pod)) else cards + more
