"""Decides which unschedulable pods a change has helped, so that the others cost nothing."""

import functools
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.claims.volumes import volume_claims
from lambdag.cluster import changes
from lambdag.cluster.changes import ChangeKey
from lambdag.cluster.nodes.table import widened
from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.filters.static import StaticFilterResult
from lambdag.kernels.jit import Ints, Mask
from lambdag.model import catalog
from lambdag.model.pods.pod import NodeConstraints, Pod
from lambdag.model.values.quantity import Resources
from lambdag.planner.preemption.preemption import Preemption

Key = TypeVar("Key", bound=Hashable)


_ELIGIBLE, _ONLY_POOL_TAINT = (
    int(StaticFilterResult.ELIGIBLE),
    int(StaticFilterResult.ONLY_POOL_TAINT),
)


class _Reach(NamedTuple):
    """What decides the room that a pod could get. With its requests, it dismisses most pods."""

    constraints: NodeConstraints
    priority: int
    may_evict: bool


@dataclass(slots=True, eq=False)
class _Group:
    """Parked pods of one shape."""

    reach: _Reach
    requests: Resources
    pods: dict[str, Pod]
    told: tuple[str | None, str]  # The parts of their message that must not go stale.
    change_keys: frozenset[ChangeKey] = frozenset()
    # Nodes that a pod's leaving will not open, unless one of the topics changes with it.
    closed: Mask | None = None


