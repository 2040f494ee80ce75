"""The gangs of KAI, Grove and Koordinator."""

import copy
import json
import random

import pytest

from lambdag.model.gangs.spec import GANG_KEY, INVALID_GANG, SIZE_KEY, WAITING_FOR_GANG
from lambdag.planner.moves.protections.gangs import MovingGang
from tests import jobs
from tests.networks import (
    LEAF,
    PLUGINS,
    SPINE,
    VOLCANO,
    filling,
    in_volcano_group,
    leaf_nodes,
    leaves_of,
    members,
)
from tests.objects import manifest, priority_class
from tests.unit.gang_harness import Gangs, placed
from tests.unit.test_subgroups import running, urgent

KAI, GROVE = "scheduling.run.ai/v2alpha2", "scheduler.grove.io/v1alpha1"
KOORDINATOR = "scheduling.sigs.k8s.io/v1alpha1"
GANG, OLD = "gang.scheduling.koordinator.sh", "pod-group.scheduling.sigs.k8s.io"
RACK = "example.com/rack"


def group(api_version, metadata=None, name="g", **spec):
    kind = "PodGang" if api_version == GROVE else "PodGroup"
    return manifest(api_version, kind, name, "default", metadata, spec=spec)


def in_kai(subgroup=None):
    labels = {"kai.scheduler/subgroup-name": subgroup} if subgroup else {}
    return {"labels": labels, "annotations": {"pod-group-name": "g"}}


def in_grove(clique, gang="g", **labels):
    return {"labels": {"grove.io/podgang": gang, "grove.io/podclique": clique, **labels}}


def levels(required=None, preferred=None):
    stated = {"requiredTopologyLevel": required, "preferredTopologyLevel": preferred}
    return {"topologyConstraint": {key: each for key, each in stated.items() if each}}


def packed(required):
    return {"topologyConstraint": {"packConstraint": {"required": required}}}


def in_koordinator(**annotations):
    stated = {"name": "g", "min-available": "3"} | annotations
    return {"annotations": {f"{GANG}/{key}": each for key, each in stated.items()}}


# The pods' metadata, and any object, for a gang of three.
OF_THREE = {
    "KAI": (in_kai(), [group(KAI, minMember=3, queue="q")]),
    "Grove": (in_grove("c"), [group(GROVE, podgroups=[{"name": "c", "minReplicas": 3}])]),
    "Koordinator": (in_koordinator(mode="NonStrict", groups='["default/g"]'), []),
    "its labels": ({"labels": {f"{OLD}/name": "g", f"{OLD}/min-available": "3"}}, []),
    "its PodGroup": ({"labels": {OLD: "g"}}, [group(KOORDINATOR, minMember=3)]),
}


@pytest.mark.parametrize("source", OF_THREE)
def test_the_gang_is_all_or_nothing_though_our_label_says_otherwise(source):
    metadata, objects = OF_THREE[source]
    labels = metadata.get("labels", {}) | {GANG_KEY: "mine"}
    annotations = metadata.get("annotations", {}) | {SIZE_KEY: "1"}
    *nodes, last = leaf_nodes("a", 3)
    harness = Gangs(*nodes, *objects)
    outcomes = harness.settle(*members("p", 3, {"labels": labels, "annotations": annotations}))
    assert not placed(outcomes) and "needs room for 3 pods" in outcomes["p-0"]
    assert len(placed(harness.settle(last))) == 3


@pytest.mark.parametrize("source", OF_THREE)
def test_a_leader_that_goes_first_does_not_wait_for_the_minimum(source):
    metadata, objects = OF_THREE[source]
    job = jobs.marked(jobs.leader_worker_set("x", 3, startupPolicy="LeaderReady"), **metadata)
    harness = Gangs(*leaf_nodes("a", 3), *objects, job.owner)
    assert len(placed(harness.settle(*job.stages[0]))) == 1
    assert len(placed(harness.bind().settle(*job.stages[1]))) == 2


@pytest.mark.parametrize("source", ["KAI", "Grove"])
def test_the_group_may_come_last_and_gives_its_priority(source):
    metadata, (found,) = copy.deepcopy(OF_THREE[source])
    found["spec"]["priorityClassName"] = "high"
    nodes = leaf_nodes("a", 3)
    harness = Gangs(*nodes, *filling(nodes), priority_class("high", 10))
    harness.settle(*members("p", 3, metadata))
    assert set(harness.reasons.values()) == {WAITING_FOR_GANG}
    harness.settle(found)
    assert len(harness.victims()) == 3


