"""Scorers of where other pods are: preferred pod affinity, and spreading."""

from functools import partial
from typing import NamedTuple

import numpy as np

from lambdag.cluster.changes import PodQuery
from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.state import Cluster
from lambdag.config import scorers
from lambdag.kernels import domains
from lambdag.kernels.jit import Codes, Floats, Mask
from lambdag.kernels.scores import normalizers
from lambdag.model import node
from lambdag.model.pods.inter_pod import Spread
from lambdag.model.pods.pod import Pod
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.plugin import ByDomain, scorer

# kube-scheduler's system default constraints.
_REPLICA_SKEWS = {node.HOSTNAME: 3, node.ZONE: 5}
_SELECTED_BY = ("namespace", "labels")
_AFFINITY = (*_SELECTED_BY, "inter_pod")
_COUNTED = (*_SELECTED_BY, "terminating")


class _Counted(NamedTuple):
    """The pods that a spread counts, and its domains."""

    query: PodQuery
    codes: Codes
    code_limit: int
    eligible: Mask | None  # The nodes whose pods count. None if each node is a domain.


@scorer(scorers.PodAffinity, reads=_AFFINITY, reads_of_others=_AFFINITY)
def pod_affinity(_: object, context: ScoreContext) -> ByDomain | None:
    """The pod's own preferences, and those that placed pods have about it."""
    cluster, pod = context.cluster, context.pod
    of_others = cluster.existing_constraints.affinity_weights
    if not ((parts := of_others.selecting(pod)) or pod.inter_pod.preferred):
        return None
    own = [(weight, term, PodQuery((term.pods,))) for weight, term in pod.inter_pod.preferred]

    def count(_: ScoreContext, lines: Floats) -> bool:
        pulls = [(w, term, cluster.selector_counts.count(query)) for w, term, query in own]
        pulls += [(1, term, tally) for term, tally in of_others.summed(parts)]
        totals = np.zeros(len(cluster.table), np.int64)
        for pull, term, tally in pulls:
            codes, code_limit = cluster.attributes.label(term.topology_key).domains()
            domains.add_domain_totals(codes, code_limit, tally.rows, tally.counts, pull, totals)
        lines[0] = totals
        return bool(pulls)

    return ByDomain(count, normalizers.OF_RANGE)


@scorer(scorers.TopologySpread, reads=(*_AFFINITY, "constraints"), reads_of_others=_COUNTED)
def topology_spread(settings: scorers.TopologySpread, context: ScoreContext) -> ByDomain | None:
    """Constraints with ScheduleAnyway. A node that lacks one of their labels ranks last."""
    if not (spreads := context.pod.inter_pod.soft_spread):
        return None
    if settings.form == "skew":
        return ByDomain(_count_excess, normalizers.SKEW, line_count=2)
    return _evenness(context, spreads, tuple(spread.topology_key for spread in spreads))


def _count_excess(context: ScoreContext, lines: Floats) -> bool:
    """By how many pods each node would fail the soft constraints, if they were hard.

    Each is judged alone, so a label that no node has does not switch the others off.
    """
    cluster, pod, (excess, missing) = context.cluster, context.pod, lines
    lines.fill(0)
    for spread in pod.inter_pod.soft_spread:
        tally = cluster.selector_counts.count(PodQuery((spread.pods,), skips_terminating=True))
        eligible = cluster.selection.spread_nodes(spread, pod.constraints, (spread.topology_key,))
        codes, code_limit = cluster.attributes.label(spread.topology_key).domains()
        totals = np.empty(len(codes), np.int64)
        _, lowest, _ = domains.spread_totals(
            codes, code_limit, tally.rows, tally.counts, eligible, totals
        )
        totals -= lowest + spread.max_skew - cluster.selector_counts.matches(spread.pods, pod)
        excess += np.maximum(totals, 0, out=totals)
        missing += codes == MISSING
    return True


def replica_spreads(
    settings: scorers.ReplicaSpread, cluster: Cluster, pod: Pod
) -> tuple[Spread, ...]:
    """Over nodes and zones. A constraint of the pod's own replaces all but `enoughNodes`."""
    if (pod.inter_pod.hard_spread or pod.inter_pod.soft_spread) and not settings.enough_nodes:
        return ()
    if (replicas := cluster.groups.replicas_of(pod)) is None:
        return ()
    if settings.skip_accelerator_pods and cluster.takes_accelerators(pod):
        return ()
    if settings.enough_nodes:
        return (Spread(node.HOSTNAME, replicas, 1),)
    return tuple(Spread(key, replicas, skew) for key, skew in _REPLICA_SKEWS.items())


@scorer(
    scorers.ReplicaSpread,
    reads=(
        *_SELECTED_BY,
        "controller",
        "inter_pod",
        "constraints",
        "requests",
        "resource_claims",
        "extended_requests",
    ),
    reads_of_others=_COUNTED,
    spreads=replica_spreads,
)
def replica_spread(settings: scorers.ReplicaSpread, context: ScoreContext) -> ByDomain | None:
    if not (spreads := replica_spreads(settings, context.cluster, context.pod)):
        return None
    return _evenness(context, spreads, (), settings.enough_nodes)


def _evenness(
    context: ScoreContext,
    spreads: tuple[Spread, ...],
    required_keys: tuple[str, ...],
    enough_nodes: int | None = None,
) -> ByDomain:
    cluster, counted, given = context.cluster, [], [float(bool(required_keys))]
    for spread in spreads:
        codes, code_limit = cluster.attributes.label(spread.topology_key).domains()
        eligible, domain_count = None, 0
        if spread.topology_key != node.HOSTNAME:
            constraints = context.pod.constraints
            eligible = cluster.selection.spread_nodes(spread, constraints, required_keys)
            domain_count = code_limit - int(np.count_nonzero(codes) == len(codes))
        query = PodQuery((spread.pods,), skips_terminating=True)
        counted.append(_Counted(query, codes, code_limit, eligible))
        given += spread.max_skew, code_limit, domain_count
    count = partial(_count_spreads, counted, enough_nodes)
    return ByDomain(count, normalizers.EVENNESS, 2 * len(spreads), given)


def _count_spreads(
    counted: list[_Counted], enough_nodes: int | None, context: ScoreContext, lines: Floats
) -> bool:
    for at, (query, codes, code_limit, eligible) in enumerate(counted):
        tally = context.cluster.selector_counts.count(query)
        rows, counts = tally.rows, tally.counts
        if enough_nodes and len(rows) >= enough_nodes:
            return False
        if eligible is None:
            domains.put_spread_by_node(codes, rows, counts, lines[2 * at])
        else:
            domains.put_spread(codes, code_limit, rows, counts, eligible, lines[2 * at :])
    return True
