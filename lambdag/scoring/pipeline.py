"""Runs a profile's tiers over the feasible nodes."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.config import scorers
from lambdag.config.profiles import Profile, Tier
from lambdag.kernels import candidates
from lambdag.kernels.batch.arrays import AS_GOOD, MoveRanks
from lambdag.kernels.candidates import ROUNDING
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.model.pods.inter_pod import Spread
from lambdag.model.pods.pod import Pod
from lambdag.scoring.context import NO_SCORES, ScoreContext
from lambdag.scoring.device_policies import DeviceCriteria
from lambdag.scoring.plugin import ScorePlugin
from lambdag.scoring.registry import plugin_of
from lambdag.scoring.result import ScheduleResult, TierScores

_HIGHEST = np.iinfo(np.int16).max


class Member(NamedTuple):
    """One scorer of a tier."""

    settings: scorers.Scorer
    plugin: ScorePlugin
    weight: float  # Its share of the tier.


class TierScorer:
    """One tier, ready to run."""

    def __init__(self, rank: int, tier: Tier) -> None:
        self._rank = rank
        self._names = [scorers.name_of(each) for each in tier.scorers if each.weight]
        self.title = f"tier {rank} ({', '.join(self._names)})"
        self.tolerance = float(tier.tolerance)
        total = sum(each.weight for each in tier.scorers)
        self.members = [Member(s, plugin_of(s), s.weight / total) for s in tier.scorers if s.weight]

    def scores(self, context: ScoreContext, rows: Ints) -> Floats | None:
        """The tier's score for each row. None if all its scorers skip the pod."""
        if self in context.skipped:
            return None
        if len(context.blank) != len(rows):
            context.blank = np.zeros(len(rows))
        scores, scored = context.blank, False
        for settings, plugin, weight in self.members:
            scored |= plugin.score(settings, context, rows, weight, scores)
        if not scored:
            context.skipped.add(self)
            return None
        context.blank = NO_SCORES
        return scores

    def breakdown(self, context: ScoreContext, rows: Ints, scores: Floats) -> TierScores:
        """The tier's scores with each scorer's own, for a pod that is being explained."""
        kept, by_scorer = rows.copy(), {}
        for name, (settings, plugin, _) in zip(self._names, self.members, strict=True):
            if plugin.score(settings, context, rows, 1.0, own := np.zeros(len(rows))):
                by_scorer[name] = own
        kept = kept[: candidates.keep_near_best(scores, self.tolerance, kept)]
        return TierScores(self._rank, self.tolerance, rows.copy(), scores, by_scorer, kept)


