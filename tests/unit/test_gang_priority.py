"""A gang has one priority: its PodGroup's class, or else that of its most important member."""

import itertools

import pytest

from lambdag.model.pods.pod import Pod
from lambdag.planner import actions
from lambdag.sandbox.manifests import pod
from tests.networks import (
    WHOLE,
    filling,
    gang,
    in_volcano_group,
    leaf_nodes,
    members,
    volcano_group,
)
from tests.objects import priority_class
from tests.unit.gang_harness import Gangs, placed
from tests.unit.harness import gone

NODES = leaf_nodes("a", 2)
URGENT = priority_class("urgent", 100)
GROUP = volcano_group("g", 2, priorityClassName="urgent")


def waiting(**spec):
    return members("g", 2, in_volcano_group("g"), **spec)


def running(**spec):
    return [pod(f"g-{i}", WHOLE, in_volcano_group("g"), nodeName=f"a-{i}", **spec) for i in (0, 1)]


def priorities(harness):
    scheduler = harness.scheduler
    everyone = (*scheduler.queue.entries.values(), *scheduler.cluster.placements.values())
    return {(each.pod.priority, each.pod.priority_class) for each in everyone if each.pod.gang}


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_class_of_a_pod_group_counts_whatever_arrives_first(order):
    def arrived(pods):
        parts = [URGENT], [GROUP], pods
        return [each for index in order for each in parts[index]]

    victim = Gangs(*NODES, *arrived(running()))
    assert not placed(victim.settle(pod("mid", WHOLE, priority=10))) and not victim.victims()
    victim.settle(pod("top", WHOLE, priority=101))
    assert victim.victims() == ["g-0", "g-1"]

    preemptor = Gangs(*NODES, *filling(NODES, priority=10), *arrived(waiting()))
    preemptor.settle()
    assert len(preemptor.victims()) == 2 and not preemptor.of(actions.Warn)
    assert priorities(preemptor) == {(100, "urgent")}


def test_the_class_also_lowers_a_gang_and_can_forbid_it_to_preempt():
    harness = Gangs(*NODES, URGENT, GROUP, *running(priority=500))
    harness.settle(pod("mid", WHOLE, priority=200))
    assert harness.victims() == ["g-0", "g-1"]

    patient = priority_class("urgent", 100, preemptionPolicy="Never")
    harness = Gangs(*NODES, *filling(NODES), patient, GROUP)
    assert not placed(harness.settle(*waiting(priority=500))) and not harness.victims()


def test_a_launcher_at_default_priority_neither_stops_its_gang_nor_exposes_it():
    launcher, worker = gang("g", 2)
    worker["spec"]["priority"] = 100
    harness = Gangs(*NODES, *filling(NODES, priority=10))
    harness.settle(launcher, worker)
    assert len(victims := harness.victims()) == 2
    assert len(placed(harness.delete(*victims).settle())) == 2
    harness.bind().settle(pod("mid", WHOLE, priority=10))
    assert not harness.victims()
    harness.delete("g-1")
    assert priorities(harness) == {(0, "")}


def test_a_gang_goes_through_the_queue_at_its_priority():
    harness = Gangs(*NODES, URGENT, GROUP, pod("mid", WHOLE, priority=10), *waiting())
    assert placed(harness.plan()).keys() == {"g-0", "g-1"}


def test_assumed_and_nominated_members_follow_a_change():
    assumed, nominated = Gangs(*NODES, URGENT, GROUP), Gangs(*NODES, *filling(NODES), URGENT, GROUP)
    for harness in (assumed, nominated):
        harness.settle(*waiting())
        harness.having(priority_class("urgent", 7))
        assert priorities(harness) == {(7, "urgent")}
    assert [each.queued.pod.priority for each in assumed.scheduler.cache.assumed.values()] == [7, 7]
    reserved = nominated.scheduler.cluster.reservations.by_uid.values()
    assert [each.pod.priority for each in reserved] == [7, 7]


def test_a_class_that_is_gone_leaves_the_members_priority_and_one_warning():
    harness = Gangs(*NODES, URGENT, GROUP, *running(priority=5, priorityClassName="low"))
    harness.send(gone(URGENT))
    harness.settle()
    (warning,) = harness.of(actions.Warn)
    assert "spec.priorityClassName, 'urgent', does not exist" in warning.message
    assert priorities(harness) == {(5, "low")}
    harness.settle(pod("g-2", {}, in_volcano_group("g")))
    assert not harness.of(actions.Warn)


def test_a_pod_group_cannot_claim_a_system_class():
    name, value = "system-node-critical", 2_000_001_000
    objects = *NODES, priority_class(name, value), volcano_group("g", 2, priorityClassName=name)
    harness = Gangs(*objects, *filling(NODES, priority=10))
    harness.settle(*waiting())
    assert not harness.victims() and "is a system class" in harness.of(actions.Warn)[0].message

    harness = Gangs(*objects, *filling(NODES, priority=10))
    harness.settle(*waiting(priority=value, priorityClassName=name))
    assert len(harness.victims()) == 2 and not harness.of(actions.Warn)


def test_an_arrival_does_not_visit_the_other_members(monkeypatch):
    visits, with_priority = [], Pod.with_priority
    monkeypatch.setattr(Pod, "with_priority", lambda *a: visits.append(1) or with_priority(*a))
    pods = gang("g", 200)
    pods[100]["spec"]["priority"] = 100
    assert priorities(Gangs(*pods)) == {(100, "")}
    assert len(visits) == 200 + 101
