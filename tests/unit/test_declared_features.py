"""A pod goes only to a node whose kubelet declares the features that it needs."""

import pytest
from msgspec.structs import replace

from lambdag.kube.watch.kinds import read_node
from lambdag.model.api.server import Server
from lambdag.model.pods.features import (
    BIND_MOUNT_OPTIONS,
    HOST_NETWORK_IN_USER_NAMESPACE,
    RESTART_ALL,
)
from lambdag.planner import events
from lambdag.sandbox import manifests
from lambdag.sandbox.manifests import container
from tests import jobs, objects
from tests.networks import WHOLE, gang, leaf_nodes
from tests.objects import LACKS_FEATURES, ZONE, declaring, restarting_all
from tests.unit.gang_harness import Gangs, placed
from tests.unit.harness import Harness, all_holds, node, pod
from tests.unit.test_reservations import FOR_DAEMON, daemon_set

REFUSED = f"0/1 nodes are available: 1 {LACKS_FEATURES}."
MOUNTS = [{"name": "v", "mountPath": "/a"}, {"name": "v", "bindMountOptions": ["noexec"]}]
NEEDY = restarting_all({"cpu": 1})


def upgraded(name, *features, labels=None):
    return read_node(declaring(manifests.node(name, {"cpu": 4}, labels), *features))


@pytest.mark.parametrize(
    ("spec", "needed"),
    [
        (NEEDY, {RESTART_ALL}),
        ({"initContainers": NEEDY["containers"]}, {RESTART_ALL}),
        ({"containers": [container({}, restartPolicyRules=[{"action": "Restart"}])]}, set()),
        ({"hostNetwork": True, "hostUsers": False}, {HOST_NETWORK_IN_USER_NAMESPACE}),
        ({"hostNetwork": True}, set()),
        ({"hostUsers": False}, set()),
        ({"containers": [container({}, volumeMounts=MOUNTS)]}, {BIND_MOUNT_OPTIONS}),
        ({"initContainers": [container({}, volumeMounts=MOUNTS)]}, {BIND_MOUNT_OPTIONS}),
        ({"ephemeralContainers": [{"volumeMounts": MOUNTS}]}, {BIND_MOUNT_OPTIONS}),
        ({"ephemeralContainers": [{"volumeMounts": MOUNTS}], "nodeName": "n"}, set()),
        ({"containers": [container({}, volumeMounts=MOUNTS[:1])]}, set()),
    ],
)
def test_what_a_pod_needs(spec, needed):
    assert pod("p", **spec).constraints.features == needed


def test_a_node_must_declare_all_of_them():
    both = RESTART_ALL, HOST_NETWORK_IN_USER_NAMESPACE
    harness = Harness(node("none"), upgraded("one", RESTART_ALL), upgraded("all", "Other", *both))
    assert harness.outcome(pod("p", hostNetwork=True, hostUsers=False, **NEEDY)) == "all"


def test_no_eviction_helps_but_a_new_list_does():
    harness = Harness(node("n")).running(pod("low", {"cpu": 4}, nodeName="n"))
    assert harness.outcome(pod("p", priority=9, **NEEDY)) == REFUSED
    assert not harness.actions[0].victims
    harness.send(events.BoundPodGone("low"))
    assert harness.plan(after=11) == {}
    assert harness.seeing(upgraded("n", RESTART_ALL)).plan(after=11) == {"p": "n"}


def test_a_binding_is_not_written_once_the_node_has_lost_the_feature():
    harness = Harness(upgraded("n", RESTART_ALL))
    assert harness.outcome(pod("p", **NEEDY)) == "n"
    assert not harness.seeing(node("n")).scheduler.recheck.assumption_holds("p")


def test_before_1_36_it_counts_only_while_some_node_has_a_list():
    harness = Harness(node("n"))
    harness.send(events.ServerSeen(Server(35)))
    assert harness.outcome(pod("early", **NEEDY)) == "n"
    harness.seeing(replace(upgraded("other", "Other"), cordoned=True))
    assert LACKS_FEATURES in harness.outcome(pod("p", **NEEDY))
    harness.send(events.NodeGone("other"))
    assert harness.plan(after=11) == {"p": "n"}
    harness.send(events.ServerSeen(Server(36)))
    assert harness.outcome(pod("late", **NEEDY)) == REFUSED


def test_a_node_that_lacks_them_is_still_a_domain_to_spread_over():
    web = {"labels": {"app": "web"}}
    nodes = upgraded("a", RESTART_ALL, labels={ZONE: "a"}), node("b", labels={ZONE: "b"})
    rule = objects.spread(web["labels"], nodeTaintsPolicy="Honor")
    harness = Harness(*nodes).running(pod("first", metadata=web, nodeName="a"))
    outcome = harness.outcome(pod("p", metadata=web, topologySpreadConstraints=[rule], **NEEDY))
    assert "1 node(s) didn't match pod topology spread constraints" in outcome


def test_a_gang_waits_until_enough_nodes_declare_them():
    nodes = leaf_nodes("a", 3)
    gangs = Gangs(*nodes[:2], declaring(nodes[2]))
    assert not placed(gangs.settle(*gang("g", 2, **restarting_all(WHOLE))))
    assert sorted(gangs.settle(declaring(nodes[1])).values()) == ["a-1", "a-2"]


def test_room_is_held_only_where_the_followers_can_run():
    old, new = leaf_nodes("a", 3), [declaring(each) for each in leaf_nodes("b", 2)]
    worker = jobs.template(**restarting_all(WHOLE))
    job = jobs.leader_worker_set("x", 3, worker, jobs.template(), startupPolicy="LeaderReady")
    gangs = Gangs(*old, *new)
    assert placed(gangs.settle(job.owner, *job.stages[0]))["x-0"].startswith("a")
    assert sorted(each.node_name for each in all_holds(gangs.scheduler)) == ["b-0", "b-1"]


def test_room_is_kept_for_a_daemon_from_when_the_node_can_run_it():
    template = daemon_set()
    template["spec"]["template"]["spec"] |= NEEDY
    harness = Harness().having(template).seeing(node("n"))
    assert harness.outcome(pod("p", {"cpu": 4})) == "n"
    harness.send(events.BoundPodGone("p"))
    harness.seeing(upgraded("n", RESTART_ALL))
    assert harness.outcome(pod("q", {"cpu": 4})) == FOR_DAEMON
