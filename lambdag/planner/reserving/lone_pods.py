"""Starts, moves and ends the reservations of lone pods."""

import math
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.cluster.changes import Changed
from lambdag.cluster.pods.reservations import Purpose, Reservation
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.kernels.jit import Mask
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature
from lambdag.planner.preemption.preemption import Preemption
from lambdag.planner.queue.queue import RETRY_UNSCHEDULABLE_AFTER, Queue, QueuedPod, SubQueue
from lambdag.planner.reserving import status
from lambdag.planner.reserving.room import ComingRoom, has_one_node
from lambdag.planner.reserving.turns import Turns, Wait

_NODES_PER_RESERVATION = 10  # Of those that the pod could use. Reserved room is idle.
_MOST_RESERVATIONS = 64
_NODES_TO_TRY = 16
_SECONDS_A_REFUSAL_HOLDS = 1800
_MOST_DOUBLINGS = 6  # Of a reservation's term.
# Their pods come back to the node that they left, where the reservation had left room for them.
_RETURNING = ("DaemonSet", "StatefulSet")
_ALIKE = Signature(frozenset({"priority", "evictable"}))


@dataclass(eq=False)
class _PodWait(Wait):
    """A lone pod that has waited long, or soon will have, with the history of its reservations."""

    reserver: "PodReserver"
    queued: QueuedPod
    due_at: float = -math.inf  # It gets no turn before, however long it has waited.
    node_name: str = ""  # Of its reservation, or else of its last.
    term: float = 0  # How long that lasts while no room opens.
    fewest: float = math.inf  # The fewest pods that have been in its way during this turn.
    has_yielded: bool = False  # A gang has taken its room.
    expired_on: list[str] = field(default_factory=list)  # The nodes of its earlier turns.
    refused: set[str] = field(default_factory=set)  # Nodes that the next search begins after.

    def line_key(self) -> tuple[int, Hashable]:
        pod = self.queued.pod
        return pod.priority, (pod.requests, pod.constraints)

    def take_turn(self, now: float) -> bool:
        return self.reserver.offer(self, now)

    def expire(self, now: float) -> None:
        self.reserver.expire(self, now)


