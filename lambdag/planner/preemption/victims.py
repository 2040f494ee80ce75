"""Finds the node on which evicting pods of lower priority does the least harm."""

import functools
import itertools
from collections import OrderedDict
from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.filters import signatures
from lambdag.filters.pod_filters import Filters, PodFilters
from lambdag.kernels.jit import Ints
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature
from lambdag.planner.preemption import node_victims
from lambdag.planner.preemption.gang_victims import Grouping, RunningGangs
from lambdag.planner.preemption.harm import Order, VictimSet, fewest_first, spares_first
from lambdag.planner.preemption.pdb import PdbTracker
from lambdag.planner.preemption.ranking import HarmBounds, Ranking
from lambdag.planner.steps import Steps

# As in kube-scheduler, the latest start decides among about this many equally harmful nodes.
_TIES = 100
# Steps of backtracking: on each node until a search has used up the total, and on each after that.
_STEPS_PER_NODE, _STEPS_PER_SEARCH, _STEPS_PER_LATER_NODE = 3000, 30_000, 150
_WORK_PER_NODE = 15
_WORK_PER_STEP = 600
_NODES_PER_UNIT = 20
_NODES_PER_HINT = 16
_RANKINGS = 8


@dataclass
class Candidate:
    """A node on which preemption works, with its victims."""

    row: int
    victim_set: VictimSet
    leaving: list[Pod]  # Preempted earlier and not yet gone; the pod may need their room too.

    @functools.cached_property
    def victims(self) -> list[Pod]:
        return by_importance(self.victim_set)

    def rank(self, order: Order) -> tuple[float, ...]:
        """Less is better. Of equal harms, the later start of the top victim loses less work."""
        groups = self.victim_set.groups()
        start = min(map(node_victims.importance, groups))[-1] if groups else ""
        digits = "".join(filter(str.isdigit, start))[:14] or "9" * 14
        return (*order(self.victim_set.harm), -int(digits))


class VictimSearch:
    """The search for a lone pod's victims. It changes nothing, and allows any event at a yield."""

    def __init__(
        self, filters: Filters, budgets: PdbTracker, pending_victims: Container[str]
    ) -> None:
        self.filters = filters
        self._cluster = filters.cluster
        self._pending_victims = pending_victims
        self._rankings = OrderedDict[Hashable, Ranking]()
        self._unreported = 0
        self.budgets = budgets
        self.gangs = RunningGangs(filters.cluster, budgets, self.is_leaving)
        self.bounds = HarmBounds(filters.cluster, self.is_leaving)
        self.nodes_examined = 0

    def may_search(self, pod: Pod) -> bool:
        return pod.may_preempt and self._cluster.placed.has_preemptible(pod.priority)

    def is_leaving(self, pod: Pod) -> bool:
        return pod.preempted or pod.uid in self._pending_victims

    def is_possible(self, pod_filters: PodFilters, among: Ints | None) -> bool:
        """False if no eviction helps on these nodes. Many nodes are left to a real search."""
        if not self.may_search(pod_filters.pod):
            return False
        resolvable, grouping = pod_filters.resolvable(), Grouping(self.gangs, [pod_filters.pod])
        rows = np.flatnonzero(resolvable) if among is None else among[resolvable[among]]
        searches = (self.prepare(pod_filters, row, grouping) for row in rows.tolist())
        return len(rows) > _NODES_PER_HINT or any(
            each and each.best(fewest_first, _STEPS_PER_LATER_NODE) for each in searches
        )

    def best(self, pod: Pod, failed_nodes: Iterable[str]) -> Steps[Candidate | None]:
        """The least harmful candidate. A failed node comes last, unless it spares a budget."""
        if not self.may_search(pod):
            return None
        # The last search could not yield its final work without outdating its result.
        yield self._unreported + len(self._cluster.table) // _NODES_PER_UNIT
        yield from self.bounds.catch_up()
        pod_filters = self.filters.for_pod(pod)
        scan = _Scan(self, pod, self._ranking(pod_filters), failed_nodes)
        found = yield from scan.best(fewest_first)
        if found is not None and found.victim_set.broken:
            found = yield from scan.best(spares_first)
        self._unreported = scan.unreported
        return found

    def candidate_on(self, pod_filters: PodFilters, row: int) -> Candidate | None:
        grouping = Grouping(self.gangs, [pod_filters.pod])
        found, _ = self.examine(pod_filters, row, grouping, _STEPS_PER_NODE)
        if not found:
            return None
        return found[spares_first if found[fewest_first].victim_set.broken else fewest_first]

    def examine(
        self, pod_filters: PodFilters, row: int, grouping: Grouping, limit: int
    ) -> tuple[dict[Order, Candidate], int]:
        """The node's best candidate in each order, if it has any, and the work that this took."""
        if (search := self.prepare(pod_filters, row, grouping)) is None:
            return {}, _WORK_PER_NODE
        fewest = sparing = search.best(fewest_first, limit)
        if fewest is not None and any(group.is_spare for group in search.groups):
            sparing = search.best(spares_first, limit)
        found: dict[Order, Candidate] = {
            order: Candidate(row, victims or fewest, search.leaving)
            for order, victims in ((fewest_first, fewest), (spares_first, sparing))
            if fewest is not None
        }
        return found, _WORK_PER_NODE + search.work

    def prepare(
        self, pod_filters: PodFilters, row: int, grouping: Grouping
    ) -> node_victims.NodeVictims | None:
        self.nodes_examined += 1
        allowed = self.budgets.allowed
        return node_victims.prepare(pod_filters, row, grouping, self.is_leaving, allowed)

    def _ranking(self, pod_filters: PodFilters) -> Ranking:
        cluster, pod = self._cluster, pod_filters.pod
        signature = Signature(
            signatures.READS,
            labels=signatures.labels_as_filtered(cluster),
            resource_claims=lambda _: (
                pod.resource_claims and resource_claims.signature_of(cluster, pod)
            ),
        )
        # A nominee's own reservation is room to it alone.
        key = pod.uid if pod.uid in cluster.reservations.by_uid else signature(pod)
        ranking = self._rankings[key] = self._rankings.pop(key, Ranking(cluster))
        if len(self._rankings) > _RANKINGS:
            self._rankings.popitem(last=False)
        ranking.refresh(pod_filters, self.bounds.of(pod), self.budgets.reliefs)
        return ranking


