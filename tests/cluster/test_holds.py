"""Stand-ins, against the real kube-scheduler and controllers."""

import pytest

from lambdag.sandbox.client import PODS, object_path
from lambdag.sandbox.control_plane import WORKLOAD_CONTROLLERS
from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.cluster.live_cluster import EVENTS, HOLD_NAMESPACE
from tests.helpers import GPU, eventually

JOBS = f"/apis/batch/v1/namespaces/{HOLD_NAMESPACE}/jobs"
SLOW_TO_STOP = {"finalizers": ["example.com/slow-to-stop"]}
THEIRS = {"schedulerName": "default-scheduler"}


@pytest.fixture(autouse=True)
def priority_class(cluster):
    cluster.create(objects.priority_class("high", 100))
    # Admission reads the classes from a cache.
    eventually(lambda: cluster.accepts(pod("probe", {}, priorityClassName="high")))


def urgent(requests, name="urgent", metadata=None):
    return pod(name, requests, metadata, priorityClassName="high")


def leaving(cluster):
    pods = cluster.client.items(PODS)
    return [each["metadata"]["name"] for each in pods if "deletionTimestamp" in each["metadata"]]


def evictions(cluster):
    return sum(event["reason"] == "Preempted" for event in cluster.client.items(EVENTS))


def fill_with_a_deployment(cluster):
    """Eight of kube-scheduler's pods fill the node, and stop only when the test lets them."""
    cluster.sandbox.start_kube_scheduler()
    cluster.sandbox.start_controller_manager()
    template = pod("web", {"cpu": 1}, {"labels": {"app": "web"}}, **THEIRS)
    deployment = objects.workload("Deployment", "web", template, replicas=8)
    deployment["spec"]["template"]["metadata"] |= SLOW_TO_STOP
    cluster.create(node("n", {"cpu": 8}), deployment)
    eventually(lambda: len(cluster.placements()) == 8)


def let_victims_go_one_by_one(cluster):
    """After each, kube-scheduler decides on a new pod, and so has had its turn at the room."""
    for victim in leaving(cluster):
        cluster.wait_until_all_decided()
        cluster.release(victim)
        cluster.create(pod(f"after-{victim}", {"cpu": 1}, **THEIRS))
    cluster.wait_until_all_decided()


def wait_for_a_slow_victim(cluster, *flags):
    cluster.create(node("n", {"cpu": 4}), pod("low", {"cpu": 2}, SLOW_TO_STOP, nodeName="n"))
    cluster.create(urgent({"cpu": 3}))
    cluster.start(*flags)
    eventually(lambda: leaving(cluster))


def test_a_deployment_loses_only_the_pods_that_must_go(cluster):
    fill_with_a_deployment(cluster)
    cluster.start()
    cluster.create(urgent({"cpu": 4}))
    eventually(lambda: len(leaving(cluster)) == 4)
    let_victims_go_one_by_one(cluster)
    eventually(lambda: "urgent" in cluster.placements() or leaving(cluster))
    assert (cluster.placements().get("urgent"), leaving(cluster)) == ("n", [])
    eventually(lambda: not cluster.stand_ins() and not cluster.client.items(JOBS))
    eventually(lambda: evictions(cluster) == 4)
    assert cluster.metric("scheduler_preemption_victims_sum") == 4
    assert cluster.overcommitments() == []


def test_without_the_right_it_warns_once_and_stops_evicting(cluster):
    wait_for_a_slow_victim(cluster, "--hold-namespace=default")
    for victim, thief in (("low", "first"), ("first", "second")):
        eventually(lambda victim=victim: leaving(cluster) == [victim])
        assert cluster.stand_ins() == []
        cluster.create(pod(thief, {"cpu": 2}, SLOW_TO_STOP, nodeName="n"))
        cluster.release(victim)
    cluster.wait_for_refusal("urgent", "2 times, so preemption pauses for 1 min")
    assert leaving(cluster) == []
    assert "nominatedNodeName" not in cluster.pod("urgent")["status"]
    assert cluster.metric("lambdag_preemption_rooms_lost_total") == 2
    eventually(
        lambda: "PreemptionRoomLost" in [each["reason"] for each in cluster.events("urgent")]
    )
    lacks = [each["lacks"] for each in cluster.logs() if "lacks" in each]
    assert lacks == ["the right to create pods in default"]


