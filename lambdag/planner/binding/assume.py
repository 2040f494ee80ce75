"""One record per pod uid: queued, assumed or bound. It settles the races between the watches.

Once a pod's `Bind` is out, only the informer and the outcome of that write can end its
assumption. News of pending pods may be late or incomplete, so it then frees no room.
A member of a gang whose trial is suspended is queued, though the cluster counts it on a node.
"""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lambdag.cluster.state import Cluster
from lambdag.cluster.transaction import Assignment
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.pod import Pod
from lambdag.planner.binding.leftovers import Leftovers
from lambdag.planner.binding.prebind import PreBind
from lambdag.planner.daemons import DaemonReservations
from lambdag.planner.evictions import MarkedEvictions
from lambdag.planner.preemption.nominator import Nominator
from lambdag.planner.queue.queue import Queue, QueuedPod

VERIFY_BOUND_AFTER = 30.0
# By then a withdrawn pod has been forgotten, unless the outcome of its write cannot be learned.
WITHDRAWAL_SECONDS = 10.0


@dataclass(slots=True)
class AssumedPod:
    """A pod that has its room on a node, though the informer has yet to show it bound."""

    queued: QueuedPod
    gang: GangId | None  # The gang that it was placed with.
    nominated_node: str  # The room that was made for the pod stays its own if the write fails.
    still_wanted: bool = True  # Whether to queue the pod again if the write fails.
    withdrawn_at: float | None = None
    error: str | None = None  # Why its wait has failed. The rest of its gang is told so too.


