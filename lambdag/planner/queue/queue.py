"""The pods that wait for a node, and when each gets its next turn."""

import enum
import heapq
import itertools
import math
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass

from lambdag.cluster.changes import Changes
from lambdag.cluster.pods.demand import Demand
from lambdag.model.pods.membership import GangId
from lambdag.model.pods.pod import Pod, Refusal

FIRST_BACKOFF = 1.0
MAX_BACKOFF = 10.0
RETRY_UNSCHEDULABLE_AFTER = 300.0
# The API server deletes events after an hour; a pod that still waits should keep one.
REANNOUNCE_AFTER = 1800.0


class Stage(enum.StrEnum):
    ACTIVE = "active"
    BACKOFF = "backoff"
    UNSCHEDULABLE = "unschedulable"
    GATED = "gated"


@dataclass(slots=True, eq=False)
class Entry:
    pod: Pod
    arrival: int
    queued_at: float
    seen_at: float
    attempts: int = 0
    attempted_at: float = -math.inf
    announced: Refusal | None = None
    announced_at: float = -math.inf
    # Where provisioning or eviction failed. Choices are deterministic, and would repeat for ever.
    shunned_nodes: frozenset[str] = frozenset()
    eviction_error: tuple[str, str] | None = None  # The node, and what the API server said.
    warned: frozenset[str] = frozenset()
    reason: str = ""  # Why it was last booked where it was.
    stage: Stage | None = None
    ticket: int = -1  # Heap items with another ticket are stale.

    @property
    def backoff_ends(self) -> float:
        doublings = min(max(self.attempts - 1, 0), 10)
        return self.attempted_at + min(FIRST_BACKOFF * (1 << doublings), MAX_BACKOFF)

    def note_refusal(self, refusal: Refusal, now: float) -> bool:
        """Whether it deserves an event."""
        if refusal == self.announced and now < self.announced_at + REANNOUNCE_AFTER:
            return False
        self.announced, self.announced_at = refusal, now
        return True


