"""Reserves room for the pods that a scheduler has preempted for, and follows our own victims."""

from collections.abc import Iterable
from typing import NamedTuple

from lambdag.cluster.changes import Change
from lambdag.cluster.pods.reservations import Purpose, Reservation
from lambdag.cluster.state import Cluster
from lambdag.cluster.transaction import Assignment
from lambdag.model.choices import Choices
from lambdag.model.pods.pod import Pod


class _Nomination(NamedTuple):
    node_name: str
    leaving: frozenset[str] = frozenset()  # The uids that the pod waits to see gone.
    victims: frozenset[str] = frozenset()  # Those of them that we evict.


_NONE = _Nomination("")


class Nominator:
    """The nominations. A pod's status speaks for it until we attempt it; then our record does."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._ours: dict[str, _Nomination] = {}
        self.pending_victims = cluster.pending_victims

    def is_ours(self, uid: str) -> bool:
        return uid in self._ours

    def node_of(self, uid: str) -> str:
        """The node that we have nominated the pod for, or an empty string."""
        return self._ours.get(uid, _NONE).node_name

    def victims_of(self, uid: str) -> frozenset[str]:
        return self._ours.get(uid, _NONE).victims

    def see_status(self, pod: Pod) -> None:
        """Follow the nomination in the status of a pod that we have not attempted."""
        cluster = self._cluster
        if pod.nominated_node and pod.needs_node and pod.uid not in cluster.placements:
            row = cluster.row_for(pod.nominated_node)
            cluster.set_reservation(Reservation(Purpose.FOREIGN_NOMINATION, pod, row))
        else:
            self._end_foreign(pod.uid)

    def end_unlisted(self, listed: set[str]) -> None:
        for uid in sorted(self._cluster.reservations.by_uid.keys() - listed):
            self._end_foreign(uid)

    def adopt(self, pod: Pod) -> None:
        """Take over the nomination in the pod's status, such as one from before a restart."""
        cluster, row = self._cluster, self._cluster.table.rows.get(pod.nominated_node)
        if row is None or pod.uid in self._ours:  # An unknown node has no room to keep.
            self._end_foreign(pod.uid)
            return
        leaving = [p for p in cluster.placed.on(row) if p.preempted and p.priority < pod.priority]
        self.nominate(Assignment(pod, row), leaving=leaving)
        if cluster.needs_devices(pod):
            cluster.allocations.note_earlier_departures(pod.nominated_node, row, cluster.demand)

    def nominate(
        self, assignment: Assignment, victims: Iterable[Pod] = (), leaving: Iterable[Pod] = ()
    ) -> None:
        """Reserve the room that `victims`, and the pods that are already `leaving`, will free."""
        uid, evicted = assignment.pod.uid, frozenset(each.uid for each in victims)
        self._forget(uid)
        node_name = self._cluster.table.names[assignment.row]
        self._ours[uid] = _Nomination(node_name, evicted | {each.uid for each in leaving}, evicted)
        self.pending_victims.update(evicted)
        self._cluster.touch_pods(evicted)
        self.reserve(assignment)

    def reserve(self, assignment: Assignment) -> None:
        """Bring a nominee's reservation up to date."""
        self._cluster.set_reservation(Reservation(Purpose.NOMINATION, *assignment))

    def free_volumes(self, uid: str) -> None:
        """Let go of the volumes that were chosen for a nominee's node."""
        if (found := self._cluster.reservations.by_uid.get(uid)) and found.choices.volumes:
            self.reserve(Assignment(found.pod, found.row, Choices((), found.choices.devices)))

    def nominees_on(self, rows: Iterable[int]) -> list[Pod]:
        if not self._ours:
            return []
        reservations = (r for row in rows for r in self._cluster.reservations.on(row))
        return [r.pod for r in reservations if r.purpose is Purpose.NOMINATION]

    def remaining(self, uid: str) -> list[Pod]:
        """The pods that this one still waits to see gone."""
        placements, leaving = self._cluster.placements, self._ours.get(uid, _NONE).leaving
        return [placements[each].pod for each in leaving if each in placements]

    def awaits_room(self, uid: str) -> bool:
        """Whether some pods that it waits to see gone are still there, or their devices are."""
        placements, has_departed = self._cluster.placements, self._cluster.allocations.has_departed
        leaving = self._ours.get(uid, _NONE).leaving
        return any(each in placements or has_departed(each) for each in leaving)

    def spare(self, uid: str, victim_uids: frozenset[str]) -> tuple[frozenset[str], list[str]]:
        """Note that this pod has not evicted them. Returns who stays, and who counted on them."""
        # Another nominee may have taken some of them over.
        staying = victim_uids - (self.pending_victims - self.victims_of(uid))
        affected = [u for u, each in self._ours.items() if not each.leaving.isdisjoint(staying)]
        for each in affected:
            self._ours[each] = _Nomination(self._forget(each).node_name)
        self._cluster.changes.keys.append(Change.NOMINATIONS)
        return staying, affected

    def end(self, uid: str) -> None:
        """End the pod's nomination, ours or another's, if it has one."""
        self._forget(uid)
        self._cluster.end_reservation(uid)

    def _end_foreign(self, uid: str) -> None:
        found = self._cluster.reservations.by_uid.get(uid)
        if found is not None and found.purpose is Purpose.FOREIGN_NOMINATION:
            self._cluster.end_reservation(uid)

    def _forget(self, uid: str) -> _Nomination:
        nomination = self._ours.pop(uid, _NONE)
        self.pending_victims -= nomination.victims
        self._cluster.touch_pods(nomination.victims)
        return nomination
