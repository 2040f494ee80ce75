"""Decides whether a profile does clearly worse than a baseline on one case."""

import functools
import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.bad_cases.cases import Case
from benchmarks.bad_cases.measures import Faults, Trial
from benchmarks.quality.simulation import RIVALS, standard_error

# The points by which a profile may trail. Small cases are coarse: one pod can be several points.
MARGINS = Faults(work=5, pile=25, preferences=5)
# Any policy loses single orders by luck. So the first shuffles only raise a suspicion, and the
# others must confirm it: their mean must exceed the margin by this many standard errors.
FIRST_SHUFFLES, MORE_SHUFFLES, ERRORS = range(2), range(2, 26), 2


class Loss(NamedTuple):
    """One of the `Faults` in which a profile is clearly worse, with the means of both sides."""

    fault: str
    rival: str
    at_once: bool
    ours: float
    theirs: float
    worst_shuffle: int

    @property
    def kind(self) -> str:
        arrival = "as one backlog" if self.at_once else "one pod at a time"
        return f"{self.fault}, {arrival}, against {self.rival}"

    def __str__(self) -> str:
        return f"{self.kind}: {self.ours:.1f}% against {self.theirs:.1f}%"


def losses(case: Case, profile: str = "default", rivals: Sequence[str] = RIVALS) -> list[Loss]:
    return list(_losses(case, profile, rivals)) if case.groups else []


def _losses(case: Case, profile: str, rivals: Sequence[str]) -> Iterator[Loss]:
    run = functools.cache(Trial(case).run)

    def measure(name: str, fault: str, at_once: bool, shuffles: range) -> list[float]:
        return [getattr(run(name, each, at_once=at_once), fault) for each in shuffles]

    for at_once, fault, rival in itertools.product((True, False), Faults._fields, rivals):
        margin = getattr(MARGINS, fault)
        first = statistics.fmean(measure(profile, fault, at_once, FIRST_SHUFFLES))
        if first <= margin:  # No rival can then be far enough ahead, so none need run.
            continue
        if first - statistics.fmean(measure(rival, fault, at_once, FIRST_SHUFFLES)) <= margin:
            continue
        ours, theirs = (measure(each, fault, at_once, MORE_SHUFFLES) for each in (profile, rival))
        gaps = [a - b for a, b in zip(ours, theirs, strict=True)]
        if statistics.fmean(gaps) - ERRORS * standard_error(gaps) > margin:
            worst = MORE_SHUFFLES[gaps.index(max(gaps))]
            yield Loss(fault, rival, at_once, *map(statistics.fmean, (ours, theirs)), worst)
