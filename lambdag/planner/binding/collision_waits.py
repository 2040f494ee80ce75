"""Assumed pods that wait for another scheduler's pods to land, lest both fill the same room.

Neither scheduler sees the other's Bindings in flight, and the API server accepts both. But we see
the other's pods before they are bound.
"""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lambdag.cluster.state import Cluster
from lambdag.planner import events
from lambdag.planner.binding.foreign_pods import ForeignPods, Shape, State
from lambdag.planner.binding.shared_node import SharedNode

# Foreign pods that come this much later than ours go after it, so a stream cannot starve it.
YIELD_SECONDS = 5.0
# Once room opens on a node, unschedulable pods get this long to land there. A retry that fails
# leaves no trace.
RETRY_SECONDS = 1.0

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.25
_CHECKS_PER_REVIEW = 256


@dataclass(slots=True)
class _Wait:
    since: float
    due: float = math.inf  # The next check.


class CollisionWaits:
    """Permits a Binding only while no foreign pod could collide with it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._foreign = ForeignPods(cluster.config.scheduler_names)
        self._now = -math.inf  # As of the last event. The check before a write has no clock.
        self._opened_at: dict[int, float] = {}  # By row.
        self._permitted: set[str] = set()
        self._waits: dict[str, _Wait] = {}  # Kept until the pod is bound or forgotten.
        self._waiting: dict[str, None] = {}
        self._checks: list[tuple[float, str]] = []

    def __contains__(self, uid: str) -> bool:
        return uid in self._waiting

    def __iter__(self) -> Iterator[str]:
        return iter(self._waiting)

    def __len__(self) -> int:
        return len(self._waiting)

    def follow(self, event: events.Event, now: float) -> None:
        """Take note of any event. Without this, no pod ever waits."""
        self._now = now
        match event:
            case events.UnboundPodSeen(pod):
                self._foreign.see_unbound(pod, now)
            case events.UnboundPodsListed(pods):
                self._foreign.list_unbound(pods, now)
            case events.BoundPodSeen(pod):
                self._foreign.see_decided(pod.uid, now)
            case events.BoundPodGone(uid):
                self._foreign.see_gone(uid)
        self._foreign.expire(now)

    def note_opened(self, rows: Iterable[int]) -> None:
        self._opened_at.update(dict.fromkeys(rows, self._now))

    def permit(self, uid: str) -> bool:
        """Whether the pod's Binding may go out now. If not, the pod begins to wait."""
        if not self.is_contested(uid):
            self._permitted.add(uid)
            return True
        self._permitted.discard(uid)
        self._waiting[uid] = None
        self._check_later(uid, self._waits.setdefault(uid, _Wait(self._now)))
        return False

    def waited(self, uid: str) -> float:
        return self._now - self._waits[uid].since if uid in self._waits else 0.0

    def end(self, uid: str) -> None:
        self._permitted.discard(uid)
        self._waits.pop(uid, None)
        self._waiting.pop(uid, None)

    def next_deadline(self) -> float:
        return self._checks[0][0] if self._checks else math.inf

    def review(self) -> Iterator[str]:
        """The pods whose wait is over."""
        for _ in range(_CHECKS_PER_REVIEW):
            if self.next_deadline() > self._now:
                return
            due, uid = heapq.heappop(self._checks)
            if uid in self._waiting and self._waits[uid].due == due and self.permit(uid):
                del self._waiting[uid]
                yield uid

    def is_contested(self, uid: str) -> bool:
        """Whether the foreign pods that could land on the pod's node could leave it no room."""
        if not self._foreign:
            return False
        pod, row = self._cluster.placements[uid]
        if (node := self._cluster.table.nodes[row]) is None:
            return False
        shared = SharedNode(self._cluster, pod, node, self._permitted.__contains__)
        if shared.is_overfilled():  # The check before the write will refuse it.
            return False
        wait = self._waits.get(uid) or _Wait(self._now)
        for shape in self._ahead_of(wait, row, shared):
            if shared.collides_with(shape):
                return True
            shared.land(shape)
        return False

    def _ahead_of(self, wait: _Wait, row: int, shared: SharedNode) -> Iterator[Shape]:
        """Each foreign pod that the waiting pod must allow for."""
        states, latest = [State.UNDECIDED], wait.since + YIELD_SECONDS
        if self._now < min(latest, self._opened_at.get(row, -math.inf) + RETRY_SECONDS):
            states.append(State.UNSCHEDULABLE)
        for state in states:
            for shape, times in self._foreign.groups(state, self._cluster.table.names[row]):
                if shared.could_take(shape):
                    yield from (shape for _ in itertools.takewhile(latest.__ge__, times))

    def _check_later(self, uid: str, wait: _Wait) -> None:
        # Ever less often, so that many pods can wait long at little cost.
        pause = min(max((self._now - wait.since) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        wait.due = self._now + pause
        heapq.heappush(self._checks, (wait.due, uid))
