"""The protections agree with the real Eviction API, and read what real controllers write."""

import time

from lambdag.config.config import Config
from lambdag.config.rebalance_settings import RebalanceSettings
from lambdag.inputs.live.cluster import read_cluster
from lambdag.kube.client import credentials
from lambdag.offline.api_server.server import load
from lambdag.planner.moves.protections.protections import Protections
from lambdag.sandbox.client import PODS, RequestFailed, object_path
from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.helpers import eventually, node_affinity, term

MOVABLE = {"lambdag.io/movable": "true"}


def reasons(cluster):
    """By pod: why it stays, if it does."""
    snapshot = read_cluster(credentials.find_target(cluster.sandbox.kubeconfig, None))
    config = Config(rebalance=RebalanceSettings(min_pod_age_seconds=0))
    protections = Protections(load(snapshot, config).cluster, time.time())
    return {each.name: protections.why_stays(each) for each in snapshot.pods}


def test_a_budget_keeps_just_the_pods_that_the_eviction_api_refuses(cluster):
    client = cluster.client

    def add_budget(name, selector, allowed):
        budget = objects.budget(name, {}, minAvailable=1)
        budget["spec"]["selector"] = selector
        cluster.create(budget)
        status = {"disruptionsAllowed": allowed, "observedGeneration": 1}
        client.request("PATCH", f"{object_path(budget)}/status", {"status": status})

    def is_refused(name):
        eviction = objects.manifest("policy/v1", "Eviction", name)
        try:
            client.request("POST", f"{PODS}/{name}/eviction?dryRun=All", eviction)
        except RequestFailed:
            return True
        return False

    def staying():
        found = {name for name, why in reasons(cluster).items() if why}
        assert found == set(filter(is_refused, names))
        return found

    cluster.create(node("n", {"cpu": 8}))
    owner = objects.owned_by("Rollout", "web")
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    for name in (names := ("plain", "allowed", "spent", "twice", "unlabelled")):
        labels = {} if name == "unlabelled" else {"app": name}
        cluster.create(
            pod(name, {}, {"labels": labels, "annotations": MOVABLE, **owner}, nodeName="n")
        )
        client.request("PATCH", f"{PODS}/{name}/status", {"status": ready})
    add_budget("of-none", None, 0)
    for name, app, allowed in (
        ("a", "allowed", 1),
        ("b", "spent", 0),
        ("c", "twice", 1),
        ("d", "twice", 1),
    ):
        add_budget(name, {"matchLabels": {"app": app}}, allowed)
    assert staying() == {"spent", "twice"}
    add_budget("of-all", {}, 0)
    assert staying() == set(names)


def test_the_pods_of_real_controllers_match_their_templates(cluster):
    def template(app, **spec):
        labels = {"app": app}
        apart = objects.pod_term(labels, matchLabelKeys=["pod-template-hash"])
        spec["affinity"] = objects.required("podAntiAffinity", apart)
        spec["affinity"] |= node_affinity(term(objects.HOSTNAME, "Exists"))
        keys = ["pod-template-hash", "controller-revision-hash"]
        spec["topologySpreadConstraints"] = [
            objects.spread(labels, objects.HOSTNAME, matchLabelKeys=keys)
        ]
        return pod("", {"cpu": 1}, {"labels": labels}, **spec)

    web = objects.workload("Deployment", "web", template("web"), replicas=2)
    web["spec"]["strategy"] = {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}
    store = objects.workload("StatefulSet", "store", template("store"), replicas=2)
    store["spec"]["updateStrategy"] = {"type": "OnDelete"}
    spec = {"parallelism": 2, "template": template("work", restartPolicy="Never")}
    work = objects.manifest("batch/v1", "Job", "work", "default", spec=spec)
    for each in (store, work):
        each["spec"]["template"]["metadata"]["annotations"] = MOVABLE
    cluster.sandbox.start_controller_manager()
    cluster.sandbox.start_kubelet()
    cluster.create(node("n0", {"cpu": 8}), node("n1", {"cpu": 8}), web, store, work)
    cluster.start()
    eventually(lambda: list(reasons(cluster).values()) == [None] * 6)

    # The new pods fit nowhere, so both rollouts stall.
    for each in (web, store):
        update = {"spec": {"template": {"spec": {"nodeSelector": {"disk": "ssd"}}}}}
        cluster.client.request("PATCH", object_path(each), update)
    eventually(lambda: sum("mid-rollout" in str(why) for why in reasons(cluster).values()) == 4)
