"""Pods of one priority that are placed but not yet committed, and so can still be moved."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from lambdag.cluster.transaction import Assignment, Transaction
from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels import fit
from lambdag.kernels.batch import annealing, clearing
from lambdag.kernels.batch.arrays import BatchArrays, promote
from lambdag.kernels.candidates import MoveRanks
from lambdag.kernels.jit import Ints, Mask
from lambdag.kernels.scores.objective import Objective
from lambdag.model.choices import NO_CHOICES, Choices
from lambdag.model.pods.pod import Pod
from lambdag.model.values import quantity
from lambdag.planner.placement import constraints
from lambdag.planner.placement.signature_cache import SignatureCache
from lambdag.planner.queue.queue import Queue, QueuedPod
from lambdag.scoring.pipeline import ScoringPipeline
from lambdag.scoring.profiles import Profiles


@dataclass(slots=True)
class PlannedPod:
    """What the batch optimizer must know of a pod in the plan."""

    queued: QueuedPod
    first_row: int  # Before any move.
    pipeline: ScoringPipeline
    move_ranks: MoveRanks | None  # None if the pod stays where it is.
    packs: bool  # False if it requests nothing that packing scorers count.
    constraints: Sequence[constraints.InterPodConstraint]
    prefers_full_node: bool  # Whether some rank is above that of its first node.


class BatchPlan:
    """A transaction with the pods of one priority. Kernels rearrange them before it commits."""

    def __init__(
        self, transaction: Transaction, profiles: Profiles, queue: Queue, *, is_batch: bool
    ) -> None:
        self._transaction = transaction
        self._cluster = cluster = transaction.cluster
        self._profiles = profiles
        self._queue = queue
        self.is_batch = is_batch  # False for a pod that is alone, and so will not be moved.
        self.pods: list[PlannedPod] = []
        self.rows: list[int] = []  # Where each of them is now.
        self.can_change = False
        self.reopenable = np.zeros(len(cluster.table), np.bool_)  # Where moves can open room.
        self.closed: Mask | None = None  # Nodes that no pod may move to.
        self.signatures = SignatureCache(cluster, profiles)
        self._is_on_trial = False

    def add(self, planned: PlannedPod, assignment: Assignment) -> None:
        uid = assignment.pod.uid
        if self._is_on_trial:  # The pod still counts as waiting, so the demand grows.
            self.signatures.clear()
        else:
            self._queue.remove(uid)
            self.signatures.note_placement(assignment.row)
        if uid in self._cluster.reservations.by_uid:
            self._transaction.unreserve([uid])
        self._transaction.place(assignment)
        self.pods.append(planned)
        self.rows.append(assignment.row)
        if planned.move_ranks is not None:
            self.can_change = self.reopenable[assignment.row] = True

    @contextlib.contextmanager
    def trial_without(self, pods: Sequence[PlannedPod]) -> Iterator[Callable[[], bool]]:
        """Take these pods out, to be placed again. The block is undone unless it calls `keep`.

        That refuses a plan that costs more than `pointsPerPod` for each pod that it has gained.
        """
        packing = self._profiles.packing
        prices = [
            (goal, packing().worth(goal), pipeline.points_per_pod)
            for pipeline in dict.fromkeys(each.pipeline for each in pods)
            if (goal := packing().objective(pipeline.packing_tiers))
        ]
        checkpoint, before = self._transaction.checkpoint(), (self.pods, self.rows, self.closed)
        reasons = {each.queued.pod.uid: each.queued.reason for each in pods}
        stays = [each.queued.pod.uid not in reasons for each in self.pods]
        self.pods, self.rows = list(compress(self.pods, stays)), list(compress(self.rows, stays))
        self._is_on_trial, self.closed = True, None
        self.signatures.clear()
        for planned in pods:
            self._transaction.take_back(planned.queued.pod.uid)
            self._cluster.demand.add_waiting(planned.queued.pod, +1)

        def keep() -> bool:
            gained = len(self.pods) - len(before[0])
            if gained and any(
                was - packing().worth(g) > gained * price for g, was, price in prices
            ):
                return False
            self._is_on_trial = False
            for planned in self.pods:
                self._queue.remove(planned.queued.pod.uid)
            return True

        try:
            yield keep
        finally:
            self.signatures.clear()
            for planned in pods:
                self._cluster.demand.add_waiting(planned.queued.pod, -1)
            if self._is_on_trial:
                self._transaction.rollback(checkpoint)
                self._is_on_trial, (self.pods, self.rows, self.closed) = False, before
                for planned in pods:
                    planned.queued.reason = reasons[planned.queued.pod.uid]

    def commit(self) -> Iterator[tuple[QueuedPod, Assignment]]:
        """Make the plan final."""
        assignments = {each.pod.uid: each for each in self._transaction.commit()}
        for planned, assignment in ((each, assignments[each.queued.pod.uid]) for each in self.pods):
            if assignment.row != planned.first_row:
                planned.queued.reason = (
                    f"profile {self._profiles.profile_name(assignment.pod)}: moved from"
                    f" {self._cluster.table.names[planned.first_row]},"
                    " to pack better with the pods that waited with it"
                )
            yield planned.queued, assignment

    def improve(self) -> bool:
        """Move pods to pack better, as far as filters and higher tiers allow. True if any moved."""
        if not self.can_change or len(self.pods) < 2:
            return False
        batch = self._arrays()
        for part, objective, _, budget in self._by_profile(batch):
            annealing.anneal(part, objective, budget)
        has_better = np.array([each.prefers_full_node for each in self.pods])[batch.movable]
        promote(batch._replace(movable=batch.movable[has_better]))
        return self._adopt(batch)

    def has_better_node(self, planned: PlannedPod, row: int) -> bool:
        """Whether a node that the pod prefers to this one has room for it now."""
        if not planned.prefers_full_node or (move_ranks := planned.move_ranks) is None:
            return False
        if not (is_better := move_ranks > move_ranks[row]).any():
            return False
        tensors = self._cluster.tensors
        request = tensors.request(planned.queued.pod.requests)
        fit.keep_fitting(tensors.allocatable, tensors.used, *request, is_better)
        return bool(is_better.any())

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
        """The arrays with only one profile's pods movable, what they move for, and their budget."""
        packing = self._profiles.packing()
        for pipeline in dict.fromkeys(each.pipeline for each in self.pods):
            movable = [
                index for index in batch.movable.tolist() if self.pods[index].pipeline is pipeline
            ]
            if movable and (objective := packing.objective(pipeline.packing_tiers)):
                part = batch._replace(movable=np.array(movable))
                yield part, objective, pipeline, pipeline.moves_per_pod * len(movable)

    def _adopt(self, batch: BatchArrays) -> bool:
        self.signatures.clear()
        transaction, rows = self._transaction, list(batch.rows.tolist())
        checkpoint, claimants = transaction.checkpoint(), list[tuple[Pod, int]]()
        moves = [
            (transaction.assignments[planned.queued.pod.uid].pod, row)
            for planned, former_row, row in zip(self.pods, self.rows, rows, strict=True)
            if row != former_row
        ]
        for pod, row in moves:
            if self._cluster.needs_devices(pod):
                transaction.take_back(pod.uid)
                claimants.append((pod, row))
            else:
                transaction.move(pod.uid, row)
        for pod, row in claimants:
            devices = self._profiles.context(pod).devices.choices(row)
            if not devices and self._cluster.extended.claim_on(pod, row):
                transaction.rollback(checkpoint)  # The kernels saw only a bound on the devices.
                return False
            transaction.place(Assignment(pod, row, Choices((), devices) if devices else NO_CHOICES))
        self.rows = rows
        self.reopenable[[row for _, row in moves]] = True
        return bool(moves)

    def _arrays(self) -> BatchArrays:
        cluster, tensors = self._cluster, self._cluster.tensors
        rows = np.array(self.rows)
        move_ranks = self._move_ranks()
        conflicts = self._apply_constraints(rows, move_ranks)
        distinct = {id(each): each for each in move_ranks}  # Pods that are alike share theirs.
        line_of = {key: line for line, key in enumerate(distinct)}
        binding = np.ones(len(tensors.used), np.bool_)
        binding[[c for name, c in tensors.columns.items() if quantity.is_declared(name)]] = False
        taken = cluster.reservations.added_to(tensors.used, self.pods[0].queued.pod.priority)
        return BatchArrays(
            tensors.allocatable,
            tensors.used.copy(),
            tensors.allocatable - taken,
            self._loads(),
            binding,
            rows,
            np.flatnonzero([each.move_ranks is not None and each.packs for each in self.pods]),
            np.array(list(distinct.values())),
            np.array([line_of[id(each)] for each in move_ranks]),
            conflicts,
            has_conflicts=np.any(conflicts, axis=1),
        )

    def _move_ranks(self) -> list[MoveRanks]:
        closed, nowhere = self._closed(), np.zeros(len(self._cluster.table), np.int16)

        def open_to(planned: PlannedPod, row: int) -> MoveRanks:
            if planned.move_ranks is None or closed is None:
                return nowhere if planned.move_ranks is None else planned.move_ranks
            move_ranks = planned.move_ranks * ~closed
            move_ranks[row] = planned.move_ranks[row]
            return move_ranks

        return list(map(open_to, self.pods, self.rows))

    def _closed(self) -> Mask | None:
        """Moves do not see what devices they strand, so no pod moves in beside free ones."""
        if (cards := self._cluster.cards.by_node()) is None:
            return self.closed
        has_free: Mask = cards[1] < cards[0]
        return has_free if self.closed is None else has_free | self.closed

    def _apply_constraints(self, rows: Ints, move_ranks: list[MoveRanks]) -> Mask:
        pods = [each.queued.pod for each in self.pods]
        own = [each.constraints for each in self.pods]
        return constraints.restrict(self._cluster, pods, own, rows, move_ranks)

    def _loads(self) -> Ints:
        columns = self._cluster.tensors.columns
        loads = np.zeros((len(self.pods), len(self._cluster.tensors.used)), np.int64)
        for index, each in enumerate(self.pods):
            for name, amount in self._cluster.demand.load(each.queued.pod):
                if name in columns:  # No node may have a declared dimension.
                    loads[index, columns[name]] = amount
        return loads
