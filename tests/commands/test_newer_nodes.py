"""What newer releases say of nodes and running pods, through the offline commands."""

import json

import pytest

from lambdag.config.config import Config
from lambdag.inputs.live.trimming import Trimmer
from lambdag.model.api import storage_wire, wire
from lambdag.model.errors import BadInput
from lambdag.model.pods.features import RESTART_ALL
from lambdag.sandbox.manifests import container, node, pod, workload
from tests import objects
from tests.audited import as_json, audit
from tests.commands.test_rebalance import SIZE, replica
from tests.helpers import GPU
from tests.objects import INFEASIBLE, LACKS_FEATURES, SWAP, declaring, holding, restarting_all

CORES = {"cpu": 10}


def swapping(name="swap", on="n"):
    return pod(name, {}, nodeName=on, containers=SWAP["containers"]) | {"status": SWAP["status"]}


def test_a_deployments_pods_go_only_where_their_features_are(write):
    template = pod("web", {}, {"labels": {"app": "web"}}, **restarting_all({"cpu": 6}))
    nodes = node("old", CORES), declaring(node("new", CORES))
    found = as_json("simulate", write([*nodes, workload("Deployment", template, 2)]))
    assert list(found["placements"].values()) == ["new"]
    assert list(found["unschedulable"].values()) == [
        f"0/2 nodes are available: 1 Insufficient cpu, 1 {LACKS_FEATURES}."
    ]


def test_explain_names_the_feature(write):
    path = write([node("old", CORES), pod("p", {}, **restarting_all({"cpu": 1}))])
    text = json.dumps(as_json("explain", "default/p", path))
    assert f"does not declare the feature {RESTART_ALL}" in text
    assert f"Have the kubelets declare {RESTART_ALL}: 1 node would then fit." in text


@pytest.mark.parametrize("is_upgraded", [True, False])
def test_a_pod_moves_only_to_a_node_with_its_features(write, is_upgraded):
    other = node("other", SIZE)
    cluster = [
        declaring(node("new", SIZE)),
        declaring(other) if is_upgraded else other,
        replica("needy", {}, "new", **restarting_all({GPU: 2})),
        pod("fixed", {GPU: 2}, nodeName="other"),
        pod("big", {GPU: 8}),
    ]
    moves = as_json("rebalance", write(cluster))["moves"]
    assert [move["to"] for move in moves] == ["other"] * is_upgraded


def test_a_pod_stays_if_its_template_has_come_to_need_a_feature(write):
    template = pod("", {}, {"labels": {"app": "r"}}, **restarting_all({GPU: 2}))
    owner = objects.workload("ReplicaSet", "r", template, replicas=1)
    owner["metadata"]["uid"] = "unknown"
    nodes = declaring(node("new", SIZE)), node("old", SIZE)
    pods = replica("r", {GPU: 2}, "new"), pod("fixed", {GPU: 2}, nodeName="old")
    found = as_json("rebalance", write([*nodes, owner, *pods, pod("big", {GPU: 8})]))
    assert not found["moves"]
    assert "its required features" in json.dumps(found["blocked"])


@pytest.mark.parametrize(("wanted", "status", "moves"), [(3, {}, 1), (9, INFEASIBLE, 0)])
def test_a_move_needs_room_for_the_spec(write, wanted, status, moves):
    status = {"containerStatuses": [holding(3, 3, "main")], **status}
    resized = replica("r", {"cpu": wanted}, "a") | {"status": status}
    others = pod("fixed", {"cpu": 6}, nodeName="b"), pod("big", {"cpu": 10})
    found = as_json("rebalance", write([node("a", CORES), node("b", CORES), resized, *others]))
    assert len(found["moves"]) == moves


def test_the_replay_keeps_pods_on_nodes_with_their_features(read):
    nodes = [node("a", {"cpu": 64}), *(declaring(node(name, CORES)) for name in "bc")]
    needy = [pod(name, {}, nodeName=name, **restarting_all({"cpu": 6})) for name in "bc"]
    found = audit(read([*nodes, pod("a", {"cpu": 11}, nodeName="a"), *needy])).comparison
    assert found.repack.nodes_needed == 3


def test_the_replay_asks_for_the_spec_of_a_pod_that_is_shrinking(read):
    status = {"status": {"containerStatuses": [holding(7, 7, "main")]}}
    pods = [pod(name, {"cpu": 2}, nodeName=name) | status for name in "ab"]
    found = audit(read([node("a", CORES), node("b", CORES), *pods])).comparison
    assert (found.today.nodes_needed, found.repack.nodes_needed) == (2, 1)


@pytest.mark.parametrize(("version", "placed"), [("1.36", 0), ("1.37", 1)])
def test_a_swap_between_containers(write, version, placed):
    path = write([node("n", CORES), swapping(), pod("p", {"cpu": 5})])
    assert len(as_json("simulate", path, "--kubernetes-version", version)["placements"]) == placed


def test_a_bad_amount_in_a_status_is_named(read):
    claims = [{"mapping": [{"name": "cpu", "quantity": "six"}]}]
    bad = pod("p", {}, nodeName="n") | {"status": {"nodeAllocatableResourceClaimStatuses": claims}}
    with pytest.raises(BadInput, match=r"Statuses\[0\].mapping.cpu: 'six' is not a quantity"):
        read([bad])


def test_a_runtime_class_may_compare_taints(write):
    nodes = [
        node(name, CORES, taints=[{"key": "sla", "value": value, "effect": "NoSchedule"}])
        for name, value in (("low", "900"), ("high", "950"))
    ]
    scheduling = {"tolerations": [{"key": "sla", "operator": "Gt", "value": "900"}]}
    runtime = objects.manifest("node.k8s.io/v1", "RuntimeClass", "r", scheduling=scheduling)
    found = as_json("simulate", write([*nodes, runtime, pod("p", {}, runtimeClassName="r")]))
    assert found["placements"] == {"default/p": "high"}


def test_a_snapshot_keeps_it_all(read):
    mounts = [{"name": "a", "mountPath": "/secret"}, {"name": "b", "bindMountOptions": ["noexec"]}]
    needy = pod("p", {}, hostNetwork=True, hostUsers=False, **restarting_all({"cpu": 1}))
    needy["spec"]["initContainers"] = [container({}, volumeMounts=mounts)]
    needy["spec"]["volumes"] = [{"name": "b", "image": {"reference": "weights:1"}}]
    of_devices = {"containers": ["a"], "overhead": [{"name": "memory", "perContainer": "1Gi"}]}
    resized = swapping()
    resized["status"] = resized["status"] | holding(6, 7)
    resized["status"]["nodeAllocatableResourceClaimStatuses"] = [of_devices]
    whole = [
        (declaring(node("n", CORES)), wire.Node),
        (needy, wire.Pod),
        (resized, wire.Pod),
        (objects.required_driver(), storage_wire.CsiDriver),
        (objects.csi_node("n", {objects.DRIVER: None}), storage_wire.CsiNode),
    ]
    trimmer = Trimmer(Config())
    saved = [
        {key: each[key] for key in ("apiVersion", "kind")} | trimmer.trimmed(each, wire_type)
        for each, wire_type in whole
    ]
    assert "secret" not in json.dumps(saved)
    before, after = read([each for each, _ in whole]), read(saved)
    assert (after.nodes, after.pods, after.objects) == (before.nodes, before.pods, before.objects)
    assert len(after.pods[0].constraints.features) == 3