class Queue:
    """Higher priority goes first, then earlier arrival."""

    def __init__(self, demand: Demand, changes: Changes, on_unpark: Callable[[str], None]) -> None:
        self._on_unpark = on_unpark
        self.entries: dict[str, Entry] = {}
        self._sizes: Counter[Stage] = Counter()
        self._demand = demand
        self._changes = changes
        self._by_gang: dict[GangId, dict[str, Entry]] = {}
        self._tickets = itertools.count()
        self._active: list[tuple[int, int, int, Entry]] = []
        # By priority for pods that room has opened for; under None for those that go last.
        self._backoff: dict[int | None, list[tuple[float, int, Entry]]] = {}
        self._unschedulable: OrderedDict[str, Entry] = OrderedDict()  # Oldest attempt first.

    def size(self, stage: Stage) -> int:
        return self._sizes[stage]

    def members(self, gang: GangId) -> list[Entry]:
        return list(self._by_gang.get(gang, {}).values())

    def ungated_members(self, gang: GangId) -> list[Entry]:
        return [entry for entry in self.members(gang) if entry.stage is not Stage.GATED]

    def offer(self, pod: Pod, now: float) -> None:
        """Add a pod, or take note of its newer version."""
        entry = self.entries.get(pod.uid)
        if entry is None:
            self.activate(Entry(pod, next(self._tickets), queued_at=now, seen_at=now))
            return
        entry.seen_at = now
        before = entry.pod
        if not pod.is_newer_than(before):
            return
        if (pod.shape, pod.gates) == (before.shape, before.gates):
            self._demand.add_waiting(before, -1)  # Its declared amounts may have changed.
            self._demand.add_waiting(pod, +1)
            entry.pod = pod
            # A write that was in flight can leave a nomination that we have since given up.
            wanted = entry.announced.nominated_node if entry.announced else ""
            if pod.nominated_node not in (before.nominated_node, wanted):
                self.wake(pod.uid, at_once=False)
            return
        self.remove(pod.uid)
        entry.pod = pod
        if before.gates:
            entry.queued_at = now  # Time behind a gate is not the scheduler's latency.
        self.activate(entry)

    def activate(self, entry: Entry) -> None:
        if entry.pod.gates:
            self._move(entry, Stage.GATED)
        else:
            self._move(entry, Stage.ACTIVE)
            heapq.heappush(self._active, (-entry.pod.priority, entry.arrival, entry.ticket, entry))

    def set_aside(self, entry: Entry) -> None:
        """Let later pods go first. The caller must move the entry on before the plan ends."""
        self._move(entry, Stage.ACTIVE)

    def back_off(self, entry: Entry, *, goes_last: bool) -> None:
        self._move(entry, Stage.BACKOFF)
        if goes_last:
            entry.arrival = entry.ticket  # Or pods that keep failing would starve all later ones.
        heap = self._backoff.setdefault(None if goes_last else entry.pod.priority, [])
        heapq.heappush(heap, (entry.backoff_ends, entry.ticket, entry))

    def retry_later(self, entry: Entry, attempted_at: float) -> None:
        entry.attempted_at = attempted_at
        self.back_off(entry, goes_last=True)

    def park(self, entry: Entry) -> None:
        """Keep an unschedulable pod aside until `wake` finds room for it."""
        self._move(entry, Stage.UNSCHEDULABLE)
        self._unschedulable[entry.pod.uid] = entry

    def wake(self, uid: str, *, at_once: bool) -> None:
        if (entry := self._unschedulable.get(uid)) is None:
            return
        if at_once:
            self.activate(entry)
        else:
            self.back_off(entry, goes_last=False)

    def parked(self) -> list[str]:
        return list(self._unschedulable)

    def remove(self, uid: str) -> None:
        if (entry := self.entries.get(uid)) is not None:
            self._move(entry, None)

    def activate_due(self, now: float, backoffs_until: float) -> None:
        for priority in list(self._backoff):
            self._end_backoffs(priority, until=backoffs_until)
        while self._unschedulable and self._oldest_retry() <= now:
            self.activate(next(iter(self._unschedulable.values())))

    def next_active(self) -> Entry | None:
        """The entry whose turn it is. It stays in the queue until it is moved or removed."""
        entry = self._peek_active()
        if entry is None or not self._backoff:
            return entry
        # Backoff must not hand the room that a pod was woken for to a less important pod.
        for priority in list(self._backoff):
            if priority is not None and priority > entry.pod.priority:
                self._end_backoffs(priority, until=math.inf)
        return self._peek_active()

    def next_turn(self) -> float:
        """When a pod may next be due, if nothing else happens."""
        if self._sizes[Stage.ACTIVE]:
            return -math.inf
        return min([self._oldest_retry(), *(heap[0][0] for heap in self._backoff.values())])

    def _peek_active(self) -> Entry | None:
        while self._active:
            _, _, ticket, entry = self._active[0]
            if ticket == entry.ticket:
                return entry
            heapq.heappop(self._active)
        return None

    def _end_backoffs(self, priority: int | None, until: float) -> None:
        heap = self._backoff[priority]
        while heap and heap[0][0] <= until:
            _, ticket, entry = heapq.heappop(heap)
            if ticket == entry.ticket:
                self.activate(entry)
        if not heap:
            del self._backoff[priority]

    def _oldest_retry(self) -> float:
        oldest = next(iter(self._unschedulable.values()), None)
        return math.inf if oldest is None else oldest.attempted_at + RETRY_UNSCHEDULABLE_AFTER

    def _move(self, entry: Entry, stage: Stage | None) -> None:
        pod = entry.pod
        if entry.stage is Stage.UNSCHEDULABLE:
            del self._unschedulable[pod.uid]
            self._on_unpark(pod.uid)
        if entry.stage is None:
            self.entries[pod.uid] = entry
            self._count(entry, +1)
        else:
            self._sizes[entry.stage] -= 1
        if stage is None:
            del self.entries[pod.uid]
            self._count(entry, -1)
        else:
            self._sizes[stage] += 1
        entry.stage, entry.ticket = stage, next(self._tickets)

    def _count(self, entry: Entry, sign: int) -> None:
        pod = entry.pod
        self._demand.add_waiting(pod, sign)
        if pod.gang is not None:
            self._changes.topics.add(pod.gang)
            members = self._by_gang.setdefault(pod.gang, {})
            if sign > 0:
                members[pod.uid] = entry
            else:
                del members[pod.uid]
                if not members:
                    del self._by_gang[pod.gang]
