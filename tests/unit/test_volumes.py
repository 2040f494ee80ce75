"""The life of a claim from the plan to the binding. The differential test has the rules."""

import pytest

from lambdag.model.storage.storage import SELECTED_NODE
from lambdag.planner import actions, events
from tests import objects
from tests.helpers import anti_affinity
from tests.objects import DRIVER, HOSTNAME, ZONE, claim, csi_node, mounts, storage_class, volume
from tests.unit.harness import Harness, gone, node, pod

LOCAL = storage_class("local", objects.NO_PROVISIONER)
ON_N, ON_M = {HOSTNAME: "n"}, {HOSTNAME: "m"}
SELECTED = {"annotations": {SELECTED_NODE: "n"}}


def user(name, *claim_names, **spec):
    return pod(name, volumes=mounts(*claim_names), **spec)


def chosen(harness):
    return {
        choice.claim.name: choice.volume and choice.volume.name
        for action in harness.actions
        for choice in getattr(action, "choices", ())
    }


def test_each_claim_takes_the_smallest_volume_that_no_other_has():
    harness = Harness(node("n"), node("m")).having(LOCAL, volume("far", "local", 2, ON_M))
    harness.having(*(volume(f"v{size}", "local", size, ON_N) for size in (9, 3, 1, 2)))
    harness.having(claim("big", "local", 2), claim("small", "local", 1))
    harness.having(*(claim(name, "local", 3) for name in "abc"))
    outcomes = harness.plan(user("p", "big", "small"), *(user(name, name) for name in "abc"))
    assert chosen(harness) == {"small": "v1", "big": "v2", "a": "v3", "b": "v9"}
    assert "2 node(s) didn't find available persistent volumes" in outcomes["c"]

    harness.send(events.PendingPodGone("a"))
    assert harness.plan(after=1) == {"c": "n"}


@pytest.mark.parametrize("class_name", ["local", "dynamic"])
def test_pods_that_share_an_unbound_claim_go_to_one_node(class_name):
    harness = Harness(node("n"), node("m")).having(LOCAL, storage_class("dynamic"))
    harness.having(
        volume("a", "local", at=ON_N), volume("b", "local", at=ON_M), claim("c", class_name)
    )
    outcomes = harness.plan(user("p", "c", nodeSelector=ON_M), user("q", "c"))
    assert outcomes == {"p": "m", "q": "m"}


def test_attach_limits_and_single_pod_claims_hold_within_a_batch():
    harness = Harness(node("n")).having(storage_class("s"), csi_node("n", {DRIVER: 2}))
    harness.having(
        claim("a", "s", accessModes=["ReadWriteOncePod"]), claim("b", "s"), claim("c", "s")
    )
    outcomes = harness.plan(*(user(f"p{index}", name) for index, name in enumerate("aabbc")))
    assert "ReadWriteOncePod" in outcomes.pop("p1")
    assert "max volume count" in outcomes.pop("p4")
    assert set(outcomes.values()) == {"n"}
    harness.having(csi_node("n", {DRIVER: 3}))
    assert harness.plan(after=1) == {"p4": "n"}


def test_each_missing_object_is_named_and_its_arrival_brings_a_retry():
    harness = Harness(node("n"))
    assert 'persistentvolumeclaim "c" not found' in harness.outcome(user("p", "c"))
    harness.having(claim("unrelated"), storage_class("unrelated"))
    assert harness.plan(after=10) == {}
    harness.having(claim("c", "s"))
    assert 'storage class "s", which is missing' in harness.plan(after=10)["p"]
    harness.having(storage_class("s", mode="Immediate"))
    assert 'Claim "c" waits for a volume' in harness.plan(after=10)["p"]
    harness.having(claim("c", "s", bound_to="v"))
    assert 'persistentvolume "v" not found' in harness.plan(after=10)["p"]
    harness.having(volume("v"))
    assert harness.plan(after=10) == {"p": "n"}
    assert type(harness.actions[0]) is actions.Bind


@pytest.fixture
def waiting():
    """A pod whose claim we have just marked for node n, at version 5."""
    harness = Harness(node("n")).having(storage_class("s"), claim("c", "s"))
    harness.plan(user("p", "c"))
    (harness.claim,) = harness.actions
    harness.send(events.VolumesClaimed(harness.claim, {"default/c": "5"}))
    return harness


