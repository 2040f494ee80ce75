"""Audit, snapshot, explain and rebalance against the real API server, with few rights."""

import json
import random

import yaml

from lambdag.config.config import Config
from lambdag.config.document import HEADER
from lambdag.demo import workload
from lambdag.inputs.live.cluster import read_cluster
from lambdag.inputs.plan_file import load_plan
from lambdag.kube.client.credentials import find_target
from lambdag.offline.explain.explanation import explain
from lambdag.sandbox.client import PODS, object_path
from lambdag.sandbox.manifests import node, pod
from tests import gpus, job_files, jobs, networks, objects
from tests.audited import SIZE, as_json, filled
from tests.cluster.test_gangs import HYPERNODES, install
from tests.device_manifests import claim, claiming, device_class
from tests.helpers import EXAMPLES, GPU, anti_affinity, error_line, eventually, lambdag

RBAC = "rbac.authorization.k8s.io"
SECRET = "hunter2"
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def account(cluster, *objects_of_it, name="auditor"):
    cluster.create(objects.manifest("v1", "ServiceAccount", name, "default"), *objects_of_it)
    return f"--kubeconfig={cluster.sandbox.write_kubeconfig(cluster.token(name, 'default'))}"


def bound(role, namespace=None):
    name = role["metadata"]["name"]
    grant = {
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": "auditor", "namespace": "default"}],
    }
    kind = "RoleBinding" if namespace else "ClusterRoleBinding"
    return role, objects.manifest(f"{RBAC}/v1", kind, name, namespace, **grant)


def may_list(*resources, namespace=None):
    rules = [{"apiGroups": [""], "resources": resources, "verbs": ["list"]}]
    return bound(
        objects.manifest(f"{RBAC}/v1", "ClusterRole", "-".join(resources), rules=rules), namespace
    )


def test_a_cluster_that_kube_scheduler_filled_and_its_snapshot(cluster, tmp_path):
    theirs = {"schedulerName": "default-scheduler"}
    private = pod(
        "private", {}, {"labels": {"app": "a"}, "annotations": {"note": SECRET}}, **theirs
    )
    private["spec"]["containers"][0] |= {
        "env": [{"name": "A", "value": SECRET}],
        "command": [SECRET],
    }
    opaque = [{"opaque": {"driver": "gpu.example.com", "parameters": {"key": SECRET}}}]
    install(cluster, HYPERNODES)
    cluster.create(
        *workload.nodes(),
        networks.hypernode("rack", 1, pattern="^gpu-"),
        *(device_class(config=opaque), gpus.gpus("compute-1", 2), claim("gpu", config=opaque)),
        pod("device", {}, resourceClaims=claiming("gpu"), **theirs),
        *(objects.workload(kind, "private", private) for kind in ("ReplicaSet", "DaemonSet")),
        objects.workload(
            "StatefulSet", "lacking", pod("", {}, {"labels": {"app": "b"}}), replicas=3
        ),
        private,
        *workload.pods("default-scheduler"),
    )
    cluster.sandbox.start_kube_scheduler().wait_until(cluster.client.all_pods_decided)
    cluster.wait_for_node("device")
    role = yaml.safe_load((EXAMPLES / "rights" / "reader.yaml").read_text())
    assert {verb for rule in role["rules"] for verb in rule["verbs"]} == {"list"}
    access = account(cluster, *bound(role))

    live = as_json("audit", access)
    placements = cluster.placements()
    assert (live["unseen"], live["pods"], len(live["nodes"])) == ([], len(placements), 12)
    assert live["monthlyWaste"] > 0
    assert live["resources"]["DRA devices"]["requested"] == 1
    assert [each["name"] for each in live["domains"]] == ["rack"]
    for name in ("cluster.json", "cluster.yaml"):
        result = lambdag("snapshot", access, "--file", tmp_path / name)
        assert (result.returncode, result.stdout) == (0, ""), result.stderr
        assert SECRET not in (tmp_path / name).read_text()
        assert as_json("audit", tmp_path / name) == live
    assert as_json("explain", "device", tmp_path / name) == as_json("explain", "device", access)


def test_it_says_what_it_could_not_see(cluster):
    cluster.client.create(objects.namespace("hidden"))
    cluster.create(*filled("n", 9, 10))
    access = account(cluster)
    assert "without the nodes" in error_line(lambdag("audit", access), 1)
    cluster.create(*may_list("nodes"))
    eventually(lambda: "without the pods" in lambdag("audit", access).stderr)
    cluster.create(*may_list("pods", namespace="default"))
    eventually(lambda: lambdag("audit", access).returncode == 0)
    found = as_json("audit", access)
    assert found["nodes"][0]["status"] == "critical"
    effects = {kind: each["affects"] for each in found["unseen"] for kind in each["kinds"]}
    assert "look emptier" in effects["pods of some namespaces"]
    assert "volumes" in effects["persistentvolumes"]
    assert "hypernodes.topology.volcano.sh" not in effects  # It is not installed.
    saved = lambdag("snapshot", access)
    assert "Could not list" in saved.stderr
    assert json.loads(lambdag("audit", "-", "-ojson", stdin=saved.stdout).stdout) == found


