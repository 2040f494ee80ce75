"""Room that is held on a node for a pod that is not there yet."""

import enum
import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.counts import RowCounts
from lambdag.cluster.nodes.table import RowClock
from lambdag.cluster.nodes.tensors import MAX_AMOUNT, ResourceTensors
from lambdag.cluster.pods.by_node import RowSummary
from lambdag.kernels.jit import Ints
from lambdag.model.choices import NO_CHOICES, Choices
from lambdag.model.pods.inter_pod import AffinityTerm
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature
from lambdag.model.values.indexes import tally, unfile

_CACHED_PRIORITIES = 32
_CACHED_GROUPINGS = 8


class Purpose(enum.Enum):
    """Why room is reserved."""

    NOMINATION = enum.auto()  # We have preempted for the pod, or a Binding of its gang failed.
    FOREIGN_NOMINATION = enum.auto()  # Only the pod's status says so.
    DAEMON_SET = enum.auto()  # A new node is about to get such a pod.
    GANG = enum.auto()  # A gang has waited long, and collects the room that opens.
    POD = enum.auto()  # So has a lone pod, on one node.
    MOVE = enum.auto()  # A running plan has a waiting pod or a replacement for it.
    FOLLOWER = enum.auto()  # A gang's first members have nodes, and its other pods are to come.

    @property
    def is_ours(self) -> bool:
        """Whether lambdag itself will fill the room."""
        return self is not Purpose.FOREIGN_NOMINATION and self is not Purpose.DAEMON_SET


class Reservation(NamedTuple):
    """Room on one node, with volumes and devices. It is for a waiting pod, or a placeholder."""

    purpose: Purpose
    pod: Pod
    row: int
    choices: Choices = NO_CHOICES

    def holds_against(self, priority: int) -> bool:
        """Whether a pod of this priority must leave the room alone."""
        return self.purpose is Purpose.DAEMON_SET or not self.pod.is_preemptible_by(priority)

    def __str__(self) -> str:
        if self.purpose is Purpose.FOLLOWER:
            return f"the coming pods of gang {self.pod.gang}"
        kind = {Purpose.DAEMON_SET: "DaemonSet", Purpose.GANG: "gang"}.get(self.purpose, "pod")
        if self.purpose is Purpose.MOVE and self.pod.is_replacement:
            kind = "the replacement of pod"
        return f"{kind} {self.pod.key}"


class ReservedGroup(NamedTuple):
    """Reserved pods that the filters of one pod cannot tell apart, counted by node."""

    pod: Pod
    is_ours: bool
    rows: Ints
    counts: Ints


class _Groups:
    """The reservations, counted by node for each purpose and signature."""

    def __init__(self, signature: Signature, reservations: Iterable[Reservation]) -> None:
        self._signature = signature
        self.by_key: dict[Hashable, tuple[Reservation, RowCounts]] = {}
        for reservation in reservations:
            self.count(reservation, +1)

    def key_of(self, reservation: Reservation) -> Hashable:
        return reservation.purpose, self._signature(reservation.pod)

    def count(self, reservation: Reservation, sign: int) -> None:
        if (key := self.key_of(reservation)) not in self.by_key:
            self.by_key[key] = reservation, RowCounts()
        self.by_key[key][1].add(reservation.row, sign)
        if not self.by_key[key][1]:
            del self.by_key[key]


