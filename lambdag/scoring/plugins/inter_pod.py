"""Scorers of where other pods are: preferred pod affinity, and spreading."""

import numpy as np

from lambdag.cluster.changes import PodQuery
from lambdag.cluster.nodes.attributes import MISSING
from lambdag.cluster.state import Cluster
from lambdag.config import scorers
from lambdag.kernels import domains
from lambdag.kernels.jit import Floats, Ints
from lambdag.model import node
from lambdag.model.pods.inter_pod import Spread
from lambdag.model.pods.pod import Pod
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.plugin import Scope, scorer

# kube-scheduler's system default constraints.
_REPLICA_SKEWS = {node.HOSTNAME: 3, node.ZONE: 5}
_EXCESS_OF_NO_LABEL = 100  # Beyond that of any other node. It leaves under one point.
_SELECTED_BY = ("namespace", "labels")
_AFFINITY = (*_SELECTED_BY, "inter_pod")
_COUNTED = (*_SELECTED_BY, "terminating")


@scorer(scorers.PodAffinity, Scope.DOMAIN, reads=_AFFINITY, reads_of_others=_AFFINITY)
def pod_affinity(
    _: object, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    """The pod's own preferences, and those that placed pods have about it."""
    cluster, pod = context.cluster, context.pod
    pulls = [
        (w, term, cluster.selector_counts.count(PodQuery((term.pods,))))
        for w, term in pod.inter_pod.preferred
    ]
    pulls += [
        (1, term, tally)
        for term, tally in cluster.existing_constraints.affinity_weights.naming(pod)
    ]
    if not pulls:
        return False
    totals = np.zeros(len(cluster.table), np.int64)
    for pull, term, tally in pulls:
        codes, code_limit = cluster.attributes.label(term.topology_key).domains()
        domains.add_domain_totals(codes, code_limit, tally.rows, tally.counts, pull, totals)
    totals = totals[rows] - totals[rows].min()
    scores += weight * np.floor(100 * (totals / max(totals.max(), 1)))
    return True


@scorer(
    scorers.TopologySpread,
    Scope.DOMAIN,
    reads=(*_AFFINITY, "constraints"),
    reads_of_others=_COUNTED,
)
def topology_spread(
    settings: scorers.TopologySpread,
    context: ScoreContext,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> bool:
    """Constraints with ScheduleAnyway. A node that lacks one of their labels ranks last."""
    if not (spreads := context.pod.inter_pod.soft_spread):
        return False
    if settings.form == "skew":
        excess = _excess_skew(context.cluster, context.pod, rows)
        # It never reaches 0, so no distance is too great to tell two nodes apart.
        scores += weight * 100 / (1 + excess - excess.min())
        return True
    keys = tuple(spread.topology_key for spread in spreads)
    label = context.cluster.attributes.label
    labelled = np.all([label(key).is_present(rows) for key in keys], axis=0)
    if labelled.any():
        scores[labelled] += weight * _evenness(context, spreads, keys, rows[labelled])
    return True


def _excess_skew(cluster: Cluster, pod: Pod, rows: Ints) -> Ints:
    """By how many pods each node would fail the soft constraints, if they were hard.

    Each is judged alone, so a label that no node has does not switch the others off.
    """
    excess, missing = np.zeros((2, len(rows)), np.int64)
    for spread in pod.inter_pod.soft_spread:
        tally = cluster.selector_counts.count(PodQuery((spread.pods,), skips_terminating=True))
        eligible = cluster.selection.spread_nodes(spread, pod.constraints, (spread.topology_key,))
        codes, code_limit = cluster.attributes.label(spread.topology_key).domains()
        totals = np.empty(len(codes), np.int64)
        _, lowest, _ = domains.spread_totals(
            codes, code_limit, tally.rows, tally.counts, eligible, totals
        )
        most = lowest + spread.max_skew - cluster.selector_counts.matches(spread.pods, pod)
        excess += np.maximum(totals[rows] - most, 0)
        missing += codes[rows] == MISSING
    with_missing: Ints = excess + missing * (excess.max() + _EXCESS_OF_NO_LABEL)
    return with_missing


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
    Scope.DOMAIN,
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
def replica_spread(
    settings: scorers.ReplicaSpread,
    context: ScoreContext,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> bool:
    if not (spreads := replica_spreads(settings, context.cluster, context.pod)):
        return False
    if settings.enough_nodes:
        query = PodQuery((spreads[0].pods,), skips_terminating=True)
        tally = context.cluster.selector_counts.count(query)
        if np.count_nonzero(tally.counts) >= settings.enough_nodes:
            return False
    scores += weight * _evenness(context, spreads, (), rows)
    return True


def _evenness(
    context: ScoreContext, spreads: tuple[Spread, ...], required_keys: tuple[str, ...], rows: Ints
) -> Floats:
    cluster = context.cluster
    crowding = np.zeros(len(rows))
    for spread in spreads:
        tally = cluster.selector_counts.count(PodQuery((spread.pods,), skips_terminating=True))
        codes, code_limit = cluster.attributes.label(spread.topology_key).domains()
        totals, by_node = np.zeros(len(codes), np.int64), spread.topology_key == node.HOSTNAME
        if by_node:
            totals[tally.rows] = tally.counts
        else:
            eligible = cluster.selection.spread_nodes(
                spread, context.pod.constraints, required_keys
            )
            domains.spread_totals(codes, code_limit, tally.rows, tally.counts, eligible, totals)
        domains.add_crowding(codes, code_limit, totals, rows, spread.max_skew, by_node, crowding)
    crowding += 0.5
    np.floor(crowding, out=crowding)
    most, least = crowding.max(), crowding.min()
    if not most:
        return np.full(len(rows), 100.0)
    evenness: Floats = 100 * (most + least - crowding) / most
    return np.floor(evenness, out=evenness)
