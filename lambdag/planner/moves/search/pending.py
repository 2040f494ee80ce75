"""The goal `pending`: room for the waiting pods and gangs, the most important first."""

import itertools
import math
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.capacity import signature_for_slots
from lambdag.planner.moves.search import forecast, obstacles
from lambdag.planner.moves.search.gang_room import GangRoomSearch, place_as_is, place_tightly
from lambdag.planner.moves.search.prospects import allowed_nodes
from lambdag.planner.moves.search.ranking import Ranking
from lambdag.planner.moves.search.room import RoomSearch
from lambdag.planner.moves.search.state import SearchState
from lambdag.planner.moves.trial import WORK_PER_CHANGE, Change
from lambdag.planner.placement.place_pod import assign
from lambdag.planner.steps import Steps

# After the first order, others are tried within this much work, and half the first one's again.
_WORK_FOR_OTHER_ORDERS = 20_000
_FORECASTS = 8


class Outcome(NamedTuple):
    """What one order of the pods of one priority has come to."""

    gain: tuple[float, int, float]  # GPUs, pods, and the negated cost.
    clearings: list[list[Change]]
    blocked: dict[str, str]


class PendingSearch:
    """A waiter is a lone pod, or the waiting members of a gang."""

    def __init__(self, state: SearchState, ranking: Ranking) -> None:
        self._state = state
        self._ranking = ranking
        self.clearings: list[list[Change]] = []
        self.blocked: dict[str, str] = {}
        self._failures: dict[Hashable, str] = {}  # By the signature of a lone pod.
        self._awaited: set[int] = set()  # Rows whose terminating pods' room is spoken for.

    def run(self, *, makes_moves: bool) -> Steps[None]:
        state = self._state
        for priority, waiters in itertools.groupby(self._waiters(), lambda pods: pods[0].priority):
            state.highest_priority = priority
            yield from self._plan_level(list(waiters), makes_moves=makes_moves)
        state.highest_priority = MAX_AMOUNT

    def _waiters(self) -> list[list[Pod]]:
        cluster, waiters = self._state.cluster, dict[Hashable, list[Pod]]()
        for given in self._state.request.waiting:
            pod = cluster.resolve(given)
            if pod.gates:
                self.blocked[pod.key] = f"it has scheduling gates: {', '.join(pod.gates)}"
            elif pod.uid not in cluster.placements:
                waiters.setdefault(pod.gang or pod.uid, []).append(pod)
        return sorted(waiters.values(), key=lambda pods: -pods[0].priority)

    def _plan_level(self, waiters: list[list[Pod]], *, makes_moves: bool) -> Steps[None]:
        """What fits takes its room first, as it would. Then other orders may do better."""
        state, mark, begun = self._state, self._state.mark(), self._state.work
        awaited, fitting, others = self._awaited.copy(), [], []
        for pods in waiters:
            before = len(state.trial.changes)
            if self._place_as_scheduler(pods):
                fitting.append(state.trial.changes[before:])
            if left := [pod for pod in pods if pod.uid not in state.trial.transaction.assignments]:
                others.append(left)
            yield from state.pause()
        state.work_limit += state.work - begun  # That was no part of the search.
        if not (makes_moves and others):
            self.clearings += fitting
            return
        begun = state.work
        best = yield from self._plan(sorted(others, key=self._size, reverse=True), fitting)
        last_work, is_made = state.work + _WORK_FOR_OTHER_ORDERS + (state.work - begun) // 2, True
        for order in self._other_orders(waiters):
            if state.work + len(waiters) * WORK_PER_CHANGE > min(last_work, state.work_limit):
                break
            state.back_to(mark)
            self._awaited, was_cut_short = awaited.copy(), state.is_cut_short
            outcome = yield from self._plan(order, [])
            state.is_cut_short = was_cut_short
            best, is_made = (outcome, True) if outcome.gain > best.gain else (best, False)
        if not is_made:
            state.back_to(mark)
            state.redo([change for changes in best.clearings for change in changes])
        self.clearings += best.clearings
        self.blocked |= best.blocked

    def _other_orders(self, waiters: list[list[Pod]]) -> Iterator[list[list[Pod]]]:
        largest_first = sorted(waiters, key=self._size, reverse=True)
        if len({self._size(pods) for pods in waiters}) > 1:
            yield largest_first
            yield largest_first[::-1]
            yield from map(list, itertools.islice(itertools.permutations(largest_first), 1, None))

    def _size(self, pods: list[Pod]) -> float:
        return sum(map(self._state.size_of, pods))

    def _plan(self, waiters: list[list[Pod]], clearings: list[list[Change]]) -> Steps[Outcome]:
        state, blocked = self._state, dict[str, str]()
        self._failures.clear()
        state.unlearn()
        for at, pods in enumerate(waiters):
            if (
                len(waiters) > 1
                and at % math.ceil(len(waiters) / _FORECASTS) == 0
                and not state.is_spent
            ):
                forecast.keep_for(state, [pod for later in waiters[at:] for pod in later])
            mark = state.mark()
            why = yield from self._clear_room(pods)
            if len(state.trial.changes) > mark:
                clearings.append(state.trial.changes[mark:])
            placed = state.trial.transaction.assignments
            blocked |= {pod.key: why for pod in pods if pod.uid not in placed}
            yield from state.pause()
        state.penalties = np.zeros_like(state.penalties)
        changes = [change for each in clearings for change in each]
        pods = [change.assignment.pod for change in changes if change.victim is None]
        gpus = sum(map(self._ranking.accelerators_of, pods))
        return Outcome(
            (round(gpus, 6), len(pods), -round(state.cost_of(changes), 6)), clearings, blocked
        )

    def _clear_room(self, pods: list[Pod]) -> Steps[str]:
        """Place what it can of one waiter. Returns why the rest waits on."""
        state, pod, mark = self._state, pods[0], self._state.mark()
        key = pod.gang or signature_for_slots(state.cluster)(pod)
        state.work += 1
        if why := self._failures.get(key):
            return why
        state.work_for(pods)
        if pod.gang is not None:
            yield from (gang_search := GangRoomSearch(state, self._ranking)).run(pods)
            why = gang_search.why_not
        elif not (
            place_tightly(state, self._ranking, pod) or (why := self._awaits_terminating(pod))
        ):
            if state.is_spent:
                why = obstacles.OUT_OF_WORK
            elif not (yield from (search := RoomSearch(state, self._ranking, pod)).run()):
                why = search.why_not()
                if not (pod.pvcs or pod.resource_claims):
                    self._failures[key] = why
        state.work_for(())
        if len(state.trial.changes) == mark:
            state.back_to(mark)
        return why or ""

    def _place_as_scheduler(self, pods: list[Pod]) -> bool:
        state, trial, checkpoint = self._state, self._state.trial, self._state.trial.checkpoint()
        state.mark()
        trial.lift_reservations(pods)
        if pods[0].gang is not None:
            if place_as_is(state, pods):
                return True
        elif (feasible := (pod_filters := trial.filters.for_pod(pods[0])).feasible()).any():
            context = trial.profiles.context(pods[0], pod_filters.devices)
            row = trial.profiles.pipeline(pods[0]).best(context, feasible).row
            trial.add(Change(assign(pod_filters, context, row)))
            state.work += WORK_PER_CHANGE
            return True
        state.work += WORK_PER_CHANGE // 4
        trial.rollback(checkpoint)
        return False

    def _awaits_terminating(self, pod: Pod) -> str | None:
        """No pod is moved for room that is about to open by itself."""
        state = self._state
        state.shapes()
        if not (rows := state.index.with_terminating - self._awaited):
            return None
        pod_filters = state.trial.filters.for_pod(pod)
        allowed = allowed_nodes(pod_filters)
        for row in (each for each in sorted(rows) if allowed[each]):
            state.work += WORK_PER_CHANGE // 8
            if pod_filters.will_fit(row, lambda other: other.terminating):
                self._awaited.add(row)
                name = state.cluster.table.names[row]
                return f"it needs no move: the terminating pods on node {name} make room for it"
        return None
