"""Turns a `ScheduleResult` into the scores of the winner and of those that came closest."""

import numpy as np

from lambdag.offline.explain import report
from lambdag.scoring.result import ScheduleResult, TierScores

_DECIMALS = 6  # A small pod moves a score very little.
_CONTENDERS = 4


def ranking(result: ScheduleResult, winner: int, names: list[str], profile: str) -> report.Ranking:
    tiers = [
        report.Tier(each.rank, list(each.by_scorer), each.tolerance, len(each.rows), len(each.kept))
        for each in result.tiers
    ]
    rows = [winner]
    for each in reversed(result.tiers):
        best_first = each.rows[np.argsort(-each.scores, kind="stable")]
        rows += best_first[: 2 * _CONTENDERS].tolist()
    return report.Ranking(
        profile,
        next((each for each in reversed(tiers) if each.nodes_left < each.nodes_in), None),
        result.equals,
        tiers,
        [_contender(result, row, names) for row in list(dict.fromkeys(rows))[:_CONTENDERS]],
    )


def is_among_the_best(result: ScheduleResult, row: int) -> bool:
    """Whether a node that fits was still in the running after the last score tier."""
    return row == result.row or not result.tiers or row in result.tiers[-1].kept


def why_it_lost(result: ScheduleResult, row: int) -> str | None:
    """The score tier that dropped a node, in words. None if no tier did."""
    if (last := _lost_in(result, row)) is None:
        return None
    margin = f", more than the tolerance of {last.tolerance:g}" if last.tolerance else ""
    own, best = _score(last, row).score, float(last.scores.max())
    return (
        f"it drops out at tier {last.rank} ({', '.join(last.by_scorer)}), with {own:.2f} points:"
        f" {best - own:.3g} behind the best{margin}"
    )


def _contender(result: ScheduleResult, row: int, names: list[str]) -> report.Contender:
    scores = [_score(each, row) for each in result.tiers if row in each.rows]
    last = _lost_in(result, row)
    return report.Contender(names[row], scores, None if last is None else last.rank)


def _lost_in(result: ScheduleResult, row: int) -> TierScores | None:
    return next((each for each in result.tiers if row in each.rows and row not in each.kept), None)


def _score(found: TierScores, row: int) -> report.Score:
    at = int(np.argmax(found.rows == row))
    parts = {name: round(float(scores[at]), _DECIMALS) for name, scores in found.by_scorer.items()}
    return report.Score(found.rank, round(float(found.scores[at]), _DECIMALS), parts)
