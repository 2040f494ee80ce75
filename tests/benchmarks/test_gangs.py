"""The gang benchmark's stream of jobs, shortened, under the real planner and each baseline."""

import pytest

from benchmarks.gangs import jobs
from benchmarks.gangs.__main__ import meets_targets
from benchmarks.gangs.baselines import ALL_BASELINES, AtRandom, SmallestFit
from benchmarks.gangs.planner import Planner
from lambdag.config.network_settings import GangSettings

STREAM = jobs.draw(0, 700)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Planner(GangSettings(reserve_after_seconds=60)),
        *(lambda r=r: r(0) for r in ALL_BASELINES[1:]),
    ],
)
def test_packing_starts_large_jobs_sooner_than_chance(make):
    assert jobs.play(STREAM, make()).large_wait < jobs.play(STREAM, AtRandom(0)).large_wait / 2


@pytest.mark.parametrize(
    ("change", "is_met"),
    [
        ({}, True),
        ({"large_wait": 0.71}, False),
        ({"longest_wait": 6.1}, False),
        ({"percent_in_use": 86.9}, False),
    ],
)
def test_each_target_is_judged_against_the_rule_that_does_best(change, is_met):
    rules = [jobs.Figures(2, 6, 0, 80), jobs.Figures(1, 7, 0, 88)]
    assert meets_targets(jobs.Figures(0.69, 6, 0, 87)._replace(**change), rules) is is_met


def test_the_benchmark_catches_a_job_that_leaves_its_domain():
    class Careless(SmallestFit):
        def nodes(self, job, first, span):
            return iter(self.free_in(0, jobs.NODE_COUNT))

    with pytest.raises(AssertionError, match="must not get"):
        jobs.play(STREAM, Careless(0))
