"""`lambdag capacity` with gangs, the network and devices."""

import json

import pytest

from lambdag.inputs.from_files import read_files
from lambdag.model import catalog
from lambdag.offline.capacity import slices
from lambdag.sandbox.manifests import node, pod
from tests import device_manifests as dra
from tests import jobs, native_groups, networks
from tests.commands.capacity_checks import checked, on_sale, report, saved
from tests.helpers import EXAMPLES, GPU
from tests.job_files import snapshot_of
from tests.networks import LEAF, SPINE, filling, gang, leaf_nodes
from tests.objects import HOSTNAME

TIERS = {"topology": {"labels": [LEAF, SPINE]}}
LEAVES = [*leaf_nodes("a", 4), *leaf_nodes("b", 4)]
KIND = "8cpu-0Gi-8gpu"


def test_a_gang_gets_all_its_nodes_or_none(write):
    types = [on_sale("g", 8, 100, resources={GPU: 8}, max=3)]
    assert checked(write, gang("train", 3), types)["add"] == {"g": 3}
    found = checked(write, gang("train", 4), types)
    assert (found["add"], len(found["unschedulable"])) == ({}, 4)
    assert "maximum" in found["unschedulable"]["default/train-0"]


def test_a_member_that_no_type_can_hold_is_named_to_the_others(write):
    members = gang("train", 2, size=3) + gang("train", 3, requests={"cpu": 99})[2:]
    found = checked(write, [*LEAVES[:1], *members])
    assert found["add"] == {}
    assert found["unschedulable"]["default/train-0"] == (
        f"No node type can hold default/train-2, of its gang. {KIND}: Insufficient cpu."
    )


def test_an_incomplete_gang_gets_no_node(write):
    found = checked(write, [*LEAVES[:1], *gang("train", 2, size=3)])
    assert found["add"] == {}
    assert "is waiting for" in found["unschedulable"]["default/train-0"]


@pytest.mark.parametrize(
    "name", ["pytorchjob", "leaderworkerset", "raycluster", "volcano-podgroup"]
)
def test_inferred_and_declared_gangs_from_an_empty_cluster(write, tmp_path, name):
    paths = [EXAMPLES / f"gangs/{name}.yaml", "--config", EXAMPLES / "gangs/topology.yaml"]
    types = write("type,cpu,memory,nvidia.com/gpu\ng,64,512Gi,8\nc,8,32Gi,\n", "types.csv")
    found = report("capacity", *paths, "--node-types", types, "--save", tmp_path / "new.yaml")
    after = report("simulate", *paths, tmp_path / "new.yaml")
    assert found["add"] and found["unschedulable"] == after["unschedulable"] == {}
    assert len(set(after["placements"].values())) == sum(found["add"].values())


@pytest.mark.parametrize("hypernodes", [False, True])
def test_a_gang_that_needs_one_leaf_gets_a_new_one(write, hypernodes):
    cluster = [*LEAVES, *filling(LEAVES[2:6]), *gang("train", 3, "hard", 1)]
    cluster += networks.one_spine("a", "b") if hypernodes else []
    found = checked(write, cluster, config=None if hypernodes else TIERS)
    assert (found["add"], found["unschedulable"]) == ({KIND: 3}, {})
    level = "leaf" if hypernodes else LEAF
    assert found["newDomains"][0] == {"level": level, "count": 1, "mostNodes": 3}


def test_a_gang_with_no_hard_limit_uses_the_free_nodes(write):
    cluster = [*LEAVES, *filling(LEAVES[2:6]), *gang("train", 5, "soft")]
    assert checked(write, cluster, config=TIERS)["add"] == {KIND: 1}


def test_a_new_leaf_is_no_larger_than_the_largest(write):
    cluster = [*LEAVES, *filling(LEAVES), *gang("train", 6, "hard", 1)]
    found = checked(write, cluster, config=TIERS)
    assert found["add"] == {}
    assert "--domain-size 6" in found["unschedulable"]["default/train-0"]
    assert checked(write, cluster, None, "--domain-size", 6, config=TIERS)["add"] == {KIND: 6}


def test_gangs_that_do_not_fill_their_leaves_buy_no_idle_node(write):
    gangs = [each for name in "xyz" for each in gang(name, 3, "hard", 1)]
    found = checked(write, [*LEAVES, *filling(LEAVES), *gangs], config=TIERS)
    assert (found["add"], found["unschedulable"]) == ({KIND: 9}, {})


def test_a_type_can_name_the_leaf_that_it_joins(write):
    cluster = [*LEAVES, *filling(LEAVES[2:6]), *gang("train", 3, "hard", 1)]
    types = [{"name": KIND, "labels": {LEAF: "a", SPINE: "s"}}]
    found = checked(write, cluster, types, config=TIERS)
    assert (found["add"], found["newDomains"]) == ({KIND: 1}, [])


def test_a_limit_by_a_label_that_is_no_tier(write):
    cluster = [*LEAVES, *filling(LEAVES[2:6]), *gang("train", 3, "hard", LEAF)]
    assert checked(write, cluster)["add"] == {KIND: 3}