class QueueingHints:
    def __init__(self, filters: Filters, preemption: Preemption) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._preemption = preemption
        self._shape_of: dict[str, Hashable] = {}
        self._groups: dict[Hashable, _Group] = {}
        self._by_reach: dict[_Reach, dict[_Group, None]] = {}
        self._by_topic: dict[ChangeKey, dict[_Group, None]] = {}

    def add(self, pod_filters: PodFilters) -> None:
        pod = pod_filters.pod
        shape = self._shape_of[pod.uid] = self._shape(pod)
        if (group := self._groups.get(shape)) is None:
            may_evict = pod.may_preempt and not self._preemption.is_nominee(pod.uid)
            reach = _Reach(pod.constraints, pod.priority, may_evict)
            group = self._groups[shape] = _Group(reach, pod.requests, {}, _told(pod_filters))
            self._by_reach.setdefault(reach, {})[group] = None
            self._note_obstacles(group, pod_filters)
        group.pods[pod.uid] = pod

    def has_twin(self, pod: Pod) -> bool:
        return self._shape(pod) in self._groups

    def discard(self, uid: str) -> None:
        if (shape := self._shape_of.pop(uid, None)) is None:
            return
        group = self._groups[shape]
        del group.pods[uid]
        if not group.pods:
            del self._groups[shape]
            _unfile(self._by_reach, group.reach, group)
            self._set_topics(group, frozenset())

    def helped(self, opened_rows: set[int], change_keys: set[ChangeKey]) -> list[str]:
        """The uids of the pods that could now be placed, preempt, or be told something new."""
        # With each group, the only rows that can have changed for it; None for any.
        suspects: dict[_Group, Ints | None] = {}
        if opened_rows and self._groups:
            suspects.update(self._with_room(np.fromiter(opened_rows, np.int64)))
        suspects.update(
            (group, None) for each in change_keys for group in self._by_topic.get(each, ())
        )
        helped = [group for group, rows in suspects.items() if self._is_helped(group, rows)]
        return [uid for group in helped for uid in group.pods]

    def _shape(self, pod: Pod) -> Hashable:
        # A nominee's own hold, and the owner of an ephemeral claim, set a pod apart.
        if self._preemption.is_nominee(pod.uid) or pod.pvcs:
            return pod.uid
        return pod.shape_but_for_devices, pod.resource_claims and resource_claims.likeness(
            self._cluster, pod
        )

    def _with_room(self, rows: Ints) -> Iterator[tuple[_Group, Ints]]:
        """The room held for a nominee counts as taken: its own node is the scheduler's to watch."""
        cluster, tensors = self._cluster, self._cluster.tensors

        @functools.cache
        def free(priority: int, may_evict: bool) -> Ints:
            evicts = may_evict and cluster.placed.has_preemptible(priority)
            used = cluster.placed.unpreemptible_usage(priority) if evicts else tensors.used
            room: Ints = (
                tensors.allocatable[:, rows]
                - cluster.reservations.added_to(used, priority)[:, rows]
            )
            return room

        for reach, groups in self._by_reach.items():
            verdicts = self._filters.static.results(reach.constraints)[rows]
            is_open = (verdicts == _ELIGIBLE) | (verdicts == _ONLY_POOL_TAINT)
            if is_open.any():
                room = free(reach.priority, reach.may_evict)[:, is_open]
                yield from self._fitting(groups, rows[is_open], room)

    def _fitting(
        self, groups: Iterable[_Group], rows: Ints, room: Ints
    ) -> Iterator[tuple[_Group, Ints]]:
        tensors, most = self._cluster.tensors, room.max(axis=1).tolist()
        most_free = {name: most[column] for name, column in tensors.columns.items()}
        for group in groups:
            if any(amount > most_free.get(name, 0) for name, amount in group.requests):
                continue
            is_open = np.ones(len(rows), np.bool_)
            if group.closed is not None:
                is_open = ~widened(group.closed, len(self._cluster.table)).take(rows)
            if np.count_nonzero(is_open):
                columns, amounts = tensors.request(group.requests)
                fits = (room[columns] >= amounts[:, np.newaxis]).all(axis=0)
                if (fits & is_open).any():
                    yield group, rows[fits]

    def _is_helped(self, group: _Group, rows: Ints | None) -> bool:
        pod_filters = self._filters.for_pod(next(iter(group.pods.values())))
        if pod_filters.feasible().any() or _told(pod_filters) != group.told:
            return True
        if self._preemption.is_nominee(pod_filters.pod.uid):
            if not self._preemption.is_waiting(pod_filters):
                return True
        elif self._preemption.search.is_possible(pod_filters, rows):
            return True
        self._note_obstacles(group, pod_filters)
        return False

    def _note_obstacles(self, group: _Group, pod_filters: PodFilters) -> None:
        pod, cluster = pod_filters.pod, self._cluster
        change_keys = set(volume_claims.change_keys(cluster.storage, pod))
        group.closed = None
        if pod_filters.cause is not None:
            group.closed = np.ones(len(cluster.table), np.bool_)
            change_keys.update([catalog.DEVICE_CLASSES] if pod.resource_claims else ())
        elif any(filter_.change_keys for filter_ in pod_filters.filters):
            group.closed = np.zeros(len(cluster.table), np.bool_)
            for filter_, failed in pod_filters.rejections():
                change_keys.update(filter_.change_keys)
                if changes.NODES in filter_.change_keys:
                    group.closed |= failed
            group.closed[list(cluster.reservations.by_row)] = False
            if group.reach.may_evict and self._preemption.search.may_search(pod):
                # Any check can be what keeps eviction from helping.
                change_keys.update(
                    change_key
                    for filter_ in pod_filters.filters
                    for change_key in filter_.change_keys
                )
        if self._preemption.is_nominee(pod.uid) and not self._preemption.awaits_room(pod.uid):
            change_keys.update(
                change_key for filter_ in pod_filters.filters for change_key in filter_.change_keys
            )
            change_keys.add(changes.NOMINEES)
        self._set_topics(group, frozenset(change_keys))

    def _set_topics(self, group: _Group, change_keys: frozenset[ChangeKey]) -> None:
        for change_key in group.change_keys - change_keys:
            _unfile(self._by_topic, change_key, group)
        for change_key in change_keys - group.change_keys:
            self._by_topic.setdefault(change_key, {})[group] = None
        group.change_keys = change_keys


def _told(pod_filters: PodFilters) -> tuple[str | None, str]:
    return pod_filters.cause or pod_filters.fault(), diagnosis.pool_advice(pod_filters)


def _unfile(index: dict[Key, dict[_Group, None]], key: Key, group: _Group) -> None:
    del index[key][group]
    if not index[key]:
        del index[key]
