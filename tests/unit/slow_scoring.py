"""The slow, obvious twin of scoring. It keeps nothing between pods, and counts pod by pod."""

import math
from collections import Counter

import numpy as np

from lambdag.claims.dra.known_outcomes import KnownOutcomes
from lambdag.cluster.topology.tree import ROOT
from lambdag.config import scorers
from lambdag.kernels.candidates import AS_GOOD, BETTER, ROUNDING
from lambdag.kernels.scores import normalizers, objective
from lambdag.planner.placement.signature_cache import Shared, SignatureCache
from lambdag.scoring import pipeline
from lambdag.scoring.packing import PackingTerm
from lambdag.scoring.plugins import inter_pod, network
from lambdag.scoring.result import ScheduleResult
from tests.objects import HOSTNAME


def install(monkeypatch):
    """Make the planner score with `SlowRanking`, from a new context for each pod."""

    def look_up(cache, pod, devices):
        context = cache._profiles.context(pod, devices)
        return context, Shared(SlowRanking(cache._profiles.pipeline(pod), context), 0)

    monkeypatch.setattr(SignatureCache, "look_up", look_up)
    monkeypatch.setattr(pipeline, "NodeRanking", SlowRanking)
    monkeypatch.setattr(KnownOutcomes, "on", lambda _, rows, search: search(rows))