def test_a_gang_on_one_node_gets_a_node_that_holds_it(write):
    members = gang("pair", 2, "hard", HOSTNAME, requests={"cpu": 4})
    types = [on_sale("small", 4, 10), on_sale("large", 8, 50)]
    assert checked(write, [node("n", {"cpu": 1}), *members], types)["add"] == {"large": 1}


def test_devices_are_copied_counted_and_priced(write):
    broken = {"taints": [{"key": "ecc", "effect": "NoSchedule"}]}
    cards = [dra.device(f"gpu-{n}", **(broken if n else {})) for n in range(4)]
    cluster = [node("n", {"cpu": 8}), dra.device_class(), dra.resource_slice("n", cards)]
    cluster += [dra.template("one"), dra.template("three", dra.want(count=3))]
    for index, name in enumerate(["three", "three", "one", "one", "one"]):
        cluster.append(pod(f"p{index}", {"cpu": 1}, resourceClaims=dra.from_templates(name)))
    found = checked(write, cluster)
    assert (found["add"], found["unschedulable"]) == ({"8cpu-0Gi-4devices": 2}, {})
    assert found["monthlyCost"] == 2 * (8 * 34.5 + 4 * 1460)
    assert [each["spec"]["nodeName"] for each in saved(found, "ResourceSlice")] == found["nodes"][
        0
    ]["names"]


def test_devices_behind_an_extended_resource(write):
    cards = dra.resource_slice("n", [dra.device(f"gpu-{n}") for n in range(2)])
    cluster = [node("n", {"cpu": 8}), dra.device_class(extendedResourceName=GPU), cards]
    found = checked(write, [*cluster, *(pod(f"p{n}", {GPU: 1}) for n in range(5))])
    assert (sum(found["add"].values()), found["unschedulable"]) == (2, {})


def test_a_copied_slice_reads_as_the_original(read):
    policy = {"default": "1Gi", "validRange": {"min": "0", "max": "8Gi", "step": "512Mi"}}
    shared = dra.device(
        "shared",
        {"memory": {"value": "16Gi", "requestPolicy": policy}},
        {"n": 0, "on": False, "v": {"version": "1.2.3"}, "all": {"ints": [1, 2]}},
        allowMultipleAllocations=True,
    )
    published = [read_files([EXAMPLES / "devices"]), read([dra.resource_slice("n", [shared])])]
    by_node = {
        k: v
        for each in published
        for k, v in slices.by_node(each.objects[catalog.SLICES].values()).items()
    }
    assert any(each.counter_sets for own in by_node.values() for each in own)
    for name, own in by_node.items():
        assert (
            tuple(read(list(slices.manifests(own, name))).objects[catalog.SLICES].values()) == own
        )


def test_room_is_bought_for_the_stages_that_do_not_exist_yet(write):
    job = jobs.leader_worker_set("serve", 3, startupPolicy="LeaderReady")
    leader = job.stages[0][0]
    leader["spec"]["priority"] = 0
    dump = snapshot_of([LEAVES[0], *filling(LEAVES[:1], priority=0), job.owner, leader])
    found = checked(write, json.loads(dump))
    assert (found["add"], found["unschedulable"]) == ({KIND: 3}, {})


def test_a_native_group_that_could_preempt_gets_nodes(write):
    group = native_groups.pod_group("train", 2, priority=9, preemptionPolicy="PreemptLowerPriority")
    members = networks.members("train", 2, {}, priority=9, **native_groups.in_group("train"))
    assert checked(write, [*LEAVES, *filling(LEAVES), group, *members])["add"] == {KIND: 2}


def exclusive_groups(name, count, size, gpus=8):
    template = {"spec": pod(name, {GPU: gpus})["spec"]}
    annotations = {"leaderworkerset.sigs.k8s.io/exclusive-topology": LEAF}
    return {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {
            "replicas": count,
            "leaderWorkerTemplate": {"size": size, "workerTemplate": template},
        },
    }


@pytest.mark.parametrize("config", [None, TIERS])
@pytest.mark.parametrize(
    ("groups", "nodes"),
    [([("a", 3, 2)], 6), ([("a", 3, 2, 1)], 3), ([("a", 2, 2), ("b", 2, 3)], 10)],
)
def test_each_exclusive_group_gets_a_leaf_of_its_own(write, config, groups, nodes):
    waiting = [exclusive_groups(*each) for each in groups]
    found = checked(write, [*LEAVES, *filling(LEAVES), *waiting], config=config)
    assert (found["add"], found["unschedulable"]) == ({KIND: nodes}, {})


def test_replicas_that_avoid_each_others_leaf_get_one_each(write):
    term = {"topologyKey": LEAF, "labelSelector": {"matchLabels": {"app": "a"}}}
    rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    pods = [pod(f"p{n}", {GPU: 1}, {"labels": {"app": "a"}}, affinity=rule) for n in range(3)]
    found = checked(write, [*LEAVES, *filling(LEAVES), *pods], config=TIERS)
    assert (found["add"], found["unschedulable"]) == ({KIND: 3}, {})
