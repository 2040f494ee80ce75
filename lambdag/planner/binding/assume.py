"""One record per pod uid: queued, booked or bound. It settles the races between the sources.

Once its `Bind` is out, only the mirror and the outcome of that write can end a booking. News of
pending pods may be late or incomplete, so it then frees no room.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from lambdag.cluster.state import Cluster
from lambdag.model.pods.pod import Pod
from lambdag.planner.binding.prebind import ClaimWaits
from lambdag.planner.daemons import DaemonHolds
from lambdag.planner.preemption.nominator import Nominations
from lambdag.planner.queue.queue import Entry, Queue

VERIFY_LANDED_AFTER = 30.0
# By then a withdrawn booking has ended, unless the outcome of its write cannot be learned.
WITHDRAWAL_SECONDS = 10.0


@dataclass(slots=True)
class Booking:
    entry: Entry
    nominated_node: str  # The room that was made for the pod stays its own if the write fails.
    still_wanted: bool = True  # Whether to queue the pod again if the write is abandoned.
    withdrawn_at: float | None = None


class Ledger:
    def __init__(self, cluster: Cluster, queue: Queue) -> None:
        self._cluster = cluster
        self.queue = queue
        self.nominations = Nominations(cluster)
        self.daemons = DaemonHolds(cluster)
        self.claim_waits = ClaimWaits(cluster)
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
            self.queue.offer(pod, now)

    def forget_pending(self, uid: str) -> None:
        self.queue.remove(uid)
        if self.nominations.is_ours(uid):
            self.nominations.end(uid)
        if uid in self.claim_waits:
            self._release(uid)  # No binding of ours is on its way.
        elif uid in self.bookings:
            self.bookings[uid].still_wanted = False
            self._note_change(self.bookings[uid])

    def list_pending(self, pods: Sequence[Pod], begun_at: float, now: float) -> None:
        listed = {pod.uid for pod in pods}
        waiting = [
            *self.queue.entries.values(),
            *(self.bookings[u].entry for u in self.claim_waits),
        ]
        for entry in waiting:
            if entry.pod.uid not in listed and entry.seen_at < begun_at:
                self.forget_pending(entry.pod.uid)
        for pod in sorted(pods, key=lambda pod: pod.created):
            self.see_pending(pod, now)

    def see_bound(self, pod: Pod) -> None:
        if pod.finished:
            self.drop(pod.uid)
            return
        self.queue.remove(pod.uid)
        self.nominations.end(pod.uid)
        self.daemons.note_pod(pod)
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

    def see_unbound(self, pod: Pod) -> None:
        entry = self.queue.entries.get(pod.uid)
        if entry is None or not entry.attempts:
            self.nominations.see_status(pod)
        if pod.nominated_node:
            self.daemons.note_pod(pod)

    def list_unbound(self, pods: Sequence[Pod]) -> None:
        self.nominations.end_unlisted({pod.uid for pod in pods})
        for pod in pods:
            self.see_unbound(pod)

    def drop(self, uid: str) -> None:
        """The pod is gone, or has finished."""
        if (placement := self._cluster.placements.get(uid)) and placement.pod.device_claims:
            self._cluster.allocations.note_departure(*placement)
        self._release(uid)

    def _release(self, uid: str) -> None:
        self.queue.remove(uid)
        self.nominations.end(uid)
        self._end_booking(uid)
        self._cluster.release(uid)

    def book(self, entry: Entry, node_name: str) -> None:
        uid = entry.pod.uid
        self.queue.remove(uid)
        self.bookings[uid] = Booking(entry, self.nominations.node_of(uid))
        self.nominations.end(uid)
        self._cluster.place(entry.pod, node_name)

    def withdraw(self, uid: str, now: float) -> bool:
        """Stop a booking from being written. False if it is too late for that."""
        if (booking := self.bookings.get(uid)) is None or uid in self._landed_at:
            return False
        if booking.withdrawn_at is None:
            booking.withdrawn_at = now
            self._note_change(booking)
        return now < booking.withdrawn_at + WITHDRAWAL_SECONDS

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
        self._release(pod.uid)
        if not booking.still_wanted:
            return None
        if booking.nominated_node and booking.withdrawn_at is None:
            self.nominations.nominate(booking.entry.pod, booking.nominated_node, (), ())
        return booking.entry

    def next_deadline(self) -> float:
        waits, daemons = self.claim_waits.next_review(), self.daemons.next_expiry()
        return min(self._next_verification(), waits, daemons)

    def _next_verification(self) -> float:
        return next(iter(self._landed_at.values()), math.inf) + VERIFY_LANDED_AFTER

    def take_unconfirmed(self, now: float) -> list[Pod]:
        """Pods that the mirror should have shown by now: it may have missed their whole life."""
        pods = []
        while self._next_verification() <= now:
            uid, _ = self._landed_at.popitem(last=False)
            self._landed_at[uid] = now
            pods.append(self.bookings[uid].entry.pod)
        return pods

    def _end_booking(self, uid: str) -> None:
        self.claim_waits.end(uid)
        if (booking := self.bookings.pop(uid, None)) is not None:
            self._note_change(booking)
        self._landed_at.pop(uid, None)

    def _note_change(self, booking: Booking) -> None:
        if booking.entry.pod.gang is not None:
            self._cluster.changes.topics.add(booking.entry.pod.gang)