def test_explain_agrees_with_the_operator(cluster):
    def why(name):
        snapshot = read_cluster(find_target(cluster.sandbox.kubeconfig, None))
        return explain(snapshot, Config(), f"default/{name}", None)

    chance = random.Random(0)
    sizes = [SIZE, {"cpu": 16, "memory": "32Gi"}, SIZE | {GPU: 4}]
    cluster.create(*(node(f"n{n}", sizes[n % 3], {objects.ZONE: f"z{n % 2}"}) for n in range(6)))
    cluster.start()
    outcomes = []
    for number in range(36):
        name, labels = f"p{number}", {"app": f"app{number % 3}"}
        requests = {"cpu": chance.randint(1, 5), "memory": f"{chance.randint(1, 30)}Gi"}
        requests |= {GPU: chance.randint(1, 2)} if chance.random() < 0.25 else {}
        rules = {"affinity": anti_affinity(labels)} if number % 3 == 0 else {}
        cluster.create(pod(name, requests, {"labels": labels}, **rules))
        (event,) = eventually(lambda name=name: cluster.events(name))
        found, stored = why(name), cluster.pod(name)
        outcomes.append(event["reason"])
        assert found.node == found.choice_today == stored["spec"].get("nodeName")
        if found.node is None:
            assert found.message == event["note"]
            cluster.client.delete_now(f"{PODS}/{name}")
        else:
            assert (
                found.message
                == found.recorded
                == stored["metadata"]["annotations"]["lambdag.io/reason"]
            )
    assert min(map(outcomes.count, ("Scheduled", "FailedScheduling"))) > 8


def test_a_reader_makes_the_same_plan_live_and_from_a_snapshot(cluster, tmp_path):
    cluster.create(*(node(name, SIZE | {GPU: n}) for name, n in (("a", 8), ("b", 8), ("c", 4))))
    template = pod("", {GPU: 4}, {"labels": {"app": "web"}})
    owner = cluster.client.create(objects.workload("ReplicaSet", "web", template, replicas=2))
    owned = template["metadata"] | objects.owned_by("ReplicaSet", "web", owner["metadata"]["uid"])
    for name in ("a", "b"):
        cluster.create(pod("", {GPU: 4}, owned | {"name": f"web-{name}"}, nodeName=name))
        cluster.client.request("PATCH", f"{PODS}/web-{name}/status", {"status": READY})
    cluster.create(pod("big", {GPU: 8}))
    role = yaml.safe_load((EXAMPLES / "rights" / "reader.yaml").read_text())
    access, config = account(cluster, *bound(role)), tmp_path / "config.yaml"
    config.write_text(yaml.safe_dump(HEADER | {"rebalance": {"minPodAgeSeconds": 0}}))
    eventually(lambda: lambdag("snapshot", access, "--file", tmp_path / "all.json").returncode == 0)

    live, saved = (
        as_json("rebalance", source, "--config", config, "--save", tmp_path / name)
        for source, name in ((access, "live"), (tmp_path / "all.json", "saved"))
    )
    assert (live, len(live["moves"]), live["unseen"]) == (saved, 1, [])
    plan, other = load_plan(tmp_path / "live"), load_plan(tmp_path / "saved")
    system = cluster.client.request("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]
    assert (plan.cluster, other.cluster, plan.clearings) == (system, system, other.clearings)
    assert plan.moves[0].uid == cluster.pod(plan.moves[0].pod.partition("/")[2])["metadata"]["uid"]


def test_jobs_get_the_same_gangs_live_and_from_a_snapshot(cluster, tmp_path):
    source = jobs.template()
    source["spec"]["containers"][0]["env"] = [{"name": "TOKEN", "value": SECRET}]
    first, second, broken = (jobs.training_job(name, {"Worker": (2, source)}) for name in "abc")
    broken.owner["spec"]["runPolicy"] = [SECRET]
    install(cluster, networks.definition("kubeflow.org/v1", "PyTorchJob"))
    cluster.create(*job_files.racks(3))
    for job, count in ((first, 2), (broken, 1), (second, 2)):
        cluster.create(job.owner)
        uid = cluster.client.request("GET", object_path(job.owner))["metadata"]["uid"]
        for each in job.pods[:count]:
            each["metadata"]["ownerReferences"][0]["uid"] = uid
            cluster.create(each)
    access, saved = f"--kubeconfig={cluster.sandbox.kubeconfig}", tmp_path / "saved.json"
    lambdag("snapshot", access, "--file", saved)
    assert SECRET not in saved.read_text()
    live, again = (
        json.loads(lambdag("simulate", "-o", "json", at).stdout) for at in (access, saved)
    )
    assert live == again
    assert [len(live[key]) for key in ("placements", "unschedulable")] == [3, 2]
    assert [(each["name"], each["reason"]) for each in live["skipped"]] == [
        ("default/c", "Invalid")
    ]
