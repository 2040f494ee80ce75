"""What the protections read of the planner's state, and that it costs scheduling nothing."""

from lambdag.planner import events
from lambdag.planner.moves.protections.protections import Protections
from lambdag.planner.preemption.pdb import PdbTracker
from tests import objects
from tests.unit.harness import Harness, node, pod

WEB = {"labels": {"app": "web"}, **objects.owned_by("ReplicaSet", "web")}


def why_stays(harness, uid):
    cluster = harness.scheduler.cluster
    return Protections(cluster, 1e9).why_stays(cluster.placements[uid].pod)


def replicas(count):
    nodes = [node(f"n{n}", {"cpu": 1}) for n in range(count)]
    pods = [pod(f"web-{n}", metadata=WEB, nodeName=f"n{n}") for n in range(count)]
    return Harness(*nodes).running(*pods)


def test_an_assumed_pod_stays_and_is_no_ready_sibling():
    harness = replicas(1).seeing(node("free"))
    assert harness.outcome(pod("new", metadata=WEB)) == "free"
    assert why_stays(harness, "new") == "is not bound yet"
    assert "only Ready replica" in why_stays(harness, "web-0")


def test_a_victim_of_preemption_stays_and_spends_its_budget():
    harness = replicas(3).having(objects.budget("b", WEB["labels"], 1))
    assert why_stays(harness, "web-1") is None
    harness.plan(pod("urgent", priority=10, nodeSelector={objects.HOSTNAME: "n0"}))
    assert why_stays(harness, "web-0") == "is being preempted"
    assert "allows no disruption" in why_stays(harness, "web-1")


def test_a_change_of_readiness_is_seen_but_wakes_no_pod_and_outdates_no_cache():
    harness = replicas(2)
    assert "Insufficient cpu" in harness.outcome(pod("waiting"))
    cluster = harness.scheduler.cluster
    generation = cluster.placed.clock.generation
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    harness.send(events.BoundPodSeen(pod("web-1", None, WEB, 2, status, nodeName="n1")))
    assert (cluster.changes.keys, cluster.changes.opened_rows) == ([], [])
    assert cluster.placed.clock.generation == generation
    assert why_stays(harness, "web-1") == "is not Ready"
    assert "only Ready replica" in why_stays(harness, "web-0")


def test_an_empty_selector_covers_every_pod_for_a_move_and_none_for_preemption():
    harness = replicas(2).having(objects.budget("b", {}, 0))
    assert "allows no disruption" in why_stays(harness, "web-0")
    cluster = harness.scheduler.cluster
    assert PdbTracker(cluster).covering(cluster.placements["web-0"].pod) == []
