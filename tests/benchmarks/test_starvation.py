"""A large pod in a seeded stream of small ones."""

from benchmarks.starvation import SETTINGS, run


def test_a_reservation_bounds_the_wait_and_costs_the_small_pods_little():
    without, with_it = (run(0, each, node_count=2, hours=18) for each in SETTINGS.values())
    assert (without.large_started, with_it.large_started) == (0, 1)
    assert 2 < max(with_it.large_waits) < 8
    assert with_it.gpus_in_use > 0.9 * without.gpus_in_use
