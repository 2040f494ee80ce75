"""The unschedulable pods and gangs, indexed by the changes that could help each of them."""

import abc
import enum
import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lambdag.cluster.changes import Changed, ChangeKey
from lambdag.cluster.nodes.table import widened
from lambdag.filters.pod_filters import Filters
from lambdag.filters.static import StaticFilterResult
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pods.pod import NodeConstraints
from lambdag.model.values.indexes import unfile
from lambdag.model.values.quantity import Resources
from lambdag.planner.queue.queue import Queue

_ELIGIBLE, _ONLY_POOL_TAINT = (
    int(StaticFilterResult.ELIGIBLE),
    int(StaticFilterResult.ONLY_POOL_TAINT),
)


class Hint(enum.Enum):
    """A queueing hint: whether a change is worth another attempt, and when."""

    SKIP = enum.auto()
    AFTER_BACKOFF = enum.auto()
    NOW = enum.auto()


class RoomKey(NamedTuple):
    """What decides how much of a node's room a pod could get."""

    constraints: NodeConstraints
    priority: int
    may_evict: bool


class Waiter(abc.ABC):
    """An entry of the waiting list: unschedulable pods of one signature, or a gang."""

    change_keys: frozenset[ChangeKey] = frozenset()  # Set through `WaitingList.subscribe`.
    # With a key it hears only of opened nodes that fit `requests`; without one, of all.
    room: RoomKey | None = None
    requests: Resources = ()
    closed: Mask | None = None  # Nodes that stay closed to it until one of its keys changes.

    @abc.abstractmethod
    def hint(self, changed: Changed, rows: Ints | None) -> Hint:
        """What the change means for it. If `rows` is given, only those nodes have changed."""

    @abc.abstractmethod
    def uids(self) -> list[str]:
        """The pods to wake."""


class WaitingList:
    """Finds the waiters that a change concerns, and asks each of them for a hint."""

    def __init__(self, filters: Filters) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._by_room: dict[RoomKey | None, dict[Waiter, None]] = {}
        self._by_change_key: dict[ChangeKey, dict[Waiter, None]] = {}

    def add(self, waiter: Waiter) -> None:
        self._by_room.setdefault(waiter.room, {})[waiter] = None

    def subscribe(self, waiter: Waiter, change_keys: Iterable[ChangeKey]) -> None:
        """Tell the waiter of these changes from now on, and of no others."""
        before, waiter.change_keys = waiter.change_keys, frozenset(change_keys)
        for key in before - waiter.change_keys:
            unfile(self._by_change_key, key, waiter)
        for key in waiter.change_keys - before:
            self._by_change_key.setdefault(key, {})[waiter] = None

    def remove(self, waiter: Waiter) -> None:
        unfile(self._by_room, waiter.room, waiter)
        self.subscribe(waiter, ())

    def wake(self, changed: Changed, queue: Queue) -> None:
        """Queue the pods that the change may have helped."""
        concerned: dict[Waiter, Ints | None] = {}
        if changed.opened_rows and self._by_room:
            concerned.update(self._with_room(np.fromiter(changed.opened_rows, np.int64)))
        for key in changed.keys:
            concerned.update(dict.fromkeys(self._by_change_key.get(key, ())))
        for waiter, rows in concerned.items():
            if (hint := waiter.hint(changed, rows)) is not Hint.SKIP:
                for uid in waiter.uids():
                    queue.wake(uid, at_once=hint is Hint.NOW)

    def _with_room(self, rows: Ints) -> Iterator[tuple[Waiter, Ints]]:
        """The waiters that one of these nodes has room for. Reserved room counts as taken."""
        cluster, tensors = self._cluster, self._cluster.tensors

        @functools.cache
        def free(priority: int, may_evict: bool) -> Ints:
            evicts = may_evict and cluster.placed.has_preemptible(priority)
            used = cluster.placed.unpreemptible_usage(priority) if evicts else tensors.used
            taken = cluster.reservations.added_to(used, priority)
            room: Ints = tensors.allocatable[:, rows] - taken[:, rows]
            return room

        for key, waiters in self._by_room.items():
            if key is None:
                yield from ((waiter, rows) for waiter in waiters)
                continue
            results = self._filters.static.results(key.constraints)[rows]
            is_open = (results == _ELIGIBLE) | (results == _ONLY_POOL_TAINT)
            if is_open.any():
                room = free(key.priority, key.may_evict)[:, is_open]
                yield from self._fitting(waiters, rows[is_open], room)

    def _fitting(
        self, waiters: Iterable[Waiter], rows: Ints, room: Ints
    ) -> Iterator[tuple[Waiter, Ints]]:
        tensors, most = self._cluster.tensors, room.max(axis=1).tolist()
        most_free = {name: most[column] for name, column in tensors.columns.items()}
        for waiter in waiters:
            if any(amount > most_free.get(name, 0) for name, amount in waiter.requests):
                continue
            is_open = np.ones(len(rows), np.bool_)
            if waiter.closed is not None:
                is_open = ~widened(waiter.closed, len(self._cluster.table)).take(rows)
            if np.count_nonzero(is_open):
                columns, amounts = tensors.request(waiter.requests)
                fits = (room[columns] >= amounts[:, np.newaxis]).all(axis=0)
                if (fits & is_open).any():
                    yield waiter, rows[fits]
