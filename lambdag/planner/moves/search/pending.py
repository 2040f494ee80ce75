"""The goal `pending`: room for the waiting pods and gangs, the most important first."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

import numpy as np

from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.model.moves.plan import IS_GATED
from lambdag.planner.moves import nodes
from lambdag.planner.moves.search.ranking import Ranking
from lambdag.planner.moves.search.rounds import Round, Waiter
from lambdag.planner.moves.search.state import SearchState
from lambdag.planner.moves.trial import WORK_PER_CHANGE, Change
from lambdag.planner.steps import Steps

# After the first round, other orders are tried within this much work, and twice what it took.
_WORK_FOR_OTHER_ORDERS = 40_000
_ORDERS, _SHUFFLES, _IDLE_NODES = 6, 24, 16


class PendingSearch:
    """For each priority, keeps the best of some rounds: most GPUs, most pods, then least cost."""

    def __init__(self, state: SearchState, ranking: Ranking) -> None:
        self._state = state
        self._ranking = ranking
        self.clearings: list[list[Change]] = []
        self.blocked: dict[str, str] = {}
        self._awaited: set[int] = set()

    def run(self, *, makes_moves: bool) -> Steps[None]:
        state = self._state
        for priority, level in itertools.groupby(self._waiters(), lambda pods: pods[0].priority):
            state.highest_priority, waiters, mark = priority, list(level), state.mark()
            best = Round(state, self._ranking, self._awaited)
            if (others := (yield from best.place_what_fits(waiters))) and makes_moves:
                begun, fitting = state.work, best.gain()[1]
                yield from best.cheapest_first(sorted(others, key=self._size, reverse=True))
                # If no pod got room, each was tried on the same cluster, and order hardly matters.
                work = 2 * (state.work - begun) * bool(best.clearings) + _WORK_FOR_OTHER_ORDERS
                best = yield from self._improve(best, waiters, mark, work, fitting)
            self.clearings += best.clearings
            self.blocked |= best.blocked
            self._awaited = best.awaited
            state.penalties = np.zeros_like(state.penalties)
        state.highest_priority = MAX_AMOUNT

    def _waiters(self) -> list[Waiter]:
        cluster, waiters = self._state.cluster, dict[Hashable, Waiter]()
        for given in self._state.request.waiting:
            pod = cluster.resolve(given)
            if pod.gates:
                self.blocked[pod.key] = f"{IS_GATED}: {', '.join(pod.gates)}"
            elif pod.uid not in cluster.placements:
                waiters.setdefault(pod.gang or pod.uid, []).append(pod)
        return sorted(waiters.values(), key=lambda pods: -pods[0].priority)

    def _improve(
        self, best: Round, waiters: list[Waiter], mark: int, work: int, fitting: int
    ) -> Steps[Round]:
        """`fitting` pods need no move. No plan places fewer, whatever GPUs that would gain."""
        state, is_made, gain = self._state, True, best.gain()
        last_work, was_cut_short = min(state.work + work, state.work_limit), state.is_cut_short
        for way in self._other_ways(best, sorted(waiters, key=self._size, reverse=True)):
            is_perfect = not best.blocked and -gain[2] <= 1
            if is_perfect or state.work + len(waiters) * WORK_PER_CHANGE > last_work:
                break
            state.back_to(mark)
            yield from way(other := Round(state, self._ranking, self._awaited))
            if is_made := (other_gain := other.gain()) > gain and other_gain[1] >= fitting:
                best, gain, was_cut_short = other, other_gain, state.is_cut_short
        state.is_cut_short = was_cut_short
        self._ranking.shuffle(None)
        if not is_made:
            state.back_to(mark)
            state.redo([change for changes in best.clearings for change in changes])
        return best

    def _other_ways(
        self, first: Round, waiters: list[Waiter]
    ) -> Iterator[Callable[[Round], Steps[None]]]:
        """`waiters` has the largest first. The trial holds the `first` round when this begins."""
        is_short = first.blocked and first.clearings and not first.awaited
        if is_short and (rows := self._left_with_idle_gpus()):
            yield partial(self._idle_gpus_first, rows, waiters)
        orders: list[Sequence[Waiter]] = []
        if len({self._size(pods) for pods in waiters}) > 1:
            orders += waiters, waiters[::-1]
            orders += itertools.islice(itertools.permutations(waiters), 1, _ORDERS)
        for order in orders:
            yield partial(Round.in_order, waiters=list(order))
        for seed in range(_SHUFFLES if len(waiters) > 1 else 0):
            self._ranking.shuffle(seed)
            order = [waiters[at] for at in np.random.default_rng(seed).permutation(len(waiters))]
            yield partial(Round.in_order, waiters=order)

    def _left_with_idle_gpus(self) -> list[int]:
        gpus, used = nodes.gpus(self._state.cluster)
        rows = np.flatnonzero(gpus > used)
        first: list[int] = rows[np.lexsort((used[rows], -gpus[rows]))][:_IDLE_NODES].tolist()
        return first

    def _idle_gpus_first(
        self, rows: list[int], waiters: list[Waiter], round_: Round
    ) -> Steps[None]:
        """GPUs that no moved pod could use come back if their node is cleared early."""
        yield from round_.cheapest_first((yield from round_.on_nodes(rows, waiters)))

    def _size(self, pods: Waiter) -> float:
        return sum(map(self._state.size_of, pods))