def test_an_empty_name_is_no_group():
    assert placed(Gangs(*leaf_nodes("a", 1)).settle(*members("p", 1, in_volcano_group(""))))


def _sub_groups(*entries):
    return group(KAI, subGroups=[{"minMember": 1} | each for each in entries])


@pytest.mark.parametrize(
    ("metadata", "found", "cause"),
    [
        (in_kai(), group(KAI, minMember="three"), "minMember"),
        (in_kai(), group(KAI, minMember=-1), "spec.minMember must be from 0"),
        (in_kai(), group(KAI, minSubGroup=1), "spec.minSubGroup must be from 0 to 0"),
        (in_kai(), _sub_groups({"name": "a"}, {"name": "a"}), "spec.subGroups[1].name"),
        (in_kai(), _sub_groups({"name": "a", "parent": "b"}), "parent of the subgroup 'a'"),
        (in_kai(), _sub_groups({"name": "a", "parent": "a"}), "in a cycle"),
        (in_grove("c"), group(GROVE, podgroups={}), "podgroups"),
        (
            in_grove("c"),
            group(
                GROVE, topologyConstraintGroupConfigs=[{"podGroupNames": ["c"]} | packed(LEAF)] * 2
            ),
            "topologyConstraintGroupConfigs[1].podGroupNames",
        ),
        (in_volcano_group("g"), group(VOLCANO, minMember=[]), "minMember"),
        ({"labels": {"scheduling.x-k8s.io/pod-group": "g"}}, group(PLUGINS, minMember=""), "minM"),
        (
            {"labels": {OLD: "g"}},
            group(KOORDINATOR, in_koordinator(groups='["default/g", "default/h"]'), minMember=1),
            f"does not support the annotation {GANG}/groups",
        ),
        (in_koordinator(**{"min-available": "x"}), group(KAI), f"{GANG}/min-available"),
    ],
)
def test_a_group_that_cannot_be_used_names_the_cause(metadata, found, cause):
    harness = Gangs(*leaf_nodes("a", 1), found)
    assert cause in harness.settle(*members("p", 1, metadata))["p-0"]
    assert harness.reasons == {"p-0": INVALID_GANG}


def two_spines():
    """Only the second spine has two leaves with room for two."""
    first = leaf_nodes("a", 3, "s") + leaf_nodes("b", 1, "s")
    return first + leaf_nodes("c", 2, "t") + leaf_nodes("d", 2, "t") + leaf_nodes("e", 1, "u")


@pytest.mark.parametrize("source", ["KAI", "Grove"])
def test_constraints_hold_at_three_levels(source):
    nodes, zone = two_spines(), "example.com/zone"
    for node in nodes:
        labels = node["metadata"]["labels"]
        labels[zone] = "near" if labels[SPINE] in "tu" else "far"
    if source == "KAI":
        leaves = [{"name": n, "parent": "both", "minMember": 2} | levels(LEAF) for n in "pq"]
        others = [{"name": "both"} | levels(SPINE), {"name": "r", "minMember": 1}]
        found, joins = group(KAI, subGroups=leaves + others, **levels(zone)), in_kai
    else:
        roles = [{"name": n, "minReplicas": 2} | packed(LEAF) for n in "pq"]
        both = {"name": "both", "podGroupNames": ["p", "q"]} | packed(SPINE)
        spec = {"podgroups": [*roles, {"name": "r", "minReplicas": 1}]} | packed(zone)
        found, joins = group(GROVE, topologyConstraintGroupConfigs=[both], **spec), in_grove
    pods = [
        p for n, count in zip("pqr", (2, 2, 1), strict=True) for p in members(n, count, joins(n))
    ]
    outcomes = Gangs(*nodes, found).settle(*pods)
    assert sorted(leaves_of(outcomes, n) for n in "pqr") == [["c", "c"], ["d", "d"], ["e"]]
    assert leaves_of(outcomes, "r") == ["e"]


def test_a_preferred_level_counts_within_the_required_one():
    nodes = leaf_nodes("a", 5)
    for node, rack in zip(nodes, "xyzyw", strict=True):
        node["metadata"]["labels"][RACK] = rack
    harness = Gangs(*nodes, group(KAI, minMember=2, **levels(LEAF, RACK)))
    assert sorted(harness.settle(*members("p", 2, in_kai())).values()) == ["a-1", "a-3"]


