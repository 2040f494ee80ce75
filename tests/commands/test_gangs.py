"""Gangs and the network, from files."""

import json
from collections import Counter

import pytest

from lambdag.model.gangs.spec import SIZE_KEY
from lambdag.sandbox.manifests import pod
from tests import networks
from tests.commands.test_simulate import CONFIG, simulate
from tests.helpers import EXAMPLES, GPU, error_line, lambdag
from tests.networks import WHOLE, gang, hypernode, leaf_nodes, leaves_of, members, one_spine
from tests.objects import manifest, priority_class
from tests.unit.test_gangs import LABELLED, SOURCES

EXAMPLE = EXAMPLES / "gangs", "--config", EXAMPLES / "gangs/topology.yaml"


def placements(*arguments):
    return {key.partition("/")[2]: node for key, node in simulate(*arguments)["placements"].items()}


def test_the_examples():
    found = placements(*EXAMPLE)
    assert len(found) == 13
    assert {pod: node for pod, node in found.items() if "-new" in pod} == {
        "pretrain-new1": "b1",
        "pretrain-new2": "b2",
        "finetune-new1": "a1",
        "finetune-new2": "a2",
        "finetune-new3": "a2",
    }
    assert "no network topology" in simulate(EXAMPLE[0])["unschedulable"]["default/pretrain-new1"]


@pytest.mark.parametrize(
    ("name", "count"), [("leaderworkerset", 2), ("pytorchjob", 2), ("raycluster", 4)]
)
def test_each_example_of_a_job_runs_alone(name, count):
    report = simulate(EXAMPLE[0] / "cluster.yaml", EXAMPLE[0] / f"{name}.yaml")
    assert (len(report["placements"]), report["unschedulable"], report["skipped"]) == (
        count,
        {},
        [],
    )


@pytest.mark.parametrize("case", range(4))
def test_packing_with_one_pod_seen_at_a_time(write, case):
    cluster, cases = networks.packing_cases("b", "a")
    pods, expected = cases[case]
    found = placements(write([*cluster, *one_spine("a", "b"), *pods]), "--batch", 1)
    assert Counter(leaves_of(found, pods[0]["metadata"]["name"][:-2])) == Counter(expected)


def test_a_fill_job_leaves_whole_leaves(write):
    jobs = gang("fill", 2) + gang("big", 8, "hard", "spine")
    found = placements(write([*networks.fragments("dbca"), *one_spine(*"abcd"), *jobs]))
    assert (set(leaves_of(found, "fill")), set(leaves_of(found, "big"))) == ({"d", "b"}, {"c", "a"})


def test_both_kinds_of_pod_group_can_share_a_name(write):
    (volcano,), ours = SOURCES["volcano"]
    (plugins,), theirs = SOURCES["plugins"]
    report = simulate(
        write(
            [
                *leaf_nodes("a", 5),
                volcano,
                plugins,
                *members("v", 3, ours),
                *members("s", 3, theirs),
            ]
        )
    )
    assert sorted(report["placements"]) == [f"default/v-{index}" for index in range(3)]
    assert "the cluster has room for 2" in report["unschedulable"]["default/s-0"]


def test_succeeded_pods_in_a_dump_count(write):
    *done, waiting = gang("g", 3)
    done = [
        each | {"status": {"phase": phase}}
        for each, phase in zip(done, ("Succeeded", "Failed"), strict=True)
    ]
    assert not placements(write([*leaf_nodes("a", 1), *done, waiting]))
    done[1]["status"]["phase"] = "Succeeded"
    assert placements(write([*leaf_nodes("a", 1), *done, waiting])) == {"g-2": "a-0"}


@pytest.mark.parametrize(("node_count", "placed"), [(4, 0), (5, 5)])
def test_a_job_set_is_one_gang(write, node_count, placed):
    def replicated(name, replicas, parallelism):
        template = {"metadata": LABELLED, "spec": pod("", WHOLE)["spec"]}
        return {
            "name": name,
            "replicas": replicas,
            "template": {"spec": {"parallelism": parallelism, "template": template}},
        }

    spec = {"replicatedJobs": [replicated("leader", 1, 1), replicated("workers", 2, 2)]}
    job_set = manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "set", spec=spec)
    report = simulate(write([*leaf_nodes("a", node_count), job_set]))
    assert (len(report["placements"]), len(report["unschedulable"])) == (placed, 5 - placed)


