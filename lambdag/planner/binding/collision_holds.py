"""The stand-ins that show kube-scheduler an assumed pod's room before its Binding does."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lambdag.cluster.state import Cluster
from lambdag.model.pods.pod import KUBE_SCHEDULER, Pod
from lambdag.planner import holds
from lambdag.planner.binding.foreign_pods import Shape

ASK_AGAIN_SECONDS = 60.0

_MOST_AT_ONCE = 256  # A gang may have more, since none of its holds ends before all are made.


class StandIn(NamedTuple):
    """A stand-in that our watch has shown nominated. kube-scheduler's has the same order."""

    priority: int
    since: float


def heeds(shape: Shape, priority: int) -> bool:
    """Whether such a pod stays out of room that is held at this priority."""
    return shape.scheduler_name == KUBE_SCHEDULER and shape.priority <= priority


class CollisionHolds:
    """The holds that waiting pods have asked for, and the stand-ins that are in place."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.wanted: dict[str, holds.Hold] = {}  # By the pod's uid.
        self._lasting: set[str] = set()  # Those of them that wait for binding conditions.
        self.generation = 0  # It grows whenever `wanted` changes.
        self._refused_at = -math.inf
        self._in_place: dict[str, StandIn] = {}  # By digest.
        self._seen: dict[str, tuple[str, str]] = {}  # By its own uid: its digest and its node.

    def see_unbound(self, pod: Pod, now: float) -> None:
        if pod.is_stand_in and pod.nominated_node and pod.uid not in self._seen:
            digest = pod.name.rpartition("-")[2]
            self._seen[pod.uid] = digest, pod.nominated_node
            self._in_place[digest] = StandIn(pod.priority, now)

    def list_unbound(self, pods: Sequence[Pod], now: float) -> None:
        for uid in self._seen.keys() - {pod.uid for pod in pods}:
            self.see_gone(uid)
        for pod in pods:
            self.see_unbound(pod, now)

    def see_gone(self, uid: str) -> str | None:
        """If the pod was a stand-in, returns the name of its node."""
        if uid not in self._seen:
            return None
        digest, node_name = self._seen.pop(uid)
        self._in_place.pop(digest, None)
        return node_name

    def note_refused(self, now: float) -> None:
        self._refused_at = now

    def stand_in(self, digest: str) -> StandIn | None:
        return self._in_place.get(digest)

    def priority(self, now: float) -> int | None:
        """The priority of a new hold, if we can have one.

        From the Binding until the stand-in is gone, kube-scheduler counts the room twice. So a hold
        applies only to pods that can preempt nobody, or it could cause an eviction.
        """
        if now < self._refused_at + ASK_AGAIN_SECONDS:
            return None
        return self._cluster.placed.lowest_evictable_priority()

    def of_nominee(self, pod: Pod, row: int) -> str:
        """The digest of the hold from the pod's preemption or plan, if its stand-in is in place."""
        if not self._in_place:
            return ""
        beneficiary, assumed = holds.beneficiary_of(pod), self._cluster.placed.on(row)
        pods = [p for p in assumed if not p.node_name and holds.beneficiary_of(p) == beneficiary]
        if pod.uid in (filling := self._cluster.reservations.filling):
            pods = [filling[each.uid].pod for each in pods if each.uid in filling]
        digest = holds.sum_of(pods, self._cluster.table.names[row]).digest
        return digest if digest in self._in_place else ""

    def ask(self, pod: Pod, row: int, priority: int) -> str:
        """Returns the digest of the new hold. It is empty while there are too many."""
        if pod.gang is None and len(self.wanted) - len(self._lasting) >= _MOST_AT_ONCE:
            return ""
        return self._want(pod, row, priority)

    def keep_while_waiting(self, pod: Pod, row: int, now: float) -> None:
        """Hold the room of a pod whose devices may take minutes. A nomination does not."""
        node, priority = self._cluster.table.nodes[row], self.priority(now)
        if node is None or priority is None or self._cluster.config.pool_taint in node.taints:
            return
        if (pod.gang or len(self._lasting) < _MOST_AT_ONCE) and not self.of_nominee(pod, row):
            self._lasting.add(pod.uid)
            self._want(pod, row, priority)

    def _want(self, pod: Pod, row: int, priority: int) -> str:
        hold = holds.sum_of([pod], self._cluster.table.names[row])
        hold = hold._replace(beneficiary=pod.uid, priority=priority, is_brief=True)
        self.wanted[pod.uid] = hold
        self.generation += 1
        return hold.digest

    def end(self, uid: str) -> None:
        self._lasting.discard(uid)
        self.generation += self.wanted.pop(uid, None) is not None
