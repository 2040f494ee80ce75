"""Required pod affinity and anti-affinity, the newcomer's and that of the pods already placed."""

from collections.abc import Iterable, Iterator

import numpy as np

from lambdag.cluster import changes
from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.pods.selector_counts import Query
from lambdag.cluster.state import Cluster
from lambdag.filters.filter import Check, Gauge, Quota
from lambdag.filters.inputs import Case, Tally
from lambdag.kernels import domains
from lambdag.kernels.jit import Ints, Mask
from lambdag.model import catalog
from lambdag.model.pods.inter_pod import Term
from lambdag.model.pods.pod import Pod

_NO_PARTNER = "node(s) didn't match pod affinity rules"
_AVOIDED = "node(s) didn't match pod anti-affinity rules"
REPELLED = "node(s) didn't satisfy existing pods anti-affinity rules"


def affinity(case: Case) -> Iterator[Check]:
    if case.pod.peers.affinity:
        yield _Affinity(case, counts_awaited=True)


def affinity_without_awaited(case: Case) -> Iterator[Check]:
    """An awaited pod may never come, so it cannot be the only partner."""
    if case.pod.peers.affinity and case.awaited:
        yield _Affinity(case, counts_awaited=False)


def anti_affinity(case: Case) -> Iterator[Check]:
    cluster, census, pod = case.cluster, case.cluster.census, case.pod
    if not (terms := pod.peers.anti_affinity):
        return
    queries = [Query((term.pods,)) for term in terms]
    yield Quota(
        _AVOIDED,
        _negated_totals(cluster, zip(terms, map(case.count, queries), strict=True)),
        load=lambda other, row: _count_naming(cluster, terms, other, row),
        most_relief=lambda: [
            census.count(Query((term.pods,), yielding_to=pod.priority)) for term in terms
        ],
        topics=(*queries, changes.NODES),
    )


def existing_anti_affinity(case: Case) -> Iterator[Check]:
    cluster, pod = case.cluster, case.pod
    naming = dict(cluster.imprints.repulsion.naming(pod))
    tallies = [(term, Tally(each.rows, each.counts)) for term, each in naming.items()]
    for other, _, rows, counts in case.assumed:
        terms = (t for t in other.peers.anti_affinity if cluster.census.matches(t.pods, pod))
        tallies += [(term, Tally(rows, counts)) for term in terms]
    if tallies or any(cohort.pod.peers.anti_affinity for cohort in case.awaited):
        yield Quota(
            REPELLED,
            _negated_totals(cluster, tallies),
            load=lambda other, row: _count_naming(cluster, other.peers.anti_affinity, pod, row),
            most_relief=naming.values,
            topics=(*naming, changes.NODES, (catalog.NAMESPACES, pod.namespace)),
        )


def _negated_totals(cluster: Cluster, tallies: Iterable[tuple[Term, Tally]]) -> Ints:
    totals = np.zeros(len(cluster.table), np.int64)
    for term, tally in tallies:
        codes, code_limit = cluster.attributes.label(term.topology_key).domains()
        domains.add_domain_totals(codes, code_limit, tally.rows, tally.counts, -1, totals)
    return totals


def _count_naming(cluster: Cluster, terms: Iterable[Term], pod: Pod, row: int | None) -> int:
    """How many of the terms match the pod, and have a domain on this node."""
    if row is not None:
        node = cluster.table.nodes[row]
        terms = [term for term in terms if node and term.topology_key in node.labels]
    return sum(cluster.census.matches(term.pods, pod) for term in terms)


class _Affinity(Check):
    """A partner is a pod that matches all the terms. Each term's domain needs one."""

    reason = _NO_PARTNER

    def __init__(self, case: Case, *, counts_awaited: bool) -> None:
        cluster, terms = case.cluster, case.pod.peers.affinity
        self.counts_awaited = counts_awaited
        self.census = cluster.census
        self.partners = Query(tuple(term.pods for term in terms))
        self.topics = (self.partners, changes.NODES)
        self.is_own_partner = cluster.census.counts(self.partners, case.pod)

        tally = case.count(self.partners)
        totals = np.zeros((len(terms), len(cluster.table)), np.int64)
        labelled = np.zeros(totals.shape, np.bool_)
        for index, term in enumerate(terms):
            codes, code_limit = cluster.attributes.label(term.topology_key).domains()
            domains.add_domain_totals(codes, code_limit, tally.rows, tally.counts, 1, totals[index])
            labelled[index] = codes != MISSING
        self.fewest_near: Ints = totals.min(axis=0)
        self.has_keys: Mask = np.logical_and.reduce(labelled)
        self.anywhere = int(tally.counts[labelled[:, tally.rows].any(axis=0)].sum())

    def keep_passing(self, mask: Mask) -> None:
        # The first of a group that wants to be together has nobody to join.
        is_first = self.is_own_partner and not self.anywhere
        mask &= self.has_keys if is_first else self.fewest_near > 0

    def needs_gauge_for(self, awaited: Pod) -> bool:
        return self.counts_awaited and self.census.counts(self.partners, awaited)

    def keep_curable(self, mask: Mask) -> None:
        self.keep_passing(mask)

    def gauge(self, row: int) -> Gauge:
        return _AffinityGauge(self, row)


class _AffinityGauge:
    def __init__(self, check: _Affinity, row: int) -> None:
        self._check = check
        self._row = row
        self._added = 0

    def shift(self, other: Pod, sign: int) -> None:
        self._added += sign * self._check.census.counts(self._check.partners, other)

    def passes(self) -> bool:
        check = self._check
        is_first = check.is_own_partner and not check.anywhere + self._added
        has_partner = check.fewest_near[self._row] + self._added > 0
        return bool(check.has_keys[self._row] and (is_first or has_partner))