def test_a_gang_preempts(write):
    nodes = leaf_nodes("a", 2)
    urgent = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=5)
    report = simulate(
        write([*nodes, *networks.filling(nodes), urgent, *gang("g", 2, priorityClassName="urgent")])
    )
    assert len(report["placements"]) == 2
    assert sorted(*report["preemptions"].values()) == ["default/on-a-0", "default/on-a-1"]


def test_a_size_that_is_a_number_and_not_text_is_refused(write):
    member = pod("p", {}, LABELLED | {"annotations": {SIZE_KEY: 2}})
    assert "put it in quotes" in error_line(lambdag("simulate", write([member])), 2)


def test_the_tree_is_drawn():
    lines = [line.split() for line in lambdag("topology", *EXAMPLE).stdout.splitlines()]
    assert [line[:2] for line in lines[2:]] == [
        ["the", "cluster"],
        ["└─", "east"],
        ["├─", "a"],
        ["├─", "b"],
        ["└─", "c"],
    ]
    assert lines[4][2:6] + lines[4][-2:] == ["1", "example.com/rack", "2", "1", "██░░░░░░░░", "25%"]


def test_the_tree_as_json_and_its_problems(write):
    broken = hypernode("broken\x1b", 1, pattern="(")
    path = write([*leaf_nodes("a", 2), *leaf_nodes("z", 1), *one_spine("a"), broken])
    report = json.loads(lambdag("topology", "-o", "json", path).stdout)
    assert (report["cluster"]["nodes"], report["cluster"]["capacity"][GPU]) == (["z-0"], 24)
    (leaf,) = report["cluster"]["children"][1]["children"]
    assert (leaf["name"], leaf["tierName"], leaf["nodes"], leaf["idleNodeCount"]) == (
        "a",
        "leaf",
        ["a-0", "a-1"],
        2,
    )
    assert "missing )" in report["problems"]["broken\x1b"][0]
    for command in ("topology", "simulate"):
        result = lambdag(command, path)
        assert "HyperNode broken\\x1b: spec.members[0] is ignored" in result.stderr
        assert "\x1b" not in result.stdout


def test_a_cluster_with_no_topology_says_so(write):
    assert "No topology" in lambdag("topology", write(leaf_nodes("a", 1))).stderr
    assert "no nodes" in lambdag("topology", write([pod("p", {})])).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("topology: {preset: aks}", "topology.preset: Invalid enum value 'aks'"),
        ("topology: {preset: eks, labels: [a]}", "either a preset or labels"),
        ("topology: {labels: [a, a]}", "has a twice"),
        ("topology: {labels: [a b]}", "invalid label key 'a b'"),
        ("topology: {binpack: {fading: .nan}}", "topology.binpack.fading"),
        ("gangs: {releaseAfterSeconds: 0}", "gangs.releaseAfterSeconds"),
        (
            "profiles: {p: {topology: {mode: hard}, tiers: [{scorers: [{name: prefer}]}]}}",
            "needs a highestTier",
        ),
    ],
)
def test_bad_settings(write, text, cause):
    assert cause in error_line(lambdag("topology", "--config", write(CONFIG + text)), 2)


def test_a_pod_group_in_a_file_has_the_priority_of_its_class(write):
    group = networks.volcano_group("g", 1, priorityClassName="urgent")
    objects = [*leaf_nodes("a", 1), pod("mid", WHOLE, priority=10), group]
    urgent, in_group = priority_class("urgent", 100), networks.in_volcano_group("g")
    running, waiting = pod("g-0", WHOLE, in_group, nodeName="a-0"), pod("g-0", WHOLE, in_group)
    assert placements(write([*objects, urgent, running])) == {}
    assert placements(write([*objects, urgent, waiting]), "--batch", 1) == {"g-0": "a-0"}
    assert "spec.priorityClassName" in lambdag("simulate", write([*objects, running])).stderr


@pytest.mark.parametrize(
    ("metadata", "conditions", "count"),
    [
        ({}, [], 1),
        ({}, [{"type": "DisruptionTarget", "status": "False"}], 1),
        ({}, [{"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}], 0),
        ({"deletionTimestamp": "2026-01-01T00:00:00Z"}, [], 0),
    ],
)
def test_a_member_that_was_evicted_has_not_succeeded(write, metadata, conditions, count):
    old, *new = gang("g", 3, size=2)
    old["metadata"] |= metadata
    old["status"] = {"phase": "Succeeded", "conditions": conditions}
    assert len(placements(write([*leaf_nodes("a", 1), old, *new]))) == count
