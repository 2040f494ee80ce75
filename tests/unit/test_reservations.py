"""Room that is kept for other schedulers' nominees, and for DaemonSet pods."""

import pytest

from lambdag.kube.watch.kinds import read_node
from lambdag.planner import events
from lambdag.sandbox import manifests
from tests.helpers import anti_affinity, node_affinity
from tests.objects import owned_by, workload
from tests.unit.harness import Harness, gone, node, pod

HELD = "0/1 nodes are available: 1 Insufficient cpu. Room on n is held for"
FOR_NOMINEE, FOR_DAEMON = f"{HELD} pod default/theirs.", f"{HELD} DaemonSet default/agent."
NOT_READY = [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]


def nominee(node_name="n", **spec):
    status = {"nominatedNodeName": node_name}
    return pod("theirs", {"cpu": 3}, status=status, schedulerName="other", priority=5, **spec)


@pytest.fixture
def nominated():
    harness = Harness(node("n"))
    harness.send(events.UnboundPodSeen(nominee()))
    return harness


@pytest.mark.parametrize(("priority", "expected"), [(4, FOR_NOMINEE), (5, FOR_NOMINEE), (6, "n")])
def test_a_nomination_binds_pods_of_its_priority_or_less(nominated, priority, expected):
    assert nominated.outcome(pod("p", {"cpu": 2}, priority=priority)) == expected


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (events.UnboundPodSeen(nominee("")), {"p": "n"}),
        (events.UnboundPodSeen(nominee("elsewhere")), {"p": "n"}),
        (events.BoundPodGone("theirs"), {"p": "n"}),
        (events.UnboundPodsListed([]), {"p": "n"}),
        (events.UnboundPodsListed([nominee()]), {}),
        (events.PendingPodsListed([pod("p", {"cpu": 2})], 0), {}),
        (events.BoundPodSeen(nominee(nodeName="n")), {}),
    ],
)
def test_when_a_nomination_ends(nominated, event, expected):
    nominated.plan(pod("p", {"cpu": 2}))
    nominated.send(event)
    assert nominated.plan(after=1) == expected


def test_a_nominee_counts_once_when_it_is_bound(nominated):
    nominated.running(nominee(nodeName="n"))
    assert nominated.outcome(pod("p", {"cpu": 1})) == "n"


def test_a_nominees_anti_affinity_is_honoured():
    """kube-scheduler 1.34 misses it unless a placed pod has such a term too."""
    harness = Harness(node("n"))
    harness.send(events.UnboundPodSeen(nominee(affinity=anti_affinity({}))))
    assert "existing pods anti-affinity" in harness.outcome(pod("p"))


def test_a_nomination_stops_a_binding_that_is_not_written_yet():
    harness = Harness(node("n"))
    harness.plan(pod("p", {"cpu": 2}))
    harness.send(events.UnboundPodSeen(nominee()))
    assert not harness.scheduler.recheck.assumption_holds("p")


def daemon_set(cpu=1, **spec):
    containers = [{"name": "agent", "resources": {"limits": {"cpu": cpu}}}]
    template = manifests.pod("", {}, {"labels": {"app": "agent"}}, containers=containers, **spec)
    return workload("DaemonSet", "agent", template)


def with_new_node(daemon, **spec):
    harness = Harness().having(daemon)
    harness.send(events.NodeSeen(node("n", **spec)))
    return harness


def daemon_pod(**spec):
    return pod("agent-x", {"cpu": 1}, owned_by("DaemonSet", "agent"), **spec)


def test_a_new_node_keeps_room_for_its_daemons_for_a_minute():
    harness = with_new_node(daemon_set())
    assert harness.outcome(pod("p", {"cpu": 4}, priority=999)) == FOR_DAEMON
    assert harness.scheduler.next_plan() == harness.now + 60
    assert harness.plan(after=59) == {}
    assert harness.plan(after=1) == {"p": "n"}


def test_the_reservation_ends_with_the_daemons_arrival():
    harness = with_new_node(daemon_set())
    harness.plan()
    harness.running(daemon_pod(nodeName="n"))
    assert harness.outcome(pod("p", {"cpu": 3})) == "n"


def test_the_reservation_ends_with_the_daemon_set():
    harness = with_new_node(daemon_set())
    harness.plan(pod("p", {"cpu": 4}))
    harness.send(gone(daemon_set()))
    assert harness.plan(after=1) == {"p": "n"}


def test_a_daemon_that_is_ours_to_place_gets_the_reserved_room():
    harness = with_new_node(daemon_set())
    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n"]}]}
    outcomes = harness.plan(
        pod("p", {"cpu": 3}), pod("q"), daemon_pod(affinity=node_affinity(named))
    )
    assert outcomes == {
        "p": "n",
        "agent-x": "n",
        "q": "0/1 nodes are available: 1 Insufficient cpu.",
    }


@pytest.mark.parametrize("daemon", [daemon_set(nodeSelector={"gpu": "yes"}), daemon_set(cpu=5)])
def test_no_room_is_kept_for_a_daemon_that_cannot_come(daemon):
    assert with_new_node(daemon).outcome(pod("p", {"cpu": 4})) == "n"


def test_the_minute_starts_when_the_node_becomes_ready():
    harness = with_new_node(daemon_set(), taints=NOT_READY)
    harness.plan(after=500)
    harness.send(events.NodeSeen(node("n")))
    assert harness.outcome(pod("p", {"cpu": 4})) == FOR_DAEMON


@pytest.mark.parametrize(("created", "expected"), [("2025", "n"), ("2027", FOR_DAEMON)])
def test_at_start_only_a_young_node_is_new(created, expected):
    manifest = manifests.node("n", {"cpu": 4})
    manifest["metadata"]["creationTimestamp"] = created
    harness = Harness().having(daemon_set())
    harness.send(events.NodesListed([read_node(manifest)], new_since="2026"))
    assert harness.outcome(pod("p", {"cpu": 4})) == expected


def test_nobody_is_evicted_for_a_daemon_until_it_comes():
    harness = with_new_node(daemon_set()).running(pod("low", {"cpu": 3}, nodeName="n"))
    assert harness.outcome(pod("high", priority=9)) == FOR_DAEMON
    harness.running(daemon_pod(nodeName="n", priority=99))
    assert harness.plan(after=1)["high"].endswith("Preemption is making room on n.")
