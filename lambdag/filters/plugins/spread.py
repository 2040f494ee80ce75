"""Topology spread constraints with DoNotSchedule."""

from collections.abc import Iterator

import msgspec
import numpy as np

from lambdag.cluster.changes import Change, PodQuery
from lambdag.cluster.nodes.attributes import MISSING
from lambdag.filters.filter import Filter, FixedFilter, SlackFilter
from lambdag.filters.inputs import FilterInput
from lambdag.filters.registry import filter_plugin
from lambdag.kernels import domains
from lambdag.model.pods.inter_pod import Spread

_SELECTED = ("namespace", "labels", "terminating")
_SKEWED = "node(s) didn't match pod topology spread constraints"
_UNLABELLED = f"{_SKEWED} (missing required label)"


@filter_plugin(
    80,
    (*_SELECTED, "inter_pod", "constraints", "priority"),
    _SELECTED,
    spans_nodes=True,
    allows_moves=True,
    only_with="inter_pod.hard_spread",
)
def topology_spread(given: FilterInput) -> Iterator[Filter]:
    spreads = given.pod.inter_pod.hard_spread
    for spread in spreads:
        codes = given.cluster.attributes.label(spread.topology_key).codes()
        yield FixedFilter({_UNLABELLED: codes == MISSING})
        yield _skew(given, spread, tuple(each.topology_key for each in spreads))


def _skew(given: FilterInput, spread: Spread, required_keys: tuple[str, ...]) -> SlackFilter:
    cluster, selector_counts, pod = given.cluster, given.cluster.selector_counts, given.pod
    query = PodQuery((spread.pods,), skips_terminating=True)
    tally = given.count(query)
    eligible = cluster.selection.spread_nodes(spread, pod.constraints, required_keys)
    codes, code_limit = cluster.attributes.label(spread.topology_key).domains()
    totals = np.empty(len(codes), np.int64)
    domain_count, lowest, second_lowest = domains.spread_totals(
        codes, code_limit, tally.rows, tally.counts, eligible, totals
    )
    slack = spread.max_skew - selector_counts.matches(spread.pods, pod) - totals
    if domain_count >= spread.min_domains:
        # Measured against the lowest of the other domains, the slack is linear in a node's pods.
        slack += lowest
        if second_lowest != lowest:
            slack[totals == lowest] += second_lowest - lowest
    return SlackFilter(
        _SKEWED,
        slack,
        load=lambda other, row: (
            (row is None or bool(eligible[row])) and selector_counts.counts(query, other)
        ),
        most_relief=lambda: [
            selector_counts.count(msgspec.structs.replace(query, preemptible_by=pod.priority))
        ],
        change_keys=(selector_counts.change_key(query), Change.NODES),
    )
