"""The pods that wait for a node, and when each gets its next attempt."""

import enum
import heapq
import itertools
import math
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lambdag.cluster.state import Cluster
from lambdag.filters.signatures import ATTEMPT_READS
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.model.pods.signature import Signature
from lambdag.model.values.indexes import tally, unfile
from lambdag.planner.queue.backlog import Backlog

FIRST_BACKOFF = 1.0
MAX_BACKOFF = 10.0
RETRY_UNSCHEDULABLE_AFTER = 300.0
# The API server deletes events after an hour; a pod that still waits should keep one.
REANNOUNCE_AFTER = 1800.0

_EDITS = Signature(ATTEMPT_READS | {"gates", "controller", "job"})


class SubQueue(enum.StrEnum):
    """Where in the queue a pod is. All but the last are as in kube-scheduler."""

    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"
    STEERED = "steered"  # It has no attempts, since a running plan has its node.


_WITHHELD = (SubQueue.GATED, SubQueue.STEERED)


@dataclass(slots=True, eq=False)
class QueuedPod:
    """A waiting pod, with the history of its attempts."""

    pod: Pod
    arrival: int
    queued_at: float
    seen_at: float
    attempts: int = 0
    attempted_at: float = -math.inf
    announced: SchedulingFailure | None = None
    announced_at: float = -math.inf
    # Where provisioning or eviction failed. Choices are deterministic, and would repeat for ever.
    failed_nodes: frozenset[str] = frozenset()
    eviction_error: tuple[str, str] | None = None  # The node, and what the API server said.
    warned: frozenset[str] = frozenset()
    reason: str = ""  # Why it was last placed where it was.
    nominated_at: float = math.inf
    restarts: int = 0  # Of its gang's search for victims, in a row.
    releases_devices: bool = False  # Its last attempt has failed, so it must keep none.
    has_yielded: bool = False  # Its last attempt was cancelled for a more important pod.
    has_tried_moves: bool = False  # They did not help, so its next failure is not put off.
    # For what an earlier attempt left of its claim for extended resources.
    awaits_clearing: bool = False
    clears_at: float = -math.inf  # The earliest time for the next write. Never, during one.
    clearing_error: str | None = None
    sub_queue: SubQueue | None = None
    ticket: int = -1  # Heap items with another ticket are stale.

    @property
    def backoff_ends(self) -> float:
        doublings = min(max(self.attempts - 1, 0), 10)
        return self.attempted_at + min(FIRST_BACKOFF * (1 << doublings), MAX_BACKOFF)

    def note_failure(self, failure: SchedulingFailure, now: float) -> bool:
        """Record a failure, and say whether it deserves an Event."""
        if failure == self.announced and now < self.announced_at + REANNOUNCE_AFTER:
            return False
        self.announced, self.announced_at = failure, now
        return True


