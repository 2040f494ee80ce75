"""Holds room for pods that a scheduler has preempted for, and follows our own victims."""

from collections.abc import Iterable
from typing import NamedTuple

from lambdag.cluster import changes
from lambdag.cluster.state import Cluster
from lambdag.model.pods.pod import Pod
from lambdag.model.storage.storage import VolumeChoice


class _Nomination(NamedTuple):
    leaving: frozenset[str]  # The uids that the pod waits to see gone.
    victims: frozenset[str]  # Those of them that we evict.


class Nominator:
    """A pod's status speaks for it until we attempt the pod. From then on, our own record does."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._reported: set[str] = set()
        self._ours: dict[str, _Nomination] = {}
        self._volumes: dict[str, tuple[VolumeChoice, ...]] = {}
        self.pending_victims: set[str] = set()

    def node_of(self, uid: str) -> str:
        placement = self._cluster.reservations.by_uid.get(uid)
        return "" if placement is None else self._cluster.table.names[placement.row]

    def is_ours(self, uid: str) -> bool:
        return uid in self._ours

    def victims_of(self, uid: str) -> frozenset[str]:
        return self._ours[uid].victims if uid in self._ours else frozenset()

    def see_status(self, pod: Pod) -> None:
        if pod.nominated_node and pod.needs_node and pod.uid not in self._cluster.placements:
            self._reported.add(pod.uid)
            self._cluster.hold(pod, pod.nominated_node)
        elif pod.uid in self._reported:
            self.end(pod.uid)

    def end_unlisted(self, listed: set[str]) -> None:
        for uid in sorted(self._reported - listed):
            self.end(uid)

    def adopt(self, pod: Pod) -> None:
        """Take over the nomination in the pod's status, such as one from before a restart."""
        if pod.nominated_node and pod.uid not in self._ours:
            row = self._cluster.table.rows.get(pod.nominated_node, -1)
            residents = self._cluster.placed.on(row)
            leaving = [
                each for each in residents if each.preempted and each.priority < pod.priority
            ]
            self.nominate(pod, pod.nominated_node, victims=(), leaving=leaving)
            if pod.resource_claims and row >= 0:
                allocations, demand = self._cluster.allocations, self._cluster.demand
                allocations.note_absentees(pod.nominated_node, row, demand)
        elif pod.uid in self._reported:
            self.end(pod.uid)

    def nominate(
        self, pod: Pod, node_name: str, victims: Iterable[Pod], leaving: Iterable[Pod]
    ) -> None:
        self._forget(pod.uid)
        pending_victims = frozenset(each.uid for each in victims)
        self._ours[pod.uid] = _Nomination(
            pending_victims | {each.uid for each in leaving}, pending_victims
        )
        self.pending_victims.update(pending_victims)
        self._cluster.hold(pod, node_name, is_ours=True)

    def keep_volumes(self, uid: str, choices: tuple[VolumeChoice, ...]) -> None:
        """Promise a nominee these volumes, in place of any that it had."""
        if uid in self._volumes:
            self._cluster.storage.withdraw(uid, self._volumes.pop(uid))
        if choices:
            self._volumes[uid] = choices
            self._cluster.storage.promise(uid, choices)

    def outranked(self, pod: Pod, row: int) -> list[str]:
        """Our nominees on this node whose room the pod may take."""
        awaited = self._cluster.reservations.on(row)
        return [
            each.uid for each in awaited if self.is_ours(each.uid) and each.priority < pod.priority
        ]

    def remaining(self, uid: str) -> list[Pod]:
        """The pods that this one still waits to see gone."""
        placements = self._cluster.placements
        leaving = self._ours[uid].leaving if uid in self._ours else ()
        return [placements[each].pod for each in leaving if each in placements]

    def awaits_room(self, uid: str) -> bool:
        """Whether some of those are still there, or their devices are."""
        placements, has_departed = self._cluster.placements, self._cluster.allocations.has_departed
        leaving = self._ours[uid].leaving if uid in self._ours else ()
        return any(each in placements or has_departed(each) for each in leaving)

    def spare(self, uid: str, victim_uids: frozenset[str]) -> tuple[frozenset[str], list[str]]:
        """This pod has not evicted them. Returns those that stay, and who counted on them."""
        # Another nominee may have taken some of them over.
        staying = victim_uids - (self.pending_victims - self.victims_of(uid))
        affected = [u for u, each in self._ours.items() if not each.leaving.isdisjoint(staying)]
        for each in affected:
            self._forget(each)
            self._ours[each] = _Nomination(frozenset(), frozenset())
        self._cluster.changes.change_keys.add(changes.NOMINEES)
        return staying, affected

    def ours_on(self, rows: Iterable[int]) -> list[str]:
        if not self._ours:
            return []
        awaited = (pod for row in rows for pod in self._cluster.reservations.on(row))
        return [pod.uid for pod in awaited if self.is_ours(pod.uid)]

    def end(self, uid: str) -> None:
        self.keep_volumes(uid, ())
        self._cluster.allocations.hold(uid, ())
        self._forget(uid)
        self._cluster.end_hold(uid)

    def _forget(self, uid: str) -> None:
        self._reported.discard(uid)
        if (nomination := self._ours.pop(uid, None)) is not None:
            self.pending_victims -= nomination.victims
