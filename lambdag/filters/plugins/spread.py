"""Topology spread constraints with DoNotSchedule."""

from collections.abc import Iterator

import msgspec
import numpy as np

from lambdag.cluster import changes
from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.pods.selector_counts import Query
from lambdag.filters.filter import Check, Fixed, Quota
from lambdag.filters.inputs import Case
from lambdag.kernels import domains
from lambdag.model.pods.inter_pod import Spread

_SKEWED = "node(s) didn't match pod topology spread constraints"
_UNLABELLED = f"{_SKEWED} (missing required label)"


def topology_spread(case: Case) -> Iterator[Check]:
    spreads = case.pod.peers.hard_spread
    for spread in spreads:
        codes = case.cluster.attributes.label(spread.topology_key).codes()
        yield Fixed({_UNLABELLED: codes == MISSING})
        yield _skew(case, spread, tuple(each.topology_key for each in spreads))


def _skew(case: Case, spread: Spread, required_keys: tuple[str, ...]) -> Quota:
    cluster, census, pod = case.cluster, case.cluster.census, case.pod
    query = Query((spread.pods,), skips_terminating=True)
    tally = case.count(query)
    eligible = cluster.selection.spread_nodes(spread, pod.constraints, required_keys)
    codes, code_limit = cluster.attributes.label(spread.topology_key).domains()
    totals = np.empty(len(codes), np.int64)
    domain_count, lowest, second_lowest = domains.spread_totals(
        codes, code_limit, tally.rows, tally.counts, eligible, totals
    )
    slack = spread.max_skew - census.matches(spread.pods, pod) - totals
    if domain_count >= spread.min_domains:
        # Measured against the lowest of the other domains, the slack is linear in a node's pods.
        slack += lowest
        if second_lowest != lowest:
            slack[totals == lowest] += second_lowest - lowest
    return Quota(
        _SKEWED,
        slack,
        load=lambda other, row: (
            (row is None or bool(eligible[row])) and census.counts(query, other)
        ),
        most_relief=lambda: [
            census.count(msgspec.structs.replace(query, yielding_to=pod.priority))
        ],
        topics=(query, changes.NODES),
    )
