"""Commands find the installed release's config, as the chart and manifests/ make it."""

import json

import pytest
import yaml

from lambdag.config.document import HEADER
from lambdag.sandbox.client import object_path
from lambdag.sandbox.manifests import node, pod
from tests import chart
from tests.audited import as_json
from tests.cluster.release import Release
from tests.cluster.test_audit import account, bound, may_list
from tests.helpers import EXAMPLES, ROOT, error_line, eventually, lambdag

RACK = "example.com/rack"
TOPOLOGY = {"topology": {"labels": [RACK]}}
IOPS = {"name": "iops", "podAnnotation": "example.com/iops", "nodeLabel": "example.com/iops"}
OURS = f"{chart.NAMESPACE}/lambda-g"


def install(cluster, **config):
    return Release(cluster, {"webhook": {"enabled": False}, "config": config})


def add_gang(cluster, scheduler="lambda-g-strict"):
    """Two pods that must share a rack, and a rack that has room for them."""
    close = {"lambdag.io/topology-mode": "hard", "lambdag.io/highest-tier": "1"}
    annotations = close | {"lambdag.io/gang-size": "2", "example.com/iops": "5"}
    metadata = {"labels": {"lambdag.io/gang": "train"}, "annotations": annotations}
    for n in "01":
        member = pod(f"train-{n}", {"cpu": 4}, metadata, schedulerName=scheduler)
        cluster.create(node(f"n{n}", {"cpu": 4}, {RACK: "a"}), member)


def reader(cluster):
    role = yaml.safe_load((EXAMPLES / "rights" / "reader.yaml").read_text())
    access = account(cluster, *bound(role))
    eventually(lambda: lambdag("snapshot", access).returncode == 0)
    return access


def imitation(release):
    """What a tenant can make in its own namespace: the ConfigMap, and a pod with the labels."""
    genuine = release["ConfigMap", "lambda-g"]
    labels = release["Deployment", "lambda-g"]["spec"]["template"]["metadata"]["labels"]
    config_map = genuine | {"metadata": genuine["metadata"] | {"namespace": "default"}}
    return config_map, pod("imitation", {}, {"labels": labels}, schedulerName="none")


@pytest.fixture
def admin(sandbox):
    return f"--kubeconfig={sandbox.kubeconfig}"


def test_a_healthy_gang_does_not_wait_for_a_topology_that_the_release_has(cluster, tmp_path):
    install(cluster, dimensions=[IOPS], **TOPOLOGY)
    add_gang(cluster)
    cluster.create(*imitation(chart.render()))
    access, saved, plain = reader(cluster), tmp_path / "saved.json", tmp_path / "plain.yaml"
    plain.write_text(yaml.safe_dump(HEADER))

    live = as_json("explain", "train-0", access)
    assert (live["gang"]["tier"], len(live["gang"]["placements"])) == (1, 2)
    assert (live["config"]["source"], live["config"]["name"]) == ("release", OURS)
    overruled = as_json("explain", "train-0", access, "--config", plain)
    assert (overruled["node"], overruled["config"]["name"]) == (None, str(plain))
    assert "topology" in overruled["message"]

    assert OURS in lambdag("snapshot", access, "--file", saved).stderr
    assert '"example.com/iops":"5"' in saved.read_text()
    assert as_json("explain", "train-0", saved) == live
    for command in ("rebalance", "simulate"):
        found = as_json(command, saved)
        assert (found["config"], "default/train-1" in found["placements"]) == (live["config"], True)
    assert lambdag("rebalance", access).stdout.startswith(live["config"]["message"])


def test_the_manifests_are_a_release_too(cluster, admin):
    for name in ("rbac.yaml", "scheduler.yaml"):
        cluster.create(*yaml.safe_load_all((ROOT / "manifests" / name).read_text()))
    assert as_json("simulate", admin)["config"]["name"] == "kube-system/lambda-g"


def test_among_several_releases_the_pod_or_a_flag_chooses(cluster, admin):
    install(cluster)
    install(cluster, schedulerName="batch", extraSchedulerNames=["volcano"], **TOPOLOGY)
    add_gang(cluster, "volcano")
    batch = f"{chart.NAMESPACE}/batch"
    found = as_json("explain", "train-0", admin)
    assert (found["config"]["name"], found["gang"]["tier"]) == (batch, 1)
    unasked = as_json("rebalance", admin)["config"]
    assert (unasked["name"], f"Also installed: {batch}" in unasked["message"]) == (OURS, True)
    assert as_json("rebalance", admin, "--scheduler=batch")["config"]["name"] == batch
    assert "release other" in error_line(lambdag("simulate", admin, "--scheduler=other"), 2)


def test_an_account_that_may_not_read_it_is_told_the_right(cluster):
    release = install(cluster, **TOPOLOGY)
    add_gang(cluster)
    access = account(cluster, *may_list("nodes", "pods"))
    eventually(lambda: lambdag("snapshot", access).returncode == 0)
    blind = lambdag("explain", "train-0", access)
    assert blind.stdout.startswith("The default config was used")
    assert "needs the right to list configmaps lambda-g, list clusterrolebindings" in blind.stdout

    # In a sandbox the release has no pods to be found by, so this stands for one.
    labels = release.objects["Deployment", "lambda-g"]["spec"]["template"]["metadata"]["labels"]
    own = pod("own", {}, {"namespace": chart.NAMESPACE, "labels": labels}, schedulerName="none")
    cluster.create(own)
    told = lambdag("simulate", access, "-o", "json")
    cluster.client.delete_now(object_path(own))
    right = f"list configmaps lambda-g in {chart.NAMESPACE}"
    assert right in json.loads(told.stdout)["config"]["problem"]
    assert right in told.stderr

    role, grant = may_list("configmaps", namespace=chart.NAMESPACE)
    role["rules"][0]["verbs"] = ["get"]
    cluster.create(role, grant)
    eventually(lambda: as_json("simulate", access, "--scheduler", OURS)["config"]["name"] == OURS)


def test_a_tenants_config_map_is_used_only_on_request(cluster, admin):
    cluster.create(*imitation(chart.render({"config": TOPOLOGY})))
    source = as_json("simulate", admin)["config"]
    assert source["source"] == "default"
    assert "no ClusterRoleBinding lambda-g names that namespace" in source["problem"]
    source = as_json("simulate", admin, "--scheduler=default/lambda-g")["config"]
    assert source["name"] == "default/lambda-g"


def test_a_config_that_cannot_be_used_gives_way_to_the_defaults(cluster, admin):
    path = install(cluster).path("ConfigMap")
    newer = {"metadata": {"labels": {"app.kubernetes.io/version": "9.0.0"}}}
    for text, cause in (
        ("topology: [", "config.yaml: "),
        (yaml.safe_dump(HEADER | {"fairness": True}), "for lambdag 9.0.0"),
    ):
        cluster.client.request("PATCH", path, newer | {"data": {"config.yaml": text}})
        source = as_json("simulate", admin)["config"]
        assert (source["source"], cause in source["problem"]) == ("default", True)
    assert "fairness" in source["message"]
