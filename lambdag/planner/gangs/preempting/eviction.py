"""Finds the domain in which evicting pods of lower priority lets a whole gang in most cheaply."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lambdag.cluster.topology.domains import Domains
from lambdag.cluster.transaction import Assignment
from lambdag.kernels.jit import Mask
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.cleared import ClearedNodes
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.preempting.domain import DomainVictims, Option
from lambdag.planner.gangs.preempting.slots import Needs
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.preemption.gang_victims import Grouping
from lambdag.planner.preemption.harm import (
    Order,
    VictimSet,
    fewest_first,
    spares_first,
    weight_of,
)
from lambdag.planner.preemption.victims import VictimSearch, by_importance
from lambdag.planner.steps import Steps, finish, in_larger_steps

# An answer that violates no budget, breaks no gang and takes only the lowest priority ends the
# search once this many nodes have been examined, and this many more for each member.
_BASE_NODES = 100
_NODES_PER_MEMBER = 3
_STEPS_PER_SEARCH, _LEAST_STEPS_PER_DOMAIN = 40_000, 200  # Of backtracking.
_WORK_PER_STEP = 300
_SEARCHES_WHILE_GANGS_CHANGE = 3


class Eviction(NamedTuple):
    """Where a gang's pods would go, and who must leave for that."""

    assignments: list[Assignment]
    victims: list[Pod]
    leaving: list[Pod]  # Preempted earlier, and not yet gone.


def cheapest(
    placer: GangPlacer, search: VictimSearch, sub_gang: SubGang, failed_nodes: set[str]
) -> Steps[Eviction | None]:
    """The least harmful option; of equal harms, that of the lower tier. Every trial is undone."""
    for left in reversed(range(_SEARCHES_WHILE_GANGS_CHANGE)):
        yield from search.bounds.catch_up()
        placer.cleared = ClearedNodes(search.filters.cluster, search.is_leaving)
        needs = Needs(placer.filters, sub_gang, placer.largest_first(sub_gang.pod_sets))
        steps = _GangVictims(placer, search, needs).best(failed_nodes)
        found = yield from in_larger_steps(steps, _WORK_PER_STEP, needs.filters_for.cache_clear)
        if found is None:
            return None
        # A victim's gang may have changed meanwhile, and now lose more with it.
        victims = _as_of_now(search, needs, found.victims)
        if victims is not None and (victims.harm <= found.victims.harm or not left):
            return Eviction(found.assignments, by_importance(victims), found.leaving)
    return None


class _GangVictims:
    """Goes through the domains, from the lowest tier up and the most promising first."""

    def __init__(self, placer: GangPlacer, search: VictimSearch, needs: Needs) -> None:
        self._placer = placer
        self._search = search
        self._needs = needs
        self._grouping = Grouping(search.gangs, needs.samples)
        self._has_spares = False
        self._enough_nodes = _BASE_NODES + _NODES_PER_MEMBER * len(needs.members)
        self._bounds = search.bounds.of(needs.samples[0])
        self._is_usable: Mask = np.any(needs.most, axis=0)
        self._has_victims = self._is_usable & (
            self._bounds.top_priority < needs.samples[0].priority
        )

    def best(self, failed_nodes: set[str]) -> Steps[Option | None]:
        """A node on which an eviction has failed is the last resort."""
        rows, others = self._needs.cluster.table.rows, self._has_victims.copy()
        others[[rows[name] for name in failed_nodes if name in rows]] = False
        for nodes in (others, self._has_victims)[: 1 + bool(failed_nodes)]:
            found = yield from self._best_on(nodes, fewest_first, None)
            if found is not None and found.victims.broken and self._has_spares:
                return (yield from self._best_on(nodes, spares_first, found))
            if found is not None:
                return found
        return None

    def _best_on(self, nodes: Mask, order: Order, best: Option | None) -> Steps[Option | None]:
        tiers = list(self._domains_by_tier(nodes))
        for domains in tiers:
            examined = 0
            limit = max(_STEPS_PER_SEARCH // (len(tiers) * len(domains)), _LEAST_STEPS_PER_DOMAIN)
            for index in range(len(domains)):
                if examined >= self._enough_nodes and self._is_good_enough(best, nodes):
                    break
                domain = domains[index]
                rows = domain.rows[nodes[domain.rows]]
                rows = rows[np.lexsort([each[rows] for each in reversed(self._bounds)])]
                for count in sorted({min(self._enough_nodes, len(rows)), len(rows)}):
                    if count > self._enough_nodes and self._is_good_enough(best, nodes):
                        break
                    each = DomainVictims(self._placer, self._search, self._needs, domain, order)
                    to_beat = best.victims.harm if best else None
                    found = yield from each.best(rows[:count], self._grouping, limit, to_beat)
                    best, examined = found or best, examined + count
                    self._has_spares |= each.has_spares
        return best

    def _domains_by_tier(self, nodes: Mask) -> Iterator[Domains]:
        """The domains that could hold the gang: first the roomiest, then those with large pods."""
        needs = self._needs
        domains = needs.sub_gang.domains(needs.cluster)
        for most, count in zip(needs.most, needs.counts, strict=True):
            domains = domains.take(domains.totals(most) >= count)
        victims = np.where(nodes, self._bounds.weight // weight_of(0), 0).astype(np.int64)
        mean = domains.totals(victims) / np.maximum(domains.totals(nodes.astype(np.int64)), 1)
        domains = domains.take(np.lexsort((mean, -domains.totals(needs.today[0]))))
        for tier in np.unique(domains.tiers):
            yield domains.take(domains.tiers == tier)

    def _is_good_enough(self, option: Option | None, nodes: Mask) -> bool:
        if option is None or (harm := option.victims.harm).violations or harm.broken_gangs:
            return False
        tops = self._bounds.top_priority[nodes]
        return bool(harm.top_priority <= tops[np.isfinite(tops)].min(initial=np.inf))


def _as_of_now(search: VictimSearch, needs: Needs, victims: VictimSet) -> VictimSet | None:
    """The victims that are still there, with all that falls with them. None if some may not go."""
    placements, priority = needs.cluster.placements, needs.samples[0].priority
    uids = [pod.uid for group in victims.groups() for pod in group.pods]
    pods = [placements[uid].pod for uid in uids if uid in placements]
    pods = [pod for pod in pods if not search.is_leaving(pod)]
    groups = finish(Grouping(search.gangs, needs.samples).groups(pods))
    if sum(len(g.pods) for g in groups) < len(pods) or not all(
        p.is_preemptible_by(priority) for p in pods
    ):
        return None
    current = VictimSet(search.budgets.allowed)
    for group in groups:
        if not current.takes(group):
            if current.would_break(group) and not group.may_break:
                return None
            current.add(group)
    return current