class Reservations:
    """All reservations. Their pods are in no other index. Change them through `Cluster`."""

    def __init__(self, tensors: ResourceTensors, footprint: Signature) -> None:
        self._tensors = tensors
        self._footprint = footprint
        self.clock = RowClock()
        self._usage = functools.lru_cache(_CACHED_PRIORITIES)(self._track_usage)
        self.by_uid: dict[str, Reservation] = {}
        self.by_row: dict[int, dict[str, Reservation]] = {}
        self._terms = Counter[AffinityTerm]()
        self._groups: dict[Signature, _Groups] = {}  # By what some pods' filters can see of them.
        # By uid, those that an open transaction has lifted, and will put back unless it commits.
        self.lifted: dict[str, Reservation] = {}
        # By its uid, a plan's reservation that an assumed pod has taken. Only the stand-in is left.
        self.filling: dict[str, Reservation] = {}

    def add(self, reservation: Reservation) -> None:
        self.refresh(reservation)
        self._count(reservation, +1)

    def refresh(self, reservation: Reservation) -> None:
        """Keep a newer version of a reservation with the same node and group."""
        self.by_uid[reservation.pod.uid] = reservation
        self.by_row.setdefault(reservation.row, {})[reservation.pod.uid] = reservation

    def remove(self, uid: str) -> None:
        reservation = self.by_uid.pop(uid)
        unfile(self.by_row, reservation.row, uid)
        self._count(reservation, -1)

    def end_lifted(self, uid: str) -> Reservation | None:
        if (reservation := self.lifted.pop(uid, None)) is not None:
            self.clock.touch(reservation.row)
        return reservation

    def end_filling(self, uid: str) -> Reservation | None:
        if (reservation := self.filling.pop(uid, None)) is not None:
            self.clock.touch(reservation.row)
        return reservation

    def group_of(self, reservation: Reservation) -> Hashable:
        return reservation.purpose, self._footprint(reservation.pod)

    def save_order(self) -> Callable[[], None]:
        """A function that restores today's order, which decides the one that a message names."""
        by_row = {row: on_row.copy() for row, on_row in self.by_row.items()}

        def restore() -> None:
            self.by_row = by_row

        return restore

    def on(self, row: int) -> Iterable[Reservation]:
        return self.by_row[row].values() if row in self.by_row else ()

    def is_for_long_wait(self, uid: str) -> bool:
        """Whether this lone pod has room reserved because it has waited long."""
        return uid in self.by_uid and self.by_uid[uid].purpose is Purpose.POD

    def against(self, pod: Pod, row: int) -> list[Reservation]:
        """The reservations on this node that the pod must leave alone."""
        return [r for r in self.on(row) if r.pod.uid != pod.uid and r.holds_against(pod.priority)]

    def groups_against(self, pod: Pod, seen: Signature) -> Iterator[ReservedGroup]:
        """The reserved pods whose room the pod must leave alone, grouped by `seen`."""
        groups = self._groups.pop(seen, None) or _Groups(seen, self.by_uid.values())
        self._groups[seen] = groups
        if len(self._groups) > _CACHED_GROUPINGS:
            del self._groups[next(iter(self._groups))]
        own = self.by_uid.get(pod.uid)
        own_counts = own and groups.by_key[groups.key_of(own)][1]
        for first, by_row in groups.by_key.values():
            if not first.holds_against(pod.priority):
                continue
            counts = by_row.counts
            if own is not None and by_row is own_counts:
                counts = counts - (by_row.rows == own.row)
            if by_row is not own_counts or counts.any():
                yield ReservedGroup(first.pod, first.purpose.is_ours, by_row.rows, counts)

    def anti_affinity_terms(self) -> set[AffinityTerm]:
        return set(self._terms)

    def usage(self, priority: int) -> Ints:
        """[resource, node]: the room that is reserved against this priority."""
        return self._usage(priority).current(self._tensors.used.shape)

    def added_to(self, used: Ints, priority: int) -> Ints:
        """`used`, with the room that is reserved against this priority."""
        if not self.by_uid:
            return used
        total: Ints = used + np.minimum(self.usage(priority), MAX_AMOUNT - used)
        return total

    def _count(self, reservation: Reservation, sign: int) -> None:
        for term in reservation.pod.inter_pod.anti_affinity:
            tally(self._terms, term, sign)
        for groups in self._groups.values():
            groups.count(reservation, sign)
        self.clock.touch(reservation.row)

    def _track_usage(self, priority: int) -> RowSummary:
        return RowSummary(
            self.clock,
            lambda row: self._tensors.total(
                each.pod.requests for each in self.on(row) if each.holds_against(priority)
            ),
        )
