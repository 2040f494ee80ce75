"""How `default` and `pack` place pods without accelerators: by the room that they leave usable."""

import random
from collections import Counter

import pytest

from lambdag.config.profiles import Profile, tier
from lambdag.config.scorers import UsableRoom
from lambdag.planner import events
from tests import objects
from tests.helpers import GPU
from tests.unit.harness import Harness, node, pod

BOTH = pytest.mark.parametrize("profile", ["default", "pack"])
ARRIVALS = pytest.mark.parametrize("at_once", [True, False])
DISK = "example.com/disk"
DAEMON = objects.owned_by("DaemonSet", "agent")
STATIC = {"annotations": {"kubernetes.io/config.mirror": "hash"}}
WEB = {"labels": {"app": "web"}}


def size(cores, gibibytes, **others):
    return {"cpu": cores, "memory": f"{gibibytes}Gi", **others}


NODE = size(16, 64)


def equal_nodes(count, profile="default", allocatable=NODE):
    return Harness(*(node(f"n{n}", allocatable) for n in range(count)), profile=profile)


def place(harness, pods, at_once):
    if at_once:
        return harness.plan(*pods)
    return {each.name: harness.outcome(each) for each in pods}


def count(harness, requests, number, at_once, metadata=None):
    pods = [pod(f"p{n}", requests, metadata) for n in range(number)]
    return Counter(place(harness, pods, at_once).values())


@BOTH
@ARRIVALS
def test_small_pods_leave_the_only_large_node_whole(profile, at_once):
    nodes = node("large", size(32, 128)), node("a", size(8, 32)), node("b", size(8, 32))
    pods = [*(pod(f"s{n}", size(4, 8)) for n in range(4)), pod("big", size(30, 120))]
    placed = place(Harness(*nodes, profile=profile), pods, at_once)
    assert Counter(placed.values()) == {"a": 2, "b": 2, "large": 1}


@BOTH
def test_a_pod_takes_the_room_that_would_be_stranded(profile):
    harness = equal_nodes(3, profile).running(
        pod("even", size(12, 48), nodeName="n1"), pod("lopsided", size(14, 8), nodeName="n2")
    )
    assert harness.outcome(pod("p", size(1, 12))) == "n2"


@BOTH
@ARRIVALS
@pytest.mark.parametrize("requests", [{"cpu": 1}, {"memory": "4Gi"}])
@pytest.mark.parametrize(("agent", "metadata"), [(size(2, 1), DAEMON), (size(0.1, 8), STATIC)])
def test_pods_that_request_one_resource_share_a_node(profile, at_once, requests, agent, metadata):
    harness = equal_nodes(6, profile)
    harness.running(*(pod(f"agent{n}", agent, metadata, nodeName=f"n{n}") for n in range(6)))
    assert len(count(harness, requests, 12, at_once)) == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_node_with_daemons_fills_like_one_that_is_that_much_smaller(seed):
    chance, profile = random.Random(seed), Profile((tier(UsableRoom()),))
    pods = [pod(f"p{n}", size(chance.randint(1, 4), chance.randint(1, 16))) for n in range(30)]
    smaller, whole = equal_nodes(6, profile, size(13, 63)), equal_nodes(6, profile)
    whole.running(*(pod(f"agent{n}", size(3, 1), DAEMON, nodeName=f"n{n}") for n in range(6)))
    whole.running(pod("gone", size(1, 20), DAEMON, nodeName="n3")).send(events.BoundPodGone("gone"))
    assert whole.plan(*pods) == smaller.plan(*pods)


@BOTH
def test_cpu_pods_share_a_gpu_node_if_there_is_no_other(profile):
    harness = equal_nodes(6, profile, size(64, 512, **{GPU: 8}))
    assert len(count(harness, size(1, 1), 8, at_once=False)) == 1


@BOTH
def test_a_far_larger_node_does_not_stop_small_ones_from_being_packed(profile):
    harness = equal_nodes(4, profile)
    taint = {"key": "virtual", "effect": "NoSchedule"}
    harness.seeing(node("virtual", size(100_000, 400_000), taints=[taint]))
    assert len(count(harness, size(1, 4), 8, at_once=False)) == 1


@ARRIVALS
@pytest.mark.parametrize("requests", [{}, {"cpu": 0, "memory": 0}])
def test_pods_without_requests_are_shared_out(at_once, requests):
    harness = equal_nodes(5).running(pod("all", NODE, nodeName="n0"))
    assert count(harness, requests, 40, at_once) == {"n1": 10, "n2": 10, "n3": 10, "n4": 10}


def test_pods_without_requests_see_where_the_rest_of_their_batch_has_gone():
    pods = [*(pod(f"p{n}", {}) for n in range(6)), pod("whole", NODE)]
    placed = equal_nodes(3).plan(*pods)
    assert sorted(Counter(placed.values()).values()) == [1, 3, 3]


