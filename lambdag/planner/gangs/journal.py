"""Trial changes to the real state, so that every rule sees them, and the way back."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from lambdag.cluster.state import Cluster
from lambdag.model.choices import Choices
from lambdag.model.pods.pod import Pod


class TrialSeat(NamedTuple):
    pod: Pod
    row: int
    choices: Choices


class Journal:
    """It must be closed, within the same event. That undoes everything, and wakes no pod."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._earlier_changes = cluster.changes.take()
        self._undoings: list[Callable[[], object]] = []
        self.seats: dict[str, TrialSeat] = {}
        self.removed: dict[str, Pod] = {}

    def seat(self, seat: TrialSeat) -> None:
        uid, cluster = seat.pod.uid, self._cluster
        cluster.place(seat.pod, cluster.table.names[seat.row])
        cluster.promise(uid, seat.choices)
        self.seats[uid] = seat
        self._undoings.append(partial(self._unseat, uid))

    def remove(self, pods: list[Pod]) -> None:
        """With the devices that they free, and those that are about to be freed in any case."""
        cluster = self._cluster
        for pod in pods:
            node_name = cluster.table.names[cluster.placements[pod.uid].row]
            cluster.release(pod.uid)
            self.removed[pod.uid] = pod
            self._undoings += [
                partial(cluster.place, pod, node_name),
                partial(self.removed.pop, pod.uid),
            ]
        allocations = cluster.allocations
        keys = {use.key for pod in pods for use in pod.resource_claims} | allocations.draining()
        for key, _ in list(allocations.freed_by(self.removed, sorted(keys))):
            allocations.suspend(key, True)
            self._undoings.append(partial(allocations.suspend, key, False))

    def lift_holds(self, uids: Iterable[str]) -> None:
        cluster = self._cluster
        for uid in uids:
            if (held := cluster.reservations.by_uid.get(uid)) is not None:
                node_name, is_ours = cluster.table.names[held.row], uid in cluster.reservations.ours
                cluster.end_hold(uid)
                self._undoings.append(partial(cluster.hold, held.pod, node_name, is_ours=is_ours))

    def mark(self) -> int:
        return len(self._undoings)

    def undo_to(self, mark: int) -> None:
        while len(self._undoings) > mark:
            self._undoings.pop()()

    def keep_seats(self) -> list[TrialSeat]:
        """Leave the seated pods on their nodes. The caller must book them."""
        seats, self.seats = list(self.seats.values()), {}
        for seat in seats:
            self._cluster.withdraw(seat.pod.uid, seat.choices)
        self._earlier_changes[1].update(self._cluster.changes.change_keys)
        return seats

    def close(self) -> None:
        self.undo_to(0)
        self._cluster.changes.opened_rows, self._cluster.changes.change_keys = self._earlier_changes

    def _unseat(self, uid: str) -> None:
        if (seat := self.seats.pop(uid, None)) is not None:
            self._cluster.withdraw(uid, seat.choices)
            self._cluster.release(uid)
