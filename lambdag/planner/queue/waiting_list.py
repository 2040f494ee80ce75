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
from lambdag.model.pods.pod import LOWEST_PRIORITY, NodeConstraints
from lambdag.model.values.indexes import unfile
from lambdag.model.values.quantity import Resources
from lambdag.planner.queue.queue import Queue
from lambdag.planner.steps import Steps, in_larger_steps

_WORK_PER_HINT = 30
_WORK_PER_STEP = 200
_WAITERS_AT_ONCE = 64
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
    priority = LOWEST_PRIORITY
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
        self._by_room: dict[RoomKey | None, dict[Resources, dict[Waiter, None]]] = {}
        self._by_change_key: dict[ChangeKey, dict[Waiter, None]] = {}

    def add(self, waiter: Waiter) -> None:
        self._by_room.setdefault(waiter.room, {}).setdefault(waiter.requests, {})[waiter] = None

    def subscribe(self, waiter: Waiter, change_keys: Iterable[ChangeKey]) -> None:
        """Tell the waiter of these changes from now on, and of no others."""
        before, waiter.change_keys = waiter.change_keys, frozenset(change_keys)
        for key in before - waiter.change_keys:
            unfile(self._by_change_key, key, waiter)
        for key in waiter.change_keys - before:
            self._by_change_key.setdefault(key, {})[waiter] = None

    def remove(self, waiter: Waiter) -> None:
        unfile(by_requests := self._by_room[waiter.room], waiter.requests, waiter)
        if not by_requests:
            del self._by_room[waiter.room]
        self.subscribe(waiter, ())

    def wake(self, changed: Changed, queue: Queue) -> Steps[None]:
        """Queue the pods that the change may have helped."""
        concerned: dict[Waiter, Ints | None] = {}
        if changed.opened_rows and self._by_room:
            concerned.update((yield from self._with_room(changed.opened_rows, list(self._by_room))))
        for key in changed.keys:
            concerned.update(dict.fromkeys(self._by_change_key.get(key, ())))
        for waiter, rows in concerned.items():
            if waiter not in self._by_room.get(waiter.room, {}).get(waiter.requests, ()):
                continue
            hint = waiter.hint(changed, rows)
            for uid in () if hint is Hint.SKIP else waiter.uids():
                queue.wake(uid, at_once=hint is Hint.NOW)
                yield 1
            yield _WORK_PER_HINT

    def may_wake_above(self, priority: int, opened_rows: set[int]) -> Steps[bool]:
        """Whether a waiter of a higher priority may want room on these nodes."""
        keys = [key for key in self._by_room if key is None or key.priority > priority]
        for waiter, rows in (yield from self._with_room(opened_rows, keys)).items():
            if waiter.priority <= priority:
                continue
            # A pod's hint may look for victims, and must not find them in a suspended trial.
            if waiter.room or waiter.hint(Changed(opened_rows, set()), rows) is not Hint.SKIP:
                return True
            yield _WORK_PER_HINT
        return False

    def _with_room(self, opened: set[int], keys: list[RoomKey | None]) -> Steps[dict[Waiter, Ints]]:
        """The waiters that one of these nodes has room for. Reserved room counts as taken."""
        cluster, tensors = self._cluster, self._cluster.tensors
        rows, found = np.fromiter(opened, np.int64), dict[Waiter, Ints]()

        @functools.cache
        def free(priority: int, may_evict: bool) -> Ints:
            evicts = may_evict and cluster.placed.has_preemptible(priority)
            used = cluster.placed.unpreemptible_usage(priority) if evicts else tensors.used
            taken = cluster.reservations.added_to(used, priority)
            room: Ints = tensors.allocatable[:, rows] - taken[:, rows]
            return room

        def look() -> Steps[None]:
            for key in keys:
                by_requests = self._by_room.get(key, {})
                if key is None:
                    found.update((each, rows) for own in by_requests.values() for each in own)
                    continue
                results = self._filters.static.results(key.constraints)[rows]
                is_open = (results == _ELIGIBLE) | (results == _ONLY_POOL_TAINT)
                waiters = []
                if is_open.any():
                    room = free(key.priority, key.may_evict)[:, is_open]
                    waiters = self._within_most(by_requests, room)
                    yield len(by_requests) // 4
                for start in range(0, len(waiters), _WAITERS_AT_ONCE):
                    some, before = waiters[start : start + _WAITERS_AT_ONCE], len(found)
                    room = free(key.priority, key.may_evict)[:, is_open]
                    found.update(self._fitting(some, rows[is_open], room))
                    yield len(some) // 4 + 4 * (len(found) - before)
                yield 2

        yield from in_larger_steps(look(), _WORK_PER_STEP, free.cache_clear)
        return found

    def _within_most(
        self, by_requests: dict[Resources, dict[Waiter, None]], room: Ints
    ) -> list[Waiter]:
        """Those that ask for no more of any resource than one of these nodes has free."""
        most = room.max(axis=1).tolist()
        most_free = {name: most[column] for name, column in self._cluster.tensors.columns.items()}
        return [
            waiter
            for requests, waiters in by_requests.items()
            if all(amount <= most_free.get(name, 0) for name, amount in requests)
            for waiter in waiters
        ]

    def _fitting(
        self, waiters: Iterable[Waiter], rows: Ints, room: Ints
    ) -> Iterator[tuple[Waiter, Ints]]:
        tensors = self._cluster.tensors
        for waiter in waiters:
            is_open = np.ones(len(rows), np.bool_)
            if waiter.closed is not None:
                is_open = ~widened(waiter.closed, len(self._cluster.table)).take(rows)
            if np.count_nonzero(is_open):
                columns, amounts = tensors.request(waiter.requests)
                fits = (room[columns] >= amounts[:, np.newaxis]).all(axis=0)
                if (fits & is_open).any():
                    yield waiter, rows[fits]
