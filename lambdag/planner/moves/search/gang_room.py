"""Clears room for a waiting gang, in the domain where that is cheapest."""

import math
from collections.abc import Iterator

import numpy as np

from lambdag.cluster.topology.domains import Domains, NodeSet
from lambdag.cluster.topology.tree import ROOT
from lambdag.filters import diagnosis
from lambdag.filters.pod_filters import PodFilters
from lambdag.kernels.jit import Floats, Mask
from lambdag.model.gangs.spec import GangNotReady
from lambdag.model.pods.pod import Pod
from lambdag.model.values.text import counted
from lambdag.planner.gangs import messages
from lambdag.planner.gangs.capacity import count_slots
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.moves.search import forecast, obstacles
from lambdag.planner.moves.search.placing import followers_of, place_as_is, place_tightly
from lambdag.planner.moves.search.prospects import Prospects, allowed_nodes
from lambdag.planner.moves.search.ranking import Ranking
from lambdag.planner.moves.search.relocation import ROUNDING
from lambdag.planner.moves.search.room import RoomSearch
from lambdag.planner.moves.search.state import Outdated, SearchState
from lambdag.planner.steps import Steps

_WORK_PER_DOMAIN = 3
_DOMAINS_AT_FULL_WORK = 100  # They are rated as arrays, so more cost little.
_DOMAINS_TO_IMPROVE = 6
_DOMAINS = 32


