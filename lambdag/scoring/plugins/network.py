"""Scorers that fill some domains of the network, so that others stay whole."""

from collections.abc import Callable

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.cluster.topology.domains import Domains
from lambdag.cluster.topology.tree import ROOT
from lambdag.config import scorers
from lambdag.kernels import hypernodes
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.values.quantity import Resources
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.plugin import LOAD, Scope, scorer

_Settings = scorers.BusyDomains | scorers.HypernodeBinpack
# Of the expected gangs' members too.
_READS = (*LOAD, "constraints", "priority")
_READS_OF_OTHERS = (*LOAD, "constraints", "member", "labels", "scheduler_name")


@scorer(scorers.HypernodeBinpack, Scope.DOMAIN, reads=_READS, reads_of_others=_READS_OF_OTHERS)
def hypernode_binpack(
    settings: _Settings, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    return _add(_binpack_points, settings, context, rows, weight, scores)


@scorer(
    scorers.BusyDomains,
    Scope.DOMAIN,
    reads=_READS,
    reads_of_others=(*_READS_OF_OTHERS, "controller", "evictable"),
)
def busy_domains(
    settings: _Settings, context: ScoreContext, rows: Ints, weight: float, scores: Floats
) -> bool:
    return _add(_busy_points, settings, context, rows, weight, scores)


def _add(
    points_of: Callable[[ScoreContext, Ints], Floats | None],
    settings: _Settings,
    context: ScoreContext,
    rows: Ints,
    weight: float,
    scores: Floats,
) -> bool:
    """With `forGangsOnly`, a node has 100 wherever the pod takes nothing from an expected gang."""
    cluster = context.cluster
    is_on = cluster.topology.has_source and cluster.config.topology.binpack.enabled
    if not is_on or len(cluster.topology.tree) == 1:
        return False
    # Accelerators are always kept whole: their first gang may come after days of small pods.
    if not settings.for_gangs_only or cluster.demand.has_accelerator(*context.load):
        if (points := points_of(context, rows)) is not None:
            scores += weight * points
        return points is not None
    if (is_harmed := context.harmed_nodes) is None:
        return False
    scores += weight * 100
    harmed = np.flatnonzero(is_harmed[rows])
    if len(harmed) and (points := points_of(context, rows[harmed])) is not None:
        scores[harmed] -= weight * (100 - points)
    return True


def _binpack_points(context: ScoreContext, rows: Ints) -> Floats | None:
    if (shares := fullness(context.cluster, context.pod.requests)) is None:
        return None
    tree, points = context.cluster.topology.tree, np.zeros(len(rows))
    fading, levels = context.config.topology.binpack.fading, tree.tiers - tree.tiers.min()
    count = int(levels[0]) + 1  # Every tier up to the root's counts, whether or not it has domains.
    total = count if fading == 1 else (1 - fading**count) / (1 - fading)
    tier_weights = np.power(float(fading), levels) / total
    hypernodes.add_binpack(shares, tier_weights, tree.leaf_of, tree.parents, rows, 1.0, points)
    return points


def _busy_points(context: ScoreContext, rows: Ints) -> Floats:
    """0 in an idle domain. Elsewhere from 50, by the jobs in the domain above the node's own."""
    cluster, tree = context.cluster, context.cluster.topology.tree
    jobs = jobs_around(cluster)
    points: Floats = 50 + 50 * jobs / (jobs.max() + 1)
    points[tree.totals(cluster.job_counts.pods(len(tree.leaf_of))) == 0] = 0
    points[ROOT] = 100
    return points[np.maximum(tree.leaf_of[rows], ROOT)]


def jobs_around(cluster: Cluster) -> Ints:
    """For each domain, how many jobs its parent holds."""
    tree = cluster.topology.tree
    jobs = tree.totals(cluster.job_counts.jobs(len(tree.leaf_of)))
    return np.asarray(jobs[np.maximum(tree.parents, ROOT)])


def fullness(
    cluster: Cluster, requests: Resources, domains: Domains | None = None
) -> Floats | None:
    """Of these domains, or else the tree's: from 0 to 1, with the requests added.

    None if none of the requests counts.
    """
    config = cluster.config
    settings, counted, weights = config.topology.binpack, [], []
    for name, amount in requests if settings.enabled else ():
        entries = (each for each in settings.resources if config.names_resource(each.name, name))
        if weight := next((each.weight for each in entries), 0):
            counted.append((name, amount))
            weights.append(weight)
    if not counted:
        return None
    columns, amounts = cluster.tensors.request(tuple(counted))
    if domains is None:
        capacity, used = cluster.topology.totals()
    else:
        capacity, used = map(np.ascontiguousarray, cluster.topology.totals_of(domains, columns))
        columns = np.arange(len(columns))
    shares = np.empty(used.shape[1])
    hypernodes.fullness(capacity, used, columns, amounts, np.array(weights, np.float64), shares)
    return shares