class AssumeCache:
    """Moves each pod between the queue, the assumed pods and the bound ones."""

    def __init__(
        self, cluster: Cluster, queue: Queue, nominator: Nominator, daemons: DaemonReservations
    ) -> None:
        self._cluster = cluster
        self.queue = queue
        self.nominator = nominator
        self.daemons = daemons
        self.evictions = MarkedEvictions(cluster)
        self.prebind = PreBind(cluster)
        self.leftovers = Leftovers(cluster, queue, nominator)
        self.assumed: dict[str, AssumedPod] = {}
        # When the API server last confirmed a Binding that the informer lacks; oldest first.
        self._confirmed_at: OrderedDict[str, float] = OrderedDict()

    def see_pending(self, pod: Pod, now: float) -> None:
        self.leftovers.note(pod)
        if not pod.needs_node:
            self.forget_pending(pod.uid)
        elif (assumed := self.assumed.get(pod.uid)) is not None:
            if pod.is_newer_than(assumed.queued.pod):
                assumed.queued.pod = self._cluster.resolve(pod)
        elif pod.uid not in self._cluster.placements or pod.uid in self.queue.entries:
            self.queue.offer(self._cluster.resolve(pod), now)

    def forget_pending(self, uid: str) -> None:
        self.queue.remove(uid)
        self._cluster.binding_failures.forget(uid)
        if self.nominator.is_ours(uid):
            self.nominator.end(uid)
        if uid in self.prebind:
            self.see_gone(uid)  # No Binding of ours is on its way.
        elif uid in self.assumed:
            self.assumed[uid].still_wanted = False
            self._note_change(self.assumed[uid])

    def list_pending(self, pods: Sequence[Pod], begun_at: float, now: float) -> None:
        listed = {pod.uid for pod in pods}
        waiting = [*self.queue.entries.values(), *(self.assumed[u].queued for u in self.prebind)]
        for queued in waiting:
            if queued.pod.uid not in listed and queued.seen_at < begun_at:
                self.forget_pending(queued.pod.uid)
        news = []
        for pod in pods:  # Nearly all are known, and the loop waits while they are looked at.
            if (known := self.queue.entries.get(pod.uid)) and known.pod.version == pod.version:
                known.seen_at = now
            else:
                news.append(pod)
        for pod in sorted(news, key=lambda pod: pod.created):
            self.see_pending(pod, now)

    def see_bound(self, pod: Pod) -> None:
        if pod.finished:
            self.see_gone(pod.uid)
            return
        self._end_attempts(pod.uid)
        self.daemons.note_pod(pod)
        self._cluster.set_pod(self.evictions.see(self._cluster.resolve(pod)), pod.node_name)

    def list_bound(self, pods: Sequence[Pod], begun_at: float) -> None:
        listed = {pod.uid for pod in pods}
        for uid in self._cluster.placements.keys() - listed - self.queue.entries.keys():
            if self._cluster.placements[uid].pod.is_follower:  # It is in a suspended trial.
                continue
            # A list says nothing about a write that may have succeeded after it began.
            if uid not in self.assumed or self._confirmed_at.get(uid, math.inf) < begun_at:
                self.see_gone(uid)
        for pod in pods:
            self.see_bound(pod)

    def see_unbound(self, pod: Pod) -> None:
        queued = self.queue.entries.get(pod.uid)
        if queued is None or not queued.attempts:
            self.nominator.see_status(self._cluster.resolve(pod))
        if pod.nominated_node:
            self.daemons.note_pod(pod)

    def list_unbound(self, pods: Sequence[Pod]) -> None:
        self.nominator.end_unlisted({pod.uid for pod in pods})
        for pod in pods:
            self.see_unbound(pod)

    def see_gone(self, uid: str) -> None:
        """Free the room of a pod that is gone, or has finished."""
        self.queue.remove(uid)  # If it is in a trial, it has never been on that node.
        if (placement := self._cluster.placements.get(uid)) and placement.pod.holds_devices:
            self._cluster.allocations.note_departure(*placement)
        self._delete(uid)

    def see_owners(self, now: float) -> None:
        """Move pods into or out of the gangs that their owners now give them."""
        cluster = self._cluster
        while outdated := cluster.owners.take_outdated():  # One pod can end the others' gang.
            for uid in outdated:
                cluster.succeeded.resolve_again(uid)
                if (queued := self.queue.entries.get(uid)) is not None:
                    self._update(queued, cluster.resolve, now)
                # An assumed pod is resolved once it is bound or forgotten.
                elif uid in cluster.placements and uid not in self.assumed:
                    self.see_bound(cluster.placements[uid].pod)

    def share_priorities(self, now: float) -> None:
        """Give the members of each gang whose priority has changed the new one."""
        cluster, resolve = self._cluster, self._cluster.priorities.resolve
        for uid in cluster.priorities.take_outdated():
            if (queued := self.queue.entries.get(uid)) is not None:
                self._update(queued, resolve, now)
            # A follower is placed only in a suspended trial, which must stay as it is.
            elif (placement := cluster.placements.get(uid)) and not placement.pod.is_follower:
                cluster.set_pod(resolve(placement.pod), cluster.table.names[placement.row])
                if (assumed := self.assumed.get(uid)) is not None:
                    assumed.queued.pod = resolve(assumed.queued.pod)

    def assume(self, queued: QueuedPod) -> AssumedPod:
        """Take over a pod that a committed transaction has placed."""
        pod, queued.releases_devices = queued.pod, False
        self.queue.remove(pod.uid)
        if nominated_node := self.nominator.node_of(pod.uid):
            self.nominator.end(pod.uid)
        assumed = self.assumed[pod.uid] = AssumedPod(queued, pod.gang, nominated_node)
        return assumed

    def withdraw(self, uid: str, now: float) -> bool:
        """Stop an assumed pod's Binding from being written. False if it is too late for that."""
        if (assumed := self.assumed.get(uid)) is None or uid in self._confirmed_at:
            return False
        if assumed.withdrawn_at is None:
            assumed.withdrawn_at = now
            self._note_change(assumed)
        return now < assumed.withdrawn_at + WITHDRAWAL_SECONDS

    def finish_binding(self, uid: str, node_name: str, now: float) -> None:
        """Note that the API server has the pod on this node."""
        if uid in self.assumed:
            self._cluster.set_pod(self._cluster.placements[uid].pod, node_name)
            self._confirmed_at[uid] = now
            self._confirmed_at.move_to_end(uid)

    def forget(self, pod: Pod, now: float) -> QueuedPod | None:
        """Free an assumed pod's room. Returns the entry to queue again, if it needs a node."""
        if (assumed := self.assumed.get(pod.uid)) is None:
            return None
        self.see_pending(pod, now)
        if (held := self._cluster.reservations.end_filling(pod.uid)) is not None:
            self._cluster.set_reservation(held)
        self._delete(pod.uid)
        if not assumed.still_wanted:
            return None
        assumed.queued.pod = pod = self._cluster.resolve(assumed.queued.pod)
        if assumed.nominated_node and assumed.withdrawn_at is None:
            self.nominator.nominate(Assignment(pod, self._cluster.row_for(assumed.nominated_node)))
        return assumed.queued

    def next_deadline(self) -> float:
        return min(self._next_verification(), self.prebind.next_deadline())

    def take_unconfirmed(self, now: float) -> list[Pod]:
        """Pods that the informer should have shown by now: it may have missed their whole life."""
        pods = []
        while self._next_verification() <= now:
            uid, _ = self._confirmed_at.popitem(last=False)
            self._confirmed_at[uid] = now
            pods.append(self.assumed[uid].queued.pod)
        return pods

    def _update(self, queued: QueuedPod, resolve: Callable[[Pod], Pod], now: float) -> None:
        """Resolve a waiting pod again, in the queue and in its nomination."""
        self.queue.update(queued, resolve(queued.pod), now)
        if (reservation := self._cluster.reservations.by_uid.get(queued.pod.uid)) is not None:
            self._cluster.set_reservation(reservation._replace(pod=resolve(reservation.pod)))

    def _next_verification(self) -> float:
        return next(iter(self._confirmed_at.values()), math.inf) + VERIFY_BOUND_AFTER

    def _delete(self, uid: str) -> None:
        self._end_attempts(uid)
        self.evictions.forget(uid)
        self._cluster.delete_pod(uid)

    def _end_attempts(self, uid: str) -> None:
        """Leave nothing of the pod in the queue, the nominations or the assumed pods."""
        self.queue.remove(uid)
        self.nominator.end(uid)
        self._cluster.binding_failures.forget(uid)
        if (assumed := self.assumed.pop(uid, None)) is not None:
            self.prebind.end(uid)
            self._cluster.reservations.end_filling(uid)
            self._confirmed_at.pop(uid, None)
            self._note_change(assumed)

    def _note_change(self, assumed: AssumedPod) -> None:
        if assumed.gang is not None:
            self._cluster.changes.keys.append(assumed.gang)
