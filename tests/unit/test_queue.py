import math

import pytest

from lambdag.planner import events
from lambdag.planner.queue.queue import SubQueue
from tests.helpers import POOL_TAINT, anti_affinity
from tests.unit.harness import Harness, node, pod

FULL = "0/1 nodes are available: 1 Insufficient cpu."


def full_cluster():
    return Harness(node("n")).running(pod("hog", {"cpu": 4}, nodeName="n"))


def test_priority_goes_first_then_arrival():
    order = Harness(node("n")).plan(pod("z"), pod("a"), pod("urgent", priority=5))
    assert list(order) == ["urgent", "z", "a"]


def test_a_listed_backlog_queues_in_order_of_creation():
    harness = Harness(node("n"))
    days = {"a": "2026-01-02", "b": "2026-01-01"}
    pods = [pod(name, None, {"creationTimestamp": day}) for name, day in days.items()]
    harness.send(events.PendingPodsListed(pods, harness.now))
    assert list(harness.plan()) == ["b", "a"]


def test_a_gated_pod_is_left_alone_until_its_gates_go():
    harness = Harness(node("n"))
    assert harness.plan(pod("p", schedulingGates=[{"name": "quota"}])) == {}
    assert harness.scheduler.queue.size(SubQueue.GATED) == 1
    assert harness.plan(pod("p", version=2), after=50) == {"p": "n"}
    assert harness.actions[0].queued_at == harness.now


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        (events.BoundPodGone("hog"), {"p": "n"}),
        (events.BoundPodSeen(pod("hog", {"cpu": 3}, nodeName="n")), {"p": "n"}),
        (events.NodeSeen(node("n", {"cpu": 5})), {"p": "n"}),
        (events.NodeSeen(node("new")), {"p": "new"}),
        (events.BoundPodSeen(pod("hog", {"cpu": "3500m"}, nodeName="n")), {}),
        (events.NodeSeen(node("n", labels={"a": "b"})), {}),
        (events.NodeSeen(node("cordoned", unschedulable=True)), {}),
        (events.PendingPodSeen(pod("p", None, {"annotations": {"a": "b"}}, version=2)), {}),
    ],
)
def test_only_a_change_that_can_help_wakes_a_pod(event, expected):
    harness = full_cluster()
    assert harness.plan(pod("p")) == {"p": FULL}
    harness.send(event)
    assert harness.plan(after=20) == expected


def test_a_new_toleration_is_tried_at_once():
    harness = Harness(node("n", taints=[POOL_TAINT]))
    harness.plan(pod("p"))
    assert harness.plan(pod("p", version=2, tolerations=[POOL_TAINT])) == {"p": "n"}


def test_a_new_pool_node_brings_the_advice():
    harness = full_cluster()
    harness.plan(pod("p"))
    harness.send(events.NodeSeen(node("pool", taints=[POOL_TAINT])))
    assert "add the toleration" in harness.plan(after=1)["p"]


def test_the_first_node_corrects_every_message():
    harness = Harness()
    assert harness.plan(pod("p")) == {"p": "no nodes available to schedule pods"}
    harness.send(events.NodeSeen(node("n", {})))
    assert harness.plan(after=1) == {"p": FULL}


@pytest.mark.parametrize("event", [events.BoundPodGone("guard"), events.NodeGone("small")])
def test_the_end_of_an_anti_affinity_opens_its_whole_domain(event):
    harness = Harness(node("small", {}, {"zone": "a"}), node("large", None, {"zone": "a"}))
    harness.running(pod("guard", {}, nodeName="small", affinity=anti_affinity({}, "zone")))
    assert "anti-affinity" in harness.outcome(pod("p"))
    harness.send(event)
    assert harness.plan(after=1) == {"p": "large"}


def test_backoff_doubles_up_to_ten_seconds():
    harness = Harness(node("n"))
    harness.plan(waiting := pod("p"))
    for delay in (1, 2, 4, 8, 10, 10):
        harness.send(events.BindFailed(waiting, "denied"))
        assert harness.plan(after=delay - 0.25) == {}
        assert harness.scheduler.next_plan() == harness.now + 0.25
        assert harness.plan(after=0.25) == {"p": "n"}


def test_backoff_does_not_give_freed_room_to_a_lower_priority():
    harness = full_cluster()
    harness.plan(pod("high", {"cpu": 4}, priority=9, preemptionPolicy="Never"))
    harness.send(events.BoundPodGone("hog"))
    assert harness.plan() == {}
    assert harness.plan(pod("low")) == {"high": "n", "low": FULL}


def test_an_unschedulable_pod_is_retried_after_five_minutes_and_repeats_nothing():
    harness = full_cluster()
    harness.plan(pod("p"))
    assert (harness.actions[0].changes_condition, harness.actions[0].announce) == (True, True)
    written = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status = {"conditions": [written | {"message": FULL}]}
    assert harness.plan(pod("p", version=2, status=status), after=299) == {}
    assert harness.plan(after=1) == {"p": FULL}
    assert (harness.actions[0].changes_condition, harness.actions[0].announce) == (False, False)
    harness.plan(after=1500)
    assert (harness.actions[0].changes_condition, harness.actions[0].announce) == (False, True)


def test_a_condition_that_was_not_written_is_tried_again():
    harness = full_cluster()
    harness.plan(pod("p"))
    harness.send(events.ConditionNotWritten("p", pod_changed=False))
    assert harness.plan(after=1) == {"p": FULL}


def test_an_idle_planner_asks_for_no_cycle():
    harness = Harness(node("n"))
    harness.plan(pod("p"))
    assert harness.scheduler.next_plan() == math.inf


def test_an_outdated_condition_write_costs_a_pod_no_precedence():
    harness = full_cluster()
    harness.plan(pod("high", {"cpu": 4}, priority=9, preemptionPolicy="Never"))
    harness.send(events.ConditionNotWritten("high", pod_changed=True))
    harness.send(events.BoundPodGone("hog"))
    assert harness.plan(pod("low")) == {"high": "n", "low": FULL}


def test_a_pod_whose_binding_failed_goes_behind_those_that_wait():
    harness = Harness(node("n"))
    harness.plan(failing := pod("failing"))
    harness.send(events.PendingPodSeen(pod("later")))
    harness.send(events.BindFailed(failing, "denied"))
    assert list(harness.plan(after=1)) == ["later", "failing"]
