"""Pods of one priority that are booked but not yet announced, and so can still be moved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels.batch import annealing, clearing
from lambdag.kernels.batch.arrays import AS_GOOD, BatchArrays, MoveRanks, promote
from lambdag.kernels.jit import Ints, Mask
from lambdag.kernels.scores.objective import Objective
from lambdag.model.pods import exclusive
from lambdag.model.pods.pod import Pod
from lambdag.model.values import quantity
from lambdag.model.values.quantity import DEVICES
from lambdag.planner import actions
from lambdag.planner.placement import constraints
from lambdag.planner.queue.queue import QueuedPod
from lambdag.scoring.pipeline import ScoringPipeline
from lambdag.scoring.profiles import Profiles


@dataclass(slots=True)
class Seat:
    queued: QueuedPod
    row: int
    first_row: int  # Before any move.
    writes: list[actions.Action]  # To its claims, before it can be bound.
    pipeline: ScoringPipeline
    move_ranks: MoveRanks | None  # None if the pod stays where it is.
    has_ties: bool = True  # False if it is known to have no term or spread of its own.


class BatchPlan:
    def __init__(self, cluster: Cluster, profiles: Profiles) -> None:
        self._cluster = cluster
        self._profiles = profiles
        self.seats: list[Seat] = []
        self.can_change = False
        self.reopenable = np.zeros(len(cluster.table), np.bool_)  # Where moves can open room.
        self.closed: Mask | None = None  # Nodes that no pod may move to.

    def add(self, seat: Seat) -> None:
        self.seats.append(seat)
        if seat.move_ranks is not None:
            self.can_change = self.reopenable[seat.row] = True

    def improve(self) -> bool:
        """Move pods among the nodes that their rules and higher tiers allow. True if any moved."""
        if not self.can_change or len(self.seats) < 2:
            return False
        batch = self._arrays()
        for part, objective, _, budget in self._by_profile(batch):
            annealing.anneal(part, objective, budget)
        has_better = (batch.move_ranks.max(axis=1) > AS_GOOD)[batch.lines[batch.movable]]
        promote(batch._replace(movable=batch.movable[has_better]))
        return self._adopt(batch)

    def clear_room(self, waiting: Sequence[PodFilters]) -> bool:
        """Move pods out of the way of these, which fit nowhere. True if any moved."""
        tensors = self._cluster.tensors
        needs = np.zeros((len(waiting), len(tensors.used)), np.int64)
        for index, pod_filters in enumerate(waiting):
            columns, amounts = tensors.request(pod_filters.pod.requests)
            needs[index, columns] = amounts
        batch, allowed = self._arrays(), np.array([each.feasible_after_moves() for each in waiting])
        for part, objective, pipeline, budget in self._by_profile(batch):
            clearing.clear_room(part, objective, needs, allowed, pipeline.points_per_pod, budget)
        return self._adopt(batch)

    def _by_profile(
        self, batch: BatchArrays
    ) -> Iterator[tuple[BatchArrays, Objective, ScoringPipeline, int]]:
        """The board with only one profile's pods movable, what they move for, and their budget."""
        packing = self._profiles.packing()
        for pipeline in dict.fromkeys(seat.pipeline for seat in self.seats):
            movable = [
                index for index in batch.movable.tolist() if self.seats[index].pipeline is pipeline
            ]
            if movable and (objective := packing.objective(pipeline.packing_tiers)):
                part = batch._replace(movable=np.array(movable))
                yield part, objective, pipeline, pipeline.moves_per_pod * len(movable)

    def _adopt(self, batch: BatchArrays) -> bool:
        has_moved = False
        for seat, row in zip(self.seats, batch.rows.tolist(), strict=True):
            if row != seat.row:
                seat.row, has_moved = row, True
                self.reopenable[row] = True
                self._cluster.move(seat.queued.pod.uid, row)
        return has_moved

    def _arrays(self) -> BatchArrays:
        cluster, tensors = self._cluster, self._cluster.tensors
        rows = np.array([seat.row for seat in self.seats])
        move_ranks = self._standings()
        conflicts = self._apply_ties(rows, move_ranks)
        distinct = {id(each): each for each in move_ranks}  # Pods that are alike share theirs.
        line_of = {key: line for line, key in enumerate(distinct)}
        binding = np.ones(len(tensors.used), np.bool_)
        binding[[c for name, c in tensors.columns.items() if quantity.is_declared(name)]] = False
        taken = cluster.reservations.added_to(tensors.used, self.seats[0].queued.pod.priority)
        return BatchArrays(
            tensors.allocatable,
            tensors.used.copy(),
            tensors.allocatable - taken,
            self._loads(),
            binding,
            rows,
            np.flatnonzero([seat.move_ranks is not None for seat in self.seats]),
            np.array(list(distinct.values())),
            np.array([line_of[id(each)] for each in move_ranks]),
            conflicts,
            has_conflicts=np.any(conflicts, axis=1),
        )

    def _standings(self) -> list[MoveRanks]:
        closed, nowhere = self._closed(), np.zeros(len(self._cluster.table), np.int16)

        def open_to(seat: Seat) -> MoveRanks:
            if seat.move_ranks is None or closed is None:
                return nowhere if seat.move_ranks is None else seat.move_ranks
            move_ranks = seat.move_ranks * ~closed
            move_ranks[seat.row] = seat.move_ranks[seat.row]
            return move_ranks

        return list(map(open_to, self.seats))

    def _closed(self) -> Mask | None:
        """Moves do not see what devices they strand, so no pod moves in beside free ones."""
        if not self._profiles.expects_claims():
            return self.closed
        tensors, size = self._cluster.tensors, len(self._cluster.table)
        column = tensors.columns[DEVICES]
        has_free: Mask = tensors.used[column, :size] < tensors.allocatable[column, :size]
        return has_free if self.closed is None else has_free | self.closed

    def _apply_ties(self, rows: Ints, move_ranks: list[MoveRanks]) -> Mask:
        pods = [seat.queued.pod for seat in self.seats]
        own_ties = [
            list(constraints.constraints_of(pod, seat.pipeline.replica_spreads(self._cluster, pod)))
            if seat.has_ties
            else []
            for pod, seat in zip(pods, self.seats, strict=True)
        ]
        return constraints.restrict(self._cluster, pods, own_ties, rows, move_ranks)

    def _loads(self) -> Ints:
        columns = self._cluster.tensors.columns
        loads = np.zeros((len(self.seats), len(self._cluster.tensors.used)), np.int64)
        for index, seat in enumerate(self.seats):
            for name, amount in self._cluster.demand.load(seat.queued.pod):
                if name in columns:  # No node may have a declared dimension.
                    loads[index, columns[name]] = amount
        return loads


def is_immovable(pod: Pod) -> bool:
    """Attachments and devices depend on a node's other pods in ways that moves do not follow."""
    has_disks = pod.inline_attachables or pod.disks != exclusive.NO_USE
    return bool(pod.pvcs or pod.resource_claims or has_disks)
