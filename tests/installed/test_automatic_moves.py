"""Automatic moves, with the chart's rights and the real controllers."""

import json

from lambdag.sandbox.client import PODS, object_path
from lambdag.sandbox.manifests import node, pod
from tests import chart, objects
from tests.cluster.release import QUICK, Release
from tests.helpers import eventually

SETTINGS = {"automatic": ["pending"], "minPodAgeSeconds": 0, "maxMovesPerHour": 1}
VALUES = {"webhook": {"enabled": False}, "config": {"rebalance": SETTINGS}}
JOURNAL = f"/api/v1/namespaces/{chart.NAMESPACE}/configmaps/lambda-g-rebalance"


def test_a_pod_gets_room_by_a_move_and_the_budget_outlasts_the_leader(cluster):
    client = cluster.client
    release = Release(cluster, QUICK | chart.REBALANCING | VALUES)
    leader = release.launch_replica()
    cluster.sandbox.start_kubelet()
    cluster.sandbox.start_controller_manager()
    leader.wait_until_ready()
    # Each node is left half full, with a pod of one of two workloads.
    for name in "abcde":
        cluster.create(node(name, {"cpu": 4}), pod(f"filler-{name}", {"cpu": 2}, nodeName=name))
    for app, count in (("web", 3), ("api", 2)):
        template = pod(app, {"cpu": 2}, {"labels": {"app": app}}, terminationGracePeriodSeconds=1)
        cluster.create(deployment := objects.workload("Deployment", app, template, replicas=count))
        path = object_path(deployment)
        eventually(
            lambda path=path, count=count: (
                client.request("GET", path)["status"].get("readyReplicas") == count
            )
        )
    for name in "abcde":
        client.delete_now(f"{PODS}/filler-{name}")
    cluster.create(objects.priority_class("high", 100))
    since = client.request("GET", PODS)["metadata"]["resourceVersion"]

    cluster.create(pod("big", {"cpu": 4}, priorityClassName="high"))
    cluster.wait_for_node("big")
    disruptions, nominations = {}, []
    for line in client.watch(PODS, since):
        seen = json.loads(line)["object"]
        name, status = seen["metadata"]["name"], seen["status"]
        for condition in status.get("conditions", ()):
            if condition["type"] == "DisruptionTarget":
                disruptions[name] = condition["reason"]
            elif condition.get("reason") == "Unschedulable":
                nominations.append(status.get("nominatedNodeName"))
        if name == "big" and seen["spec"].get("nodeName"):
            break
    assert list(disruptions.values()) == ["EvictionByEvictionAPI"]
    assert nominations and all(nominations)
    eventually(lambda: "history" in client.request("GET", JOURNAL)["data"])

    assert leader.stop() == 0
    successor = release.start_replica()
    cluster.create(pod("second", {"cpu": 4}))
    assert "Insufficient cpu" in cluster.wait_for_refusal("second")["message"]
    assert not cluster.pod("second")["status"].get("nominatedNodeName")
    assert successor.metric("lambdag_automatic_moves_off") == 0
