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
from lambdag.planner.binding.prebind import PreBind
from lambdag.planner.daemons import DaemonReservations
from lambdag.planner.preemption.nominator import Nominator
from lambdag.planner.queue.queue import Queue, QueuedPod

VERIFY_BOUND_AFTER = 30.0
# By then a withdrawn booking has ended, unless the outcome of its write cannot be learned.
WITHDRAWAL_SECONDS = 10.0


@dataclass(slots=True)
class AssumedPod:
    queued: QueuedPod
    nominated_node: str  # The room that was made for the pod stays its own if the write fails.
    still_wanted: bool = True  # Whether to queue the pod again if the write is abandoned.
    withdrawn_at: float | None = None


class AssumeCache:
    def __init__(self, cluster: Cluster, queue: Queue) -> None:
        self._cluster = cluster
        self.queue = queue
        self.nominator = Nominator(cluster)
        self.daemons = DaemonReservations(cluster)
        self.prebind = PreBind(cluster)
        self.assumed: dict[str, AssumedPod] = {}
        # When the API server last confirmed a bind that the mirror has yet to show; oldest first.
        self._landed_at: OrderedDict[str, float] = OrderedDict()

    def see_pending(self, pod: Pod, now: float) -> None:
        if not pod.needs_node:
            self.forget_pending(pod.uid)
        elif (assumed_pod := self.assumed.get(pod.uid)) is not None:
            if pod.is_newer_than(assumed_pod.queued.pod):
                assumed_pod.queued.pod = pod
        elif pod.uid not in self._cluster.placements:
            self.queue.offer(pod, now)

    def forget_pending(self, uid: str) -> None:
        self.queue.remove(uid)
        if self.nominator.is_ours(uid):
            self.nominator.end(uid)
        if uid in self.prebind:
            self._release(uid)  # No binding of ours is on its way.
        elif uid in self.assumed:
            self.assumed[uid].still_wanted = False
            self._note_change(self.assumed[uid])

    def list_pending(self, pods: Sequence[Pod], begun_at: float, now: float) -> None:
        listed = {pod.uid for pod in pods}
        waiting = [
            *self.queue.entries.values(),
            *(self.assumed[u].queued for u in self.prebind),
        ]
        for queued in waiting:
            if queued.pod.uid not in listed and queued.seen_at < begun_at:
                self.forget_pending(queued.pod.uid)
        for pod in sorted(pods, key=lambda pod: pod.created):
            self.see_pending(pod, now)

    def see_bound(self, pod: Pod) -> None:
        if pod.finished:
            self.drop(pod.uid)
            return
        self.queue.remove(pod.uid)
        self.nominator.end(pod.uid)
        self.daemons.note_pod(pod)
        self._end_booking(pod.uid)
        self._cluster.place(pod, pod.node_name)

    def list_bound(self, pods: Sequence[Pod], begun_at: float) -> None:
        listed = {pod.uid for pod in pods}
        for uid in self._cluster.placements.keys() - listed:
            # A list says nothing about a write that may have landed after it began.
            if uid not in self.assumed or self._landed_at.get(uid, math.inf) < begun_at:
                self.drop(uid)
        for pod in pods:
            self.see_bound(pod)

    def see_unbound(self, pod: Pod) -> None:
        queued = self.queue.entries.get(pod.uid)
        if queued is None or not queued.attempts:
            self.nominator.see_status(pod)
        if pod.nominated_node:
            self.daemons.note_pod(pod)

    def list_unbound(self, pods: Sequence[Pod]) -> None:
        self.nominator.end_unlisted({pod.uid for pod in pods})
        for pod in pods:
            self.see_unbound(pod)

    def drop(self, uid: str) -> None:
        """The pod is gone, or has finished."""
        if (placement := self._cluster.placements.get(uid)) and placement.pod.resource_claims:
            self._cluster.allocations.note_departure(*placement)
        self._release(uid)

    def _release(self, uid: str) -> None:
        self.queue.remove(uid)
        self.nominator.end(uid)
        self._end_booking(uid)
        self._cluster.release(uid)

    def book(self, queued: QueuedPod, node_name: str) -> None:
        uid = queued.pod.uid
        self.queue.remove(uid)
        self.assumed[uid] = AssumedPod(queued, self.nominator.node_of(uid))
        self.nominator.end(uid)
        self._cluster.place(queued.pod, node_name)

    def withdraw(self, uid: str, now: float) -> bool:
        """Stop a booking from being written. False if it is too late for that."""
        if (assumed_pod := self.assumed.get(uid)) is None or uid in self._landed_at:
            return False
        if assumed_pod.withdrawn_at is None:
            assumed_pod.withdrawn_at = now
            self._note_change(assumed_pod)
        return now < assumed_pod.withdrawn_at + WITHDRAWAL_SECONDS

    def land(self, uid: str, node_name: str, now: float) -> None:
        if uid in self.assumed:
            self._cluster.place(self._cluster.placements[uid].pod, node_name)
            self._landed_at[uid] = now
            self._landed_at.move_to_end(uid)

    def abandon(self, pod: Pod, now: float) -> QueuedPod | None:
        """Release the booking. Returns the entry to queue again, if the pod still needs a node."""
        if (assumed_pod := self.assumed.get(pod.uid)) is None:
            return None
        self.see_pending(pod, now)
        self._release(pod.uid)
        if not assumed_pod.still_wanted:
            return None
        if assumed_pod.nominated_node and assumed_pod.withdrawn_at is None:
            self.nominator.nominate(assumed_pod.queued.pod, assumed_pod.nominated_node, (), ())
        return assumed_pod.queued

    def next_deadline(self) -> float:
        waits, daemons = self.prebind.next_review(), self.daemons.next_expiry()
        return min(self._next_verification(), waits, daemons)

    def _next_verification(self) -> float:
        return next(iter(self._landed_at.values()), math.inf) + VERIFY_BOUND_AFTER

    def take_unconfirmed(self, now: float) -> list[Pod]:
        """Pods that the mirror should have shown by now: it may have missed their whole life."""
        pods = []
        while self._next_verification() <= now:
            uid, _ = self._landed_at.popitem(last=False)
            self._landed_at[uid] = now
            pods.append(self.assumed[uid].queued.pod)
        return pods

    def _end_booking(self, uid: str) -> None:
        self.prebind.end(uid)
        if (assumed_pod := self.assumed.pop(uid, None)) is not None:
            self._note_change(assumed_pod)
        self._landed_at.pop(uid, None)

    def _note_change(self, assumed_pod: AssumedPod) -> None:
        if assumed_pod.queued.pod.gang is not None:
            self._cluster.changes.change_keys.add(assumed_pod.queued.pod.gang)
