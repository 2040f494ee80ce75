"""What shortens the wait of large gangs: the queue's order, and the choice of domains."""

import pytest

from lambdag.config.network_settings import GangSettings
from lambdag.sandbox import manifests
from tests.helpers import GPU
from tests.networks import WHOLE, filling, gang, leaf_nodes, leaves_of
from tests.unit.gang_harness import Gangs, placed
from tests.unit.test_gang_room import running, soon

HOUR = 3600
ONE_GPU = {"cpu": 1, GPU: 1}
SMALL_JOBS = {"gang": gang("small", 2), "pod": [manifests.pod("small-0", WHOLE)]}


def waiting(*jobs, **settings):
    """The jobs arrive in turn at four nodes, which the gang `first` fills."""
    nodes, settings = leaf_nodes("a", 4), GangSettings(reserve_after_seconds=None, **settings)
    harness = Gangs(*nodes, *running(gang("first", 4), nodes), gangs=settings)
    for pods in jobs:
        assert not placed(harness.settle(*pods))
    return harness


def started_after(harness, name, seconds=0):
    """The jobs that start when this gang of four ends."""
    harness.settle(after=seconds)
    outcomes = harness.delete(*(f"{name}-{rank}" for rank in range(4))).settle()
    harness.bind()
    return {pod.rpartition("-")[0] for pod in placed(outcomes)}


@pytest.mark.parametrize("kind", SMALL_JOBS)
@pytest.mark.parametrize(
    ("settings", "seconds", "expected"),
    [
        ({}, 0, "large"),
        ({}, HOUR, "large"),
        ({}, 2 * HOUR, "small"),
        ({"largest_first_seconds": 60}, 60, "small"),
        ({"largest_first_seconds": "never"}, 0, "small"),
    ],
)
def test_the_largest_gang_goes_first_until_an_older_job_has_waited_too_long(
    kind, settings, seconds, expected
):
    harness = waiting(SMALL_JOBS[kind], gang("large", 4), **settings)
    assert started_after(harness, "first", seconds) == {expected}


def test_gangs_of_one_size_go_in_order_of_arrival():
    assert started_after(waiting(gang("z", 4), gang("a", 4)), "first") == {"z"}


def test_priority_comes_before_size():
    urgent = gang("small", 2, priority=1, preemptionPolicy="Never")
    assert started_after(waiting(gang("large", 4), urgent), "first") == {"small"}


def test_size_is_counted_in_nodes_and_not_in_pods():
    harness = waiting(gang("many", 16, requests=ONE_GPU), gang("large", 3))
    assert started_after(harness, "first") == {"large"}


def test_members_beyond_the_minimum_add_no_size():
    harness = waiting(gang("elastic", 8, size=2), gang("large", 3))
    assert started_after(harness, "first") == {"large"}


def test_a_gang_whose_bound_members_wait_for_one_more_counts_their_nodes():
    nodes, pods = leaf_nodes("a", 5), gang("begun", 4)
    harness = Gangs(*nodes, *running(pods[:3], nodes[:3]), *filling(nodes[3:]))
    assert not placed(harness.settle(*gang("pair", 2)) | harness.settle(pods[3]))
    assert list(placed(harness.delete("on-a-3", "on-a-4").settle())) == ["begun-3"]


def test_a_gang_that_does_not_fit_holds_up_no_smaller_job():
    assert started_after(waiting(gang("huge", 5), gang("small", 2)), "first") == {"small"}


@pytest.mark.parametrize("kind", SMALL_JOBS)
def test_a_stream_of_large_gangs_starves_no_small_job(kind):
    harness, last, order = waiting(SMALL_JOBS[kind]), "first", []
    for number in range(3):
        harness.settle(*gang(f"large{number}", 4))
        (last,) = started_after(harness, last, 0.75 * HOUR)
        order.append(last)
    assert order == ["large0", "large1", "small"]


def two_spines(*others):
    """Leaves of four. A gang has two nodes of `a`, and lone pods one of `c` and three of `d`."""
    a, b, c, d = (leaf_nodes(leaf, 4, spine) for leaf, spine in zip("abcd", "xxyy", strict=True))
    return Gangs(*a, *b, *c, *d, *running(gang("r", 2), a[:2]), *filling(c[:1] + d[:3]), *others)


def test_a_small_gang_stays_out_of_the_spine_that_will_empty_soonest():
    assert leaves_of(two_spines().settle(*gang("g", 2, "hard", 1)), "g") == ["c"] * 2


def test_jobs_that_take_none_of_a_gangs_room_make_no_spine_busy():
    light = [manifests.pod(f"light-{index}", {}, nodeName="b-0") for index in range(9)]
    assert leaves_of(two_spines(*light).settle(*gang("g", 2, "hard", 1)), "g") == ["c"] * 2


def test_an_idle_leaf_is_used_last_even_in_the_busiest_spine():
    a, b, c = leaf_nodes("a", 4, "x"), leaf_nodes("b", 4, "y"), leaf_nodes("c", 4, "y")
    harness = Gangs(*a, *b, *c, *filling(a[:1] + c))
    assert leaves_of(harness.settle(*gang("g", 2, "hard", 1)), "g") == ["a"] * 2


def test_an_idle_leaf_that_fits_exactly_comes_before_a_larger_one_in_use():
    a, b = leaf_nodes("a", 8, "x"), leaf_nodes("b", 2, "y")
    harness = Gangs(*a, *b, *filling(a[:1]))
    assert leaves_of(harness.settle(*gang("g", 2, "hard", 1)), "g") == ["b"] * 2


@pytest.mark.parametrize(("size", "expected"), [(8, "b"), (4, "a")])
def test_room_is_reserved_where_it_should_open_soonest(size, expected):
    """Five lone pods run in `a`, and one gang fills `b`."""
    a, b = leaf_nodes("a", 8), leaf_nodes("b", 8)
    harness = Gangs(*a, *b, *filling(a[:5]), *running(gang("r", 8), b), gangs=soon())
    harness.settle(*gang("g", size, "hard", 1))
    assert f"opens in {expected} is reserved" in harness.settle(after=400)["g-0"]
