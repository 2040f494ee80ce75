"""The choice of victims: the least harm in all, at a cost that grows with the job."""

import pytest

from tests.unit.victim_cases import Case


@pytest.mark.parametrize("seed", range(200))
def test_on_a_small_cluster_the_victims_are_a_brute_force_optimum(seed):
    case = Case(seed, nodes=4 + seed % 3, most_members=3)
    victims, best = case.evicted(), case.least_harms()
    if best is None:
        assert not victims
    else:
        which, least = best
        assert case.fits_without(victims)
        assert case.broken_by(victims) is not None
        assert case.harms(victims)[which] == least


@pytest.mark.parametrize("seed", range(20))
def test_on_a_large_cluster_no_victim_can_be_put_back(seed):
    case = Case(seed, nodes=150, most_members=30, sizes=[(8,), (1, 2, 4, 8, 8)][seed % 2])
    victims = case.evicted()
    assert case.fits_without(victims)
    assert case.broken_by(victims) is not None
    assert case.can_be_put_back(victims) is None
