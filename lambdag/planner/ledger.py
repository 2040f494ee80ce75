"""One record per pod uid: queued, booked or bound. It settles the races between the sources.

Only the mirror and the outcome of our own write can end a booking. News of pending pods
may be late or incomplete, so it never moves capacity.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from lambdag.cluster.state import Cluster
from lambdag.model.pod import Pod
from lambdag.planner.queue import Entry, Queue

VERIFY_LANDED_AFTER = 30.0


@dataclass(slots=True)
class Booking:
    entry: Entry
    still_wanted: bool = True  # Whether to queue the pod again if the write is abandoned.


class Ledger:
    def __init__(self, cluster: Cluster, queue: Queue) -> None:
        self._cluster = cluster
        self._queue = queue
        self.bookings: dict[str, Booking] = {}
        # When the API server last confirmed a bind that the mirror has yet to show; oldest first.
        self._landed_at: OrderedDict[str, float] = OrderedDict()

    def see_pending(self, pod: Pod, now: float) -> None:
        if not pod.needs_node:
            self.forget_pending(pod.uid)
        elif (booking := self.bookings.get(pod.uid)) is not None:
            if pod.is_newer_than(booking.entry.pod):
                booking.entry.pod = pod
        elif pod.uid not in self._cluster.placements:
            self._queue.offer(pod, now)

    def forget_pending(self, uid: str) -> None:
        self._queue.remove(uid)
        if uid in self.bookings:
            self.bookings[uid].still_wanted = False

    def list_pending(self, pods: Sequence[Pod], begun_at: float, now: float) -> None:
        listed = {pod.uid for pod in pods}
        for uid, entry in list(self._queue.entries.items()):
            if uid not in listed and entry.seen_at < begun_at:
                self._queue.remove(uid)
        for pod in sorted(pods, key=lambda pod: pod.created):
            self.see_pending(pod, now)

    def see_bound(self, pod: Pod) -> None:
        if pod.finished:
            self.drop(pod.uid)
            return
        self._queue.remove(pod.uid)
        self._end_booking(pod.uid)
        self._cluster.place(pod, pod.node_name)

    def list_bound(self, pods: Sequence[Pod], begun_at: float) -> None:
        listed = {pod.uid for pod in pods}
        for uid in self._cluster.placements.keys() - listed:
            # A list says nothing about a write that may have landed after it began.
            if uid not in self.bookings or self._landed_at.get(uid, math.inf) < begun_at:
                self.drop(uid)
        for pod in pods:
            self.see_bound(pod)

    def drop(self, uid: str) -> None:
        self._queue.remove(uid)
        self._end_booking(uid)
        self._cluster.release(uid)

    def book(self, entry: Entry, node_name: str) -> None:
        self._queue.remove(entry.pod.uid)
        self.bookings[entry.pod.uid] = Booking(entry)
        self._cluster.place(entry.pod, node_name)

    def land(self, uid: str, node_name: str, now: float) -> None:
        if uid in self.bookings:
            self._cluster.place(self._cluster.placements[uid].pod, node_name)
            self._landed_at[uid] = now
            self._landed_at.move_to_end(uid)

    def abandon(self, pod: Pod, now: float) -> Entry | None:
        """Release the booking. Returns the entry to queue again, if the pod still needs a node."""
        if (booking := self.bookings.get(pod.uid)) is None:
            return None
        self.see_pending(pod, now)
        self.drop(pod.uid)
        return booking.entry if booking.still_wanted else None

    def next_verification(self) -> float:
        return next(iter(self._landed_at.values()), math.inf) + VERIFY_LANDED_AFTER

    def take_unconfirmed(self, now: float) -> list[Pod]:
        """Pods that the mirror should have shown by now: it may have missed their whole life."""
        pods = []
        while self.next_verification() <= now:
            uid, _ = self._landed_at.popitem(last=False)
            self._landed_at[uid] = now
            pods.append(self.bookings[uid].entry.pod)
        return pods

    def _end_booking(self, uid: str) -> None:
        self.bookings.pop(uid, None)
        self._landed_at.pop(uid, None)
