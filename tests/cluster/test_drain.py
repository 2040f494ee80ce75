"""`simulate --drain` on a live cluster, against the Eviction API and the real controllers."""

import json

import pytest

from lambdag.sandbox.client import NODES, PODS, RequestFailed, object_path
from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.audited import as_json
from tests.helpers import eventually, lambdag


def test_a_real_drain_goes_as_it_was_simulated(cluster, tmp_path):
    cluster.sandbox.start_kubelet()
    cluster.sandbox.start_controller_manager()
    cluster.start()
    budgets = []
    cluster.create(node("a", {"cpu": 8}), pod("bare", {"cpu": 1}, nodeName="a"))
    for name, cores, spare in (("web", 2, 1), ("big", 4, 1), ("db", 1, 0)):
        labels = {"app": name}
        template = pod("", {"cpu": cores}, {"labels": labels}, terminationGracePeriodSeconds=1)
        budgets.append(objects.budget(name, labels, maxUnavailable=spare))
        cluster.create(objects.workload("ReplicaSet", name, template), budgets[-1])
    for path in map(object_path, budgets):
        eventually(lambda at=path: cluster.client.request("GET", at)["status"]["currentHealthy"])
    cluster.create(node("b", {"cpu": 3}))
    name_of = {name.partition("-")[0]: name for name in cluster.placements()}
    key_of = {app: f"default/{name}" for app, name in name_of.items()}

    access, saved = f"--kubeconfig={cluster.sandbox.kubeconfig}", tmp_path / "saved.json"
    result = lambdag("simulate", "--drain=a", "--fail-on=blocked", "-ojson", access)
    found = json.loads(result.stdout)
    assert (result.returncode, list(found["drain"]["blockedBy"])) == (3, ["default/db"])
    assert found["placements"] == {key_of["web"]: "b", key_of["db"]: "b"}
    assert found["drain"]["pending"] == [key_of["big"]]
    assert list(found["drain"]["lost"]) == ["default/bare"]
    lambdag("snapshot", access, "--file", saved)
    assert as_json("simulate", saved, "--drain=a") == found

    def evict(app):
        body = objects.manifest("policy/v1", "Eviction", name_of[app], "default")
        cluster.client.request("POST", f"{PODS}/{name_of[app]}/eviction", body)

    cluster.client.request("PATCH", f"{NODES}/a", {"spec": {"unschedulable": True}})
    with pytest.raises(RequestFailed, match="disruption budget"):
        evict("db")
    for app in ("web", "big", "bare"):
        evict(app)

    def new_pods():
        listed = cluster.client.items(PODS)
        new = (each for each in listed if each["metadata"]["name"] not in name_of.values())
        return {each["metadata"]["labels"]["app"]: each["metadata"]["name"] for each in new}

    eventually(lambda: new_pods().keys() == {"web", "big"})
    assert cluster.wait_for_node(new_pods()["web"]) == "b"
    cluster.wait_for_refusal(new_pods()["big"], "were unschedulable")
