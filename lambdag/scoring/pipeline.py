"""Runs a profile's tiers over the feasible nodes."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.config import scorers
from lambdag.config.profiles import Profile, Tier
from lambdag.kernels import candidates
from lambdag.kernels.candidates import BETTER, MoveRanks
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.model.pods.inter_pod import Spread
from lambdag.model.pods.pod import Pod
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.device_policies import DeviceCriteria
from lambdag.scoring.equal_nodes import EqualNodes
from lambdag.scoring.prepared import Member, PreparedScorers, ScoreTier, Tiers, as_tiers, mask_of
from lambdag.scoring.registry import plugin_of
from lambdag.scoring.result import ScheduleResult, TierScores

_HIGHEST = np.iinfo(np.int16).max


class ScoringPipeline:
    """One profile, ready to run."""

    def __init__(self, profile: Profile) -> None:
        self.moves_per_pod = profile.moves_per_pod
        self.points_per_pod = float(profile.points_per_pod)
        self.topology = profile.topology
        self.packing_tiers = [tier for tier in profile.tiers if tier.packs]
        self.tiers = [_score_tier(rank, tier) for rank, tier in enumerate(profile.tiers, start=1)]
        self.criteria = DeviceCriteria(
            [
                (each.plugin.criterion, each.settings, tier.tolerance)
                for tier in self.tiers
                for each in tier.members
                if each.plugin.criterion is not None
            ]
        )
        ranks = [rank for rank, tier in enumerate(profile.tiers, start=1) if tier.packs] or [1]
        self._packing_ranks = list(zip(ranks, self.packing_tiers, strict=False))
        self._preference_tiers = self.tiers[: ranks[0] - 1]
        # The tiers that a move must not make worse, since the packing objective lacks them.
        self.limiting_ranks = frozenset(range(1, ranks[-1])).difference(ranks)
        # A tier below the last packing tier only breaks ties, so moves may ignore it.
        heeded = profile.tiers[: ranks[-1] - 1] if self.moves_per_pod else profile.tiers
        self._spreaders = [
            functools.partial(spreads, each)
            for tier in heeded
            for each in tier.scorers
            if (spreads := plugin_of(each).spreads)
        ]

    def best(self, context: ScoreContext, feasible: Mask) -> ScheduleResult:
        """The best of the feasible nodes, of which there must be one. Ties go to the lowest row."""
        return NodeRanking(self, context).best(feasible)

    def best_of(self, context: ScoreContext, rows: Ints) -> ScheduleResult:
        """The best of `rows`. Ties go to the first."""
        if len(rows) == 1 and context.results is None:
            return ScheduleResult(rows.item(0), 1, 1, "")
        return NodeRanking(self, context).best(mask_of(rows, len(context.cluster.table)), rows)

    def preferences(self, context: ScoreContext, rows: Ints) -> Iterator[Floats]:
        """The scores of each tier that outranks all packing."""
        prepared = PreparedScorers(self._preference_tiers, context)
        prepared.begin(context)
        for _, steps in prepared.tiers:
            if (scores := prepared.scores(steps, rows)) is not None:
                yield scores

    def first_packing_rank(self, context: ScoreContext) -> int:
        """That of the first packing tier that has anything to score in this cluster."""
        for rank, tier in self._packing_ranks:
            if any(map(context.packing.term, tier.scorers)):
                return rank
        return len(self._preference_tiers) + 1

    def replica_spreads(self, cluster: Cluster, pod: Pod) -> list[Spread]:
        """What this profile spreads the pod by, beyond the pod's own constraints."""
        return [spread for spreads in self._spreaders for spread in spreads(cluster, pod)]