class GangRoomSearch:
    """Tries domains by rising bound. In each, the members get their room one by one."""

    def __init__(self, state: SearchState, ranking: Ranking) -> None:
        self._state = state
        self._ranking = ranking
        self.why_not = ""

    def run(self, members: list[Pod]) -> Steps[None]:
        """Place the gang's minimum, and then as many of its other members as moves let in."""
        state, trial, mark = self._state, self._state.trial, self._state.mark()
        with followers_of(state, members) as followers:
            if followers:  # A plan holds room only for pods that exist.
                self.why_not = (
                    f"its gang also needs room for {counted(len(followers), 'pod')} that its"
                    " controller has yet to make, and no pod is moved for those"
                )
                return
        while members and not state.is_spent:
            before = state.mark()
            try:
                needed = trial.gang_tree(members).min_members
            except GangNotReady as not_ready:
                self.why_not = str(not_ready)
                break
            state.work += len(members)
            everywhere = state.cluster.topology.domains()[ROOT]
            if not (
                place_as_is(state, members)
                or (yield from self._in_best_domain(needed, everywhere, math.inf))
            ):
                break
            if not self._is_runnable(mark, before):
                break
            members = [pod for pod in members if pod.uid not in trial.transaction.assignments]
            yield from state.pause()
        self.why_not = self.why_not or (
            obstacles.OUT_OF_WORK if state.is_spent else obstacles.NO_WAY
        )

    def _is_runnable(self, mark: int, before: int) -> bool:
        """A plan makes all its moves before it places a member. Try the changes in that order."""
        state = self._state
        changes = state.back_to(mark)
        try:
            state.redo(sorted(changes, key=lambda each: each.victim is None))
        except Outdated:
            state.back_to(mark)
            state.redo(changes[: before - mark])
            return False
        return True

    def _in_best_domain(self, sub_gang: SubGang, within: NodeSet, cost_limit: float) -> Steps[bool]:
        state, mark = self._state, self._state.mark()
        best, since_best = None, 0
        for bound, domain in self._domains(sub_gang, within):
            if (
                bound >= cost_limit - ROUNDING
                or since_best >= _DOMAINS_TO_IMPROVE
                or state.is_spent
            ):
                break
            since_best += best is not None
            for pods in self._orders(sub_gang):
                is_placed = yield from self._fill(sub_gang, pods, domain, cost_limit)
                changes = state.back_to(mark)
                if is_placed and (cost := state.cost_of(changes)) < cost_limit:
                    best, cost_limit, since_best = changes, cost, 0
                if bound >= cost_limit - ROUNDING:
                    break
        state.redo(best or [])
        return best is not None

    def _orders(self, sub_gang: SubGang) -> Iterator[list[Pod]]:
        """Largest first. Members that differ also try the reverse, as one may need another."""
        pods = sorted(sub_gang.loose_pods, key=self._state.size_of, reverse=True)
        yield pods
        if len(sub_gang.pod_sets) > 1 and pods:
            yield pods[::-1]

    def _domains(self, sub_gang: SubGang, within: NodeSet) -> list[tuple[float, NodeSet]]:
        """The best domains that might do, with the fewest moves in each. Lower tiers win ties."""
        state = self._state
        main = max(sub_gang.pod_sets, key=lambda pods: len(pods) * state.size_of(pods[0]))
        count = max(len(main) - (len(sub_gang.pods) - sub_gang.needed), 1)
        pod_filters = state.trial.filters.for_pod(main[0])
        if not (allowed := allowed_nodes(pod_filters)).any():
            self.why_not = f"for {main[0].name}, {diagnosis.why_unschedulable(pod_filters)}"
            return []
        if shortage := obstacles.shortage(state, main[:count], allowed):
            self.why_not = shortage.replace("it needs", "its gang needs")
            return []
        per_slot = forecast.moves_per_slot(Prospects(state, pod_filters, allowed), count)
        is_inside = np.isin(np.arange(per_slot.shape[1]), within.rows)
        domains = sub_gang.domains(state.cluster, within.enclosing)
        moves, slots = domains.least_sums(np.where(is_inside, per_slot, np.inf), count)
        state.work += _WORK_PER_DOMAIN * min(len(domains), _DOMAINS_AT_FULL_WORK)
        found = np.flatnonzero(slots >= (count if forecast.is_all_copies(per_slot, count) else 1))
        if not (len(found) or self.why_not):
            self.why_not = self._why_no_domain(sub_gang, domains, pod_filters, count, per_slot)
        bounds = np.ceil(moves - ROUNDING)
        best = found[np.lexsort((domains.tiers[found], bounds[found]))][:_DOMAINS].tolist()
        return [
            (bounds.item(index), each._replace(rows=each.rows[is_inside[each.rows]]))
            for index, each in zip(best, map(domains.__getitem__, best), strict=True)
        ]

    def _why_no_domain(
        self,
        sub_gang: SubGang,
        domains: Domains,
        pod_filters: PodFilters,
        count: int,
        per_slot: Floats,
    ) -> str:
        state, gang = self._state, pod_filters.pod.gang
        assert gang is not None
        if not len(domains):
            return messages.no_room(state.trial.filters, gang, sub_gang, "", gave_up=False)
        allowed, nothing = allowed_nodes(pod_filters), np.zeros_like(state.cluster.tensors.used)
        if (most := domains.totals(count_slots(pod_filters, allowed, nothing)).max()) < count:
            return f"its gang needs {count} pods in a domain, and even empty the best holds {most}"
        nearest = obstacles.on_nearest_node(
            state, self._ranking, pod_filters, allowed & np.isinf(per_slot[0])
        )
        return "no domain that its gang may use can be cleared" + (
            f": {nearest}" if nearest else ""
        )

    def _fill(
        self, sub_gang: SubGang, pods: list[Pod], domain: NodeSet, cost_limit: float
    ) -> Steps[bool]:
        """The caller undoes a failure."""
        state, mark, penalties = self._state, len(self._state.trial.changes), self._state.penalties
        within = np.zeros(len(state.closed), np.bool_)
        within[domain.rows] = True
        forecast.keep_for(state, sub_gang.pods, within)
        state.penalties = 2 * state.penalties + penalties
        try:
            for part in sub_gang.parts:
                left = cost_limit - state.cost_of(state.trial.changes[mark:])
                if not (yield from self._in_best_domain(part, domain, left)):
                    return False
            cost_limit -= state.cost_of(state.trial.changes[mark:])
            return (yield from self._place_all(pods, within, cost_limit))
        finally:
            state.penalties = penalties

    def _place_all(self, pods: list[Pod], within: Mask, cost_limit: float) -> Steps[bool]:
        state = self._state
        for pod in pods:
            if not place_tightly(state, self._ranking, pod, within):
                search = RoomSearch(state, self._ranking, pod, within)
                if not (yield from search.run(cost_limit)):
                    self.why_not = self.why_not or f"for {pod.name}, {search.why_not()}"
                    return False
                cost_limit -= search.cost
            yield from state.pause()
        return True
