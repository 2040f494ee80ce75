"""Pods of one priority that are booked but not yet announced, and so can still be moved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.filters.pod_filters import Assessment
from lambdag.kernels.batch import annealing, clearing
from lambdag.kernels.batch.arrays import AS_GOOD, Board, Standings, promote
from lambdag.kernels.jit import Ints, Mask
from lambdag.kernels.scores.objective import Objective
from lambdag.model.pods import exclusive
from lambdag.model.pods.pod import Pod
from lambdag.model.values import quantity
from lambdag.model.values.quantity import DEVICES
from lambdag.planner import actions
from lambdag.planner.placement import constraints
from lambdag.planner.queue.queue import Entry
from lambdag.scoring.pipeline import Ranking
from lambdag.scoring.profiles import Policy


@dataclass(slots=True)
class Seat:
    entry: Entry
    row: int
    first_row: int  # Before any move.
    writes: list[actions.Action]  # To its claims, before it can be bound.
    ranking: Ranking
    standings: Standings | None  # None if the pod stays where it is.
    has_ties: bool = True  # False if it is known to have no term or spread of its own.


class Draft:
    def __init__(self, cluster: Cluster, policy: Policy) -> None:
        self._cluster = cluster
        self._policy = policy
        self.seats: list[Seat] = []
        self.can_change = False
        self.reopenable = np.zeros(len(cluster.table), np.bool_)  # Where moves can open room.
        self.closed: Mask | None = None  # Nodes that no pod may move to.

    def add(self, seat: Seat) -> None:
        self.seats.append(seat)
        if seat.standings is not None:
            self.can_change = self.reopenable[seat.row] = True

    def improve(self) -> bool:
        """Move pods among the nodes that their rules and higher tiers allow. True if any moved."""
        if not self.can_change or len(self.seats) < 2:
            return False
        board = self._board()
        for part, objective, _, budget in self._by_profile(board):
            annealing.anneal(part, objective, budget)
        has_better = (board.standings.max(axis=1) > AS_GOOD)[board.lines[board.movable]]
        promote(board._replace(movable=board.movable[has_better]))
        return self._adopt(board)

    def clear_room(self, waiting: Sequence[Assessment]) -> bool:
        """Move pods out of the way of these, which fit nowhere. True if any moved."""
        tensors = self._cluster.tensors
        needs = np.zeros((len(waiting), len(tensors.used)), np.int64)
        for index, assessment in enumerate(waiting):
            columns, amounts = tensors.request(assessment.pod.requests)
            needs[index, columns] = amounts
        board, allowed = self._board(), np.array([each.feasible_after_moves() for each in waiting])
        for part, objective, ranking, budget in self._by_profile(board):
            clearing.clear_room(part, objective, needs, allowed, ranking.points_per_pod, budget)
        return self._adopt(board)

    def _by_profile(self, board: Board) -> Iterator[tuple[Board, Objective, Ranking, int]]:
        """The board with only one profile's pods movable, what they move for, and their budget."""
        packing = self._policy.packing()
        for ranking in dict.fromkeys(seat.ranking for seat in self.seats):
            movable = [
                index for index in board.movable.tolist() if self.seats[index].ranking is ranking
            ]
            if movable and (objective := packing.objective(ranking.packing_tiers)):
                part = board._replace(movable=np.array(movable))
                yield part, objective, ranking, ranking.moves_per_pod * len(movable)

    def _adopt(self, board: Board) -> bool:
        has_moved = False
        for seat, row in zip(self.seats, board.rows.tolist(), strict=True):
            if row != seat.row:
                seat.row, has_moved = row, True
                self.reopenable[row] = True
                self._cluster.move(seat.entry.pod.uid, row)
        return has_moved

    def _board(self) -> Board:
        cluster, tensors = self._cluster, self._cluster.tensors
        rows = np.array([seat.row for seat in self.seats])
        standings = self._standings()
        rivals = self._apply_ties(rows, standings)
        distinct = {id(each): each for each in standings}  # Pods that are alike share theirs.
        line_of = {key: line for line, key in enumerate(distinct)}
        binding = np.ones(len(tensors.used), np.bool_)
        binding[[c for name, c in tensors.columns.items() if quantity.is_declared(name)]] = False
        taken = cluster.awaited.added_to(tensors.used, self.seats[0].entry.pod.priority)
        return Board(
            tensors.allocatable,
            tensors.used.copy(),
            tensors.allocatable - taken,
            self._loads(),
            binding,
            rows,
            np.flatnonzero([seat.standings is not None for seat in self.seats]),
            np.array(list(distinct.values())),
            np.array([line_of[id(each)] for each in standings]),
            rivals,
            has_rivals=np.any(rivals, axis=1),
        )

    def _standings(self) -> list[Standings]:
        closed, nowhere = self._closed(), np.zeros(len(self._cluster.table), np.int16)

        def open_to(seat: Seat) -> Standings:
            if seat.standings is None or closed is None:
                return nowhere if seat.standings is None else seat.standings
            standings = seat.standings * ~closed
            standings[seat.row] = seat.standings[seat.row]
            return standings

        return list(map(open_to, self.seats))

    def _closed(self) -> Mask | None:
        """Moves do not see what devices they strand, so no pod moves in beside free ones."""
        if not self._policy.expects_claims():
            return self.closed
        tensors, size = self._cluster.tensors, len(self._cluster.table)
        column = tensors.columns[DEVICES]
        has_free: Mask = tensors.used[column, :size] < tensors.allocatable[column, :size]
        return has_free if self.closed is None else has_free | self.closed

    def _apply_ties(self, rows: Ints, standings: list[Standings]) -> Mask:
        pods = [seat.entry.pod for seat in self.seats]
        own_ties = [
            list(constraints.ties_of(pod, seat.ranking.replica_spreads(self._cluster, pod)))
            if seat.has_ties
            else []
            for pod, seat in zip(pods, self.seats, strict=True)
        ]
        return constraints.restrict(self._cluster, pods, own_ties, rows, standings)

    def _loads(self) -> Ints:
        columns = self._cluster.tensors.columns
        loads = np.zeros((len(self.seats), len(self._cluster.tensors.used)), np.int64)
        for index, seat in enumerate(self.seats):
            for name, amount in self._cluster.demand.load(seat.entry.pod):
                if name in columns:  # No node may have a declared dimension.
                    loads[index, columns[name]] = amount
        return loads


def is_immovable(pod: Pod) -> bool:
    """Attachments and devices depend on a node's other pods in ways that moves do not follow."""
    has_disks = pod.inline_attachables or pod.disks != exclusive.NO_USE
    return bool(pod.claims or pod.device_claims or has_disks)
