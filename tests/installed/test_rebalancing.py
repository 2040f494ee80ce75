"""Rebalancing with the chart's rights, as the operator and as a user."""

import json
import re
import subprocess
import sys

import pytest

from lambdag.model.values.taints import MOVE_KEY
from lambdag.sandbox.client import NODES, PODS, Client, RequestFailed, object_path
from lambdag.sandbox.manifests import node, pod
from tests import chart, objects
from tests.cluster.live_cluster import EVENTS
from tests.cluster.release import OPT_IN, QUICK, Release
from tests.helpers import error_line, eventually, lambdag

RBAC = "rbac.authorization.k8s.io"
STARTING = re.compile(r"default/(\S+) is starting on")
SETTINGS = {"rebalance": {"minPodAgeSeconds": 0}}


@pytest.fixture
def kubelet(sandbox):
    yield sandbox.start_kubelet()
    sandbox.start_kubelet(runs_pods=False)


def user(cluster, name, *roles):
    """The flag for an account that may list pods, and has these Roles of the release."""

    def binding(kind, role, namespace=None):
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": "default"}]
        fields = {"subjects": subjects, "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role}}
        return objects.manifest(f"{RBAC}/v1", f"{kind}Binding", name, namespace, **fields)

    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
    cluster.create(
        objects.manifest("v1", "ServiceAccount", name, "default"),
        objects.manifest(f"{RBAC}/v1", "ClusterRole", name, rules=rules),
        binding("ClusterRole", name),
        *(binding("Role", role, chart.NAMESPACE) for role in roles),
    )
    return f"--kubeconfig={cluster.sandbox.write_kubeconfig(cluster.token(name, 'default'))}"


def tainted(cluster):
    return [
        each["metadata"]["name"]
        for each in cluster.client.items(NODES)
        if any(taint["key"] == MOVE_KEY for taint in each["spec"].get("taints", ()))
    ]


def test_by_default_no_pod_can_move_and_a_config_that_asks_for_moves_is_told(cluster, audit_log):
    release = Release(cluster, {"webhook": {"enabled": False}})
    release.objects["ConfigMap", "lambda-g"]["data"]["config.yaml"] += (
        "rebalance: {automatic: [pending]}\n"
    )
    replica = release.launch_replica()
    as_operator = cluster.token(namespace=chart.NAMESPACE)
    client = Client(cluster.client.server, cluster.sandbox.certificate, as_operator)
    for method, path in (("POST", f"{PODS}/p/eviction"), ("PATCH", f"{NODES}/n")):
        with pytest.raises(RequestFailed, match="forbidden"):
            client.request(method, path, {})
    admin = f"--kubeconfig={cluster.sandbox.kubeconfig}"
    assert "rebalancing is not enabled" in error_line(lambdag("apply", "--follow", admin), 1)

    audit_log.forget()
    (line,) = eventually(lambda: replica.logs("rebalance.automatic is set, but no pod can move"))
    assert "evict pods" in line["lacks"]
    assert replica.metric("lambdag_automatic_moves_off") == 1
    assert [each for each in audit_log.writes() if each.code == 403] == []


def test_a_user_empties_a_node_with_the_rights_of_the_chart(cluster, audit_log, kubelet, tmp_path):
    release = Release(cluster, QUICK | chart.REBALANCING | {"config": SETTINGS})
    replica = release.launch_replica()
    cluster.sandbox.start_controller_manager()
    replica.wait_until_ready()
    release.wait_for_webhook()
    # Only the webhook makes these pods lambdag's.
    theirs = {"schedulerName": "default-scheduler", "terminationGracePeriodSeconds": 1}
    template = pod("web", {"cpu": 1}, {"labels": {"app": "web", OPT_IN: "true"}}, **theirs)
    replicas = objects.workload("ReplicaSet", "web", template, replicas=2)
    cluster.create(node("a", {"cpu": 4}), replicas)
    eventually(
        lambda: (
            cluster.client.request("GET", object_path(replicas))["status"].get("readyReplicas") == 2
        )
    )
    victims = set(cluster.placements())
    for name in "bc":
        cluster.create(node(name, {"cpu": 4}), pod(f"bare-{name}", {"cpu": 1}, nodeName=name))
    plan, admin = tmp_path / "plan.yaml", f"--kubeconfig={cluster.sandbox.kubeconfig}"
    config = f"--config={release.mount('/etc/lambdag/config/config.yaml')}"
    made = lambdag("rebalance", "--goal=empty-nodes", f"--save={plan}", config, admin)
    assert plan.read_text().count("from: a") == 2, made.stdout + made.stderr
    reader, mover = user(cluster, "reader"), user(cluster, "mover", "lambda-g-rebalance")
    # In a sandbox the release has no pods to be found by, so this stands for one.
    labels = release.objects["Deployment", "lambda-g"]["spec"]["template"]["metadata"]["labels"]
    own = pod("own", {}, {"namespace": chart.NAMESPACE, "labels": labels}, schedulerName="none")
    cluster.create(own)
    assert "have the Role lambda-g-rebalance bound" in error_line(lambdag("apply", plan, reader), 1)

    # While the API server does not call the webhook, a replacement would be kube-scheduler's.
    webhooks = release.read("MutatingWebhookConfiguration", "-webhook")["webhooks"]
    registration = release.path("MutatingWebhookConfiguration", "-webhook")
    cluster.client.request("PATCH", registration, {"webhooks": webhooks[-1:]})
    assert "webhook" in error_line(lambdag("apply", plan, mover), 2)
    cluster.client.request("PATCH", registration, {"webhooks": webhooks})
    release.wait_for_webhook()

    # The terminal is lost while the first replacement starts.
    kubelet.gets_ready = lambda _: False
    command = [sys.executable, "-m", "lambdag", "apply", plan, mover]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        starting = next(filter(None, map(STARTING.search, first.stderr)))[1]
        first.kill()
    assert "another plan is running" in error_line(lambdag("apply", plan, mover), 1)
    kubelet.gets_ready = lambda _: True
    eventually(lambda: cluster.pod(starting)["status"]["phase"] == "Running")
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    cluster.client.request("PATCH", f"{PODS}/{starting}/status", ready)
    followed = lambdag("apply", "--follow", "-o", "json", mover)
    assert followed.returncode == 0, followed.stderr
    result = json.loads(followed.stdout)
    assert (result["phase"], result["freed"], tainted(cluster)) == ("Succeeded", ["a"], ["a"])
    planned = {each["replacement"].removeprefix("default/"): each["to"] for each in result["moves"]}
    assert cluster.placements() == planned | {"bare-b": "b", "bare-c": "c"}
    assert all(f"{name} is Ready on {to}" in followed.stderr for name, to in planned.items())
    assert replica.metric("lambdag_moves_total", goal="empty-nodes", result="done") == 2
    moved = [each for each in cluster.client.items(EVENTS) if each["reason"] == "Moved"]
    assert {each["regarding"]["name"] for each in moved} == victims
    assert "is gone" in error_line(lambdag("apply", plan, mover), 2)
    assert replica.metric("lambdag_move_evictions_total") == 2
    assert [each for each in audit_log.writes() if each.code == 403] == []

    taints = cluster.client.request("GET", f"{NODES}/a")["spec"]["taints"]
    assert replica.stop() == 0
    assert tainted(cluster) == []
    cluster.client.request("PATCH", f"{NODES}/a", {"spec": {"taints": taints}})
    assert release.run_uninstall_hook().stdout == "Lifted the move taint from 1 node\n"
    assert tainted(cluster) == []
