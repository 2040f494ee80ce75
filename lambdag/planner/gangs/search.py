"""Chooses a gang's domain: the lowest tier, then the fewest domains below it, then the busiest."""

import itertools
from collections.abc import Iterator

import numpy as np

from lambdag.cluster.topology.domains import Domains, NodeSet
from lambdag.cluster.topology.tree import ROOT
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.planner.gangs import distribute
from lambdag.planner.gangs.capacity import CapacityBound, idle_slots
from lambdag.planner.gangs.filling import DomainFilling
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.steps import Steps
from lambdag.scoring.plugins import network

_WORK_PER_CHECK = 10
_TRIALS_PER_PREFERENCE = 8
# A label can have thousands of values. After this many, only a few of each sort are tried.
_VALUES_IN_TURN, _VALUES_OF_A_SORT = 64, 4
_POD_SETS_IN_SORT = 8


class DomainSearch:
    """Tries a sub-gang in one domain after another, within a limit on the pods tried."""

    def __init__(self, placer: GangPlacer, member_count: int) -> None:
        self._placer = placer
        self._transaction = placer.transaction
        self._cluster = placer.filters.cluster
        self._tree = self._cluster.topology.tree
        self._filling = DomainFilling(placer, member_count, self.place)
        self._has_skipped = False

    @property
    def is_exhausted(self) -> bool:
        return self._filling.is_exhausted or self._has_skipped

    def place(self, sub_gang: SubGang, within: int = ROOT) -> Steps[bool]:
        """Place all of its pods if a domain takes them, or else enough. If neither, place none."""
        most = len(sub_gang.pods) if sub_gang.keeps_close else sub_gang.needed
        for wanted in dict.fromkeys([most, sub_gang.needed]):
            if (yield from self._place_as_preferred(sub_gang, within, wanted)):
                return True
            for domain in self.candidates(
                sub_gang, sub_gang.domains(self._cluster, within), wanted
            ):
                if (yield from self.fill(sub_gang, domain, wanted)):
                    return True
                if self._filling.is_out_of_tries:
                    return False
        return False

    def fill(self, sub_gang: SubGang, domain: NodeSet, wanted: int) -> Steps[bool]:
        """Place at least `wanted` of its pods on these nodes, or else none."""
        placer, before = self._placer, self._placer.allowed_nodes
        if len(rows := domain.rows) < len(self._tree.rows(domain.enclosing)):
            placer.allowed_nodes = np.zeros(len(self._cluster.table), np.bool_)
            placer.allowed_nodes[rows if before is None else rows[before[rows]]] = True
        try:
            return (yield from self._filling.fill(sub_gang, domain.enclosing, wanted))
        finally:
            placer.allowed_nodes = before

    def _place_as_preferred(self, sub_gang: SubGang, within: int, wanted: int) -> Steps[bool]:
        """Try a few values of each preferred label. What fails leaves the search all its tries."""
        placer = self._placer
        before, placer.spare_tries = (placer.tries, placer.spare_tries), 0
        try:
            for labels in sub_gang.preferred_labels(self._cluster):
                domains = sub_gang.domains(self._cluster, within, labels)
                ranked = self.candidates(sub_gang, domains, wanted)
                for domain in itertools.islice(ranked, _TRIALS_PER_PREFERENCE):
                    if (yield from self.fill(sub_gang, domain, wanted)):
                        return True
                    placer.tries = before[0]
        finally:
            placer.spare_tries = before[1]
        return False

    def place_as_nominated(self, sub_gang: SubGang, rows: dict[str, int]) -> Steps[bool]:
        """Place its pods where room was made for them, which a search that has a limit can miss."""
        if not sub_gang.allows(self._cluster, rows):
            return False
        checkpoint = self._transaction.checkpoint()
        left = pods = [pod for pod in sub_gang.pods if pod.uid in rows]
        for _ in range(2):  # A later member may open a node for an earlier one.
            waiting, left = left, []
            for pod in waiting:
                if (yield from self._placer.place(pod, [np.array([rows[pod.uid]])])) is None:
                    left.append(pod)
        if pods and not left and sub_gang.is_enough(pods):
            return True
        yield from self._transaction.rollback_in_steps(checkpoint)
        return False

    def replace_displaced(self, whole: SubGang, rows: Ints) -> Steps[None]:
        """Find the nearest node for each placed pod that one of these nodes no longer takes."""
        placed, tree = self._transaction.assignments, self._tree
        for row in rows.tolist():
            for uid in [pod.uid for pod in self._cluster.placed.on(row) if pod.uid in placed]:
                yield _WORK_PER_CHECK
                if not self._placer.filters.for_pod(pod := placed[uid].pod).still_holds(row):
                    self._transaction.undo_for(uid)
                    wider = [tree.rows(each) for each in tree.upwards(int(tree.leaf_of[row]))]
                    is_near = self._within_limits(whole, uid)
                    nearer = [each[is_near[each]] for each in wider]
                    yield from self._placer.place(pod, [*nearer, wider[-1]])

    def _within_limits(self, whole: SubGang, uid: str) -> Mask:
        """The nodes on which a member would keep its hard limits, given where the others are."""
        placed, mask = self._transaction.assignments, np.ones(len(self._cluster.table), np.bool_)
        for each in whole.walk():
            if each.limit.is_hard and any(pod.uid == uid for pod in each.pods):
                rows = [placed[pod.uid].row for pod in each.pods if pod.uid in placed]
                mask &= each.domains(self._cluster).holding(rows).codes() >= 0
        return mask

    def candidates(self, sub_gang: SubGang, domains: Domains, wanted: int) -> Iterator[NodeSet]:
        """Those that may hold that many: from the lowest tier up, and in each the best first."""
        bound = self._placer.bound()
        domains = domains.take(bound.most_placed(sub_gang, domains) >= wanted)
        for tier in np.unique(domains.tiers):
            equals = domains.take(domains.tiers == tier)
            if len(equals) > 1:
                equals = equals.take(self._ranked(sub_gang, equals, bound))
            in_turn = min(len(equals), _VALUES_IN_TURN) if equals.labels else len(equals)
            yield from (equals[index] for index in range(in_turn))
            bound = self._placer.bound()  # Its trials may have been suspended.
            if len(rest := equals.take(np.arange(in_turn, len(equals)))):
                yield from (rest[index] for index in self._few_of_each_sort(sub_gang, rest, bound))
                bound = self._placer.bound()

    def _few_of_each_sort(self, sub_gang: SubGang, domains: Domains, bound: CapacityBound) -> Ints:
        """Two are of a sort if each pod set has as many slots in them, and as many open nodes."""
        counts = []
        for pod_set in sub_gang.pod_sets[:_POD_SETS_IN_SORT]:
            is_open = self._placer.filters.for_pod(pod_set[0]).feasible().astype(np.int64)
            counts += [domains.totals(bound.slots(pod_set)), domains.totals(is_open)]
        sorts = np.unique(counts, axis=1, return_inverse=True)[1].ravel()
        order = np.argsort(sorts, kind="stable")
        places = np.arange(len(order)) - np.searchsorted(sorts[order], sorts[order])
        self._has_skipped |= bool(places.max() >= _VALUES_OF_A_SORT)
        return np.sort(order[places < _VALUES_OF_A_SORT])

    def _ranked(self, sub_gang: SubGang, domains: Domains, bound: CapacityBound) -> Ints:
        if self._placer.evicts:  # The more room it has now, the fewer victims it takes.
            most = CapacityBound(self._placer.filters).most_placed(sub_gang, domains)
            return np.argsort(-most, kind="stable")
        # If none takes all of its pods, the roomiest takes the most.
        keys: list[Floats] = [
            -bound.most_placed(sub_gang, domains).astype(np.float64),
            self._leaves_spanned(sub_gang, domains, bound).astype(np.float64),
        ]
        keys += [-each for each in self._preferences(sub_gang, domains, bound)]
        if (shares := network.fullness(self._cluster, sub_gang.requests, domains)) is not None:
            keys += [-self._jobs_in_the_way(sub_gang, domains, bound, shares), -shares]
        keys.append(-network.jobs_around(self._cluster)[domains.enclosing].astype(np.float64))
        return np.lexsort([each.round(9) for each in reversed(keys)])

    def _jobs_in_the_way(
        self, sub_gang: SubGang, domains: Domains, bound: CapacityBound, shares: Floats
    ) -> Floats:
        """For each domain, the jobs that take such pods' room in it, or for a leaf in its parent.

        Where there are few, a larger gang will soon fit. An idle domain has -1, and so has any
        that would end up no fuller than an idle one, so that fullness decides between those.
        """
        tree, counts, main = self._tree, self._cluster.job_counts, max(sub_gang.pod_sets, key=len)
        is_taken = bound.slots(main) < idle_slots(self._placer.filters.for_pod(main[0]))
        is_idle = domains.totals(counts.pods(len(is_taken)) * is_taken) == 0
        own = domains.enclosing
        around = np.where(tree.past[own] == own + 1, np.maximum(tree.parents[own], ROOT), own)
        jobs = tree.totals(counts.jobs(len(is_taken)) * is_taken)[around]
        return np.where(shares > shares[is_idle].max(initial=-1), jobs, -1.0)

    def _leaves_spanned(self, sub_gang: SubGang, domains: Domains, bound: CapacityBound) -> Ints:
        tree, main = self._tree, max(sub_gang.pod_sets, key=len)
        if domains.labels:  # There can be thousands, too many to share the pods out in each.
            return domains.fewest_leaves(bound.slots(main), len(main))
        slots = bound.domain_slots(main)
        members = self._placer.members_by_domain(sub_gang.bound_rows)
        spanned = [
            len(distribute.distribute(tree, each, len(main), slots, members))
            if tree.children[each]
            else 1
            for each in domains.enclosing.tolist()
        ]
        return np.array(spanned)

    def _preferences(
        self, sub_gang: SubGang, domains: Domains, bound: CapacityBound
    ) -> Iterator[Floats]:
        """For each tier of preferences, its mean score over each domain's nodes that have room."""
        main, profiles = max(sub_gang.pod_sets, key=len), self._placer.profiles
        pod, has_room = main[0], np.minimum(bound.slots(main), 1)
        if len(rows := np.flatnonzero(has_room)):
            for scores in profiles.pipeline(pod).preferences(profiles.context(pod), rows):
                points = np.zeros(len(has_room), np.int64)
                points[rows] = scores.round()
                yield domains.totals(points) / np.maximum(domains.totals(has_room), 1)
