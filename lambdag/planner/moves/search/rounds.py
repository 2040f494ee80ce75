"""One try at making room for all the waiting pods of one priority."""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from lambdag.model.moves.plan import NEEDS_NO_MOVE
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.capacity import signature_for_slots
from lambdag.planner.moves.search import forecast, obstacles, placing
from lambdag.planner.moves.search.gang_room import GangRoomSearch
from lambdag.planner.moves.search.prospects import allowed_nodes
from lambdag.planner.moves.search.ranking import Ranking
from lambdag.planner.moves.search.relocation import MARGIN
from lambdag.planner.moves.search.room import RoomSearch
from lambdag.planner.moves.search.state import SearchState
from lambdag.planner.moves.trial import WORK_PER_CHANGE, Change
from lambdag.planner.steps import Steps

Waiter = list[Pod]  # A lone pod, or the waiting members of a gang.
_FORECASTS = 8
_GROWTH = 1.25  # Of the cost that a pod is allowed, each time that it was too little.


class Round:
    """Clears room for one waiter after another, in the trial."""

    def __init__(self, state: SearchState, ranking: Ranking, awaited: set[int]) -> None:
        self._state = state
        self._ranking = ranking
        self.awaited = awaited.copy()  # The rows whose terminating pods' room is spoken for.
        self.clearings: list[list[Change]] = []
        self.blocked: dict[str, str] = {}
        self._failures: dict[Hashable, str] = {}  # By signature.
        self._until_forecast = 0
        self._left = 1  # Of the waiters.
        state.unlearn()

    def gain(self) -> tuple[float, int, float]:
        """The GPUs and pods that it has placed, and the negated cost."""
        changes = [change for each in self.clearings for change in each]
        pods = [change.assignment.pod for change in changes if change.victim is None]
        gpus = sum(map(self._ranking.accelerators_of, pods))
        return round(gpus, 6), len(pods), -round(self._state.cost_of(changes), 6)

    def place_what_fits(self, waiters: list[Waiter]) -> Steps[list[Waiter]]:
        """Returns those that are left. This is no part of the search, so it has no limit."""
        state, others, begun = self._state, [], self._state.work
        for pods in waiters:
            before = len(state.trial.changes)
            if placing.place_as_scheduler(state, pods):
                self.clearings.append(state.trial.changes[before:])
            if left := [pod for pod in pods if pod.uid not in state.trial.transaction.assignments]:
                others.append(left)
            yield from state.pause()
        state.work_limit += state.work - begun
        return others

    def on_nodes(self, rows: Sequence[int], waiters: list[Waiter]) -> Steps[list[Waiter]]:
        """Clear each of these nodes for the last lone pod that may use it. Returns the others."""
        state, left = self._state, waiters.copy()
        forecast.keep_for(state, [pod for pods in waiters for pod in pods])
        for row in rows:
            mark, within = state.mark(), np.arange(len(state.closed)) == row
            if (
                at := next((n for n in reversed(range(len(left))) if left[n][0].gang is None), None)
            ) is None:
                break
            if (yield from RoomSearch(state, self._ranking, left[at][0], within).run()):
                self.clearings.append(state.trial.changes[mark:])
                del left[at]
        return left

    def in_order(self, waiters: list[Waiter]) -> Steps[None]:
        self._left = len(waiters)
        for at, pods in enumerate(waiters):
            self._forecast(itertools.islice(waiters, at, None), len(waiters))
            yield from self._serve(pods, math.inf)

    def cheapest_first(self, waiters: list[Waiter]) -> Steps[None]:
        """By cost for each GPU, or else for each pod. Ties go to the earlier in `waiters`."""
        self._left = len(waiters)
        groups: dict[Hashable, deque[Waiter]] = {}
        for pods in waiters:
            key = pods[0].gang or (self._state.index.shape_of(pods[0]), pods[0].inter_pod)
            groups.setdefault(key, deque()).append(pods)
        # Each entry begins with the least that its next waiter could cost, divided by its weight.
        queue: list[tuple[float, int, float, deque[Waiter]]] = []
        for at, alike in enumerate(groups.values()):
            weight = sum(map(self._ranking.accelerators_of, alike[0])) or len(alike[0])
            heapq.heappush(queue, (len(alike[0]) / weight, at, weight, alike))
        while queue:
            self._forecast((pods for alike in groups.values() for pods in alike), len(waiters))
            least, at, weight, alike = heapq.heappop(queue)
            limit = math.inf
            if queue and alike[0][0].gang is None:
                tie = MARGIN if at < queue[0][1] else 0
                limit = max(weight * queue[0][0] + tie, weight * least + MARGIN)
            is_settled, cost = yield from self._serve(alike[0], limit)
            if is_settled:
                alike.popleft()
            else:
                cost = max(cost, min(least * weight * _GROWTH, least * weight + 1))
            if alike:
                heapq.heappush(queue, (max(cost / weight, least), at, weight, alike))

    def _forecast(self, left: Iterable[Waiter], count: int) -> None:
        if count > 1 and self._until_forecast <= 0 and not self._state.is_spent:
            forecast.keep_for(self._state, [pod for pods in left for pod in pods])
            self._until_forecast = math.ceil(count / _FORECASTS)

    def _serve(self, pods: Waiter, limit: float) -> Steps[tuple[bool, float]]:
        """Returns False, and the least that it could cost, if only the limit was in the way."""
        state, mark, why, cost = self._state, self._state.mark(), "", 0.0
        state.work_for(pods)
        if pods[0].gang is None:
            why, cost = yield from self._serve_lone(pods[0], limit)
        else:
            yield from (search := GangRoomSearch(state, self._ranking)).run(pods)
            why = search.why_not
        state.work_for(())
        if is_placed := len(state.trial.changes) > mark:
            self.clearings.append(state.trial.changes[mark:])
            self._until_forecast -= 1
        else:
            state.back_to(mark)
        placed = state.trial.transaction.assignments
        self.blocked |= {pod.key: why for pod in pods if why and pod.uid not in placed}
        yield from state.pause()
        self._left -= (is_settled := is_placed or bool(why))
        return is_settled, cost

    def _serve_lone(self, pod: Pod, limit: float) -> Steps[tuple[str, float]]:
        state, key = self._state, signature_for_slots(self._state.cluster)(pod)
        state.work += 1
        if why := self._failures.get(key):
            return why, 0
        if placing.place_tightly(state, self._ranking, pod):
            return "", 0
        if why := self._awaits_terminating(pod):
            return why, 0
        if state.is_spent:
            return obstacles.OUT_OF_WORK, 0
        search = RoomSearch(state, self._ranking, pod, pods_left=self._left)
        if (yield from search.run(limit)):
            return "", search.cost
        if limit <= search.least_untried < math.inf:
            return "", search.least_untried
        why = search.why_not()
        if not (pod.pvcs or pod.resource_claims):
            self._failures[key] = why
        return why, 0

    def _awaits_terminating(self, pod: Pod) -> str | None:
        """No pod is moved for room that is about to open by itself."""
        state = self._state
        pod_filters = state.trial.filters.for_pod(pod)
        state.shapes(allowed := allowed_nodes(pod_filters))
        for row in sorted(state.index.with_terminating - self.awaited):
            if not allowed[row]:
                continue
            state.work += WORK_PER_CHANGE // 8
            if pod_filters.will_fit(
                row, lambda p: p.terminating and p.uid not in state.request.stuck
            ):
                self.awaited.add(row)
                name = state.cluster.table.names[row]
                return f"{NEEDS_NO_MOVE}: the terminating pods on node {name} make room for it"
        return None
