"""Victims, when more than their own node's room is at stake: other nodes, volumes, and time."""

import pytest

from lambdag.planner import actions, events
from lambdag.sandbox import manifests
from tests import objects
from tests.helpers import GPU
from tests.networks import WHOLE, filling, gang, in_volcano_group, leaf_nodes, volcano_group
from tests.objects import ZONE, pod_term, required
from tests.unit.gang_harness import Gangs, placed
from tests.unit.test_victims import LATER, either_kind, lone, urgent, victims_of


def nodes_in(zones):
    return [manifests.node(f"n{at}", WHOLE, {ZONE: zone}) for at, zone in enumerate(zones)]


def app(name, label, at, job=None, **spec):
    metadata = in_volcano_group(job, app=label) if job else {"labels": {"app": label}}
    return manifests.pod(name, WHOLE, metadata, nodeName=f"n{at}", **spec)


def beside(label):
    return {"affinity": required("podAffinity", pod_term({"app": label}, ZONE)), "priority": 5}


def victims_and_nodes(preemptor, *others):
    harness = Gangs(*others)
    harness.settle(*preemptor)
    for mark in harness.of(actions.MarkUnschedulable):
        assert all(harness.scheduler.recheck.eviction_holds(mark.pod, v) for v in mark.victims)
    victims = harness.victims()
    return victims, placed(harness.delete(*victims).settle())


def test_a_gang_leaves_a_partner_that_its_affinity_needs():
    caches = app("cache-0", "cache", 0), app("cache-1", "cache", 1)
    webs = app("web-0", "web", 2, priority=1), app("web-1", "web", 3, priority=1)
    pods = gang("g", 2, **beside("cache"))
    victims, nodes = victims_and_nodes(pods, *nodes_in("aaaa"), *caches, *webs)
    assert [name[:-2] for name in victims] == ["cache", "web"]
    assert len(nodes) == 2


@pytest.mark.parametrize("has_other_partner", [True, False])
@pytest.mark.parametrize("as_gang", [True, False])
def test_a_gang_with_a_partner_in_it_falls_only_if_another_partner_stays(
    as_gang, has_other_partner
):
    old = volcano_group("old", 2), app("old-0", "db", 0, "old"), app("old-1", "web", 1, "old")
    other = app("other", "db" if has_other_partner else "web", 2, priority=9)
    pods = gang("g", 1, **beside("db")) if as_gang else [manifests.pod("p", WHOLE, **beside("db"))]
    victims, nodes = victims_and_nodes(pods, *nodes_in("aaa"), *old, other)
    assert (victims, len(nodes)) == ((["old-0", "old-1"], 1) if has_other_partner else ([], 0))


def test_a_pod_does_not_count_on_a_partner_that_another_preemptor_evicts():
    harness = Gangs(*nodes_in("aa"), app("db", "db", 0), app("web", "web", 1, priority=1))
    harness.settle(
        manifests.pod("first", WHOLE, priority=9), manifests.pod("second", WHOLE, **beside("db"))
    )
    assert harness.victims() == ["db"]


@pytest.mark.parametrize("zones", ["abb", "bab", "bba"])
def test_members_that_share_an_unbound_volume_preempt_in_one_zone(zones):
    shared = {"accessModes": ["ReadWriteMany"]}
    storage = [
        objects.storage_class("local", objects.NO_PROVISIONER),
        *(objects.volume(zone, "local", at={ZONE: zone}, **shared) for zone in "ab"),
        objects.claim("data", "local", **shared),
    ]
    pods, nodes = gang("g", 2, priority=1, volumes=objects.mounts("data")), nodes_in(zones)
    victims = victims_of(pods, *nodes, *storage, *filling(nodes))
    assert victims == [f"on-n{at}" for at, zone in enumerate(zones) if zone == "b"]


def terminating(pod):
    pod["metadata"]["deletionTimestamp"] = LATER
    return pod


def test_a_gang_finds_the_terminating_pods_of_a_large_cluster():
    nodes = leaf_nodes("a", 300)
    pods = filling(nodes)
    ending = [terminating(pod)["metadata"]["name"] for pod in pods[200:204]]
    assert victims_of(gang("g", 4, priority=1), *nodes, *pods) == ending


@either_kind
def test_terminating_pods_go_before_a_healthy_one_until_they_seem_stuck(kind):
    ending = [terminating(lone(f"ending-{n}", "a-0", 4)) for n in range(2)]
    harness = Gangs(
        *leaf_nodes("a", 2), *ending, manifests.pod("healthy", {GPU: 8}, nodeName="a-1")
    )
    harness.having(objects.budget("web", {"app": "web"}, allowed=0))
    harness.settle(*urgent(kind))
    assert harness.victims() == ["ending-0", "ending-1"]
    harness.settle(after=200)
    assert not harness.victims()
    outcomes = harness.settle(after=200)
    assert harness.victims() == ["healthy"]
    assert "did not get the room" not in str(outcomes)


def test_room_that_opens_during_a_gangs_search_spares_as_many_victims():
    nodes = leaf_nodes("a", 40)
    harness = Gangs(*nodes, *filling(nodes), *gang("g", 10, priority=1))
    while not harness.scheduler.preemption.search.nodes_examined:
        assert not harness.send(events.Plan(1, work=50))
    harness.delete(*(f"on-a-{n}" for n in range(8))).settle()
    assert len(harness.victims()) == 2
