"""The tree from either source, its tensors, and the binpack scorer."""

import random
import re

import numpy as np
import pytest

from lambdag.config import scorers
from lambdag.config.config import Config
from lambdag.config.network_settings import Binpack, TopologySettings, Weighted
from lambdag.model.values import name_patterns
from lambdag.planner import actions, events
from lambdag.sandbox import manifests
from lambdag.scoring.plugins import network
from tests.helpers import GPU
from tests.networks import (
    LEAF,
    SPINE,
    WHOLE,
    filling,
    gang,
    hypernode,
    leaf_nodes,
    leaves_of,
    one_spine,
)
from tests.unit.gang_harness import Gangs, placed
from tests.unit.harness import gone, pod
from tests.unit.test_scorers import scores

FROM_HYPERNODES = TopologySettings()


def domains(harness):
    cluster = harness.scheduler.cluster
    tree = cluster.topology.tree
    return {
        (each.name, each.tier): "".join(cluster.table.names[row] for row in tree.rows(index))
        for index, each in enumerate(tree.domains)
        if index
    }


def lettered(names, *others):
    nodes = (manifests.node(name, WHOLE, {"rack": str(ord(name) % 2)}) for name in names)
    return Gangs(*nodes, *others, topology=FROM_HYPERNODES)


def problems(harness):
    harness.plan()
    return {each.subject.name: each.message for each in harness.of(actions.Warn)}


def test_members_by_name_pattern_and_label():
    harness = lettered(
        "abcdef",
        hypernode("named", 1, nodes=["b", "absent"], labels={}),
        hypernode("matched", 1, pattern="[df]"),
        hypernode("labelled", 1, labels={"rack": "1"}),
        hypernode("top", 3, nodes=["b"], children=["named", "matched", "absent"]),
    )
    assert domains(harness) == {
        ("named", 1): "b",
        ("matched", 1): "df",
        ("labelled", 1): "ace",
        ("top", 3): "dfb",
    }
    assert not problems(harness)


def test_a_label_value_under_two_spines_is_two_domains_and_a_tier_can_be_skipped():
    labels = [{LEAF: "1", SPINE: "x"}, {LEAF: "1", SPINE: "y"}, {SPINE: "x"}, {LEAF: "2"}, {}]
    harness = Gangs(
        *(manifests.node(name, WHOLE, each) for name, each in zip("abcde", labels, strict=True))
    )
    tree = harness.scheduler.cluster.topology.tree
    assert [(each.name, each.tier, each.rows) for each in tree.domains[1:]] == [
        ("2", 1, [3]), ("x", 2, [2]), ("1", 1, [0]), ("y", 2, []), ("1", 1, [1]),
    ]  # fmt: skip
    assert tree.own_rows(0).tolist() == [4]


@pytest.mark.parametrize(
    ("preset", "leaf", "spine"),
    [
        ("eks", "topology.k8s.aws/network-node-layer-3", "topology.k8s.aws/network-node-layer-2"),
        ("gke", "cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-block"),
        ("topograph", "fabric.topograph.run/tier-0", "fabric.topograph.run/tier-1"),
        ("topograph-0", "network.topology.nvidia.com/leaf", "network.topology.nvidia.com/spine"),
    ],
)
def test_in_every_preset_a_leaf_is_tier_1(preset, leaf, spine):
    harness = Gangs(
        manifests.node("a", WHOLE, {leaf: "l", spine: "s"}), topology=TopologySettings(preset)
    )
    assert domains(harness) == {("l", 1): "a", ("s", 2): "a"}


@pytest.mark.parametrize(
    ("broken", "culprits", "cause", "left"),
    [
        (
            [hypernode("x", 2, "c", children="y"), hypernode("y", 3, "d", children="x")],
            "x",
            "makes a cycle",
            {("x", 2): "c", ("y", 3): "dc"},
        ),
        ([hypernode("x", 1, "c", children="x")], "x", "makes a cycle", {("x", 1): "c"}),
        (
            [hypernode("x", 1, "c"), *(hypernode(each, 2, children="x") for each in "yz")],
            "xyz",
            "more than one parent, y and z",
            {("x", 1): "c", ("y", 2): "", ("z", 2): ""},
        ),
        (
            [hypernode("x", 1, "c"), hypernode("y", 1, "cd")],
            "xy",
            "each claim the node c",
            {("x", 1): "", ("y", 1): "d"},
        ),
        (
            [hypernode("x", 2, "c"), hypernode("y", 2, children="x")],
            "y",
            "not of a lower tier",
            {("x", 2): "c", ("y", 2): ""},
        ),
        (
            [hypernode("x", 1, "c", pattern="d(")],
            "x",
            "the pattern 'd(' is invalid: missing )",
            {("x", 1): "c"},
        ),
        ([hypernode("x", 1, pattern=r"(c)\1")], "x", "is invalid", {("x", 1): ""}),
        ([hypernode("x", 1, pattern=".{500}")], "x", "is too complex", {("x", 1): ""}),
        ([hypernode("x", -1, "c")], "x", "spec.tier", {}),
    ],
)
def test_a_broken_hypernode_is_reported_and_affects_only_itself(broken, culprits, cause, left):
    harness = lettered("abcd", hypernode("good", 1, "ab"), *broken)
    found = problems(harness)
    assert sorted(found) == list(culprits)
    assert all(cause in each for each in found.values())
    assert domains(harness) == {("good", 1): "ab"} | left
    assert sorted(harness.settle(*gang("g", 2, "hard", 1)).values()) == ["a", "b"]
    assert not harness.of(actions.Warn)
    harness.now += 1800
    assert problems(harness) == found