class SlowRanking:
    limits_moves = True  # So no two pods share their move ranks.

    def __init__(self, profile, context):
        self.pipeline, self.context = profile, context

    def best(self, feasible, order=None):
        rows = (np.flatnonzero(feasible) if order is None else order).tolist()
        fitting, decider = len(rows), ""
        for tier in self.pipeline.tiers:
            if len(rows) > 1 and (scores := self.scores(tier, rows)):
                least = max(scores.values()) - tier.tolerance - ROUNDING
                if len(kept := [row for row in rows if scores[row] >= least]) < len(rows):
                    rows, decider = kept, tier.title
        ready = self.context.devices.ready_among(np.array(rows)).tolist()
        if 0 < len(ready) < len(rows):
            rows, decider = ready, "devices without binding conditions"
        return ScheduleResult(rows[0], fitting, len(rows), decider)

    def move_ranks(self, allowed, feasible, chosen):
        rows, better = np.flatnonzero(allowed).tolist(), set()
        history = dict.fromkeys(rows, ())
        for tier in self.pipeline.tiers:
            if tier.rank in self.pipeline.limiting_ranks and (scores := self.scores(tier, rows)):
                history = {row: (*history[row], scores[row]) for row in rows}
                if tier.rank < self.pipeline.first_packing_rank(self.context):
                    winning = scores[chosen] + tier.tolerance + ROUNDING
                    better |= {r for r in rows if scores[r] > winning and not feasible[r]}
                best = max(scores[row] for row in rows if feasible[row])
                least = min(scores[chosen], best - tier.tolerance) - ROUNDING
                rows = [row for row in rows if row in better or scores[row] >= least]
        ranks, ladder = np.zeros(len(allowed), np.int16), sorted({history[row] for row in better})
        for row in rows:
            ranks[row] = BETTER + ladder.index(history[row]) if row in better else AS_GOOD
        return ranks, bool(better)

    def scores(self, tier, rows):
        """By row. Empty if every scorer of the tier skips the pod."""
        totals = Counter()
        for member in tier.members:
            own = BY_DOMAIN.get(type(member.settings))
            points = own(member.settings, self.context, rows) if own else self.points(member, rows)
            for row, each in zip(rows, points or (), strict=False):
                totals[row] += member.weight * each
        return totals

    def points(self, member, rows):
        context, rows = self.context, np.array(rows)
        if (score := member.plugin.prepare(member.settings, context)) is None:
            return None
        if isinstance(score, PackingTerm):
            amounts = context.request(score.resources).amounts
            raw = of_term(score, context, amounts, rows)
            raw -= of_term(score, context, 0 * amounts, rows) if score.is_penalty else 0
        elif (raw := score.score(context, rows)) is None:
            return None
        raw, most = raw.tolist(), raw.max()
        return {
            normalizers.AS_IS: lambda: raw,
            normalizers.CLIPPED: lambda: [min(max(each, 0), 100) for each in raw],
            normalizers.BELOW_BEST: lambda: [max(100 - most + each, 0) for each in raw],
            normalizers.OF_HIGHEST: lambda: [100 * each // max(most, 1) for each in raw],
            normalizers.OF_HIGHEST_REVERSED: lambda: [100 - 100 * e // max(most, 1) for e in raw],
        }[score.normalizer]()


def of_term(term, context, amounts, rows):
    tensors, scores = context.cluster.tensors, np.zeros(len(rows))
    usage = tensors.allocatable, context.packing.used, term.columns, amounts
    shapes = context.packing._shapes
    objective.add_term(
        term.kind, usage, term.parameters, shapes, tensors.daemons, rows, 1.0, scores
    )
    return scores


def label(cluster, row, key):
    return cluster.table.nodes[row].labels.get(key)


def pod_affinity(_, context, rows):
    cluster, pod, pulls = context.cluster, context.pod, Counter()
    matches = cluster.selector_counts.matches
    for other, row in cluster.placements.values():
        theirs = [*other.inter_pod.preferred, *((1, term) for term in other.inter_pod.affinity)]
        terms = [each for each in theirs if matches(each[1].pods, pod)]
        terms += [each for each in pod.inter_pod.preferred if matches(each[1].pods, other)]
        for weight, term in terms:
            if (value := label(cluster, row, term.topology_key)) is not None:
                pulls[term.topology_key, value] += weight
    keys = {key for key, _ in pulls}
    raw = [sum(pulls[key, label(cluster, row, key)] for key in keys) for row in rows]
    least, span = min(raw), max(max(raw) - min(raw), 1)
    return [math.floor(100 * ((each - least) / span)) for each in raw]


def rows_counted_by(spread, cluster):
    return [
        row
        for other, row in cluster.placements.values()
        if cluster.selector_counts.matches(spread.pods, other) and not other.terminating
    ]


def pods_by_domain(spread, context, keys):
    cluster, key = context.cluster, spread.topology_key
    eligible = cluster.selection.spread_nodes(spread, context.pod.constraints, keys)
    counts = Counter({label(cluster, row, key): 0 for row in np.flatnonzero(eligible)})
    counts.update(label(cluster, r, key) for r in rows_counted_by(spread, cluster) if eligible[r])
    counts.pop(None, None)
    return counts


def topology_spread(settings, context, rows):
    cluster, spreads = context.cluster, context.pod.inter_pod.soft_spread
    if not spreads or settings.form != "skew":
        return evenness(context, spreads, tuple(each.topology_key for each in spreads), rows)
    excess, missing = Counter(), Counter()
    for spread in spreads:
        counts = pods_by_domain(spread, context, (spread.topology_key,))
        most = min(counts.values(), default=math.inf) + spread.max_skew
        most -= cluster.selector_counts.matches(spread.pods, context.pod)
        for row in rows:
            value = label(cluster, row, spread.topology_key)
            excess[row] += max(counts[value] - most, 0)
            missing[row] += value is None
    raw = [excess[row] + missing[row] * (max(excess.values()) + 100) for row in rows]
    return [100 / (1 + each - min(raw)) for each in raw]


def replica_spread(settings, context, rows):
    spreads = inter_pod.replica_spreads(settings, context.cluster, context.pod)
    nodes = len(set(rows_counted_by(spreads[0], context.cluster))) if spreads else 0
    return (
        None
        if nodes >= (settings.enough_nodes or math.inf)
        else evenness(context, spreads, (), rows)
    )


def evenness(context, spreads, keys, rows):
    if not spreads:
        return None
    cluster = context.cluster
    crowding = {row: 0 for row in rows if all(label(cluster, row, k) is not None for k in keys)}
    for spread in spreads:
        values = {row: label(cluster, row, spread.topology_key) for row in crowding}
        by_domain = pods_by_domain(spread, context, keys)
        by_node = Counter(rows_counted_by(spread, cluster))
        is_by_node = spread.topology_key == HOSTNAME
        factor = math.log(2 + len(values if is_by_node else set(values.values())))
        for row, value in values.items():
            if value is not None:
                pods = by_node[row] if is_by_node else by_domain[value]
                crowding[row] += pods * factor + (spread.max_skew - 1)
    rounded = {row: math.floor(each + 0.5) for row, each in crowding.items()}
    least, most = min(rounded.values(), default=0), max(rounded.values(), default=0)
    points = {
        r: 100 * (most + least - each) // most if most else 100 for r, each in rounded.items()
    }
    return [points.get(row, 0) for row in rows]


def of_network(points_of):
    def score(settings, context, rows):
        cluster = context.cluster
        if not cluster.topology.has_source or len(tree := cluster.topology.tree) == 1:
            return None
        points = points_of(context, tree, rows)
        if not settings.for_gangs_only or cluster.demand.has_accelerator(*context.load):
            return points
        if (is_harmed := context.harmed_nodes) is None:
            return None
        return [points[at] if points and is_harmed[row] else 100 for at, row in enumerate(rows)]

    return score


def binpack(context, tree, rows):
    if (shares := network.fullness(context.cluster, context.pod.requests)) is None:
        return None
    fading, lowest = context.config.topology.binpack.fading, tree.tiers.min()
    weights = {tier: fading ** (tier - lowest) for tier in range(lowest, tree.tiers[ROOT] + 1)}
    above = ({tree.tiers[d]: shares[d] for d in tree.upwards(tree.leaf_of[row])} for row in rows)
    total = sum(weights.values())
    return [100 * sum(w * own.get(t, 1) for t, w in weights.items()) / total for own in above]


def busy(context, tree, rows):
    counts, size = context.cluster.job_counts, len(tree.leaf_of)
    pods, jobs = tree.totals(counts.pods(size)), tree.totals(counts.jobs(size))
    return [
        100
        if leaf == ROOT
        else (50 + 50 * jobs[tree.parents[leaf]] / (jobs[ROOT] + 1)) * bool(pods[leaf])
        for leaf in tree.leaf_of[rows]
    ]


BY_DOMAIN = {
    scorers.PodAffinity: pod_affinity,
    scorers.TopologySpread: topology_spread,
    scorers.ReplicaSpread: replica_spread,
    scorers.HypernodeBinpack: of_network(binpack),
    scorers.BusyDomains: of_network(busy),
}