def test_a_gangs_room_is_held_before_any_victim_goes_and_until_it_is_bound(cluster, proxy):
    held_at = {}

    def look(request):
        is_eviction = request.command == "DELETE" and "/default/" in request.path
        if request.is_binding or (is_eviction and b'"All"' not in request.body):
            held_at[request.path] = cluster.stand_ins()
        request.forward()

    proxy.handle_request_with = look
    room = {"cpu": 4, "memory": "4Gi", GPU: 2, "hugepages-2Mi": "8Mi"}
    member = {"cpu": "1500m", "memory": "1Gi", GPU: 1, "hugepages-2Mi": "2Mi"}
    gang = {"labels": {"lambdag.io/gang": "job"}, "annotations": {"lambdag.io/gang-size": "4"}}
    for name in "ab":
        cluster.create(node(name, room), pod(f"low-{name}", {"cpu": 4}, nodeName=name))
    cluster.create(*(urgent(member, f"job-{n}", gang) for n in range(4)))
    cluster.start(server=proxy.url)
    eventually(lambda: cluster.placements().keys() == {f"job-{n}" for n in range(4)})

    total = {"cpu": "3", "memory": "2Gi", GPU: "2", "hugepages-2Mi": "4Mi"}
    assert len(held_at) == 2 + 4
    for path, stand_ins in held_at.items():
        nodes = {each["status"]["nominatedNodeName"] for each in stand_ins}
        name = path.removesuffix("/binding").rpartition("/")[2]
        assert nodes >= ({cluster.placements()[name]} if "job" in name else {"a", "b"})
        for spec in (each["spec"] for each in stand_ins):
            assert (spec["priority"], spec["containers"][0]["resources"]["requests"]) == (
                100,
                total,
            )
    eventually(lambda: not cluster.stand_ins())


def test_a_hold_outlasts_a_kill_and_a_restart_of_kube_scheduler(cluster):
    wait_for_a_slow_victim(cluster)
    (before,) = cluster.stand_ins()
    cluster.operator.kill()
    cluster.sandbox.start_kube_scheduler()
    cluster.start()

    owner = before["metadata"]["ownerReferences"]
    eventually(lambda: cluster.stand_ins()[0]["metadata"]["ownerReferences"] != owner)
    (adopted,) = cluster.stand_ins()
    assert adopted["metadata"]["uid"] == before["metadata"]["uid"]
    assert len(adopted["metadata"]["ownerReferences"]) == cluster.metric("lambdag_stand_ins") == 1
    cluster.create(pod("theirs", {"cpu": 2}, **THEIRS))
    cluster.wait_for_refusal("theirs", "Insufficient cpu")

    # Its purpose ends while no replica runs.
    cluster.operator.kill()
    cluster.client.delete_now(f"{PODS}/urgent")
    cluster.start()
    assert cluster.wait_for_node("theirs") == "n"
    assert cluster.stand_ins() == []


def test_with_no_successor_kubernetes_ends_the_hold(cluster):
    cluster.sandbox.start_controller_manager([*WORKLOAD_CONTROLLERS, "ttl-after-finished"])
    wait_for_a_slow_victim(cluster)
    cluster.operator.kill()
    (job,) = cluster.client.items(JOBS)
    assert 60 <= job["spec"]["activeDeadlineSeconds"] < 120
    assert len(cluster.stand_ins()) == 1

    # In place of a minute's wait.
    path = f"{JOBS}/{job['metadata']['name']}"
    cluster.client.request("PATCH", path, {"spec": {"activeDeadlineSeconds": 1}})
    eventually(lambda: not cluster.stand_ins() and not cluster.client.items(JOBS))


def test_a_stand_in_is_made_again_if_deleted_and_is_gone_after_a_stop(cluster):
    wait_for_a_slow_victim(cluster)
    (first,) = cluster.stand_ins()
    cluster.client.delete_now(object_path(first | {"apiVersion": "v1", "kind": "Pod"}))
    eventually(
        lambda: [each for each in cluster.stand_ins() if "nominatedNodeName" in each["status"]]
    )
    assert cluster.stop() == 0
    assert cluster.stand_ins() == cluster.client.items(JOBS) == []


def test_a_refused_stand_in_does_not_stop_preemption(cluster, proxy):
    def refuse(request):
        is_refused = request.command == "POST" and HOLD_NAMESPACE in request.path
        request.fail(403, "exceeded quota") if is_refused else request.forward()

    proxy.handle_request_with = refuse
    cluster.create(node("n", {"cpu": 4}), pod("low", {"cpu": 4}, nodeName="n"), urgent({"cpu": 1}))
    cluster.start(server=proxy.url)
    assert cluster.wait_for_node("urgent") == "n"
    (warning,) = (each for each in cluster.logs() if each["event"] == "cannot hold room")
    assert (warning["of"], warning["error"]) == ("pod default/urgent", "exceeded quota")
    assert cluster.metric("lambdag_hold_failures_total") >= 1
