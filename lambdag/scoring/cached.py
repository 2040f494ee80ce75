"""A profile's choice in one kernel call, where only usage and static scores count."""

from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.kernels.jit import Floats, Mask
from lambdag.kernels.scores import node_classes
from lambdag.model.pods.pod import Pod
from lambdag.model.values.quantity import DEVICES
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.pipeline import ScoringPipeline, TierScorer
from lambdag.scoring.plugin import Scope
from lambdag.scoring.result import ScheduleResult


class _Tier(NamedTuple):
    tier_scorer: TierScorer
    terms: list[list[float]]
    fixed: Floats  # By row.


class CachedScorer:
    """Chooses nodes for pods that differ from the context's only in the amounts they request.

    It is valid while no node changes.
    """

    def __init__(self, context: ScoreContext, eligible: Mask, tiers: list[_Tier]) -> None:
        self._tensors = tensors = context.cluster.tensors
        requested, packed = [name for name, _ in context.pod.requests], context.packing.resources
        others = [name for name in packed if name not in requested]
        names, size = requested + others, len(eligible)
        self._columns, amounts = context.request(names)
        self._other_amounts = amounts[len(requested) :].tolist()
        self._titles = [each.tier_scorer.title for each in tiers]
        most = max((len(each.terms) for each in tiers), default=0)
        width = max((len(line) for each in tiers for line in each.terms), default=0)
        terms = np.zeros((len(tiers), most, width))
        for own, tier in zip(terms, tiers, strict=True):
            for index, line in enumerate(tier.terms):
                own[index, : len(line)] = line
        self._profile = (
            np.arange(len(requested)),
            np.array([names.index(name) for name in packed], np.int64),
            terms,
            np.array([each.tier_scorer.tolerance for each in tiers], np.float64),
        )
        self._classes = node_classes.NodeClasses(
            np.ascontiguousarray(tensors.allocatable[self._columns, :size]),
            np.ascontiguousarray(tensors.used[self._columns, :size]),
            np.ascontiguousarray(tensors.daemons[self._columns, :size]),
            np.array([each.fixed for each in tiers], np.float64).reshape(len(tiers), size),
            *(np.zeros(length, np.int64) for length in (size, size, 1, size, size)),
        )
        node_classes.group(self._classes, eligible)

    def best(self, pod: Pod, changed_rows: list[int]) -> ScheduleResult | None:
        """The best node, if any fits. `changed_rows` have gained a pod since the last call."""
        amounts = [min(amount, MAX_AMOUNT) for _, amount in pod.requests] + self._other_amounts
        row, fitting, equals, decider = node_classes.choose(
            self._classes,
            self._tensors.used,
            self._tensors.daemons,
            np.array(changed_rows, np.int64),
            self._columns,
            np.array(amounts, np.int64),
            *self._profile,
        )
        if not fitting:
            return None
        return ScheduleResult(row, fitting, equals, "" if decider < 0 else self._titles[decider])


def cached_scorer(
    pipeline: ScoringPipeline, context: ScoreContext, eligible: Mask
) -> CachedScorer | None:
    """None if a scorer is neither static nor dense, or a tier limits where the pod may move."""
    if DEVICES in context.packing.resources:  # Their count lags behind an assumed pod.
        return None
    if eligible[context.packing.virtual_rows].any():  # The kernel would not clip their scores.
        return None
    tiers, any_row, size = [], np.flatnonzero(eligible)[:1], len(eligible)
    for tier_scorer in pipeline.tier_scorers:
        members = [
            each
            for each in tier_scorer.members
            if each.plugin.score(each.settings, context, any_row, 1.0, np.zeros(1))
        ]
        if not members:
            continue
        if pipeline.moves_per_pod and tier_scorer in pipeline.limiting_tiers:
            return None
        tiers.append(tier := _Tier(tier_scorer, [], np.zeros(size)))
        for settings, plugin, weight in members:
            term = context.packing.term(settings) if plugin.term else None
            if plugin.scope is Scope.STATIC and "requests" not in plugin.reads:
                plugin.score(settings, context, np.arange(size), weight, tier.fixed)
            elif term and (line := context.packing.dense_line(term, weight)):
                tier.terms.append(line)
            else:
                return None
    return CachedScorer(context, eligible, tiers)
