"""The operator watches the standby of manifests/, which pins one release."""

import yaml

from lambdag.sandbox.client import object_path
from lambdag.sandbox.manifests import node
from tests.helpers import ROOT, eventually


def test_an_upgrade_of_the_cluster_shows_that_the_standby_lags(cluster, proxy, newer):
    def state():
        return [cluster.metric(f"lambdag_standby_{name}") for name in ("ready", "releases_behind")]

    def warnings():
        return [each["cluster"] for each in cluster.logs() if "standby" in each["event"]]

    found = yaml.safe_load_all((ROOT / "manifests" / "standby.yaml").read_text())
    (template,) = (each["spec"]["template"] for each in found if each["kind"] == "Deployment")
    standby = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": template["metadata"] | {"name": "standby", "namespace": "kube-system"},
        "spec": template["spec"] | {"nodeName": "n", "priorityClassName": ""},
    }
    ready = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
    newer.release = 34
    cluster.create(node("n", {"cpu": 1}), standby)
    try:
        cluster.start("--namespace=kube-system", server=proxy.url)
        assert (state(), warnings()) == ([0, 0], [])
        newer.release = 36
        cluster.client.request("PATCH", f"{object_path(standby)}/status", ready)
        eventually(lambda: state() == [1, 2])
    finally:
        cluster.client.delete_now(object_path(standby))
    eventually(lambda: state() == [0, 0])
    assert warnings() == ["1.36"]
