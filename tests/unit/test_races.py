"""News arrives late, twice or never. Room must be neither given twice nor held for ever."""

import pytest

from lambdag.planner import actions, events
from tests.helpers import POOL, anti_affinity
from tests.unit.harness import Harness, node, pod


@pytest.fixture
def assumed():
    harness = Harness(node("n"))
    assert harness.plan(pod("p", {"cpu": 3})) == {"p": "n"}
    return harness


def test_an_assumed_pod_holds_its_room_at_once(assumed):
    assert "Insufficient cpu" in assumed.outcome(pod("q", {"cpu": 3}))


def test_news_of_pending_pods_never_moves_capacity(assumed):
    assumed.send(events.PendingPodGone("p"))
    assumed.send(events.PendingPodsListed([], assumed.now + 1))
    assert assumed.plan(pod("p", {"cpu": 3}, version=2)) == {}
    assert assumed.used("n") == 3000


def test_a_bound_pod_counts_once_and_is_not_queued_by_late_news(assumed):
    assumed.running(pod("p", {"cpu": 3}, version=2, nodeName="n"))
    assumed.send(events.BindSucceeded("p", "n"))
    assumed.send(events.BindFailed(pod("p")))
    assumed.send(events.AssumedPodGone("p"))
    assert assumed.plan(pod("p", {"cpu": 3}), after=100) == {}
    assert assumed.actions == []
    assert assumed.used("n") == 3000


def test_an_assumed_pod_follows_a_pod_that_someone_else_bound(assumed):
    assumed.send(events.NodeSeen(node("other")))
    assumed.send(events.BindSucceeded("p", "other"))
    assert (assumed.used("n"), assumed.used("other")) == (0, 3000)


def test_only_a_list_begun_after_the_write_ends_an_assumption(assumed):
    assumed.send(events.BoundPodsListed([], assumed.now + 1))
    assert assumed.used("n") == 3000
    assumed.now += 5
    assumed.send(events.BindSucceeded("p", "n"))
    assumed.send(events.BoundPodsListed([], assumed.now - 1))
    assert assumed.used("n") == 3000
    assumed.send(events.BoundPodsListed([], assumed.now + 1))
    assert assumed.used("n") == 0


def test_a_bind_that_the_informer_never_shows_is_verified(assumed):
    assumed.send(events.BindSucceeded("p", "n"))
    assumed.plan(after=29)
    assert assumed.actions == []
    assumed.plan(after=1)
    assert [type(action) for action in assumed.actions] == [actions.Verify]
    assumed.send(events.AssumedPodGone("p"))
    assert assumed.used("n") == 0


def test_an_abandoned_pod_is_planned_again_at_its_newest_version(assumed):
    assumed.plan(pod("p", {"cpu": 2}, version=10))
    assumed.send(events.BindFailed(pod("p", {"cpu": 3}, version=9)))
    assert assumed.plan() == {"p": "n"}
    assert (assumed.actions[0].pod.version, assumed.used("n")) == ("10", 2000)


def test_an_abandoned_pod_that_was_deleted_is_forgotten(assumed):
    assumed.send(events.PendingPodGone("p"))
    assumed.send(events.BindFailed(pod("p")))
    assert (assumed.plan(), assumed.used("n")) == ({}, 0)


def test_a_refused_binding_is_reported_as_an_error(assumed):
    (refuse,) = assumed.send(events.BindFailed(pod("p"), "denied"))
    assert (refuse.failure.reason, refuse.failure.message) == ("SchedulerError", "denied")


@pytest.mark.parametrize(
    ("event", "holds"),
    [
        (events.BoundPodSeen(pod("rival", {"cpu": 1}, nodeName="n")), True),
        (events.BoundPodSeen(pod("rival", {"cpu": 2}, nodeName="n")), False),
        (events.BoundPodSeen(pod("rival", {}, nodeName="n", affinity=anti_affinity({}))), False),
        (events.NodeSeen(node("n", unschedulable=True)), False),
        (events.NodeSeen(node("n", labels={POOL: "volcano"})), False),
        (events.NodeSeen(node("n", {"cpu": 2})), False),
        (events.NodeGone("n"), False),
    ],
)
def test_the_check_before_a_write(assumed, event, holds):
    assumed.send(event)
    assert assumed.scheduler.recheck.assumption_holds("p") is holds


def test_the_pending_list_clears_ghosts_but_not_pods_newer_than_itself():
    harness = Harness(node("n"))
    harness.send(events.PendingPodSeen(pod("ghost")))
    harness.now += 2
    harness.send(events.PendingPodSeen(pod("new")))
    harness.send(events.PendingPodsListed([], begun_at=harness.now - 1))
    assert harness.plan() == {"new": "n"}


def test_a_relist_drops_what_is_absent():
    harness = Harness(node("gone"), node("n")).running(pod("ended", {"cpu": 4}, nodeName="n"))
    harness.send(events.NodesListed([node("n")]))
    harness.send(events.BoundPodsListed([], harness.now))
    assert harness.plan(pod("p", {"cpu": 4})) == {"p": "n"}


def test_a_recreated_node_keeps_its_pods_usage():
    harness = Harness(node("n")).running(pod("old", {"cpu": 4}, nodeName="n"))
    harness.send(events.NodeGone("n"))
    harness.send(events.NodeSeen(node("n")))
    assert "Insufficient cpu" in harness.outcome(pod("p"))