class NodeRanking:
    """Ranks the nodes for a pod, and then for each further pod of its signature."""

    def __init__(
        self, pipeline: ScoringPipeline, context: ScoreContext, equal: EqualNodes | None = None
    ) -> None:
        self.pipeline = pipeline
        self._prepared = prepared = PreparedScorers(pipeline.tiers, context)
        self._every_tier = as_tiers([(steps, t.tolerance, False) for t, steps in prepared.tiers])
        self._equal = equal
        self.go_on(context, ())

    def go_on(self, context: ScoreContext, changed_rows: Sequence[int]) -> None:
        """Turn to the next pod. Since the last, `changed_rows` have gained a pod."""
        self._context = context
        self._prepared.begin(context, changed_rows, self._equal)

    def best(self, feasible: Mask, order: Ints | None = None) -> ScheduleResult:
        """Of at least one node. Ties go to the first in `order`, or else to the lowest row."""
        context, mask, decider = self._context, feasible.copy(), ""
        left = fitting = int(np.count_nonzero(mask))
        if fitting > 1:
            left, deciders = self._prepared.run(self._every_tier, mask)
            if deciders:
                decider = self._prepared.tiers[deciders.bit_length() - 1][0].title
        if left > 1 and (context.pod.resource_claims or context.pod.extended_requests):
            ready = context.devices.ready_among(np.flatnonzero(mask))
            if 0 < len(ready) < left:
                mask, left = mask_of(ready, len(mask)), len(ready)
                decider = "devices without binding conditions"
        row = int(mask.argmax() if order is None else order[mask[order].argmax()])
        if context.results is None:
            return ScheduleResult(row, fitting, left, decider)
        tiers = tuple(self._breakdown(np.flatnonzero(feasible) if order is None else order))
        context.results.append(result := ScheduleResult(row, fitting, left, decider, tiers))
        return result

    @functools.cached_property
    def limits_moves(self) -> bool:
        """Whether any tier may keep the pod from a node that its filters allow."""
        return any(tier.rank in self.pipeline.limiting_ranks for tier, _ in self._prepared.tiers)

    def move_ranks(self, allowed: Mask, feasible: Mask, chosen: int) -> tuple[MoveRanks, bool]:
        """Where the pod may be moved, by the tiers that are not about packing.

        `allowed`, which it overwrites, also has nodes on which moves may open room. Those that
        would then have won over `chosen` rank higher, and the flag says whether there are any.
        """
        ranks = np.zeros(len(allowed), np.int16)
        top, scored = self._prepared.run(self._limiting_tiers, allowed, (chosen, feasible, ranks))
        if has_better := top == BETTER:
            better = np.flatnonzero(ranks == BETTER)
            tiers = [tier for tier in range(scored.bit_length()) if scored >> tier & 1]
            by_tier = self._prepared.by_tier[:, better][tiers].T
            order = np.unique(by_tier, axis=0, return_inverse=True)[1]
            ranks[better] = np.minimum(BETTER + order, _HIGHEST)
        return ranks, has_better

    @functools.cached_property
    def _limiting_tiers(self) -> Tiers:
        packing_rank = self.pipeline.first_packing_rank(self._context)
        return as_tiers(
            [
                (steps, tier.tolerance, tier.rank < packing_rank)
                for tier, steps in self._prepared.tiers
                if tier.rank in self.pipeline.limiting_ranks
            ]
        )

    def _breakdown(self, rows: Ints) -> Iterator[TierScores]:
        """Each tier's scores with each scorer's own, for a pod that is being explained."""
        prepared = self._prepared
        for tier, steps in prepared.tiers:
            if len(rows) == 1 or (scores := prepared.scores(steps, rows)) is None:
                continue
            by_scorer = {
                prepared.members[step].name: own / prepared.members[step].weight
                for step in steps
                if (own := prepared.scores(range(step, step + 1), rows)) is not None
            }
            candidates.keep_near_best(
                scores, tier.tolerance, is_kept := np.ones(len(rows), np.bool_)
            )
            yield TierScores(tier.rank, tier.tolerance, rows, scores, by_scorer, rows[is_kept])
            rows = rows[is_kept]


def _score_tier(rank: int, tier: Tier) -> ScoreTier:
    total = sum(each.weight for each in tier.scorers)
    members = [
        Member(scorers.name_of(each), each, plugin_of(each), each.weight / total)
        for each in tier.scorers
        if each.weight
    ]
    title = f"tier {rank} ({', '.join(each.name for each in members)})"
    return ScoreTier(rank, float(tier.tolerance), members, title)
