"""`lambdag capacity` on seeded cases, against `simulate` and an exact solver."""

import random

import pytest

from benchmarks.capacity import cases
from benchmarks.capacity.__main__ import CLOSE, measure
from tests.commands.capacity_checks import checked

SEEDS = range(10)


@pytest.mark.parametrize("kind", cases.KINDS)
def test_the_cost_is_close_to_the_least(kind):
    results = [measure(cases.draw(kind, seed)) for seed in SEEDS]
    assert all(each.is_exact and each.gap > -1e-6 and each.is_missed is False for each in results)
    assert max(abs(each.bound_gap) for each in results) < 0.005
    assert [each.gap for each in results if each.gap > CLOSE] == []


@pytest.mark.parametrize("seed", range(100, 112))
def test_simulate_places_everything_on_the_saved_nodes(write, seed):
    rng, case = random.Random(seed), cases.draw(cases.KINDS[seed % 3], seed)
    objects = cases.cluster(case)
    for each in objects:
        if each["kind"] in ("Pod", "Deployment") and "gang" not in str(each["metadata"]):
            spec = each["spec"].get("template", each)["spec"]
            spec["priority"] = rng.choice((0, 0, 100))
    profile = rng.choice(("default", "pack", "kube-default"))
    found = checked(write, objects, cases.node_types(case), config={"defaultProfile": profile})
    assert found["unschedulable"] == {}
    assert len(found["placements"]) == sum(each.count for each in case.workloads)


def test_the_answer_repeats(write):
    case = cases.draw("rules", 8)
    first, second = (checked(write, cases.cluster(case), cases.node_types(case)) for _ in range(2))
    assert first == second and first["add"]
