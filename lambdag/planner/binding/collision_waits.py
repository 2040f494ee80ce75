"""Assumed pods that wait for another scheduler's pods to land, lest both fill the same room.

Neither scheduler sees the other's Bindings in flight, and the API server accepts both. But we see
the other's pods before they are bound, and wait for those. A hold keeps out the ones that follow.
"""

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from lambdag.cluster.state import Cluster
from lambdag.planner import events
from lambdag.planner.binding.collision_holds import CollisionHolds, heeds
from lambdag.planner.binding.foreign_pods import ForeignPods, Shape, State
from lambdag.planner.binding.recent_arrivals import RecentArrivals
from lambdag.planner.binding.shared_node import SharedNode

# Foreign pods that come this much later than ours go after it, so a stream cannot starve it.
YIELD_SECONDS = 5.0
# The same for a pod whose hold is on its way, which is slow only while the API server is.
YIELD_FOR_HOLD_SECONDS = 30.0
# Once room opens on a node, unschedulable pods get this long to land there. A retry that fails
# leaves no trace.
RETRY_SECONDS = 1.0

_LONGEST_BACKOFF = 10.0  # kube-scheduler's. A retry can come this late.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.25
_CHECKS_PER_REVIEW = 256


@dataclass(slots=True)
class _Wait:
    since: float
    due: float = math.inf  # The next check.
    hold: str = ""  # Its digest.
    held_at: float = math.inf  # Pods that come later, and heed the hold, are no danger.


