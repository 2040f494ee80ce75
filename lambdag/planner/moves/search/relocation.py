"""Finds destinations for pods that must leave a node, with backtracking and with chains."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from lambdag.cluster.pods.by_node import Placement
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.pods.pod import Pod
from lambdag.planner.moves.search import gang_moves
from lambdag.planner.moves.search.covers import covers_on
from lambdag.planner.moves.search.prospects import Prospects, allowed_nodes
from lambdag.planner.moves.search.ranking import Ranking
from lambdag.planner.moves.search.state import SearchState, Unit
from lambdag.planner.moves.trial import WORK_PER_CHANGE, Change
from lambdag.planner.placement.place_pod import work_on_nodes

MAX_DEPTH = 2  # Of a chain: how many times over room is made for a pod that makes room.
# What is tried for each pod that must leave: destinations, or else nodes to clear and their covers.
_DESTINATIONS, _CHAIN_NODES, _CHAIN_COVERS = 4, 4, 4
_TRIES, _TRIES_WITH_CHAINS, _TRIES_PER_POD = 12, 40, 3
_NOWHERE = "fits on no other node"
ROUNDING = 1e-9
MARGIN = 1e-6  # A limit is a cost to stay below, and adding this makes it one to reach.


class Bill(NamedTuple):
    """What the moves that are made or promised add up to."""

    cost: float = 0.0
    moves: int = 0

    def plus(self, units: Iterable[Unit]) -> "Bill":
        cost, moves = self
        for unit in units:
            cost, moves = cost + unit.cost, moves + len(unit.pods)
        return Bill(cost, moves)


class Relocation:
    """One bounded attempt to move some pods off one node.

    Its generators yield each time that the trial holds a way to do their part, and undo that way
    when they are resumed. The caller keeps a way by not resuming.
    """

    def __init__(self, state: SearchState, ranking: Ranking, cost_limit: float) -> None:
        self._state = state
        self._trial = state.trial
        self._ranking = ranking
        self.cost_limit = cost_limit  # To stay below. The caller may lower it.
        self._most_moves = state.moves_left
        self._tries_left = 0
        # By the row of each node that is being cleared: the room that will be to spare.
        self._spare: dict[int, Ints | None] = {}
        self.obstacle = ""  # The first pod that found no destination, and why.
        self.lacked_moves = False
        self.cut_at = math.inf  # The least cost that was over the limit.

    def ways(self, row: int, units: list[Unit], newcomer: Pod | None, depth: int) -> Iterator[Bill]:
        """Move the units off the node, for the newcomer. Without one, no pod may move there."""
        units = self._hardest_first(units)
        # A small pod may have to go first, so that a chain can use its room.
        for order in (units, units[::-1]) if depth and newcomer and len(units) > 1 else (units,):
            self._tries_left = (_TRIES_WITH_CHAINS if depth else _TRIES) + _TRIES_PER_POD * len(
                units
            )
            yield from self._clear(row, order, newcomer, Bill(), depth)

    def _hardest_first(self, units: list[Unit]) -> list[Unit]:
        return sorted(units, key=lambda unit: (-len(unit.pods), -self._state.size_of(unit.pods[0])))

    def _clear(
        self, row: int, units: list[Unit], newcomer: Pod | None, bill: Bill, depth: int
    ) -> Iterator[Bill]:
        if not self._can_afford(bill := bill.plus(units)):
            return
        state, spare = self._state, None
        if newcomer is not None:
            spare = (
                state.cluster.tensors.allocatable[:, row]
                - state.used()[:, row]
                - state.index.request_of(newcomer)
            )
            for pod in (pod for unit in units for pod in unit.pods):
                spare += state.index.request_of(pod) * (
                    pod.uid in state.cluster.placed.by_row.get(row, ())
                )
        self._spare[row] = spare
        for total in self._move_all(units, bill, depth):
            del self._spare[row]
            yield total
            self._spare[row] = spare
        del self._spare[row]

    def _can_afford(self, bill: Bill) -> bool:
        self.lacked_moves |= bill.moves > self._most_moves
        if bill.moves <= self._most_moves and bill.cost >= self.cost_limit - ROUNDING:
            self.cut_at = min(self.cut_at, bill.cost)
            return False
        return bill.moves <= self._most_moves

    def _move_all(self, units: list[Unit], bill: Bill, depth: int) -> Iterator[Bill]:
        """A loop, since a node can have more pods than Python has frames."""
        stack = [self._move(units[0], bill, depth)]
        while stack:
            if (total := next(stack[-1], None)) is None:
                stack.pop()
            elif len(stack) == len(units):
                yield total
            elif self._tries_left > 0 and self._can_afford(total):
                stack.append(self._move(units[len(stack)], total, depth))

    def _move(self, unit: Unit, bill: Bill, depth: int) -> Iterator[Bill]:
        uid = unit.pods[0].uid
        if uid in self._trial.transaction.assignments:  # A chain has moved its gang.
            yield bill
        elif unit.pods[0].gang is not None:
            yield from self._move_members(unit, bill)
        else:
            victim = self._state.cluster.placements[uid]
            yield from self._move_directly(victim, bill, unit.shunned)
            if (
                depth
                and self._tries_left > 0
                and self._can_afford(Bill(bill.cost + 1, bill.moves + 1))
            ):
                yield from self._move_by_chain(victim, bill, depth, unit.shunned)

    def _move_directly(self, victim: Placement, bill: Bill, shunned: Mask | None) -> Iterator[Bill]:
        state, trial, before = self._state, self._trial, self._trial.checkpoint()
        self._tries_left -= 1
        state.work += WORK_PER_CHANGE + work_on_nodes(state.cluster) // 8
        pod_filters = trial.filters.for_pod(pod := trial.evict([victim.pod])[0])
        mask, request = pod_filters.feasible() & state.destinations(), state.index.request_of(pod)
        mask[victim.row] = False
        for row, spare in self._spare.items():
            mask[row] &= spare is not None and bool((request <= np.maximum(spare, 0)).all())
        if shunned is not None:
            mask &= ~shunned
        state.keep_unreserved(pod, mask)
        harm = state.protections.keep_harmless(pod, victim.row, mask) if mask.any() else None
        rows, evicted = self._ranking.best(pod, mask, _DESTINATIONS), trial.checkpoint()
        if not (rows or self.obstacle):
            self.obstacle = f"moving pod {pod.key} {harm}" if harm else f"pod {pod.key} {_NOWHERE}"
        for row in rows:
            trial.add(Change(trial.assign(pod_filters, row), victim))
            if (spare := self._spare.get(row)) is not None:
                spare -= request
            yield bill
            if spare is not None:
                spare += request
            if self._tries_left <= 0 or not self._can_afford(bill):
                break
            trial.rollback(evicted)
            state.work += WORK_PER_CHANGE // 4
            if pod_filters.devices or pod.pvcs:
                pod_filters = trial.filters.for_pod(pod)
        trial.rollback(before)

    def _move_by_chain(
        self, victim: Placement, bill: Bill, depth: int, shunned: Mask | None
    ) -> Iterator[Bill]:
        """Clear room for the pod on another node first."""
        state, trial, before = self._state, self._trial, self._trial.checkpoint()
        self._tries_left -= _CHAIN_NODES
        state.work += WORK_PER_CHANGE
        pod_filters = trial.filters.for_pod(pod := trial.evict([victim.pod])[0])
        allowed = allowed_nodes(pod_filters) & state.destinations() & ~pod_filters.feasible()
        allowed[victim.row] = False
        prospects = Prospects(state, pod_filters, allowed)
        rows, bounds = prospects.best_first()
        if not (pod_filters.filters[1:] or pod_filters.feasible().sum() > 1):
            state.chain_moves[state.index.shape_of(pod)] = min(bounds[:1], default=math.inf)
        allowed[list(self._spare)] = False
        allowed &= True if shunned is None else ~shunned
        state.protections.keep_harmless(pod, victim.row, allowed)
        nodes = ((row, bound) for row, bound in zip(rows, bounds, strict=True) if allowed[row])
        covers = [
            cover
            for row, bound in itertools.islice(nodes, _CHAIN_NODES)
            if self._can_afford(Bill(bill.cost + bound, bill.moves + 1))
            for cover in covers_on(state, pod_filters, prospects, row, _CHAIN_COVERS)
            if depth > 1 or not cover.chain_moves
        ]
        trial.rollback(before)
        for cover in sorted(covers, key=lambda each: each.cost + each.chain_moves):
            if self._tries_left <= 0:
                return
            for total in self._clear(
                cover.row, self._hardest_first(cover.units), victim.pod, bill, depth - 1
            ):
                yield from self._move_directly(victim, total, np.arange(len(allowed)) != cover.row)

    def _move_members(self, unit: Unit, bill: Bill) -> Iterator[Bill]:
        allowed = self._state.destinations()
        allowed[list(self._spare)] = False
        for obstacle in gang_moves.ways(self._state, unit, allowed):
            self._tries_left -= 1
            if obstacle is None:
                yield bill
            else:
                self.obstacle = self.obstacle or obstacle
