"""A gang that fits is placed."""

import random

import pytest

from tests.unit.brute_force import random_case
from tests.unit.gang_harness import Gangs, placed


def assert_placed_rightly(case, outcomes):
    hosts, nodes = {each.name: each for each in case.hosts}, placed(outcomes)
    where = {each: hosts[nodes[each.name]] for each in case.members if each.name in nodes}
    assert case.is_right(case.bound | where), outcomes


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_a_gang_is_placed_exactly_when_brute_force_can(first_seed):
    fitting = 0
    for seed in range(first_seed, first_seed + 100):
        case = random_case(random.Random(seed))
        outcomes = Gangs().settle(*case.manifests())
        assert bool(placed(outcomes)) == case.can_be_placed(), seed
        assert not any("limit" in each for each in outcomes.values()), seed
        if placed(outcomes):
            assert_placed_rightly(case, outcomes)
            fitting += 1
    assert 30 < fitting < 70