def test_a_scaled_gang_is_not_merged_with_its_base_and_gated_pods_do_not_count():
    roles = [{"name": "c", "minReplicas": 2}]
    gates = {"schedulingGates": [{"name": "grove.io/podgang-pending-creation"}]}
    scaled = members("s", 2, in_grove("c", "g-1", **{"grove.io/base-podgang": "g"}), **gates)
    objects = group(GROVE, podgroups=roles), group(GROVE, name="g-1", podgroups=roles)
    harness = Gangs(*leaf_nodes("a", 4), *objects)
    first, second = members("b", 2, in_grove("c"))
    assert not placed(harness.settle(first, *scaled))
    assert sorted(placed(harness.settle(second))) == ["b-0", "b-1"]


def test_each_role_of_a_pod_gang_has_its_own_minimum():
    roles = [{"name": "p", "minReplicas": 1}, {"name": "q", "minReplicas": 1}]
    harness = Gangs(*leaf_nodes("a", 2), group(GROVE, podgroups=roles))
    assert "with the role 'q'" in harness.settle(*members("p", 3, in_grove("p")))["p-0"]
    assert "q-0" in placed(harness.settle(*members("q", 1, in_grove("q"))))


def test_a_preference_to_gather_keeps_the_gang_close():
    spec = json.dumps({"gatherStrategy": [{"layer": "BlockLayer", "strategy": "PreferGather"}]})
    pods = members("p", 3, in_koordinator(**{"network-topology-spec": spec}))
    outcomes = Gangs(*leaf_nodes("a", 2), *leaf_nodes("b", 3)).settle(*pods)
    assert leaves_of(outcomes, "p") == ["b"] * 3


class Tree:
    """A seeded tree of KAI's, and the slow, obvious reading of it."""

    def __init__(self, chance, name="", depth=2):
        self.name, is_leaf = name, not depth or (name and chance.random() < 0.4)
        count = 0 if is_leaf else chance.randint(1, 3)
        self.parts = [Tree(chance, f"{name}{letter}", depth - 1) for letter in "abc"[:count]]
        self.needs = chance.randint(1, count) if self.parts else chance.randint(0, 2)
        size = 0 if self.parts else max(self.needs + chance.randint(0, 1), 1)
        self.own = members(name, size, in_kai(name))

    def walk(self):
        return [self, *(each for part in self.parts for each in part.walk())]

    @property
    def pods(self):
        return [pod for each in self.walk() for pod in each.own]

    @property
    def names(self):
        return {pod["metadata"]["name"] for pod in self.pods}

    @property
    def least(self):
        sizes = sorted(each.least for each in self.parts)
        return sum(sizes[: self.needs]) if sizes else self.needs

    def group(self):
        entries = [
            {"name": each.name, "parent": each.name[:-1] or None}
            | {"minSubGroup" if each.parts else "minMember": each.needs}
            for each in self.walk()[1:]
        ]
        return group(KAI, minSubGroup=self.needs, subGroups=entries)

    def is_complete(self, names):
        whole = [each for each in self.parts if each.is_complete(names)]
        return len(whole if self.parts else names & self.names) >= self.needs

    def useful(self, names):
        """Those of these pods that are in no incomplete subgroup."""
        if not self.is_complete(names):
            return set()
        return (
            set().union(*(p.useful(names) for p in self.parts))
            if self.parts
            else names & self.names
        )


@pytest.mark.parametrize("seed", range(60))
def test_a_tree_is_placed_exactly_when_its_least_fits_and_loses_only_what_breaks(seed):
    chance = random.Random(seed)
    tree = Tree(chance)
    room = max(tree.least + chance.randint(-1, 2), 1)
    outcomes = Gangs(*leaf_nodes("a", room), tree.group()).settle(*tree.pods)
    names = set(placed(outcomes))
    assert names == tree.useful(names)
    assert bool(names) == (room >= tree.least) or not tree.least

    nodes, index = leaf_nodes("a", len(tree.pods)), chance.randrange(len(tree.pods))
    harness = Gangs(*nodes, tree.group(), *running(tree.pods, nodes))
    cluster, name = harness.scheduler.cluster, tree.pods[index]["metadata"]["name"]
    left, pod = tree.useful(rest := tree.names - {name}), cluster.placements[name].pod
    assert MovingGang(cluster, pod.gang).can_spare(pod) == (tree.is_complete(rest) and left == rest)
    harness.settle(urgent(f"a-{index}"))
    assert harness.victims() == sorted(tree.names - left)
