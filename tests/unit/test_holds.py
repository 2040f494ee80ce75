"""Which room is held against kube-scheduler, and how often a preemptor may lose its room."""

import itertools

import pytest
from msgspec.structs import replace

from lambdag.inputs.snapshot import Snapshot
from lambdag.kube.watch.kinds import read_pod
from lambdag.kube.writes import stand_ins
from lambdag.planner import actions, events, holds
from tests.helpers import POOL_TAINT
from tests.objects import priority_class
from tests.unit.harness import Harness, all_holds, node, pod

MINUTE = 60


def gang(size, requests=None, **spec):
    metadata = {
        "labels": {"lambdag.io/gang": "job"},
        "annotations": {"lambdag.io/gang-size": str(size)},
    }
    return [pod(f"job-{n}", requests, metadata, priority=100, **spec) for n in range(size)]


def lone(**spec):
    return [pod("urgent", {"cpu": 4}, priority=100, **spec)]


def full(*nodes):
    lows = (pod(f"low-{each.name}", {"cpu": 4}, nodeName=each.name) for each in nodes)
    return Harness(*nodes).running(*lows)


def held(harness):
    found = all_holds(harness.scheduler)
    return sorted((each.node_name, each.priority, dict(each.requests).get("cpu")) for each in found)


def test_a_gang_has_one_hold_on_each_shared_node():
    harness = full(node("a"), node("b"), node("pool", taints=[POOL_TAINT]))
    harness.plan(*gang(12, tolerations=[{"operator": "Exists"}]))
    assert held(harness) == [("a", 100, 4000), ("b", 100, 4000)]


def test_on_a_crowded_node_each_members_pod_slot_is_held():
    harness = full(node("n", {"cpu": 4, "pods": 3}))
    harness.plan(*gang(3))
    amounts = [each.requests for each in all_holds(harness.scheduler)]
    assert amounts == [(("cpu", 3000),), (), ()]


def test_a_gangs_long_wait_is_not_held():
    harness = Harness(node("n", {"cpu": 8})).running(pod("equal", nodeName="n", priority=100))
    harness.plan(*gang(8))
    harness.plan(after=120 * MINUTE)
    assert harness.scheduler.cluster.reservations.by_uid
    assert held(harness) == []


@pytest.mark.parametrize(("name", "expected"), [("lambda-g", [("n", 100, 4000)]), ("other", [])])
def test_a_nomination_from_before_a_restart_is_held_at_once(name, expected):
    harness = full(node("n"))
    (nominee,) = lone(status={"nominatedNodeName": "n"}, schedulerName=name)
    harness.send(events.UnboundPodsListed([nominee]))
    assert held(harness) == expected


def test_a_hold_lasts_until_the_informer_shows_its_pod_bound():
    harness = full(node("n"))
    harness.plan(*lone())
    (hold,) = all_holds(harness.scheduler)
    harness.send(events.BoundPodGone("low-n"))
    assert harness.plan() == {"urgent": "n"}
    harness.send(events.BindSucceeded("urgent", "n"))
    assert held(harness) == []
    assert holds.is_being_filled(harness.scheduler.cluster, hold)
    harness.running(*lone(nodeName="n"))
    assert not holds.is_being_filled(harness.scheduler.cluster, hold)


@pytest.mark.parametrize(
    ("priority", "classes", "default", "expected"),
    [
        (100, {"low": 10, "same": 100, "high": 200}, None, "same"),
        (100, {"low": 10, "high": 200}, None, "low"),
        (0, {"idle": -10, "high": 200}, None, ""),
        (0, {"idle": -10, "spot": -5}, "idle", "spot"),
        (0, {"usual": 50, "high": 200}, "usual", "usual"),
    ],
)
def test_a_stand_in_has_a_class_that_exists_today(priority, classes, default, expected):
    harness = Harness().having(
        *(priority_class(n, value, globalDefault=n == default) for n, value in classes.items())
    )
    hold = holds.Hold("uid", "pod", "n", priority, ())
    assert holds.priority_class(harness.scheduler.cluster, hold) == expected


def test_a_stand_in_takes_no_room_and_is_no_pending_pod():
    manifest = stand_ins.manifest("stand-in", "pod default/urgent", "", (("cpu", 4000),))
    stand_in = read_pod(manifest | {"status": {"nominatedNodeName": "n"}})
    assert dict(stand_in.requests) == {"cpu": 4000, "pods": 1}
    harness = Harness(node("n"))
    harness.send(events.UnboundPodSeen(stand_in))
    assert harness.outcome(pod("p")) == "n"
    assert Snapshot([], [stand_in]).pods == []