class PodReserver:
    """Gives a lone pod that has waited long the room that opens on one node.

    The reservation has the pod's own uid, as a nomination has, so the pod's filters, its search for
    victims and a plan of moves all count that room as its own.
    """

    def __init__(
        self, filters: Filters, queue: Queue, preemption: Preemption, turns: Turns
    ) -> None:
        self._filters = filters
        self._cluster = filters.cluster
        self._queue = queue
        self._preemption = preemption
        self._turns = turns
        self._waits: dict[str, _PodWait] = {}
        self.holders: dict[str, _PodWait] = {}
        self._outdated: dict[str, None] = {}  # Uids that have left the queue, or been edited.
        self._recorded: dict[str, None] = {}  # Uids whose status names a predecessor's reservation.
        self._lasting: set[str] = set()  # Running pods that have outlasted a reservation.
        self._returning: QueuedPod | None = None
        self._generations = [0, 0, 0]

    def see_statuses(self, pods: Iterable[Pod]) -> None:
        """Until a pod is attempted, its status speaks for its reservation."""
        for pod in pods:
            queued = pod.failure and self._queue.entries.get(pod.uid)
            if queued and not queued.attempts and status.reserved_node(pod):
                self._recorded[pod.uid] = None

    def hold_as_recorded(self, pod: Pod) -> None:
        """Reserve what the status of a pod that is not in the queue names, with no end."""
        if (row := self._recorded_row(pod, status.reserved_node(pod))) is not None:
            self._cluster.set_reservation(ComingRoom(self._filters, pod).reservation(row))

    def note_removal(self, uid: str) -> None:
        """The pod has left the queue. If it was only edited, it is about to come back."""
        self._recorded.pop(uid, None)
        if uid in self._waits:
            self._outdated[uid] = None

    def note_failure(self, queued: QueuedPod, pod_filters: PodFilters, now: float) -> str:
        """Follow a pod that fits nowhere. Returns what its message should say of a reservation."""
        uid, after = queued.pod.uid, self._cluster.config.gangs.reserve_after_seconds
        wait = self._waits.get(uid)
        if wait is not None and uid in self.holders:
            self._follow(wait, now, may_move=True)
        if uid in self.holders:
            return status.remark(self.holders[uid].node_name)
        if after is None or pod_filters.cause or self._preemption.is_nominee(uid):
            return ""
        due_at = max(wait.since + after, wait.due_at) if wait else queued.queued_at + after
        if due_at <= now + RETRY_UNSCHEDULABLE_AFTER:  # Otherwise it fails again in good time.
            wait = self._waits[uid] = wait or _PodWait(self, queued, since=queued.queued_at)
            self._turns.add(wait, due_at)
        return ""

    def gives_way(self, queued: QueuedPod, pod_filters: PodFilters) -> bool:
        """Lift a reservation for a moment, if it needlessly keeps a service's pod out."""
        if not (self.holders and queued.pod.is_long_running) or queued.pod.uid in self._waits:
            return False
        for held in pod_filters.blocking_reservations():
            wait = self.holders.get(held.pod.uid)
            if wait and held.purpose is Purpose.POD and self._may_pass(pod_filters, held):
                ends_at = wait.ends_at
                self._release(wait)
                wait.ends_at = ends_at  # Its term goes on once `_resume` has taken it up again.
                self._recorded[held.pod.uid], self._returning = None, queued
                return True
        return False

    def yielding_to(self, priority: int) -> list[Reservation]:
        """Those that a gang of this priority may take over. Each pod yields only once."""
        return [
            held
            for wait in self.holders.values()
            if (held := self._held(wait)) and held.pod.priority == priority and not wait.has_yielded
        ]

    def yield_nodes(self, yielding: Iterable[Reservation], rows: Container[int]) -> None:
        """End those of these reservations whose nodes a gang has taken over."""
        for wait in [self.holders[each.pod.uid] for each in yielding if each.row in rows]:
            wait.has_yielded = True
            self._release(wait)

    def lendable_to(self, priority: int, rows: Container[int]) -> list[Reservation]:
        """Those whose room a running gang with members on these nodes may use to be whole again.

        The gang would otherwise stall, and a pod on its nodes would wait for it to end.
        """
        held = filter(None, map(self._held, self.holders.values()))
        return [each for each in held if each.pod.priority == priority or each.row in rows]

    def take_back(self, lent: Iterable[Reservation]) -> None:
        """Reserve again what a trial has lifted. The next review checks it against the node."""
        cluster = self._cluster
        lifted = [each.pod.uid for each in lent if each.pod.uid not in cluster.reservations.by_uid]
        for wait in filter(None, map(self.holders.get, lifted)):
            row = cluster.table.rows.get(wait.node_name)
            if row is not None and self._may_reserve(wait.queued):
                cluster.set_reservation(self._room_for(wait).reservation(row))

    def reconfigure(self) -> None:
        """The next review checks every reservation against the new settings."""
        self._outdated |= dict.fromkeys(self._waits)

    def next_deadline(self) -> float:
        return -math.inf if self._outdated or self._recorded else math.inf

    def review(self, changed: Changed, now: float) -> None:
        """End the reservations that lead nowhere, and take up those that are on record."""
        if not (self._waits or self._recorded):
            self._lasting.clear()
            return
        self._see_outdated(now)
        self.follow_nodes(now, changed.opened_rows)
        if self._returning and self._returning.sub_queue is not SubQueue.ACTIVE:
            self._returning = None
            self._turns.make_way()
        if self._recorded and not self._returning:
            self._resume(now)

    def follow_nodes(self, now: float, opened_rows: Iterable[int] = ()) -> None:
        """Check the reservations whose nodes have changed, and wake the pods that have room."""
        if not self.holders:
            return
        cluster, rows = self._cluster, set(opened_rows)
        for at, clock in enumerate(
            (cluster.table.clock, cluster.placed.clock, cluster.reservations.clock)
        ):
            if clock.generation != self._generations[at]:
                rows.update(clock.changed_since(self._generations[at]).tolist())
                self._generations[at] = clock.generation
        for wait in list(self.holders.values()) if rows else ():
            if (held := self._held(wait)) is None or held.row in rows:
                self._follow(wait, now)
                self._wake_if_helped(wait)

    def offer(self, wait: _PodWait, now: float) -> bool:
        """Give the pod its turn. False if other reservations leave it none."""
        if self._returning:
            return False
        if not self._may_reserve(wait.queued):
            self._turns.remove(wait)
            return True
        pod, room = wait.queued.pod, self._room_for(wait)
        if not (nodes := room.large_enough()).any():
            for each in list(wait.line.waits if wait.line else ()):
                self._refuse(cast(_PodWait, each), now)
            return True
        rivals = self._rivals(nodes)
        unreserved = nodes & self._unreserved(pod)
        if not unreserved.any() or any(each.queued.pod.priority >= pod.priority for each in rivals):
            return False
        if (row := self._best_row(wait, room, unreserved)) is None:
            self._refuse(wait, now)
            return True
        for each in rivals:
            self._release(each)
        self._start(wait, room, row, now)
        return True

    def expire(self, wait: _PodWait, now: float) -> None:
        """It goes behind the others, and no pod counts on what was in its way any more."""
        room, held = self._room_for(wait), self._held(wait)
        if held is not None and room.will_open(held.row):
            self._lasting |= room.awaited
            wait.expired_on.append(wait.node_name)
        wait.since = now
        self._release(wait)

    def _held(self, wait: _PodWait) -> Reservation | None:
        """None if a nomination or a plan of moves has taken its place."""
        found = self._cluster.reservations.by_uid.get(wait.queued.pod.uid)
        return found if found and found.purpose is Purpose.POD else None

    def _may_pass(self, pod_filters: PodFilters, held: Reservation) -> bool:
        """Whether a service's pod leaves room for the waiting one, or has no other node."""
        pod = pod_filters.pod
        if len(self._cluster.reservations.against(pod, held.row)) > 1:
            return False  # Lifting this one might not let it in.
        if pod_filters.will_fit(held.row, lambda other: not other.is_long_running):
            return True
        is_returning = pod.controller is not None and pod.controller.kind in _RETURNING
        return is_returning and has_one_node(self._filters, pod)

    def _room_for(self, wait: _PodWait) -> ComingRoom:
        return ComingRoom(self._filters, wait.queued.pod, self._lasting)

    def _may_reserve(self, queued: QueuedPod) -> bool:
        pod, cluster = queued.pod, self._cluster
        own = cluster.reservations.by_uid.get(pod.uid)
        return (
            queued.sub_queue not in (None, SubQueue.GATED, SubQueue.STEERED)
            and pod.member is None
            and (own is None or own.purpose is Purpose.POD)
            and cluster.config.gangs.reserve_after_seconds is not None
            and not resource_claims.needs_kernels(cluster, pod)
        )

    def _see_outdated(self, now: float) -> None:
        outdated, self._outdated = self._outdated, {}
        for uid in outdated:
            self._turns.remove(wait := self._waits[uid])  # Its next failure brings it back.
            if uid in self.holders:
                self._follow(wait, now)
            if wait.queued.sub_queue is None:
                del self._waits[uid]

    def _resume(self, now: float) -> None:
        """Take up the reservations that a predecessor made, or that have given way."""
        recorded, self._recorded = self._recorded, {}
        after = self._cluster.config.gangs.reserve_after_seconds
        for uid in recorded:
            queued = self._queue.entries[uid]
            if after is None or uid in self.holders:
                continue
            wait = self._waits.setdefault(uid, _PodWait(self, queued, since=now - after))
            name = wait.node_name or status.reserved_node(queued.pod)
            row = self._recorded_row(queued.pod, name) if self._may_reserve(queued) else None
            if row is not None:
                self._start(wait, self._room_for(wait), row, now)

    def _recorded_row(self, pod: Pod, node_name: str) -> int | None:
        """None unless the pod may still have that node."""
        row = self._cluster.table.rows.get(node_name)
        if row is None or pod.member or self._cluster.config.gangs.reserve_after_seconds is None:
            return None
        is_good = self._unreserved(pod)[row] and ComingRoom(self._filters, pod).will_open(row)
        return row if is_good else None

    def _rivals(self, nodes: Mask) -> list[_PodWait]:
        """The reservations that must end before there may be another on one of these nodes."""
        rows = self._cluster.table.rows
        held = sorted(self.holders.values(), key=lambda each: -each.queued.pod.priority)
        near = [each for each in held if nodes[rows[each.node_name]]]
        most_near = max(int(np.count_nonzero(nodes)) // _NODES_PER_RESERVATION, 1)
        most = min(max(len(rows) // _NODES_PER_RESERVATION, 2), _MOST_RESERVATIONS)
        return near[most_near - 1 :][-1:] or held[most - 1 :][-1:]

    def _unreserved(self, pod: Pod) -> Mask:
        """The nodes on which no other pod or gang is waiting for room that this one must leave."""
        reservations = self._cluster.reservations
        mask = np.ones(len(self._cluster.table), np.bool_)
        for group in reservations.groups_against(pod, _ALIKE):
            mask[group.rows[group.counts > 0]] &= not group.is_ours
        return mask

    def _best_row(self, wait: _PodWait, room: ComingRoom, nodes: Mask) -> int | None:
        """Where the fewest pods must end. Nodes with a pod that has lasted so far go last."""
        cluster, names = self._cluster, self._cluster.table.names
        rows = np.flatnonzero(nodes & room.within_reach())
        rows = rows[~cluster.attributes.name.is_one_of(wait.refused, rows)]
        self._lasting &= cluster.placements.keys()
        has_lasting = np.isin(rows, [cluster.placements[uid].row for uid in self._lasting])
        self._turns.spend(len(self._lasting) // 256)
        best = rows[np.lexsort((room.pods_in_the_way(rows), has_lasting))][:_NODES_TO_TRY].tolist()
        for row in best:
            self._turns.spend(1)
            if room.will_open(row):
                wait.refused = set()
                return int(row)
        has_more = len(rows) > len(best)
        wait.refused = wait.refused.union(names[row] for row in best) if has_more else set()
        return None

    def _refuse(self, wait: _PodWait, now: float) -> None:
        after = self._cluster.config.gangs.reserve_after_seconds or math.inf
        self._turns.remove(wait)
        wait.due_at = now + min(after, _SECONDS_A_REFUSAL_HOLDS)
        if after <= RETRY_UNSCHEDULABLE_AFTER:  # It would not fail again in good time.
            self._turns.add(wait, wait.due_at)

    def _start(self, wait: _PodWait, room: ComingRoom, row: int, now: float) -> None:
        cluster, uid = self._cluster, wait.queued.pod.uid
        if wait.ends_at <= now:
            # Where the pods that outlasted an earlier turn have since ended, it was too short.
            rows = (cluster.table.rows.get(name) for name in wait.expired_on)
            too_short = sum(each is not None and room.will_open(each) for each in rows)
            doublings = min(too_short, _MOST_DOUBLINGS)
            wait.term = cluster.config.gangs.reserve_for_seconds * 2**doublings
            wait.ends_at, wait.fewest = now + wait.term, math.inf
        self._turns.start(wait)
        self.holders[uid] = wait
        self._hold(wait, room, row, now)
        self._queue.wake(uid, at_once=True)  # So that its message says so.

    def _hold(self, wait: _PodWait, room: ComingRoom, row: int, now: float) -> None:
        """Each time that fewer pods are in its way than ever before, its term starts again."""
        self._cluster.set_reservation(room.reservation(row))
        wait.node_name = self._cluster.table.names[row]
        if (count := math.ceil(room.pods_in_the_way(np.array([row]))[0])) < wait.fewest:
            wait.fewest, wait.ends_at = count, now + wait.term

    def _follow(self, wait: _PodWait, now: float, *, may_move: bool = False) -> None:
        """Keep a reservation if its node will still open, or move it to one that opens sooner."""
        held, pod = self._held(wait), wait.queued.pod
        if held is None or not self._may_reserve(wait.queued):
            return self._release(wait)
        room, row = self._room_for(wait), held.row
        is_outranked = any(
            each.purpose in (Purpose.GANG, Purpose.POD) and each.pod.priority > pod.priority
            for each in self._cluster.reservations.on(row)
        )
        if is_outranked or not room.will_open(row):
            return self._release(wait)
        if may_move:
            rows = np.flatnonzero(nodes := room.large_enough() & self._unreserved(pod))
            nodes[rows] = np.ceil(room.pods_in_the_way(rows)) < wait.fewest
            closer = self._best_row(wait, room, nodes) if nodes.any() else None
            row = row if closer is None else closer
        return self._hold(wait, room, row, now)

    def _wake_if_helped(self, wait: _PodWait) -> None:
        """The waiting list counts reserved room as taken, so the pod hears of its node here."""
        if (held := self._held(wait)) and wait.queued.sub_queue is SubQueue.UNSCHEDULABLE:
            pod_filters, search = self._filters.for_pod(held.pod), self._preemption.search
            if pod_filters.feasible().any() or search.is_possible(
                pod_filters, np.array([held.row])
            ):
                self._queue.wake(held.pod.uid, at_once=True)

    def _release(self, wait: _PodWait) -> None:
        uid = wait.queued.pod.uid
        del self.holders[uid]
        wait.ends_at = -math.inf
        if self._held(wait) is not None:
            self._cluster.end_reservation(uid)
        self._turns.end(wait)
        self._queue.wake(uid, at_once=True)  # For a true message, and to line up again.
