"""Scorers that fill some domains of the network, so that others stay whole."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.cluster.topology.domains import Domains
from lambdag.cluster.topology.tree import ROOT
from lambdag.config import scorers
from lambdag.kernels import hypernodes
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.values.quantity import Resources
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.plugin import LOAD, ByDomain, scorer

_Settings = scorers.BusyDomains | scorers.HypernodeBinpack
_Put = Callable[[ScoreContext, Floats], bool]
# Of the expected gangs' members too.
_READS = (*LOAD, "constraints", "priority")
_READS_OF_OTHERS = (*LOAD, "constraints", "member", "labels", "scheduler_name")


@scorer(scorers.HypernodeBinpack, reads=_READS, reads_of_others=_READS_OF_OTHERS)
def hypernode_binpack(settings: _Settings, context: ScoreContext) -> ByDomain | None:
    return _prepare(_put_binpack, settings, context)


@scorer(
    scorers.BusyDomains,
    reads=_READS,
    reads_of_others=(*_READS_OF_OTHERS, "controller", "evictable"),
)
def busy_domains(settings: _Settings, context: ScoreContext) -> ByDomain | None:
    return _prepare(_put_busy, settings, context)


def _prepare(put: _Put, settings: _Settings, context: ScoreContext) -> ByDomain | None:
    cluster = context.cluster
    is_on = cluster.topology.has_source and cluster.config.topology.binpack.enabled
    if not is_on or len(cluster.topology.tree) == 1:
        return None
    # Accelerators are always kept whole: their first gang may come after days of small pods.
    if not settings.for_gangs_only or cluster.demand.has_accelerator(*context.load):
        return ByDomain(put)
    return None if context.harmed_nodes is None else ByDomain(partial(_put_for_gangs, put))


def _put_for_gangs(put: _Put, context: ScoreContext, lines: Floats) -> bool:
    """A node has 100 wherever the pod takes nothing from an expected gang."""
    if (is_harmed := context.harmed_nodes) is not None and is_harmed.any() and put(context, lines):
        lines[0, ~is_harmed] = 100
    else:
        lines.fill(100)
    return True


def _put_binpack(context: ScoreContext, lines: Floats) -> bool:
    if (shares := fullness(context.cluster, context.pod.requests)) is None:
        return False
    tree, fading = context.cluster.topology.tree, float(context.config.topology.binpack.fading)
    hypernodes.put_binpack(shares, fading, tree.tiers, tree.leaf_of, tree.parents, lines[0])
    return True


def _put_busy(context: ScoreContext, lines: Floats) -> bool:
    tree, counts = context.cluster.topology.tree, context.cluster.job_counts
    pods, jobs = counts.pods(len(tree.leaf_of)), counts.jobs(len(tree.leaf_of))
    hypernodes.put_busy(pods, jobs, tree.leaf_of, tree.parents, lines[0])
    return True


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