class Contest:
    """Another scheduler takes the room whenever a victim has left it."""

    def __init__(self, preemptors):
        self.harness = full(node("n"))
        self.evicted_at, self.warnings = [], []
        self.status = {}  # The preemptors, as the API server would have them.
        self._names = (f"thief-{n}" for n in itertools.count())
        self.run(0, *preemptors)

    def run(self, minutes, *pods):
        """Moves the clock only to the times that the planner asks for."""
        harness, end = self.harness, self.harness.now + minutes * MINUTE
        for each in pods:
            harness.send(events.PendingPodSeen(each))
        while (due := max(harness.scheduler.next_plan(), harness.now)) <= end:
            harness.now = due
            for action in harness.send(events.Plan(10_000)):
                self._answer(action)
        harness.now = end
        return self

    def restart(self):
        running = [each.pod for each in self.harness.scheduler.cluster.placements.values()]
        self.harness = Harness(node("n")).running(*running)
        return self.run(0, *self.status.values())

    def messages(self):
        return {each.failure.message for each in self.status.values()}

    def _answer(self, action):
        if isinstance(action, actions.Warn):
            self.warnings.append(action.reason)
        elif isinstance(action, actions.MarkUnschedulable):
            self.status[action.pod.uid] = replace(action.pod, failure=action.failure)
            for victim in action.victims:
                self.evicted_at.append(round((self.harness.now - 100) / MINUTE))
                self.harness.send(events.BoundPodGone(victim.uid))
                self.harness.running(pod(next(self._names), {"cpu": 4}, nodeName="n"))


either = pytest.mark.parametrize("preemptors", [lone(), gang(4)], ids=["lone", "gang"])


@either
def test_a_preemptor_that_keeps_losing_its_room_backs_off_and_says_so(preemptors):
    contest = Contest(preemptors).run(20)
    assert contest.evicted_at == [0, 0, 1]
    assert contest.warnings == ["PreemptionRoomLost"] * 3
    (message,) = contest.messages()
    assert "did not get the room 3 times, so preemption pauses for 30 min." in message
    assert held(contest.harness) == []
    assert contest.run(24 * 60).evicted_at == [0, 0, 1, 31, 91, 211, 451, 931, 1411]


@either
def test_a_pause_survives_a_restart(preemptors):
    contest = Contest(preemptors).run(5).restart().run(29)
    assert len(contest.evicted_at) == 3
    assert len(contest.run(2).evicted_at) == 4
    assert "4 times, so preemption pauses for 60 min." in contest.messages().pop()


@either
def test_a_paused_preemptor_takes_room_that_opens(preemptors):
    harness = Contest(preemptors).run(5).harness
    assert set(harness.seeing(node("new")).plan(after=10).values()) == {"new"}


def test_a_paused_pod_does_not_keep_its_equal_from_preempting():
    contest = Contest(lone()).run(5)
    assert len(contest.run(0, pod("equal", {"cpu": 4}, priority=100)).evicted_at) > 3


def test_a_paused_pod_ends_no_other_pods_nomination():
    harness = Contest(lone()).run(5).harness
    (thief,) = harness.scheduler.cluster.placements
    harness.send(events.BoundPodGone(thief))
    harness.running(*(pod(f"low-{n}", {"cpu": 2}, nodeName="n") for n in range(2)))
    harness.plan(pod("modest", {"cpu": 2}, priority=50))
    assert [mark.pod.name for mark in harness.actions if mark.victims] == ["modest"]
    assert "pauses" in harness.plan(after=5 * MINUTE)["urgent"]
    assert [mark for mark in harness.actions if mark.victims] == []
    assert held(harness) == [("n", 50, 2000)]


def test_to_finish_an_eviction_that_errors_cut_short_is_no_repeat():
    harness = Harness(node("n")).running(*(pod(f"low-{n}", nodeName="n") for n in range(4)))
    harness.plan(*lone())
    for _ in range(3):
        first, *others = (victim.uid for victim in harness.actions[0].victims)
        harness.send(events.BoundPodGone(first))
        harness.send(events.VictimsSpared("urgent", frozenset(others), "etcd is busy"))
        assert "did not get the room" not in harness.plan(after=10)["urgent"]
        assert {victim.uid for victim in harness.actions[0].victims} == set(others)


def test_a_gang_that_got_its_room_starts_afresh():
    harness = Harness(node("n"))
    for run in range(3):
        harness.running(pod(f"low-{run}", {"cpu": 4}, nodeName="n"))
        members = [replace(each, uid=f"{each.uid}-{run}") for each in gang(4)]
        assert "did not get the room" not in harness.plan(*members)["job-0"]
        harness.send(events.BoundPodGone(f"low-{run}"))
        assert set(harness.plan().values()) == {"n"}
        for each in members:
            harness.send(events.BindSucceeded(each.uid, "n"))
        for each in members:
            harness.send(events.BoundPodGone(each.uid))
