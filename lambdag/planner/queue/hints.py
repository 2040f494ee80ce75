"""Queueing hints for lone pods: whether a change gives one a node, victims or a new message."""

from collections.abc import Hashable
from functools import partial

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.claims.volumes import volume_claims
from lambdag.cluster.changes import Change, Changed
from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.filters.signatures import ATTEMPT_READS
from lambdag.kernels.jit import Ints
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.waiting_list import Hint, RoomKey, Waiter, WaitingList


class UnschedulablePods:
    """Puts lone pods on the waiting list, with one entry for all that have the same signature."""

    def __init__(self, filters: Filters, preemption: Preemption, waiting_list: WaitingList) -> None:
        self._reservations = filters.cluster.reservations
        self._preemption = preemption
        self._waiting_list = waiting_list
        self._new_waiter = partial(_PodWaiter, filters, preemption, waiting_list)
        self._waiters: dict[Hashable, _PodWaiter] = {}
        self._key_of: dict[str, Hashable] = {}
        claims = partial(resource_claims.signature_of, filters.cluster)
        self._signature = Signature(
            ATTEMPT_READS, resource_claims=lambda pod: pod.resource_claims and claims(pod)
        )

    def add(
        self, pod_filters: PodFilters, *, is_apart: bool = False, is_put_off: bool = False
    ) -> None:
        """`is_apart` if it waits for a reason that its equals do not share.

        `is_put_off` if it has not searched for victims, so that it cannot answer for those that do.
        """
        pod = pod_filters.pod
        key = pod.uid if is_apart else self.key_of(pod)
        key = self._key_of[pod.uid] = (key,) if is_put_off else key
        if key not in self._waiters:
            self._waiters[key] = self._new_waiter(pod_filters)
        self._waiters[key].pods[pod.uid] = pod

    def has_equal(self, pod: Pod) -> bool:
        """Whether a pod with the same signature is waiting."""
        return self.key_of(pod) in self._waiters

    def discard(self, uid: str) -> None:
        if (key := self._key_of.pop(uid, None)) is not None:
            del self._waiters[key].pods[uid]
            if not self._waiters[key].pods:
                self._waiting_list.remove(self._waiters.pop(key))

    def key_of(self, pod: Pod) -> Hashable:
        """Equal for pods that one attempt answers for."""
        # A pod may have its own reservation, or be the owner of its ephemeral claim.
        is_apart = pod.pvcs or self._preemption.is_nominee(pod.uid)
        is_apart = is_apart or self._reservations.is_for_long_wait(pod.uid)
        return pod.uid if is_apart else self._signature(pod)


class _PodWaiter(Waiter):
    """Unschedulable pods of one signature. Any one of them answers for all."""

    def __init__(
        self,
        filters: Filters,
        preemption: Preemption,
        waiting_list: WaitingList,
        first: PodFilters,
    ) -> None:
        self._filters = filters
        self._preemption = preemption
        self._waiting_list = waiting_list
        self._reasons = _key_reasons(first)
        pod = first.pod
        self._may_evict = pod.may_preempt and not preemption.is_nominee(pod.uid)
        self.room = RoomKey(pod.constraints, pod.priority, self._may_evict)
        self.requests, self.priority = pod.requests, pod.priority
        self.pods: dict[str, Pod] = {}
        waiting_list.add(self)
        self._subscribe(first)

    def uids(self) -> list[str]:
        return list(self.pods)

    def hint(self, changed: Changed, rows: Ints | None) -> Hint:
        pod_filters = self._filters.for_pod(next(iter(self.pods.values())))
        is_nominee = self._preemption.is_nominee(pod_filters.pod.uid)
        if (
            pod_filters.feasible().any()
            or _key_reasons(pod_filters) != self._reasons
            or (is_nominee and not self._preemption.is_waiting(pod_filters))
            or (not is_nominee and self._preemption.search.is_possible(pod_filters, rows))
        ):
            # Room that is reserved for a pod is idle for as long as the pod waits.
            has_room = pod_filters.pod.uid in pod_filters.cluster.reservations.by_uid
            return Hint.NOW if has_room else Hint.AFTER_BACKOFF
        self._subscribe(pod_filters)
        return Hint.SKIP

    def _subscribe(self, pod_filters: PodFilters) -> None:
        """Listen for whatever keeps the pod out now."""
        pod, cluster, preemption = pod_filters.pod, pod_filters.cluster, self._preemption
        keys = set(volume_claims.change_keys(cluster.storage, pod))
        of_all_filters = {key for each in pod_filters.filters for key in each.change_keys}
        self.closed = None
        if pod_filters.cause is not None:
            self.closed = np.ones(len(cluster.table), np.bool_)
            keys.update([catalog.DEVICE_CLASSES] if pod.resource_claims else ())
        elif of_all_filters:
            self.closed = np.zeros(len(cluster.table), np.bool_)
            for filter_, failed in pod_filters.rejections():
                keys.update(filter_.change_keys)
                if Change.NODES in filter_.change_keys:
                    self.closed |= failed
            self.closed[list(cluster.reservations.by_row)] = False
            if self._may_evict and preemption.search.may_search(pod):
                keys |= of_all_filters  # Any filter can be what keeps eviction from helping.
        is_done_waiting = preemption.is_nominee(pod.uid) and not preemption.awaits_room(pod.uid)
        if is_done_waiting or cluster.reservations.is_for_long_wait(pod.uid):
            keys |= {*of_all_filters, Change.NOMINATIONS}
        self._waiting_list.subscribe(self, keys)


def _key_reasons(pod_filters: PodFilters) -> tuple[str | None, str]:
    """The parts of a pod's message that must not go stale."""
    return pod_filters.cause or pod_filters.fault(), diagnosis.pool_advice(pod_filters)
