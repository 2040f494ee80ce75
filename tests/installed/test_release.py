"""The chart against the real API server, and what the operator can do with its rights."""

import json
import re

import yaml

from charts.generate import CHART, MANIFESTS, helm
from lambdag.sandbox.client import PODS, collection_path
from lambdag.sandbox.manifests import node, pod
from tests import chart, gpus, objects
from tests.cluster.live_cluster import DEVICE_CLAIMS, HOLD_NAMESPACE, VOLUMES
from tests.cluster.release import Release, opted_in, pool_node
from tests.device_manifests import claim, claiming, device_class
from tests.helpers import eventually

RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def start_a_slow_preemption(cluster):
    slow_to_stop = {"finalizers": ["example.com/slow-to-stop"]}
    cluster.create(objects.priority_class("high", 100), node("n", {"cpu": 1}))
    cluster.create(pod("victim", {"cpu": 1}, slow_to_stop, nodeName="n"))
    urgent = pod("urgent", {"cpu": 1}, priorityClassName="high")
    eventually(lambda: cluster.accepts(urgent))  # Admission reads the classes from a cache.
    cluster.create(urgent)


def test_the_api_server_accepts_the_chart_and_the_manifests(cluster):
    def accept(manifest):
        query = "dryRun=All&fieldValidation=Strict"
        return cluster.client.request("POST", f"{collection_path(manifest)}?{query}", manifest)

    cluster.client.create(objects.namespace("restricted", **RESTRICTED))
    texts = (path.read_text() for path in MANIFESTS.rglob("*.yaml"))
    found = [each for text in texts for each in yaml.safe_load_all(text)]
    (holds,) = (each for each in found if each["kind"] == "Namespace")
    assert RESTRICTED.items() <= holds["metadata"]["labels"].items()
    cluster.create(holds)
    kinds = {accept(each)["kind"] for each in found if each is not holds}
    assert {"MutatingWebhookConfiguration", "PodDisruptionBudget", "PriorityClass"} <= kinds
    cluster.create(*(each for each in found if each["kind"] == "PriorityClass"))
    for deployment in (each for each in found if each["kind"] == "Deployment"):
        accept(objects.manifest("v1", "Pod", "p", "restricted", spec=chart.pod_spec(deployment)))


def test_install_switch_off_roll_back_and_uninstall(cluster):
    def run(*arguments):
        flags = f"--kubeconfig={cluster.sandbox.kubeconfig}", "--namespace=helm"
        result = helm(*arguments, *flags)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def images():
        deployments = cluster.client.items("/apis/apps/v1/namespaces/helm/deployments")
        return [chart.pod_spec(each)["containers"][0]["image"] for each in deployments]

    # A webhook may be registered only at a loopback URL.
    notes = run("install", "lambda-g", CHART, "--create-namespace", "--set=webhook.enabled=false")
    assert "schedulerName: lambda-g" in notes
    ours, standby = images()
    version = cluster.client.request("GET", "/version")["gitVersion"]
    assert standby.endswith(":" + re.match(r"v[\d.]+", version)[0])
    run("upgrade", "lambda-g", CHART, "--reuse-values", "--set=mode=standby-only")
    assert images() == [standby]
    run("rollback", "lambda-g")
    assert images() == [ours, standby]

    cluster.sandbox.start_controller_manager(["namespace"])
    start_a_slow_preemption(cluster)
    cluster.start(kubeconfig=cluster.sandbox.write_kubeconfig(cluster.token(namespace="helm")))
    eventually(cluster.stand_ins)
    run("uninstall", "lambda-g")
    eventually(lambda: not cluster.stand_ins())
    roles = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
    assert images() == cluster.client.items(roles, labelSelector="app.kubernetes.io/name") == []