class Queue:
    """The scheduling queue. Higher priority goes first, then earlier arrival.

    Room for a large gang opens rarely, so one that has lacked room goes before smaller jobs of its
    priority, but not before a pod that is overdue: one that has waited for `largestFirstSeconds`.
    """

    def __init__(
        self,
        cluster: Cluster,
        on_unpark: Callable[[str], None],
        on_leave: Callable[[str], None],
        nodes_needed: Callable[[GangId], int],
    ) -> None:
        self._on_unpark = on_unpark
        self._on_leave = on_leave
        self._nodes_needed = nodes_needed
        self.entries: dict[str, QueuedPod] = {}
        self.backlog = Backlog()
        self.active_lone_pods: dict[str, dict[str, QueuedPod]] = {}  # By namespace and uid.
        self.on_remove: Callable[[str], None] | None = None  # Called first, with the uid.
        self._sizes: Counter[SubQueue] = Counter()
        self._gated: Counter[GangId] = Counter()
        self._steered: set[str] = set()
        self._cluster = cluster
        self._tickets = itertools.count()
        self._active: list[tuple[int, int, int, QueuedPod]] = []
        # Those of them whose gang needs several nodes, by priority, size and arrival.
        self._largest: list[tuple[int, int, int, int, QueuedPod]] = []
        # By priority for pods that room has opened for; under None for those that go last.
        self._backoff: dict[int | None, list[tuple[float, int, QueuedPod]]] = {}
        self._now = -math.inf  # Of the last cycle.
        self._unschedulable: OrderedDict[str, QueuedPod] = OrderedDict()  # Oldest attempt first.

    def size(self, sub_queue: SubQueue) -> int:
        return self._sizes[sub_queue]

    def members(self, gang: GangId) -> list[QueuedPod]:
        return [self.entries[uid] for uid in self._cluster.gangs[gang].waiting_uids]

    def ungated_members(self, gang: GangId) -> list[QueuedPod]:
        return [queued for queued in self.members(gang) if queued.sub_queue not in _WITHHELD]

    def ungated_count(self, gang: GangId) -> int:
        return len(self._cluster.gangs[gang].waiting_uids) - self._gated[gang]

    def is_ungated_member(self, queued: QueuedPod, gang: GangId) -> bool:
        """Whether a pod that was read earlier still waits for a node, as a member of this gang."""
        return queued.sub_queue not in (None, *_WITHHELD) and queued.pod.gang == gang

    def offer(self, pod: Pod, now: float) -> None:
        """Add a pod, or take note of its newer version."""
        queued = self.entries.get(pod.uid)
        if queued is None:
            self.activate(QueuedPod(pod, next(self._tickets), queued_at=now, seen_at=now))
            return
        queued.seen_at = now
        if pod.is_newer_than(queued.pod):
            self.update(queued, pod, now)

    def update(self, queued: QueuedPod, pod: Pod, now: float) -> None:
        """Take another version of a queued pod. An edit that can matter brings a new attempt."""
        before = queued.pod
        if _EDITS(pod) == _EDITS(before):
            self._cluster.demand.add_waiting(before, -1)  # Its declared amounts may have changed.
            self._cluster.demand.add_waiting(pod, +1)
            queued.pod = pod
            # A write that was in flight can leave a nomination that we have since given up.
            wanted = queued.announced.nominated_node if queued.announced else ""
            if pod.nominated_node not in (before.nominated_node, wanted):
                self.wake(pod.uid, at_once=False)
            return
        self.remove(pod.uid)
        queued.pod = pod
        if before.gates:
            # Time behind a gate is not the scheduler's latency, and earns no place in the queue.
            queued.queued_at, queued.arrival = now, next(self._tickets)
        self.activate(queued)

    def activate(self, queued: QueuedPod) -> None:
        if queued.pod.gates:
            self._move(queued, SubQueue.GATED)
        elif not self._keep_steered(queued):
            self._move(queued, SubQueue.ACTIVE)
            rank, member = -queued.pod.priority, queued.pod.member
            heapq.heappush(self._active, (rank, queued.arrival, queued.ticket, queued))
            if member is not None and (size := self._nodes_needed(member.gang)) > 1:
                heapq.heappush(self._largest, (rank, -size, queued.arrival, queued.ticket, queued))

    def steer(self, uid: str) -> None:
        """Give the pod no attempt until `stop_steering`, whenever it is in the queue."""
        if uid not in self._steered:
            self._steered.add(uid)
            if (queued := self.entries.get(uid)) is not None:
                if self.on_remove is not None:  # It leaves any attempt that is suspended.
                    self.on_remove(uid)
                self.activate(queued)

    def stop_steering(self, uid: str) -> None:
        if uid in self._steered:
            self._steered.remove(uid)
            if (queued := self.entries.get(uid)) is not None:
                self.activate(queued)

    def set_aside(self, queued: QueuedPod) -> None:
        """Let later pods go first. The caller must move this one on, or activate it."""
        self._move(queued, SubQueue.ACTIVE)

    def back_off(self, queued: QueuedPod, *, goes_last: bool) -> None:
        if self._keep_steered(queued):
            return
        self._move(queued, SubQueue.BACKOFF)
        if goes_last:
            queued.arrival = queued.ticket  # Or pods that keep failing would starve all later ones.
        heap = self._backoff.setdefault(None if goes_last else queued.pod.priority, [])
        heapq.heappush(heap, (queued.backoff_ends, queued.ticket, queued))

    def retry_later(self, queued: QueuedPod, attempted_at: float) -> None:
        queued.attempted_at = attempted_at
        self.back_off(queued, goes_last=True)

    def park(self, queued: QueuedPod) -> None:
        """Keep an unschedulable pod aside until `wake` finds room for it."""
        if self._keep_steered(queued):
            return
        self._move(queued, SubQueue.UNSCHEDULABLE)
        self._unschedulable[queued.pod.uid] = queued

    def wake(self, uid: str, *, at_once: bool) -> None:
        if (queued := self._unschedulable.get(uid)) is None:
            return
        if at_once:
            self.activate(queued)
        else:
            self.back_off(queued, goes_last=False)

    def parked(self) -> list[str]:
        return list(self._unschedulable)

    def remove(self, uid: str) -> None:
        if (queued := self.entries.get(uid)) is not None:
            if self.on_remove is not None:
                self.on_remove(uid)
            self._move(queued, None)

    def activate_due(self, now: float, backoffs_until: float) -> None:
        self._now = now
        for priority in list(self._backoff):
            self._end_backoffs(priority, until=backoffs_until)
        while self._unschedulable and self._oldest_retry() <= now:
            self.activate(next(iter(self._unschedulable.values())))

    def next_active(self) -> QueuedPod | None:
        """The pod to attempt next. It stays in the queue until it is moved or removed."""
        queued = self._peek_active()
        if queued is None or not self._backoff:
            return queued
        # Backoff must not hand the room that a pod was woken for to a less important pod.
        for priority in list(self._backoff):
            if priority is not None and priority > queued.pod.priority:
                self._end_backoffs(priority, until=math.inf)
        return self._peek_active()

    def next_deadline(self) -> float:
        """When a pod may next be due, if nothing else happens."""
        if self._sizes[SubQueue.ACTIVE]:
            return -math.inf
        return min([self._oldest_retry(), *(heap[0][0] for heap in self._backoff.values())])

    def _peek_active(self) -> QueuedPod | None:
        oldest = _peek(self._active)
        if not (self._largest and (largest := _peek(self._largest)) and oldest):
            return oldest
        stays_first = oldest.pod.priority > largest.pod.priority or self._is_overdue(oldest)
        return oldest if stays_first else largest

    def _is_overdue(self, queued: QueuedPod) -> bool:
        seconds = self._cluster.config.gangs.largest_first_seconds
        return seconds is None or self._now >= queued.queued_at + seconds

    def _end_backoffs(self, priority: int | None, until: float) -> None:
        heap = self._backoff[priority]
        while heap and heap[0][0] <= until:
            _, ticket, queued = heapq.heappop(heap)
            if ticket == queued.ticket:
                self.activate(queued)
        if not heap:
            del self._backoff[priority]

    def _oldest_retry(self) -> float:
        oldest = next(iter(self._unschedulable.values()), None)
        return math.inf if oldest is None else oldest.attempted_at + RETRY_UNSCHEDULABLE_AFTER

    def _keep_steered(self, queued: QueuedPod) -> bool:
        if is_steered := queued.pod.uid in self._steered:
            self._move(queued, SubQueue.STEERED)
        return is_steered

    def _move(self, queued: QueuedPod, sub_queue: SubQueue | None) -> None:
        pod = queued.pod
        if queued.sub_queue is SubQueue.UNSCHEDULABLE:
            del self._unschedulable[pod.uid]
            self._on_unpark(pod.uid)
        elif queued.sub_queue is SubQueue.ACTIVE and pod.member is None:
            unfile(self.active_lone_pods, pod.namespace, pod.uid)
        if sub_queue is SubQueue.ACTIVE and pod.member is None:
            self.active_lone_pods.setdefault(pod.namespace, {})[pod.uid] = queued
        if pod.member is not None and (sub_queue in _WITHHELD) != (queued.sub_queue in _WITHHELD):
            tally(self._gated, pod.member.gang, +1 if sub_queue in _WITHHELD else -1)
        if queued.sub_queue is None:
            self.entries[pod.uid] = queued
            self._record(pod, +1)
        else:
            self._sizes[queued.sub_queue] -= 1
        if sub_queue is None:
            del self.entries[pod.uid]
            self._on_leave(pod.uid)
            self._record(pod, -1)
        else:
            self._sizes[sub_queue] += 1
        queued.sub_queue, queued.ticket = sub_queue, next(self._tickets)

    def _record(self, pod: Pod, sign: int) -> None:
        self._cluster.record_waiting(pod, sign)
        if not pod.gates:
            self.backlog.record(pod, sign)


def _peek(heap: list[Any]) -> QueuedPod | None:
    """The first pod of a heap whose items end with a ticket and a pod. It drops stale items."""
    while heap:
        queued: QueuedPod = heap[0][-1]
        if heap[0][-2] == queued.ticket:
            return queued
        heapq.heappop(heap)
    return None
