"""Workloads as people write them, with the real controllers."""

import json
from collections import Counter

from lambdag.model.storage.storage import SELECTED_NODE
from lambdag.sandbox.client import NODES, PODS
from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.cluster.live_cluster import CLAIMS, VOLUMES
from tests.helpers import anti_affinity, eventually, lambdag
from tests.objects import HOSTNAME, ZONE, mounts, spread, storage_class, workload

SIZE = {"cpu": 4, "memory": "16Gi"}
APP = {"app": "web"}
VOLUME_CONTROLLERS = ("statefulset", "persistentvolume-binder", "ephemeral-volume")


def create_nodes(cluster, *names):
    cluster.create(*(node(name, SIZE, {ZONE: name[0]}) for name in names))


def stateful_set(class_name, replicas):
    template = {"metadata": {"name": "data"}, "spec": objects.claim_spec(class_name, 2)}
    spec = {
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "volumeClaimTemplates": [template],
    }
    return workload("StatefulSet", "db", pod("", {"cpu": 1}, {"labels": APP}), **spec)


def selected_node(cluster, claim_name):
    found = cluster.client.items(CLAIMS, fieldSelector=f"metadata.name={claim_name}")
    return found and found[0]["metadata"].get("annotations", {}).get(SELECTED_NODE)


def provision(cluster, claim_name):
    """Does what a CSI provisioner would. Returns the node that the volume is for."""
    node_name = eventually(lambda: selected_node(cluster, claim_name))
    claim = cluster.client.request("GET", f"{CLAIMS}/{claim_name}")
    reference = objects.claim_ref(claim_name) | {"uid": claim["metadata"]["uid"]}
    at = {ZONE: node_name[0]}
    cluster.create(objects.volume(f"for-{claim_name}", "zonal", 2, at, claimRef=reference))
    return node_name


def test_a_deployment_with_anti_affinity_and_zone_spread(cluster):
    create_nodes(cluster, "a1", "a2", "a3", "a4", "b1", "b2", "b3", "c1", "c2")
    rules = {"affinity": anti_affinity(APP), "topologySpreadConstraints": [spread(APP)]}
    cluster.start()
    cluster.sandbox.start_controller_manager()
    cluster.create(
        workload("Deployment", "web", pod("", {"cpu": 1}, {"labels": APP}, **rules), replicas=9)
    )
    eventually(lambda: len(cluster.client.items(PODS)) == 9)
    cluster.wait_until_all_decided()
    hosts = cluster.placements().values()
    assert len(set(hosts)) == len(hosts)
    assert Counter(host[0] for host in hosts) == {"a": 3, "b": 3, "c": 2}

    create_nodes(cluster, "c3")
    eventually(lambda: "c3" in cluster.placements().values())


def test_replicas_are_spread_with_no_constraint_written(cluster):
    create_nodes(cluster, "a1", "a2", "b1", "b2")
    cluster.sandbox.start_controller_manager()
    cluster.create(workload("Deployment", "web", pod("", {}, {"labels": APP}), replicas=4))
    eventually(lambda: len(cluster.client.items(PODS)) == 4)
    cluster.start()
    cluster.wait_until_all_decided()
    assert sorted(cluster.placements().values()) == ["a1", "a2", "b1", "b2"]


def test_a_stateful_set_with_local_volumes(cluster):
    create_nodes(cluster, "a1", "a2", "b1")
    disks = {"small": ("a1", 1), "fitting": ("a2", 2), "large": ("a2", 9), "other": ("b1", 3)}
    cluster.create(storage_class("local", objects.NO_PROVISIONER))
    for name, (host, size) in disks.items():
        cluster.create(objects.volume(name, "local", size, {HOSTNAME: host}))
    cluster.sandbox.start_controller_manager(VOLUME_CONTROLLERS)
    cluster.start()
    cluster.create(stateful_set("local", replicas=4))
    eventually(lambda: len(cluster.placements()) == 3)

    claims = {each["metadata"]["name"]: each for each in cluster.client.items(CLAIMS)}
    used = {
        claims[f"data-{name}"]["spec"]["volumeName"]: host
        for name, host in cluster.placements().items()
    }
    assert used == {"fitting": "a2", "large": "a2", "other": "b1"}
    marks = cluster.client.request("GET", f"{VOLUMES}/large")["metadata"]["annotations"]
    assert marks == {"pv.kubernetes.io/bound-by-controller": "yes"}

    (left,) = {f"db-{index}" for index in range(4)} - cluster.placements().keys()
    cluster.wait_for_refusal(left, "didn't find available persistent volumes")
    cluster.create(objects.volume("late", "local", 2, {HOSTNAME: "a1"}))
    assert cluster.wait_for_node(left) == "a1"

    # A replacement follows its data.
    uid = cluster.pod(left)["metadata"]["uid"]
    cluster.client.delete_now(f"{PODS}/{left}")
    eventually(lambda: left in cluster.placements() and cluster.pod(left)["metadata"]["uid"] != uid)
    assert cluster.placements()[left] == "a1"


