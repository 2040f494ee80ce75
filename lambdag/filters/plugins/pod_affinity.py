"""Required pod affinity and anti-affinity, the newcomer's and that of the pods already placed."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial

import numpy as np

from lambdag.cluster.changes import Change, PodQuery
from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.state import Cluster
from lambdag.filters.ended import EndedPods
from lambdag.filters.filter import Filter, NodeWhatIf, SlackFilter
from lambdag.filters.inputs import FilterInput, PodCounts
from lambdag.filters.registry import filter_plugin
from lambdag.kernels import domains
from lambdag.kernels.jit import Ints, Mask
from lambdag.model import catalog
from lambdag.model.node import HOSTNAME
from lambdag.model.pods.inter_pod import AffinityTerm
from lambdag.model.pods.pod import Pod

_READS = ("namespace", "labels", "inter_pod", "priority")
_plugin = partial(
    filter_plugin, reads=_READS, reads_of_others=_READS, spans_nodes=True, allows_moves=True
)
_NO_PARTNER = "node(s) didn't match pod affinity rules"
_AVOIDED = "node(s) didn't match pod anti-affinity rules"
REPELLED = "node(s) didn't satisfy existing pods anti-affinity rules"


@_plugin(90, only_with="inter_pod.affinity")
def affinity(given: FilterInput) -> Iterator[Filter]:
    yield _Affinity(given, counts_reserved=True)


@_plugin(120, only_with="inter_pod.affinity")
def affinity_without_reserved(given: FilterInput) -> Iterator[Filter]:
    """The affinity again, without reserved pods: one may never come, so it is not enough."""
    if given.reserved:
        yield _Affinity(given, counts_reserved=False)


@_plugin(100, only_with="inter_pod.anti_affinity")
def anti_affinity(given: FilterInput) -> Iterator[Filter]:
    cluster, selector_counts, pod = given.cluster, given.cluster.selector_counts, given.pod
    terms = pod.inter_pod.anti_affinity
    queries = [PodQuery((term.pods,)) for term in terms]
    tallies = list(zip(terms, map(given.count, queries), strict=True))
    if given.ended:
        tallies = _staying(
            given.ended, tallies, None, lambda t, other: selector_counts.matches(t.pods, other)
        )
    yield SlackFilter(
        _AVOIDED,
        _negated_totals(cluster, tallies),
        load=lambda other, row: _count_naming(cluster, _in_force(given, terms, other), other, row),
        most_relief=lambda: [
            selector_counts.count(PodQuery((term.pods,), preemptible_by=pod.priority))
            for term in terms
        ],
        change_keys=(*map(selector_counts.change_key, queries), Change.NODES),
    )


@_plugin(110)
def existing_anti_affinity(given: FilterInput) -> Iterator[Filter]:
    cluster, pod = given.cluster, given.pod
    if not (
        cluster.existing_constraints.anti_affinity_counts.by_key or given.reserved or given.assumed
    ):
        return
    naming = dict(cluster.existing_constraints.anti_affinity_counts.naming(pod))
    tallies = [(term, PodCounts(each.rows, each.counts)) for term, each in naming.items()]
    for other, _, rows, counts in given.assumed:
        terms = (
            t for t in other.inter_pod.anti_affinity if cluster.selector_counts.matches(t.pods, pod)
        )
        tallies += [(term, PodCounts(rows, counts)) for term in terms]
    if given.ended:
        selecting = tuple(cluster.existing_constraints.anti_affinity_counts.selecting(pod))
        tallies = _staying(given.ended, tallies, selecting, partial(_repels, cluster, pod))
    of_reserved = (term for group in given.reserved for term in group.pod.inter_pod.anti_affinity)
    if tallies or any(cluster.selector_counts.matches(term.pods, pod) for term in of_reserved):
        yield SlackFilter(
            REPELLED,
            _negated_totals(cluster, tallies),
            load=lambda other, row: _count_naming(
                cluster, _in_force(given, other.inter_pod.anti_affinity, other), pod, row
            ),
            most_relief=naming.values,
            change_keys=(*naming, Change.NODES, (catalog.NAMESPACES, pod.namespace)),
        )


def _staying(
    ended: EndedPods,
    tallies: list[tuple[AffinityTerm, PodCounts]],
    key: Hashable,
    is_counted: Callable[[AffinityTerm, Pod], bool],
) -> list[tuple[AffinityTerm, PodCounts]]:
    """The tallies without the ended pods. Those for one node are left to its dry run."""
    found = []
    for term, tally in tallies:
        counts = tally.counts
        if term.topology_key != HOSTNAME:
            counts = ended.staying((term, key), tally.rows, counts, partial(is_counted, term))
        found.append((term, PodCounts(tally.rows, counts)))
    return found


def _in_force(
    given: FilterInput, terms: Iterable[AffinityTerm], other: Pod
) -> Iterable[AffinityTerm]:
    """The terms whose tallies count the other pod."""
    if given.ended and given.ended.has_ended(other):
        return [term for term in terms if term.topology_key == HOSTNAME]
    return terms


def _repels(cluster: Cluster, pod: Pod, like: AffinityTerm, other: Pod) -> bool:
    terms = (t for t in other.inter_pod.anti_affinity if t.topology_key == like.topology_key)
    return _count_naming(cluster, terms, pod, None) > 0


def _negated_totals(cluster: Cluster, tallies: Iterable[tuple[AffinityTerm, PodCounts]]) -> Ints:
    totals = np.zeros(len(cluster.table), np.int64)
    for term, tally in tallies:
        codes, code_limit = cluster.attributes.label(term.topology_key).domains()
        domains.add_domain_totals(codes, code_limit, tally.rows, tally.counts, -1, totals)
    return totals


def _count_naming(
    cluster: Cluster, terms: Iterable[AffinityTerm], pod: Pod, row: int | None
) -> int:
    """How many of the terms match the pod, and have a domain on this node."""
    if row is not None:
        node = cluster.table.nodes[row]
        terms = [term for term in terms if node and term.topology_key in node.labels]
    return sum(cluster.selector_counts.matches(term.pods, pod) for term in terms)


class _Affinity(Filter):
    """Required pod affinity: each term's domain needs a partner, which matches all the terms."""

    reason = _NO_PARTNER

    def __init__(self, given: FilterInput, *, counts_reserved: bool) -> None:
        cluster, terms = given.cluster, given.pod.inter_pod.affinity
        self.counts_reserved = counts_reserved
        self.selector_counts = cluster.selector_counts
        self.partners = PodQuery(tuple(term.pods for term in terms))
        self.change_keys = (cluster.selector_counts.change_key(self.partners), Change.NODES)
        self.is_own_partner = cluster.selector_counts.counts(self.partners, given.pod)

        tally = given.count(self.partners)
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

    def is_affected_by(self, reserved: Pod) -> bool:
        return self.counts_reserved and self.selector_counts.counts(self.partners, reserved)

    def keep_resolvable(self, mask: Mask) -> None:
        self.keep_passing(mask)

    def what_if(self, row: int) -> NodeWhatIf:
        return _AffinityWhatIf(self, row)


class _AffinityWhatIf:
    def __init__(self, filter_: _Affinity, row: int) -> None:
        self._filter = filter_
        self._row = row
        self._added = 0

    def shift(self, other: Pod, sign: int) -> None:
        self._added += sign * self._filter.selector_counts.counts(self._filter.partners, other)

    def passes(self) -> bool:
        filter_ = self._filter
        is_first = filter_.is_own_partner and not filter_.anywhere + self._added
        has_partner = filter_.fewest_near[self._row] + self._added > 0
        return bool(filter_.has_keys[self._row] and (is_first or has_partner))
