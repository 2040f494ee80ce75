"""Trial changes to the cluster's state, and the way back.

A trial changes the real state, so every filter and scorer sees it and nothing is copied. Each
change logs its inverse. Nothing else in the planner undoes a trial.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from lambdag.cluster.pods.by_node import Placement
from lambdag.cluster.pods.reservations import Reservation
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.choices import NO_CHOICES, Choices
from lambdag.model.dra.claims import ResourceClaim
from lambdag.model.pods.pod import Pod

_WORK_PER_UNDO = 3  # In the planner's units.


class Assignment(NamedTuple):
    """A node for a pod, with the volumes and devices that its claims get there."""

    pod: Pod
    row: int
    choices: Choices = NO_CHOICES


class Checkpoint(NamedTuple):
    """A point to roll back to: the lengths of the undo log and of the log of changes."""

    steps: int
    opened_rows: int
    keys: int


class Transaction:
    """Changes that are kept or undone together.

    Leaving its `with` block rolls back whatever was not committed. A rollback restores every
    index, with the order of the pods on a node and in a gang, and wakes no waiting pod.

    It ends within one event, unless it only places pods and lifts reservations: see `suspend`.
    """

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.assignments: dict[str, Assignment] = {}  # Of the pods that it has placed, by uid.
        self.removed: dict[str, Placement] = {}
        self._undo: list[tuple[Any, ...]] = []  # Each step is a function and its arguments.
        self._on_commit: list[Callable[[], object]] = []
        self._saved: set[Hashable] = set()
        self._suspensions = 0
        self.start = self.checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._undo:
            self.rollback(self.start)

    def place(self, assignment: Assignment) -> None:
        """Put a pod that has no node on one, and assume its volumes and devices."""
        self._place(assignment)
        self._undo.append((self._unplace, assignment.pod.uid))

    def remove(self, pods: Sequence[Pod]) -> None:
        """Take pods that were there before off their nodes, as an eviction would.

        Their devices become free, as do those that departed pods are about to give back.
        """
        cluster, allocations = self.cluster, self.cluster.allocations
        for pod in pods:
            self._save_order(pod.uid)
            placement = self.removed[pod.uid] = cluster.remove_pod(pod.uid)
            self._undo += (cluster.add_pod, *placement), (self.removed.pop, pod.uid)
            self._when_committed(allocations.note_departure, *placement)
            self._when_committed(partial(cluster.expected_gangs.remove, waits=False), pod)
            self._when_committed(cluster.vacate_if_unused, placement.row)
        keys = {key for pod in pods for key in pod.claim_keys} | allocations.draining()
        for key, _ in list(allocations.freed_by(self.removed, sorted(keys))):
            allocations.suspend(key, True)
            self._undo.append((allocations.suspend, key, False))
            self._when_committed(allocations.suspend, key, False)

    def move(self, uid: str, row: int) -> None:
        """Put a placed pod on another node. One with claims needs `remove` and `place` instead."""
        cluster, former_row = self.cluster, self.cluster.placements[uid].row
        self._save_order(uid)
        cluster.move_pod(uid, row)
        self._undo.append((cluster.move_pod, uid, former_row))
        if (assignment := self.assignments.get(uid)) is not None:
            self.assignments[uid] = Assignment(assignment.pod, row, assignment.choices)
            self._undo.append((self.assignments.__setitem__, uid, assignment))
        else:  # Only now has a waiting pod gained room.
            cluster.changes.opened_rows.append(former_row)
            self._when_committed(cluster.vacate_if_unused, former_row)

    def take_back(self, uid: str) -> None:
        """Take a pod that it has placed off its node, with its claims, to place it elsewhere."""
        assignment = self.assignments[uid]
        self._unplace(uid)
        self._undo.append((self._place, assignment))

    def add_claim(self, claim: ResourceClaim) -> None:
        """Make up the claim that a pod's replacement would get. It must not be committed."""
        put = partial(self.cluster.objects.put, catalog.RESOURCE_CLAIMS, claim.key)
        put(claim)
        self._undo.append((put, None))

    def reserve(self, reservation: Reservation) -> None:
        """Reserve room, in place of any that its pod had."""
        self.unreserve([reservation.pod.uid])
        self._save_reservation_order()
        self.cluster.set_reservation(reservation)
        self._undo.append((self.cluster.remove_reservation, reservation.pod.uid))

    def unreserve(self, uids: Iterable[str]) -> None:
        """Lift the reservations of these pods, where they have one."""
        cluster = self.cluster
        for uid in filter(cluster.reservations.by_uid.__contains__, uids):
            self._save_reservation_order()
            reservation = cluster.remove_reservation(uid)
            if cluster.reservations.lifted.setdefault(uid, reservation) is reservation:
                self._undo.append((self._put_back, uid))
                self._when_committed(self._end_lifted, uid)
            else:  # One that this transaction has made.
                self._undo.append((cluster.set_reservation, reservation))
                self._when_committed(cluster.vacate_if_unused, reservation.row)

    def suspend(self) -> None:
        """Let events change the cluster, which must meanwhile have another log of changes."""
        assert not self.removed
        self._suspensions += 1
        self._saved.clear()

    def undo_for(self, uid: str) -> None:
        """Take one pod out of the transaction, with its reservation as it was before."""
        self._unplace(uid)
        self._put_back(uid)

    def commit_for(self, uid: str) -> None:
        """Keep one placed pod, whatever becomes of the rest."""
        self.cluster.expected_gangs.add(self.assignments.pop(uid).pod, waits=False)
        if self.cluster.placements[uid].pod.holds_devices:
            self.cluster.allocations.note_arrival(uid)
        self._end_lifted(uid)

    def checkpoint(self) -> Checkpoint:
        self._saved.clear()
        changes = self.cluster.changes
        return Checkpoint(len(self._undo), len(changes.opened_rows), len(changes.keys))

    def rollback(self, checkpoint: Checkpoint) -> None:
        """Undo everything since the checkpoint, which can then be used again."""
        while len(self._undo) > checkpoint.steps:
            undo, *arguments = self._undo.pop()
            undo(*arguments)
        self._saved.clear()
        changes = self.cluster.changes
        del changes.opened_rows[checkpoint.opened_rows :], changes.keys[checkpoint.keys :]

    def rollback_in_steps(self, checkpoint: Checkpoint) -> Iterator[int]:
        """Like `rollback`, but yields the work done."""
        while len(self._undo) > checkpoint.steps:
            undo, *arguments = self._undo.pop()
            undo(*arguments)
            yield _WORK_PER_UNDO
        self.rollback(checkpoint)

    def commit(self) -> list[Assignment]:
        """Keep the changes, and end the transaction. The caller must see to the Bindings."""
        self._undo.clear()
        for finish in self._on_commit:
            finish()
        for uid, assignment in self.assignments.items():
            self.cluster.expected_gangs.add(assignment.pod, waits=False)
            if assignment.pod.resource_claims or assignment.choices.devices:
                self.cluster.allocations.note_arrival(uid)
        return list(self.assignments.values())

    def _place(self, assignment: Assignment) -> None:
        pod, row, choices = assignment
        assert pod.uid not in self.cluster.placements  # Undoing that would take the real one away.
        if pod.extended_requests:  # From now on it is tied to its claim, as if it were bound.
            key = next((each.claim.key for each in choices.devices if each.claim.is_extended), "")
            pod = pod if key == pod.extended_claim else replace(pod, extended_claim=key)
        self.cluster.add_pod(pod, row)
        if choices is not NO_CHOICES:
            self.cluster.storage.assume(pod.uid, choices.volumes)
            self.cluster.allocations.assume(pod.uid, choices.devices)
        self.assignments[pod.uid] = assignment

    def _unplace(self, uid: str) -> None:
        if uid not in self.assignments:
            return
        _, row, (volumes, devices) = self.assignments.pop(uid)
        self.cluster.storage.forget(uid, volumes)
        self.cluster.allocations.forget(uid, [each.claim.key for each in devices])
        self.cluster.remove_pod(uid)
        if self._suspensions:  # Its node may have gone meanwhile.
            self.cluster.vacate_if_unused(row)

    def _put_back(self, uid: str) -> None:
        if (reservation := self.cluster.reservations.end_lifted(uid)) is not None:
            self.cluster.set_reservation(reservation)

    def _end_lifted(self, uid: str) -> None:
        if (reservation := self.cluster.reservations.end_lifted(uid)) is not None:
            self.cluster.vacate_if_unused(reservation.row)

    def _when_committed(self, finish: Callable[..., object], *arguments: object) -> None:
        """Put off a step that could not be undone."""
        self._on_commit.append(partial(finish, *arguments))
        self._undo.append((self._on_commit.pop,))

    def _save_order(self, uid: str) -> None:
        """Order breaks ties among victims, and decides where a gang counts as a job."""
        pod, row = self.cluster.placements[uid]
        by_row, gangs = self.cluster.placed.by_row, self.cluster.gangs
        if self._is_unsaved(row):
            self._undo.append((by_row.__setitem__, row, by_row[row].copy()))
        if pod.member is not None and self._is_unsaved(gang := pod.member.gang):
            self._undo.append((gangs.reorder, gang, gangs[gang].placed_uids.copy()))

    def _save_reservation_order(self) -> None:
        if self._is_unsaved(Reservation):
            restore = self.cluster.reservations.save_order()
            self._undo.append((self._unless_suspended_since, self._suspensions, restore))

    def _unless_suspended_since(self, suspensions: int, restore: Callable[[], None]) -> None:
        if suspensions == self._suspensions:  # Otherwise it would undo what events have done.
            restore()

    def _is_unsaved(self, order: Hashable) -> bool:
        """Whether this order has yet to be saved. Once after each checkpoint is enough."""
        is_new = order not in self._saved
        self._saved.add(order)
        return is_new