def test_every_feature_works_with_the_rights_of_the_chart(cluster, audit_log):
    release = Release(cluster, chart.MONITORING)
    replica = release.start_replica()
    cluster.create(
        *(node("n", {"cpu": 4}), gpus.gpus("n", 1), device_class(), claim("gpu")),
        objects.storage_class("local", objects.NO_PROVISIONER),
        *(objects.volume("disk", "local"), objects.claim("data", "local")),
        objects.priority_class("high", 100),
    )
    cluster.client.request("PATCH", f"{VOLUMES}/disk/status", {"status": {"phase": "Available"}})
    cluster.sandbox.start_controller_manager(["persistentvolume-binder-controller"])
    cluster.create(
        pod("volume", {}, volumes=objects.mounts("data")),
        pod("device", {}, resourceClaims=claiming("gpu")),
        pod("victim", {"cpu": 4}),
    )
    cluster.wait_for_node("victim")
    gang = {"labels": {"lambdag.io/gang": "job"}, "annotations": {"lambdag.io/gang-size": "2"}}
    cluster.create(*(pod(f"job-{n}", {"cpu": 2}, gang, priorityClassName="high") for n in (0, 1)))
    eventually(lambda: cluster.placements().keys() == {"volume", "device", "job-0", "job-1"})
    assert gpus.results_of(cluster.client.items(DEVICE_CLAIMS)[0])
    assert cluster.overcommitments() == []
    assert release.holder().startswith("lambdag/")
    assert [each for each in audit_log.writes() if each.code == 403] == []
    assert [each for each in replica.logs() if each["level"] != "info"] == []

    (group,) = release.objects["PrometheusRule", "lambda-g"]["spec"]["groups"]
    (board,) = release.objects["ConfigMap", "lambda-g-dashboard"]["data"].values()
    targets = [each for panel in json.loads(board)["panels"] for each in panel["targets"]]
    for query in (each["expr"] for each in group["rules"] + targets):
        selections = re.findall(r"(\w+)\{(.*?)\}", query)
        named = re.findall(r"\b(?:lambdag|scheduler|process)_\w+", query)
        assert named == [name for name, _ in selections] != []
        for name, matchers in selections:
            labels = dict(re.findall(r'(\w+)="(.*?)"', matchers))
            assert (labels.pop("namespace"), labels.pop("job")) == (chart.NAMESPACE, "lambda-g")
            assert any(
                each.name == name and labels.items() <= each.labels.items()
                for each in replica.samples()
            ), query


def test_a_leader_that_stops_leaves_its_holds_for_one_lease(cluster):
    own = {"podSecurityContext": {"runAsUser": 1234}, "securityContext": {"privileged": False}}
    replica = Release(cluster, {"leaseSeconds": 100, "holds": own}).start_replica()
    start_a_slow_preemption(cluster)
    eventually(cluster.stand_ins)
    assert replica.stop() == 0
    (job,) = cluster.client.items(f"/apis/batch/v1/namespaces/{HOLD_NAMESPACE}/jobs")
    (stand_in,) = cluster.stand_ins()
    assert stand_in["metadata"]["ownerReferences"][0]["uid"] == job["metadata"]["uid"]
    assert 100 < job["spec"]["activeDeadlineSeconds"] < 300
    for spec in (stand_in["spec"], chart.pod_spec(job)):
        assert spec["securityContext"]["runAsUser"] == 1234
        assert spec["containers"][0]["securityContext"]["privileged"] is False


def test_two_releases_keep_to_their_pools(cluster, audit_log):
    names = ("lambda-g", "research")
    cluster.create(node("shared", {"cpu": 64}), *(pool_node(n, {"cpu": 2}, n) for n in names))
    for name in names:
        values = {"config": {"schedulerName": name, "pool": "exclusive"}}
        release = Release(cluster, values | {"webhook": {"isDefault": name == names[0]}})
        release.start_replica()
        release.wait_for_webhook()
    for prefix, value in {"a": "true", "b": "research"}.items():
        cluster.create(*(opted_in(f"{prefix}{number}", value) for number in range(3)))
    cluster.wait_until_all_decided()
    expected = {"a0": "lambda-g", "a1": "lambda-g", "b0": "research", "b1": "research"}
    assert cluster.placements() == expected
    eventually(lambda: {each.name: each.account for each in audit_log.bindings()} == expected)


def test_the_off_switch_strands_no_pod(cluster):
    values = {"mode": "standby-only", "standby": {"takesStrictPods": True}}
    Release(cluster, values).start_standby()
    cluster.create(node("n", {"cpu": 2}), pod("plain", {"cpu": 1}))
    cluster.create(pod("strict", {"cpu": 1}, schedulerName="lambda-g-strict"))
    eventually(lambda: len(cluster.placements()) == len(cluster.client.items(PODS)))
