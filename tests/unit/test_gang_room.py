"""Preemption by gangs and of gangs, and the reservation."""

import pytest

from lambdag.config.network_settings import GangSettings
from lambdag.planner import actions, events
from lambdag.sandbox import manifests
from tests import objects
from tests.networks import WHOLE, filling, gang, leaf_nodes, leaves_of
from tests.unit.gang_harness import Gangs, placed
from tests.unit.test_gangs import sharded


def running(pods, nodes):
    for pod, node in zip(pods, nodes, strict=True):
        pod["spec"]["nodeName"] = node["metadata"]["name"]
    return pods


def test_a_gang_preempts_in_the_one_domain_where_that_costs_least():
    a, b = leaf_nodes("a", 3), leaf_nodes("b", 3)
    harness = Gangs(*a, *b, *filling(a), *filling(b[:2]))
    outcomes = harness.settle(*gang("g", 3, "hard", 1, priority=1))
    assert harness.victims() == ["on-b-0", "on-b-1"]
    assert all("Preemption is making room." in each for each in outcomes.values())
    assert {each.failure.nominated_node for each in harness.of(actions.MarkUnschedulable)} == {
        "b-0",
        "b-1",
        "b-2",
    }
    (evicting,) = (each for each in harness.of(actions.MarkUnschedulable) if each.victims)
    assert all(
        harness.scheduler.recheck.eviction_holds(evicting.pod, each) for each in evicting.victims
    )

    assert not placed(harness.delete("on-b-0").settle(manifests.pod("thief", WHOLE), after=400))
    assert not harness.victims()
    assert leaves_of(harness.delete("on-b-1").plan(), "g") == ["b"] * 3
    assert not harness.scheduler.cluster.reservations.by_uid


@pytest.mark.parametrize("obstacle", ["priority", "policy"])
def test_nobody_is_evicted_unless_the_whole_gang_will_fit(obstacle):
    a, b = leaf_nodes("a", 3), leaf_nodes("b", 2)
    last = filling(a[2:], priority=1 if obstacle == "priority" else 0)
    harness = Gangs(*a, *b, *filling(a[:2] + b), *last)
    policy = "Never" if obstacle == "policy" else "PreemptLowerPriority"
    assert not placed(harness.settle(*gang("g", 3, "hard", 1, priority=1, preemptionPolicy=policy)))
    assert not harness.victims()
    assert len(harness.scheduler.cluster.placements) == 5


@pytest.mark.parametrize("change", ["member", "node"])
def test_the_evictions_are_off_if_the_gang_would_no_longer_fit(change):
    nodes = leaf_nodes("a", 2)
    harness = Gangs(*nodes, *filling(nodes))
    harness.settle(*gang("g", 2, priority=1))
    (evicting,) = (each for each in harness.of(actions.MarkUnschedulable) if each.victims)
    other = "g-1" if evicting.pod.name == "g-0" else "g-0"
    harness.send(events.PendingPodGone(other) if change == "member" else events.NodeGone("a-1"))
    assert not harness.scheduler.recheck.eviction_holds(evicting.pod, evicting.victims[0])
    harness.settle()
    assert not harness.scheduler.cluster.reservations.by_uid


def test_a_soft_gang_evicts_no_more_for_the_sake_of_closeness():
    a, b = leaf_nodes("a", 3), leaf_nodes("b", 2)
    harness = Gangs(*a, *b, *filling(a))
    harness.settle(*gang("g", 3, "soft", priority=1))
    assert len(harness.victims()) == 1


@pytest.mark.parametrize(
    "preemptor", [[manifests.pod("p", WHOLE, priority=1)], gang("p", 1, priority=1)]
)
@pytest.mark.parametrize(("minimum", "evicted"), [(3, 3), (2, 1)])
def test_a_victim_gang_goes_whole_or_stays_at_its_minimum(preemptor, minimum, evicted):
    nodes = leaf_nodes("a", 3)
    harness = Gangs(*nodes, *running(gang("v", 3, size=minimum), nodes))
    harness.settle(*preemptor)
    assert len(harness.victims()) == evicted


def test_two_preemptors_cannot_both_take_a_gangs_one_spare_member():
    nodes = leaf_nodes("a", 3)
    harness = Gangs(*nodes, *running(gang("v", 3, size=2), nodes))
    harness.settle(*(manifests.pod(name, WHOLE, priority=1) for name in "pq"))
    assert harness.victims() == ["v-0", "v-1", "v-2"]


def test_a_lone_pod_is_evicted_before_a_whole_gang():
    nodes = leaf_nodes("a", 3)
    harness = Gangs(*nodes, *running(gang("v", 2), nodes[:2]), *filling(nodes[2:]))
    harness.settle(manifests.pod("p", WHOLE, priority=1))
    assert harness.victims() == ["on-a-2"]