class CollisionWaits:
    """Permits a Binding only while no foreign pod could collide with it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.holds = CollisionHolds(cluster)
        self._foreign = ForeignPods(cluster.answers_to)
        self._recent = RecentArrivals()
        self._now = -math.inf  # As of the last event. The check before a write has no clock.
        self._opened_at: dict[int, float] = {}  # By row.
        self._permitted: dict[str, float | None] = {}  # By uid: when its Binding went out.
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
                self.holds.see_unbound(pod, now)
                if (shape := self._foreign.see_unbound(pod, now)) is not None:
                    self._recent.add(shape, now)
            case events.UnboundPodsListed(pods):
                self.holds.list_unbound(pods, now)
                self._foreign.list_unbound(pods, now)
            case events.BoundPodSeen(pod):
                self._foreign.see_decided(pod.uid, now)
                if (sent_at := self._permitted.get(pod.uid)) is not None:
                    self._recent.note_binding_time(now - sent_at)
            case events.BoundPodGone(uid):
                self._foreign.see_gone(uid)
                if (node_name := self.holds.see_gone(uid)) in self._cluster.table.rows:
                    self.note_opened([self._cluster.table.rows[node_name]])
        self._foreign.expire(now)
        self._recent.expire(now)

    def note_opened(self, rows: Iterable[int]) -> None:
        self._opened_at.update(dict.fromkeys(rows, self._now))

    def permit(self, uid: str) -> bool:
        """Whether the pod's Binding may go out now. If not, the pod begins to wait."""
        if (wait := self._waits.get(uid)) is not None:
            self._follow_hold(uid, wait)
        if (rival := self._rival(uid)) is None:
            self._permitted[uid] = None
            return True
        if wait is None:
            self._waits[uid] = self._begin_wait(uid)
            return self.permit(uid)
        priority = self.holds.priority(self._now)
        if not wait.hold and priority is not None and heeds(rival, priority):
            wait.hold = self.holds.ask(*self._cluster.placements[uid], priority)
        self._permitted.pop(uid, None)
        self._waiting[uid] = None
        # Ever less often, so that many pods can wait long at little cost.
        pause = min(max((self._now - wait.since) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        wait.due = self._now + pause
        heapq.heappush(self._checks, (wait.due, uid))
        return False

    def start_write(self, uid: str) -> float:
        """Note that a permitted pod's Binding goes out. Returns how long it has waited."""
        self._permitted[uid] = self._now
        return self._now - self._waits[uid].since if uid in self._waits else 0.0

    def end(self, uid: str) -> None:
        self._permitted.pop(uid, None)
        if self._waits.pop(uid, None) is not None:
            self._waiting.pop(uid, None)
        self.holds.end(uid)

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
        return self._rival(uid) is not None

    def are_devices_contested(self, uid: str, now: float) -> bool:
        """Whether a foreign pod's scheduler may be allocating the devices that the pod has."""
        if not self._foreign or (placement := self._cluster.placements.get(uid)) is None:
            return False
        if (node := self._cluster.table.nodes[placement.row]) is None:
            return False
        states = [State.UNDECIDED]
        if now < self._opened_at.get(placement.row, -math.inf) + RETRY_SECONDS:
            states.append(State.UNSCHEDULABLE)
        shared = SharedNode(self._cluster, placement.pod, node, self._goes_first)
        shapes = (shape for state in states for shape, _ in self._foreign.groups(state, node.name))
        return any(shared.wants_our_devices(each) and shared.could_take(each) for each in shapes)

    def _rival(self, uid: str) -> Shape | None:
        """The foreign pod with which those that could land would overfill the node."""
        if not (self._foreign or self._recent):
            return None
        pod, row = self._cluster.placements[uid]
        if (node := self._cluster.table.nodes[row]) is None:
            return None
        shared = SharedNode(self._cluster, pod, node, self._goes_first)
        if shared.is_overfilled():  # The check before the write will refuse it.
            return None
        wait = self._waits.get(uid) or _Wait(self._now)
        landing = itertools.chain(self._seen(wait, row, shared), self._expected(wait, row, shared))
        for shape, stays in landing:
            if shared.collides_with(shape):
                return shape
            if stays:
                shared.land(shape)
        return None

    def _seen(self, wait: _Wait, row: int, shared: SharedNode) -> Iterator[tuple[Shape, bool]]:
        """Each foreign pod that goes before ours."""
        stand_in, states = self.holds.stand_in(wait.hold), [State.UNDECIDED]
        if self._has_opened(row, RETRY_SECONDS) and self._now < self._yields_until(wait):
            states.append(State.UNSCHEDULABLE)
        for state in states:
            for shape, times in self._foreign.groups(state, self._cluster.table.names[row]):
                latest = self._yields_until(wait)
                if stand_in is not None and _is_kept_out(shape, stand_in.priority, shared):
                    if state is State.UNSCHEDULABLE and self._now >= wait.held_at + RETRY_SECONDS:
                        continue
                    latest = min(latest, wait.held_at)
                if shared.could_take(shape):
                    yield from ((shape, True) for _ in itertools.takewhile(latest.__ge__, times))

    def _expected(self, wait: _Wait, row: int, shared: SharedNode) -> Iterator[tuple[Shape, bool]]:
        """The pods that may come while our Binding is in flight, if a hold could keep them out.

        Those are the current burst once more, and then any one pod like a recent one.
        """
        is_held = wait.held_at < math.inf and self.holds.stand_in(wait.hold) is not None
        priority = self.holds.priority(self._now)
        if is_held or priority is None or self._now >= self._yields_until(wait):
            return
        found = list(self._recent.shapes(self._now))
        if self._has_opened(row, _LONGEST_BACKOFF):
            refused = self._foreign.groups(State.UNSCHEDULABLE, self._cluster.table.names[row])
            found += [(shape, 0) for shape, _ in refused]
        found = [
            (shape, count)
            for shape, count in found
            if shared.could_take(shape) and _is_kept_out(shape, priority, shared)
        ]
        yield from ((shape, True) for shape, count in found for _ in range(count))
        yield from ((shape, False) for shape, _ in found)

    def _yields_until(self, wait: _Wait) -> float:
        if wait.held_at < math.inf:
            return max(wait.since + YIELD_SECONDS, wait.held_at + RETRY_SECONDS)
        is_coming = wait.hold and self.holds.priority(self._now) is not None
        return wait.since + (YIELD_FOR_HOLD_SECONDS if is_coming else YIELD_SECONDS)

    def _begin_wait(self, uid: str) -> _Wait:
        kept = self.holds.wanted.get(uid)
        hold = kept.digest if kept else self.holds.of_nominee(*self._cluster.placements[uid])
        stand_in = self.holds.stand_in(hold)
        return _Wait(self._now, hold=hold, held_at=stand_in.since if stand_in else math.inf)

    def _follow_hold(self, uid: str, wait: _Wait) -> None:
        """A hold is in force once kube-scheduler can see all that we are binding to the node."""
        beside = self._cluster.placed.by_row[self._cluster.placements[uid].row]
        if not self._has_stand_in(uid):
            wait.held_at = math.inf
        elif wait.held_at == math.inf and all(
            self._has_stand_in(other) for other in beside if self._permitted.get(other) is not None
        ):
            wait.held_at = self._now

    def _goes_first(self, uid: str) -> bool:
        return uid in self._permitted or self._has_stand_in(uid)

    def _has_stand_in(self, uid: str) -> bool:
        return uid in self._waits and self.holds.stand_in(self._waits[uid].hold) is not None

    def _has_opened(self, row: int, within: float) -> bool:
        return self._now < self._opened_at.get(row, -math.inf) + within


def _is_kept_out(shape: Shape, priority: int, shared: SharedNode) -> bool:
    """Whether a hold would stop such a pod from colliding. A stand-in has neither of these."""
    return heeds(shape, priority) and not shared.wants_our_ports_or_devices(shape)