def test_pods_without_requests_take_gpu_nodes_only_once_the_others_are_burdened():
    def placed(used):
        harness = Harness(node("plain", NODE), node("gpu", NODE | {GPU: 2}))
        harness.running(pod("g", {GPU: 1}, nodeName="gpu"), pod("r", used, nodeName="plain"))
        return count(harness, {}, 20, at_once=False)

    assert placed(size(1, 4)) == {"plain": 20}
    assert placed(NODE)["gpu"] > 12


def test_pack_gathers_pods_without_requests_where_their_nominal_requests_fit():
    harness = equal_nodes(4, "pack")
    harness.running(pod("all", NODE, nodeName="n0"), pod("most", size(15, 8), nodeName="n1"))
    assert count(harness, {}, 25, at_once=False) == {"n1": 10, "n2": 15}


@BOTH
def test_few_pods_that_request_no_memory_join_a_node_that_has_none_left(profile):
    harness = equal_nodes(2, profile, size(16, 10)).running(pod("r", size(1, 10), nodeName="n0"))
    assert count(harness, {"cpu": "100m"}, 30, at_once=False) == {"n0": 5, "n1": 25}


@BOTH
def test_gpu_pods_that_request_no_cpu_are_still_packed(profile):
    harness = equal_nodes(3, profile, NODE | {GPU: 8})
    assert len(count(harness, {GPU: 1}, 8, at_once=False)) == 1


@BOTH
@ARRIVALS
def test_replicas_take_a_second_node_even_if_that_strands_a_gpu(profile, at_once):
    shape = size(8, 32, **{GPU: 1})
    harness = Harness(node("plain", NODE), node("gpu", NODE | {GPU: 2}), profile=profile)
    harness.running(pod("r", shape, nodeName="gpu")).having(objects.service("web", WEB["labels"]))
    assert set(count(harness, size(1, 1), 4, at_once, WEB)) == {"plain", "gpu"}


@pytest.mark.parametrize(("profile", "nodes_used"), [("default", 2), ("pack", 3)])
@ARRIVALS
def test_a_lax_spread_of_their_own_does_not_gather_replicas(profile, nodes_used, at_once):
    labelled = (node(f"n{n}", NODE, {objects.HOSTNAME: f"n{n}"}) for n in range(4))
    harness = Harness(*labelled, profile=profile).having(objects.service("web", WEB["labels"]))
    lax = [objects.spread(WEB["labels"], objects.HOSTNAME, 5, when="ScheduleAnyway")]
    pods = [pod(f"p{n}", size(1, 1), WEB, topologySpreadConstraints=lax) for n in range(4)]
    assert len(set(place(harness, pods, at_once).values())) == nodes_used


@BOTH
@pytest.mark.parametrize("requests", [{}, size(0.1, 1)])
def test_other_pods_keep_off_gpu_nodes_before_the_first_gpu_pod_comes(profile, requests):
    harness = Harness(node("gpu", size(64, 512, **{GPU: 8})), node("plain", NODE), profile=profile)
    assert count(harness, requests, 20, at_once=False) == {"plain": 20}


@pytest.mark.parametrize(("are_replicas", "chosen"), [(False, "n0"), (True, "n1")])
def test_headroom_is_kept_only_among_replicas(are_replicas, chosen):
    owner = objects.owned_by("ReplicaSet", "web", "web") if are_replicas else {}
    harness = equal_nodes(2, Profile((tier(UsableRoom()),)))
    harness.running(pod("r", size(14, 56), owner, nodeName="n0"))
    assert harness.outcome(pod("p", size(2, 8), owner)) == chosen


def test_pack_leaves_few_pods_on_the_node_that_may_be_drained():
    harness = equal_nodes(2, "pack").running(pod("one", size(4, 16), nodeName="n0"))
    harness.running(*(pod(f"r{n}", size(1, 4), nodeName="n1") for n in range(4)))
    assert harness.outcome(pod("p", size(1, 4))) == "n1"


@pytest.mark.parametrize(("disks", "nodes_used"), [(1, 1), (20, 3)])
def test_pods_spread_only_where_an_extended_resource_is_the_bottleneck(disks, nodes_used):
    harness = equal_nodes(3, allocatable=NODE | {DISK: 100})
    assert len(count(harness, size(1, 4, **{DISK: disks}), 3, at_once=False)) == nodes_used


def test_a_bottleneck_leaves_the_nodes_that_lack_it_packed_and_ends_with_its_pods():
    harness = equal_nodes(3).seeing(node("disk", NODE | {DISK: 10}))
    harness.running(pod("r", size(1, 4, **{DISK: 8}), nodeName="disk"))
    assert count(harness, size(1, 4), 6, at_once=False) == {"n0": 6}
    assert harness.scheduler.profiles.packing().bottlenecks == [DISK]
    harness.send(events.BoundPodGone("r"))
    assert harness.scheduler.profiles.packing().bottlenecks == []