def test_a_gang_with_a_member_of_higher_priority_is_no_victim():
    nodes, pods = leaf_nodes("a", 2), gang("v", 2)
    pods[1]["spec"]["priority"] = 5
    harness = Gangs(*nodes, *running(pods, nodes))
    harness.settle(manifests.pod("p", WHOLE, priority=1))
    assert not harness.victims()


def soon(**settings):
    return GangSettings(**{"reserve_after_seconds": 300} | settings)


def starving(**settings):
    """A gang of four, and two full leaves of four."""
    nodes = leaf_nodes("a", 4) + leaf_nodes("b", 4)
    harness = Gangs(*nodes, *filling(nodes[:7]), gangs=soon(**settings))
    assert not placed(harness.settle(*gang("g", 4, "hard", 1)))
    return harness


def small(name, **spec):
    return manifests.pod(name, WHOLE, **spec)


def test_a_gang_that_has_waited_keeps_the_room_that_opens_in_one_domain():
    harness = starving()
    assert harness.settle(small("early"))["early"] == "b-3"
    assert "opens in b is reserved for it" in harness.delete("early").settle(after=300)["g-0"]
    assert "is held for gang default/g" in harness.delete("on-b-0").settle(small("late"))["late"]
    assert harness.delete("on-a-0").settle()["late"] == "a-0"
    assert harness.settle(small("urgent", priority=1))["urgent"].startswith("b-")
    assert leaves_of(harness.delete("urgent", "on-b-1", "on-b-2").plan(), "g") == ["b"] * 4
    assert not harness.scheduler.cluster.reservations.by_uid


def test_the_reservation_expires_and_passes_to_the_next_gang():
    harness = starving(reserve_for_seconds=1000)
    outcomes = harness.settle(*gang("h", 4, "hard", 1), after=5) | harness.settle(after=400)
    assert ("reserved" in outcomes["g-0"], "reserved" in outcomes["h-0"]) == (True, False)
    assert harness.now < harness.scheduler.turns.next_deadline() < harness.now + 1000
    outcomes = harness.settle(after=1000)
    assert ("reserved" in outcomes["g-0"], "reserved" in outcomes["h-0"]) == (False, True)
    harness.delete(*(f"{name}-{index}" for name in "gh" for index in range(4)))
    assert harness.settle(small("late"))["late"] == "b-3"


@pytest.mark.parametrize("settings", [{"reserve_after_seconds": None}, {"reserve_min_members": 5}])
def test_the_reservation_can_be_off(settings):
    harness = starving(**settings)
    harness.settle(after=400)
    assert harness.settle(small("late"))["late"] == "b-3"


def test_nothing_is_reserved_where_services_would_never_leave():
    nodes = leaf_nodes("a", 4)
    service = manifests.pod(
        "web", {"cpu": 1}, objects.owned_by("ReplicaSet", "web"), nodeName="a-0"
    )
    harness = Gangs(*nodes, service, gangs=soon())
    harness.settle(*gang("g", 4, "hard", 1))
    harness.settle(after=400)
    assert placed(harness.settle(small("late")))


def test_a_reservation_holds_no_more_than_the_gang_needs_and_follows_the_room():
    nodes = leaf_nodes("a", 12)
    harness = Gangs(*nodes, *filling(nodes), gangs=soon())
    harness.settle(*gang("g", 4))
    harness.settle(after=400)
    assert len(harness.scheduler.cluster.reservations.by_uid) == 4
    assert not placed(harness.delete("on-a-9", "on-a-10", "on-a-11").settle(small("late")))
    assert sorted(placed(harness.delete("on-a-7").plan())) == [f"g-{index}" for index in range(4)]


def test_a_gang_preempts_for_the_members_that_can_run():
    nodes, pods = leaf_nodes("a", 2), gang("g", 3, size=2, priority=1)
    pods[0]["spec"]["nodeSelector"] = {"no": "node"}
    harness = Gangs(*nodes, *filling(nodes))
    harness.settle(*pods)
    assert len(harness.victims()) == 2


def test_a_reservation_gives_each_hard_subgroup_a_leaf():
    nodes = [each for leaf in "abcde" for each in leaf_nodes(leaf, 2)]
    harness = Gangs(*nodes, *filling(nodes[::2]), gangs=soon())
    assert not placed(harness.settle(*sharded(2, "pq")))
    assert "is reserved for it" in harness.settle(after=400)["p-0"]
    cluster = harness.scheduler.cluster
    held = [cluster.table.names[each.row] for each in cluster.reservations.by_uid.values()]
    assert sorted(held) == ["a-0", "a-1", "b-0", "b-1"]
    assert len(placed(harness.delete("on-a-0", "on-b-0").plan())) == 4
