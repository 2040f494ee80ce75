"""The nomination of a pod that waits for its volumes or devices."""

import pytest

from lambdag.model.storage.storage import SELECTED_NODE
from lambdag.planner import actions, events
from lambdag.sandbox.manifests import node, pod
from tests import gpus, networks, objects
from tests.binding_conditions import late
from tests.device_manifests import claim, claiming, resource_slice
from tests.unit.harness import all_holds
from tests.unit.wait_harness import Waits

NODES = [node(name, {"cpu": 4, "memory": "16Gi"}) for name in "ab"]
STORAGE = objects.storage_class("s"), objects.claim("c", "s")
WITH_VOLUME = pod("p", {"cpu": 1}, volumes=objects.mounts("c"))
WITH_DEVICE = claim("d"), pod("p", {"cpu": 1}, resourceClaims=claiming("d"))


def provision(harness, write):
    harness.send(events.VolumesClaimed(write, {"default/c": "1"}))
    harness.add(objects.volume("v", "s"), objects.claim("c", "s", bound_to="v"))


@pytest.mark.parametrize(
    ("release", "manifests", "first"),
    [
        (37, [pod("p", {"cpu": 1})], [actions.Bind]),
        (34, [*STORAGE, WITH_VOLUME], [actions.Nominate, actions.ClaimVolumes]),
        (35, [gpus.gpus("a", 1), *WITH_DEVICE], [actions.Nominate, actions.ClaimDevices]),
        (34, [gpus.gpus("a", 1), *WITH_DEVICE], [actions.ClaimDevices]),
        (
            34,
            [resource_slice("a", [late("x")]), *WITH_DEVICE],
            [actions.Nominate, actions.ClaimDevices],
        ),
    ],
)
def test_only_a_pod_that_waits_is_nominated_and_before_its_other_writes(release, manifests, first):
    harness = Waits(*NODES, *manifests, release=release)
    harness.plan()
    assert list(map(type, harness.actions)) == first


def test_a_gang_waits_for_every_nomination_and_binds_the_new_versions():
    members = networks.gang("g", 2)
    members[0]["spec"]["volumes"] = objects.mounts("c")
    harness = Waits(*networks.leaf_nodes("l", 2), *STORAGE, *members)
    harness.plan()
    first, second, write = harness.actions
    harness.carry_out(first)
    provision(harness, write)
    assert harness.settle() == {}
    harness.carry_out(second)
    assert not (harness.scheduler.cluster.reservations.by_uid or all_holds(harness.scheduler))
    assert harness.settle() == {each.pod.name: each.node_name for each in (first, second)}


def test_a_failed_attempt_clears_the_nominations_of_the_whole_gang():
    members = networks.gang("g", 2)
    members[0]["spec"]["volumes"] = objects.mounts("c")
    harness = Waits(*networks.leaf_nodes("l", 2), *STORAGE, *members)
    harness.settle()
    assert all(map(harness.nomination, ("g-0", "g-1")))
    harness.settle(after=600)
    assert not any(map(harness.nomination, ("g-0", "g-1")))
    assert harness.message("g-1") == "For g-0, Binding volumes: no volume for claim c after 600 s"


def test_a_late_outcome_does_not_end_the_wait_for_a_later_nomination():
    harness = Waits(*NODES, *STORAGE, WITH_VOLUME)
    harness.plan()
    earlier, write = harness.actions
    harness.send(events.VolumesNotClaimed(write, None))
    assert not harness.scheduler.recheck.nomination_holds(earlier)
    harness.plan(after=1)
    later, write = harness.actions
    provision(harness, write)
    harness.send(events.NominationWritten(earlier))
    assert harness.settle() == {}
    harness.send(events.NominationWritten(later))
    assert harness.settle() == {"p": "a"}


@pytest.mark.parametrize("is_selected", [False, True])
def test_a_successor_keeps_the_room_goes_to_the_same_node_and_writes_no_more(is_selected):
    selected = {"annotations": {SELECTED_NODE: "b"}} if is_selected else None
    earlier = pod("earlier", {"cpu": 4}, nodeSelector={objects.HOSTNAME: "b"})
    nominated = WITH_VOLUME | {"status": {"nominatedNodeName": "b"}}
    harness = Waits(*NODES, STORAGE[0], objects.claim("c", "s", metadata=selected))
    assert harness.settle(earlier, nominated) == {}
    assert [each.node_name for each in harness.of_type(actions.ClaimVolumes)] == ["b"]
    assert not harness.of_type(actions.Nominate)


def test_a_successor_puts_each_member_of_a_gang_where_it_was_nominated():
    nodes = [*networks.leaf_nodes("l", 2), *networks.leaf_nodes("m", 2)]
    planned = {"g-0": nodes[3]["metadata"]["name"], "g-1": nodes[1]["metadata"]["name"]}
    members = [
        each | {"status": {"nominatedNodeName": planned[each["metadata"]["name"]]}}
        for each in networks.gang("g", 2)
    ]
    assert Waits(*nodes, *members).settle() == planned