@pytest.mark.parametrize(
    "pattern",
    [
        "^a",
        "b$",
        "^$",
        "x*",
        "a[^x]b",
        r"\Ab",
        r"a\z",
        "(?i)B",
        r"(?s)a.b",
        r"a\sb",
        "(?-m)^b",
        "^(a+)+$",
    ],
)
def test_a_pattern_sees_each_name_alone(pattern):
    names = ["a", "b", "ab", "a-b", "ba", "a" * 18 + "b"]
    python = pattern.replace(r"\z", "$").replace("(?-m)", "")
    expected = [position for position, name in enumerate(names) if re.search(python, name)]
    assert name_patterns.Names(names).matching(pattern) == expected


def test_a_pattern_that_would_take_a_backtracking_matcher_for_ever():
    assert name_patterns.Names(["a" * 250 + "b"] * 100).matching("^(a+)+$") == []


@pytest.mark.parametrize("seed", range(5))
def test_the_tensors_follow_every_change(seed):
    chance, harness = random.Random(seed), Gangs()
    cluster = harness.scheduler.cluster
    for step in range(150):
        name, roll = f"n{chance.randrange(12)}", chance.random()
        if roll < 0.2:
            labels = {LEAF: chance.choice("123"), SPINE: chance.choice("xy")}
            harness.add(
                manifests.node(name, {chance.choice(["cpu", GPU]): chance.randint(5, 9)}, labels)
            )
        elif roll < 0.25:
            harness.send(events.NodeGone(name))
        elif roll < 0.7:
            harness.running(pod(f"p{step % 20}", {"cpu": 1, GPU: 2}, nodeName=name))
        else:
            harness.delete(f"p{chance.randrange(20)}")
        tree, (capacity, used) = cluster.topology.tree, cluster.topology.totals()
        on_nodes = np.minimum(cluster.tensors.used, cluster.tensors.allocatable)
        for domain in range(len(tree)):
            rows = tree.rows(domain)
            assert (capacity[:, domain] == cluster.tensors.allocatable[:, rows].sum(axis=1)).all()
            assert (used[:, domain] == on_nodes[:, rows].sum(axis=1)).all()


def volcanos_example(**settings):
    weights = Weighted("cpu", 1), Weighted("memory", 2), Weighted(GPU, 10)
    size = {"cpu": 64, "memory": "128Gi", GPU: 16}
    nodes = (manifests.node(f"{leaf}-{index}", size) for leaf in "ab" for index in range(2))
    topology = TopologySettings(binpack=Binpack(resources=weights, **settings))
    return Gangs(
        *nodes, *one_spine("a", "b"), manifests.pod("r", size, nodeName="a-0"), topology=topology
    )


REQUEST = pod("p", {"cpu": 32, "memory": "32Gi", GPU: 8})


def test_the_worked_example_for_a_gang():
    _, _, first, second = network.fullness(volcanos_example().scheduler.cluster, REQUEST.requests)
    assert [1000 * first, 1000 * second] == pytest.approx([730.77, 230.77], abs=0.005)


@pytest.mark.parametrize(
    ("fading", "first", "second"), [(0.8, 515.13, 310.21), (0, 730.77, 230.77), (1, 487.18, 320.51)]
)
def test_the_worked_example_for_an_ordinary_pod(fading, first, second):
    found = scores(scorers.HypernodeBinpack(), volcanos_example(fading=fading), REQUEST, weight=10)
    assert found == pytest.approx([first, first, second, second], abs=0.005)


def test_binpack_counts_nodes_that_the_pod_cannot_use_and_can_be_switched_off():
    nodes = leaf_nodes("a", 3) + leaf_nodes("b", 3)
    nodes[3]["spec"]["unschedulable"] = True
    harness = Gangs(*nodes, *filling(nodes[3:4]))
    assert harness.outcome(pod("p", WHOLE)) == "b-1"
    off = TopologySettings(labels=(LEAF,), binpack=Binpack(enabled=False))
    harness.send(events.Reconfigured(Config(topology=off)))
    assert harness.outcome(pod("q", WHOLE)) == "a-0"


def test_a_small_job_stays_out_of_a_spine_that_one_job_will_leave_empty():
    quiet, busy = leaf_nodes("a", 4, "x"), leaf_nodes("b", 4, "y")
    large = gang("large", 3)
    for each, home in zip(large, quiet, strict=False):
        each["spec"]["nodeName"] = home["metadata"]["name"]
    harness = Gangs(*quiet, *busy, *leaf_nodes("idle", 4, "y"), *large, *filling(busy[:2]))
    assert [harness.outcome(pod(name, WHOLE)) for name in "pqrs"] == ["b-2", "b-3", "a-3", "idle-0"]


def test_a_hard_gang_waits_for_its_topology_and_never_goes_without():
    harness = Gangs(*leaf_nodes("a", 2), *leaf_nodes("b", 2), topology=FROM_HYPERNODES)
    assert "has no network topology" in harness.settle(*gang("g", 3, "hard", 2))["g-0"]
    *leaves, spine = one_spine("a", "b")
    assert "the best has room for 2" in harness.settle(*leaves)["g-0"]
    assert len(leaves_of(harness.settle(spine), "g")) == 3
    harness.delete("g-0", "g-1", "g-2").send(gone(spine))
    assert not placed(harness.settle(*gang("h", 3, "hard", 2)))