class ScoringPipeline:
    """One profile, ready to run."""

    def __init__(self, profile: Profile) -> None:
        self.moves_per_pod = profile.moves_per_pod
        self.points_per_pod = float(profile.points_per_pod)
        self.topology = profile.topology
        self.packing_tiers = [tier for tier in profile.tiers if tier.packs]
        self.tier_scorers = [
            TierScorer(rank, tier) for rank, tier in enumerate(profile.tiers, start=1)
        ]
        self.criteria = DeviceCriteria(
            [
                (plugin.criterion, settings, tier.tolerance)
                for tier in self.tier_scorers
                for settings, plugin, _ in tier.members
                if plugin.criterion is not None
            ]
        )
        ranks = [rank for rank, tier in enumerate(profile.tiers) if tier.packs] or [0]
        self._packing_ranks = list(zip(ranks, self.packing_tiers, strict=False))
        self._preference_tiers = self.tier_scorers[: ranks[0]]
        # The tiers that a move must not make worse, since the packing objective lacks them.
        self.limiting_tiers = [self.tier_scorers[r] for r in range(ranks[-1]) if r not in ranks]
        # A tier below the last packing tier only breaks ties, so moves may ignore it.
        heeded = profile.tiers[: ranks[-1]] if self.moves_per_pod else profile.tiers
        self._spreaders = [
            functools.partial(spreads, each)
            for tier in heeded
            for each in tier.scorers
            if (spreads := plugin_of(each).spreads)
        ]

    def best(self, context: ScoreContext, feasible: Mask) -> ScheduleResult:
        """The best of the feasible nodes, of which there must be one. Ties go to the lowest row."""
        rows = np.empty(len(feasible), np.int64)
        return self.best_of(context, rows[: candidates.list_rows(feasible, rows)])

    def best_of(self, context: ScoreContext, rows: Ints) -> ScheduleResult:
        """The best of `rows`, which it overwrites. Ties go to the first."""
        fitting, decider, tiers = len(rows), "", []
        for tier_scorer in self.tier_scorers:
            if len(rows) == 1:
                break
            if (scores := tier_scorer.scores(context, rows)) is None:
                continue
            if context.results is not None:
                tiers.append(tier_scorer.breakdown(context, rows, scores))
            kept = candidates.keep_near_best(scores, tier_scorer.tolerance, rows)
            if kept < len(rows):
                rows, decider = rows[:kept], tier_scorer.title
        may_wait = len(rows) > 1 and (context.pod.resource_claims or context.pod.extended_requests)
        if may_wait and 0 < len(ready := context.devices.ready_among(rows)) < len(rows):
            rows, decider = ready, "devices without binding conditions"
        result = ScheduleResult(int(rows[0]), fitting, len(rows), decider, tuple(tiers))
        if context.results is not None:
            context.results.append(result)
        return result

    def preferences(self, context: ScoreContext, rows: Ints) -> Iterator[Floats]:
        """The scores of each tier that outranks all packing."""
        for tier_scorer in self._preference_tiers:
            if (scores := tier_scorer.scores(context, rows)) is not None:
                yield scores

    def move_ranks(
        self, context: ScoreContext, allowed: Mask, feasible: Mask, chosen: int
    ) -> MoveRanks:
        """Where the pod may be moved, by the tiers that are not about packing.

        `allowed` also has nodes on which moves may open room. Those that would then have won
        over `chosen` rank higher.
        """
        move_ranks = allowed.astype(np.int16)
        if context.skipped.issuperset(self.limiting_tiers):
            return move_ranks
        rows, is_better, tiers = np.flatnonzero(allowed), np.zeros(len(allowed), np.bool_), []
        above_packing = self._above_packing(context)
        for tier_scorer in self.limiting_tiers:
            if (scores := tier_scorer.scores(context, rows)) is None:
                continue
            own, has_room = scores[np.searchsorted(rows, chosen)], feasible[rows]
            if tier_scorer in above_packing:
                would_win = scores > own + tier_scorer.tolerance + ROUNDING
                is_better[rows[would_win & ~has_room]] = True
            tiers.append(np.zeros(len(allowed)))
            tiers[-1][rows] = scores
            least = min(own, scores[has_room].max() - tier_scorer.tolerance) - ROUNDING
            stays = is_better[rows] | (scores >= least)
            move_ranks[rows[~stays]] = 0
            rows = rows[stays]
        if len(better := np.flatnonzero(is_better)):
            by_tier = np.array([each[better] for each in tiers]).T
            order = np.unique(by_tier, axis=0, return_inverse=True)[1]
            move_ranks[better] = np.minimum(AS_GOOD + 1 + order, _HIGHEST)
        return move_ranks

    def _above_packing(self, context: ScoreContext) -> list[TierScorer]:
        """The tiers before the first packing tier that has anything to score in this cluster."""
        for rank, tier in self._packing_ranks:
            if any(map(context.packing.term, tier.scorers)):
                return self.tier_scorers[:rank]
        return self._preference_tiers

    def replica_spreads(self, cluster: Cluster, pod: Pod) -> list[Spread]:
        """What this profile spreads the pod by, beyond the pod's own constraints."""
        return [spread for spreads in self._spreaders for spread in spreads(cluster, pod)]