def test_the_binding_follows_once_the_claim_and_its_volume_are_seen(waiting):
    assert waiting.plan(pod("other"), after=100) == {"other": "n"}
    assert waiting.used("n") == 2000
    waiting.having(claim("c", "s", bound_to="v"), version=6)
    assert waiting.plan(user("p", "c", version=7)) == {}
    waiting.having(volume("v", at=ON_N))
    waiting.plan()
    ((kind, version),) = [(type(each), each.pod.version) for each in waiting.actions]
    assert (kind, version) == (actions.Bind, "7")
    assert waiting.scheduler.recheck.assumption_holds("p")


def test_a_volume_that_was_made_in_the_wrong_place_stops_the_binding(waiting):
    waiting.having(claim("c", "s", bound_to="v"), volume("v", at=ON_M), version=6)
    waiting.plan()
    assert not waiting.scheduler.recheck.assumption_holds("p")


def test_a_provisioner_that_gives_up_frees_the_room(waiting):
    waiting.having(claim("c", "s", 2), version=4)
    assert waiting.plan() == {}
    waiting.having(claim("c", "s", metadata=SELECTED), version=5)
    assert waiting.plan() == {}
    waiting.having(claim("c", "s"), version=6)
    assert waiting.plan() == {"p": "Binding volumes: provisioning for claim c on node n failed"}
    assert waiting.used("n") == 0
    assert waiting.plan(after=1) == {"p": "n"}


@pytest.mark.parametrize(
    ("event", "cause"),
    [(gone(claim("c")), "claim c was deleted"), (events.NodeGone("n"), "node n was deleted")],
)
def test_a_deletion_ends_the_wait(waiting, event, cause):
    waiting.send(event)
    assert waiting.plan() == {"p": f"Binding volumes: {cause}"}


def test_the_wait_ends_after_ten_minutes(waiting):
    assert waiting.plan(after=599) == {}
    assert waiting.scheduler.next_plan() == waiting.now + 1
    assert waiting.plan(after=1) == {"p": "Binding volumes: no volume for claim c after 600 s"}


def test_a_volume_that_is_taken_away_ends_the_wait():
    harness = Harness(node("n")).having(LOCAL, claim("c", "local"), volume("v", "local"))
    harness.plan(user("p", "c"))
    harness.send(events.VolumesClaimed(harness.actions[0], {"default/c": "5"}))
    assert harness.plan() == {}
    harness.having(volume("v", "local", claimRef=objects.claim_ref("another")), version=6)
    assert "no longer reserved for claim c" in harness.plan()["p"]


def test_a_waiting_pod_gives_way_to_a_higher_priority_and_late_news_is_ignored(waiting):
    outcomes = waiting.plan(pod("urgent", {"cpu": 4}, priority=9))
    assert "Insufficient cpu" in outcomes["p"]
    assert not waiting.scheduler.recheck.volumes_hold(waiting.claim)
    assert waiting.send(events.VolumesNotClaimed(waiting.claim, "too late")) == ()
    assert waiting.plan(after=1) == {"urgent": "n"}


def test_a_volume_is_found_on_its_own_node_while_other_nodes_come_and_go():
    harness = Harness(node("spare0"), *map(node, "abc"))
    for name in "abc":
        harness.having(volume(name, at={HOSTNAME: name}), claim(name, bound_to=name))
    # "a" comes back last, so its label is coded out of the order of the rows.
    harness.send(events.NodeGone("a"))
    assert harness.outcome(pod("q", {}, nodeSelector={HOSTNAME: "b"})) == "b"
    harness.send(events.BoundPodGone("q"))
    harness.send(events.NodeSeen(node("a")))
    for turn in range(1, 14):
        harness.send(events.NodeGone(f"spare{turn - 1}"))
        harness.send(events.NodeSeen(node(f"spare{turn}")))
        for name in "abc":
            assert harness.outcome(user("p", name, affinity=anti_affinity({}))) == name
            harness.send(events.BoundPodGone("p"))


def test_after_a_failure_another_zone_is_tried_and_then_another_node():
    harness = Harness(*(node(name, labels={ZONE: name[0]}) for name in ("a1", "a2", "b1")))
    harness.having(storage_class("s"), claim("c", "s"))
    tried = [harness.outcome(user("p", "c"))]
    for _ in range(4):
        assert "no volume" in harness.plan(after=600)["p"]
        tried.append(harness.plan(after=10)["p"])
    assert tried == ["a1", "b1", "a2", "a1", "b1"]


def test_a_list_that_lacks_the_pod_ends_its_wait(waiting):
    waiting.send(events.PendingPodsListed([], waiting.now - 1))
    assert waiting.used("n") == 1000
    waiting.send(events.PendingPodsListed([], waiting.now + 1))
    assert waiting.used("n") == 0