def test_a_stateful_set_with_provisioned_volumes(cluster):
    create_nodes(cluster, "a1", "b1", "c1")
    cluster.create(storage_class("zonal", zones="bc"), stateful_set("zonal", replicas=2))
    cluster.sandbox.start_controller_manager(VOLUME_CONTROLLERS)
    eventually(lambda: len(cluster.client.items(PODS)) == 2)
    predicted = lambdag("simulate", "-o", "json", "--kubeconfig", cluster.sandbox.kubeconfig).stdout
    cluster.start()
    hosts = {
        name: eventually(lambda n=name: selected_node(cluster, f"data-{n}"))
        for name in ("db-0", "db-1")
    }
    assert sorted(hosts.values()) == ["b1", "c1"]
    assert json.loads(predicted)["placements"] == {f"default/{n}": h for n, h in hosts.items()}
    assert cluster.placements() == {}

    # The choice is on the claim, so it outlives us.
    cluster.operator.kill()
    cluster.start()
    provision(cluster, "data-db-0")
    assert cluster.wait_for_node("db-0") == hosts["db-0"]

    # This is how a provisioner asks for another node.
    cluster.client.request("PATCH", f"{NODES}/{hosts['db-1']}", {"spec": {"unschedulable": True}})
    cluster.client.request(
        "PATCH", f"{CLAIMS}/data-db-1", {"metadata": {"annotations": {SELECTED_NODE: None}}}
    )
    assert provision(cluster, "data-db-1") == hosts["db-0"] == cluster.wait_for_node("db-1")
    assert any(
        "provisioning for claim data-db-1" in each["note"] for each in cluster.events("db-1")
    )


def test_an_ephemeral_volume(cluster):
    create_nodes(cluster, "a1", "b1")
    template = {"volumeClaimTemplate": {"spec": objects.claim_spec("zonal", 2)}}
    cluster.create(storage_class("zonal", zones="b"))
    cluster.create(pod("p", {}, volumes=[{"name": "scratch", "ephemeral": template}]))
    cluster.start()
    cluster.wait_for_refusal("p", "waiting for ephemeral volume controller")
    cluster.sandbox.start_controller_manager(VOLUME_CONTROLLERS)
    assert provision(cluster, "p-scratch") == cluster.wait_for_node("p") == "b1"


def test_pods_that_wait_for_volumes_delay_no_other(cluster):
    count = 600  # More than the cap on bindings that wait to be written.
    cluster.create(node("n", {"cpu": 4, "pods": 999}), storage_class("slow"))
    cluster.client.create_all(objects.claim(f"c{index}", "slow") for index in range(count))
    cluster.client.create_all(
        pod(f"p{index}", {}, volumes=mounts(f"c{index}")) for index in range(count)
    )
    cluster.start()
    cluster.create(pod("plain", {"cpu": 1}))
    assert cluster.wait_for_node("plain") == "n"
    eventually(
        lambda: all("annotations" in each["metadata"] for each in cluster.client.items(CLAIMS))
    )
    assert cluster.placements() == {"plain": "n"}


def test_a_new_node_keeps_room_for_its_daemon(cluster):
    agent = pod("", {"cpu": 1}, {"labels": {"app": "agent"}}, schedulerName="default-scheduler")
    cluster.create(workload("DaemonSet", "agent", agent))
    cluster.create(*(pod(f"p{index}", {"cpu": 1}) for index in range(4)))
    cluster.start()
    cluster.sandbox.start_kube_scheduler()  # Now, as the room is kept for only a minute.
    cluster.wait_until_all_decided()
    create_nodes(cluster, "a1")
    eventually(lambda: len(cluster.placements()) == 3)

    cluster.sandbox.start_controller_manager(["daemonset"])
    eventually(lambda: any(name.startswith("agent-") for name in cluster.placements()))
    assert (len(cluster.placements()), cluster.overcommitments()) == (4, [])


def test_pods_share_a_claim_whose_first_write_is_denied(cluster, proxy):
    def deny(request):
        is_claim = request.command == "PATCH" and "persistentvolumeclaims" in request.path
        request.fail(403, "not today") if is_claim else request.forward()

    proxy.handle_request_with = deny
    create_nodes(cluster, "a1", "a2", "b1")
    cluster.create(storage_class("zonal", zones="a"), objects.claim("shared", "zonal", 2))
    rules = {"volumes": mounts("shared"), "affinity": anti_affinity(APP)}
    cluster.create(*(pod(name, {}, {"labels": APP}, **rules) for name in "pq"))
    cluster.sandbox.start_controller_manager(VOLUME_CONTROLLERS)
    cluster.start(server=proxy.url)
    assert cluster.wait_for_refusal("p", "Binding volumes: not today")["reason"] == "SchedulerError"

    proxy.handle_request_with = lambda request: request.forward()
    provision(cluster, "shared")
    assert {cluster.wait_for_node(name) for name in "pq"} == {"a1", "a2"}