class _Scan:
    """One pod's passes over the nodes, the most promising first."""

    def __init__(
        self, search: VictimSearch, pod: Pod, ranking: Ranking, failed_nodes: Iterable[str]
    ) -> None:
        self.unreported = 0  # The work since the last yield.
        self._search = search
        self._cluster = search.filters.cluster
        self._pod = pod
        self._ranking = ranking
        self._failed_nodes = failed_nodes
        self._examined = 0
        self._work = 0

    def best(self, order: Order) -> Steps[Candidate | None]:
        """The result comes from a pass with no yield in it, so it is true of the cluster today.

        Each pass starts from what the last has learned, so the second usually examines one node.
        """
        found, has_yielded = yield from self._pass(order, is_first=True)
        while has_yielded:
            found, has_yielded = yield from self._pass(order, is_first=False)
        return found

    def _pass(self, order: Order, *, is_first: bool) -> Steps[tuple[Candidate | None, bool]]:
        pod_filters = self._search.filters.for_pod(self._pod)
        grouping = Grouping(self._search.gangs, [self._pod])
        best, best_rank, has_yielded, work = None, [np.inf], False, 0
        for row, least_rank in self._in_order(pod_filters, order):
            compared = slice(-1 if best and self._examined >= _TIES else None)
            if least_rank[compared] >= best_rank[compared]:
                break
            # Later passes read a gang in one go: one that keeps changing would never let them end.
            pods = list(self._cluster.placed.on(row))
            pauses: Iterator[int] = grouping.read_gangs(pods) if is_first else iter(())
            if work > _WORK_PER_STEP and (is_first or best):
                pauses, work = itertools.chain([work], pauses), 0
            if (amount := next(pauses, None)) is not None:
                yield amount
                yield from pauses
                pod_filters, has_yielded = self._search.filters.for_pod(self._pod), True
                if pod_filters.cause is not None:
                    return None, False
            is_late = best is not None and self._work > _STEPS_PER_SEARCH
            limit = _STEPS_PER_LATER_NODE if is_late else _STEPS_PER_NODE
            found, amount = self._search.examine(pod_filters, row, grouping, limit)
            self._learn(row, found, grouping)
            work, self._work = work + amount, self._work + amount
            if found:
                violations, *rest = found[order].rank(order)
                if (rank := [violations, least_rank[1], *rest]) < best_rank:
                    best, best_rank = found[order], rank
        self.unreported += work
        return best, has_yielded

    def _in_order(self, pod_filters: PodFilters, order: Order) -> Iterator[tuple[int, list[float]]]:
        """Each node with its least rank. After the violations, that says whether it has failed."""
        rows = np.flatnonzero(pod_filters.resolvable()[: len(self._ranking)])
        failed = np.isin(rows, [self._cluster.table.rows.get(n, -1) for n in self._failed_nodes])
        ranks = np.insert(self._ranking.of(order, rows), 1, failed, axis=0)
        if self._examined >= _TIES:  # A node that is known to be as good now goes first.
            ranks[-1, np.isneginf(ranks[-1])] = 0
        return ((int(rows[at]), ranks[:, at].tolist()) for at in np.lexsort(ranks[::-1]))

    def _learn(self, row: int, found: dict[Order, Candidate], grouping: Grouping) -> None:
        self._examined += 1
        gangs = filter(None, (pod.gang for pod in self._cluster.placed.on(row)))
        generations = {g: grouping.known[g].generation[0] for g in gangs if g in grouping.known}
        ranks = [candidate.rank(order) for order, candidate in found.items()]
        self._ranking.learn(row, ranks or None, generations)


def by_importance(victims: VictimSet) -> list[Pod]:
    """The victims, the most important first."""
    return sorted(
        victims.pods(), key=lambda pod: (-pod.priority, not pod.member, node_victims.start_of(pod))
    )
