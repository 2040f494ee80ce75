"""All or nothing, from each source, and close together."""

import itertools
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from lambdag.config.config import NodeSelector
from lambdag.config.network_settings import TopologySettings
from lambdag.config.profiles import BUILT_IN, Profile
from lambdag.kube.watch.kinds import read_pod
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.gangs import membership
from lambdag.model.gangs.sources.kueue import KueueSource
from lambdag.model.gangs.spec import GANG_KEY, MODE_KEY, SIZE_KEY, TIER_KEY, TopologyConstraint
from lambdag.model.workloads import succeeded
from lambdag.model.workloads.job_set import NAME as JOB_SET_NAME
from lambdag.planner import actions, events
from lambdag.sandbox import manifests
from tests import networks, objects
from tests.audit import overcommitments
from tests.helpers import GPU, anti_affinity
from tests.networks import (
    LEAF,
    WHOLE,
    filling,
    gang,
    in_volcano_group,
    leaf_nodes,
    leaves_of,
    members,
    volcano_group,
)
from tests.unit.gang_harness import Gangs, placed

LABELLED = {"labels": {GANG_KEY: "g"}}


@pytest.mark.parametrize("source", ["labels", "hypernodes"])
@pytest.mark.parametrize("names", ["ab", "ba"])
@pytest.mark.parametrize("case", range(4))
def test_a_job_takes_the_fullest_leaf_that_holds_it(case, names, source):
    cluster, cases = networks.packing_cases(*names)
    pods, expected = cases[case]
    harness = Gangs(*cluster)
    if source == "hypernodes":
        harness = Gangs(*cluster, *networks.one_spine(*names), topology=TopologySettings())
    outcomes = harness.settle(*pods)
    assert Counter(leaves_of(outcomes, pods[0]["metadata"]["name"][:-2])) == Counter(expected)
    if not expected:
        assert set(outcomes.values()) == {
            "Gang default/hard needs room for 20 pods in one domain of tier 1 or lower,"
            " and the best has room for 16."
        }
        assert set(harness.reasons.values()) == {"Unschedulable"}


@pytest.mark.parametrize("leaves", list(itertools.permutations("abcd"))[::3])
@pytest.mark.parametrize("is_gang", [True, False])
def test_a_job_with_no_need_fills_the_fragments(leaves, is_gang):
    harness = Gangs(*networks.fragments(leaves))
    fill = gang("fill", 2) if is_gang else members("fill", 2, {})
    assert set(leaves_of(harness.settle(*fill), "fill")) == set(leaves[:2])
    assert set(leaves_of(harness.settle(*gang("big", 8, "soft")), "big")) == set(leaves[2:])


def test_soft_takes_the_lowest_tier_then_the_fewest_domains_then_the_fullest():
    sizes = {"x": {"a": 2, "b": 2, "c": 3}, "y": {"d": 5, "e": 4, "f": 2, "g": 1}}
    nodes = [
        n
        for spine, own in sizes.items()
        for leaf, k in own.items()
        for n in leaf_nodes(leaf, k, spine)
    ]

    def leaves(count):
        return Counter(leaves_of(Gangs(*nodes).settle(*gang("j", count, "soft")), "j"))

    assert leaves(4) == {"e": 4}
    assert leaves(7) == {"d": 5, "f": 2}
    assert leaves(14) == {"d": 5, "e": 4, "f": 2, "g": 1, "a": 2}


def test_neighbouring_ranks_share_nodes_and_leaves():
    pods = gang("j", 24, "soft", requests={"cpu": 2, GPU: 4})
    random.Random(0).shuffle(pods)
    outcomes = Gangs(*(n for leaf in "abc" for n in leaf_nodes(leaf, 4))).settle(*pods)
    assert [outcomes[f"j-{rank}"] for rank in range(24)] == [
        f"{leaf}-{i}" for leaf in "abc" for i in range(4) for _ in "12"
    ]


def test_an_index_label_outranks_the_name():
    pods = gang("j", 4, "soft")
    for pod, index in zip(pods, "0213", strict=True):
        pod["metadata"] = pod["metadata"] | {
            "labels": pod["metadata"]["labels"] | {membership.COMPLETION_INDEX: index}
        }
    assert leaves_of(Gangs(*leaf_nodes("a", 2), *leaf_nodes("b", 2)).settle(*pods), "j") == list(
        "abab"
    )


def test_a_tier_can_be_named_and_a_profile_can_set_the_mode():
    nodes = leaf_nodes("a", 2) + leaf_nodes("b", 2)
    assert not placed(Gangs(*nodes).settle(*gang("g", 3, tier=LEAF)))
    assert len(placed(Gangs(*nodes).settle(*gang("g", 3, tier=networks.SPINE)))) == 3
    strict = Profile(BUILT_IN["default"].tiers, topology=TopologyConstraint("hard", 1))
    assert not placed(Gangs(*nodes, profile=strict).settle(*gang("g", 3)))
    assert len(placed(Gangs(*nodes, profile=strict).settle(*gang("g", 3, "soft")))) == 3


def test_the_admins_preference_outranks_fullness_among_equal_domains():
    nodes = leaf_nodes("a", 2) + leaf_nodes("b", 4)
    harness = Gangs(*nodes, prefer=(NodeSelector({LEAF: "b"}),))
    assert leaves_of(harness.settle(*gang("g", 2, "hard", 1)), "g") == ["b", "b"]


def job(name, parallelism, uid, status=None, **spec):
    spec |= {"parallelism": parallelism, "template": {"metadata": LABELLED}}
    return objects.manifest(
        "batch/v1", "Job", name, "default", {"uid": uid}, spec=spec, status=status or {}
    )


def job_set(*sizes):
    jobs = [
        {"replicas": replicas, "template": {"spec": job("", each, "")["spec"]}}
        for replicas, each in sizes
    ]
    return objects.manifest(
        "jobset.x-k8s.io/v1alpha2", "JobSet", "set", "default", spec={"replicatedJobs": jobs}
    )


SOURCES = {
    "label": ([], LABELLED | {"annotations": {SIZE_KEY: "3"}}),
    "job": ([job("j", 9, "u", completions=3)], LABELLED | objects.owned_by("Job", "j", "u")),
    "job set": (
        [job_set((1, 1), (2, 1))],
        {"labels": LABELLED["labels"] | {JOB_SET_NAME: "set"}},
    ),
    "volcano": ([volcano_group("g", 3)], in_volcano_group("g")),
    "plugins": (
        [objects.manifest(networks.PLUGINS, "PodGroup", "g", "default", spec={"minMember": 3})],
        {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
    ),
    "kueue": (
        [],
        {
            "labels": {"kueue.x-k8s.io/pod-group-name": "g"},
            "annotations": {KueueSource.size_key: "3"},
        },
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_all_or_nothing(source):
    definitions, metadata = SOURCES[source]
    harness, pods = Gangs(*leaf_nodes("a", 2)), members("p", 3, metadata)
    if definitions:
        assert "is waiting for its" in harness.settle(pods[0])["p-0"]
    outcomes = harness.settle(*definitions, *pods[:2])
    assert set(outcomes.values()) == {"Gang default/g is waiting for its members: it needs 3."}
    assert set(harness.reasons.values()) == {"WaitingForGang"}
    assert "the cluster has room for 2" in harness.settle(pods[2])["p-0"]
    assert set(harness.reasons.values()) == {"Unschedulable"}
    assert not harness.scheduler.cluster.placements
    assert len(placed(harness.settle(*leaf_nodes("b", 1)))) == 3


@pytest.mark.parametrize("source", SOURCES)
def test_the_topology_annotations_work_for_every_source(source):
    definitions, metadata = SOURCES[source]
    hard = metadata | {"annotations": metadata.get("annotations", {}) | {TIER_KEY: "1"}}
    harness = Gangs(*leaf_nodes("a", 2), *leaf_nodes("b", 2), *definitions)
    assert "in one domain of tier 1" in harness.settle(*members("p", 3, hard))["p-0"]


def test_members_that_arrive_in_quick_succession_are_not_told_to_wait():
    harness = Gangs(*leaf_nodes("a", 3))
    first, second, third = gang("g", 3)
    assert not harness.add(first).plan() | harness.plan(after=0.9)
    assert not harness.add(second).plan() | harness.plan(after=0.9)
    assert len(placed(harness.add(third).plan())) == 3


def test_two_runs_of_a_job_do_not_merge():
    harness = Gangs(*leaf_nodes("a", 4), job("one", 2, "u1"), job("two", 2, "u2"))
    runs = [
        members(name, 2, LABELLED | objects.owned_by("Job", name, uid))
        for name, uid in (("one", "u1"), ("two", "u2"))
    ]
    stale = members("old", 1, LABELLED | objects.owned_by("Job", "one", "u0"))
    assert not placed(harness.settle(runs[0][0], runs[1][0], *stale))
    assert sorted(placed(harness.settle(runs[1][1]))) == ["two-0", "two-1"]


@pytest.mark.parametrize(
    ("pods", "cause"),
    [
        (members("p", 2, LABELLED), "lambdag.io/gang-size is missing"),
        *(
            (gang("p", 2, size=size), f"must be from 1 to 1000000, not '{size}'")
            for size in ("0", "-2", "two", "2.5", "", "9" * 30)
        ),
        (gang("p", 1, size=2) + gang("p", 2, size=3)[1:], "disagree about its size"),
        (gang("p", 2, "soft")[:1] + gang("p", 2, "hard", 1)[1:], "disagree about its topology"),
        (gang("p", 2, "strict", 1), "must be hard or soft, not 'strict'"),
        (members("p", 2, {"annotations": {MODE_KEY: "hard"}}), "needs the label"),
        (gang("p", 2, "hard"), "hard topology needs a highest tier"),
        (gang("p", 2, "hard", "rack"), "no tier is named 'rack'"),
        (gang("p", 2, "hard", ""), "no tier is named ''"),
        (gang("p", 2, "hard", -1), "no tier is named '-1'"),
        (
            members("p", 2, {"annotations": {SIZE_KEY: "2"}}),
            "needs the label lambdag.io/gang",
        ),
        (members("p", 2, in_volcano_group("negative")), "spec.minMember must be from 0"),
        (members("p", 2, in_volcano_group("unnamed")), "no tier is named 'rack'"),
    ],
)
def test_a_senseless_gang_is_pending_with_the_cause(pods, cause):
    groups = [
        volcano_group("negative", -1),
        volcano_group("unnamed", 2, networkTopology={"highestTierName": "rack"}),
    ]
    harness = Gangs(*leaf_nodes("a", 4), *groups)
    outcomes = harness.settle(*pods, manifests.pod("other", WHOLE))
    assert outcomes.pop("other") == "a-0"
    assert [cause in each for each in outcomes.values()] == [True, True], outcomes
    assert set(harness.reasons.values()) == {"InvalidGang"}


def test_a_volcano_group_that_is_hard_with_no_tier_has_no_limit():
    group = volcano_group("g", 2, networkTopology={"mode": "hard"})
    harness = Gangs(*leaf_nodes("a", 1, "x"), *leaf_nodes("b", 1, "y"), group)
    assert len(placed(harness.settle(*members("p", 2, in_volcano_group("g"))))) == 2


def test_a_gated_member_does_not_count():
    pods = gang("g", 2)
    pods[1]["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]
    harness = Gangs(*leaf_nodes("a", 2))
    assert list(harness.settle(*pods)) == ["g-0"]
    del pods[1]["spec"]["schedulingGates"]
    pods[1]["metadata"] |= {"uid": "g-1", "resourceVersion": "2"}
    assert len(placed(harness.plan(read_pod(pods[1])))) == 2


def test_members_beyond_the_minimum_take_what_the_limit_allows():
    harness = Gangs(*leaf_nodes("a", 3), *leaf_nodes("b", 2))
    outcomes = harness.settle(*gang("g", 6, "hard", 1, size=2))
    assert len(set(leaves_of(outcomes, "g"))) == 1
    assert len(placed(outcomes)) == 3
    assert (
        len(
            placed(
                Gangs(*leaf_nodes("a", 3), *leaf_nodes("b", 2)).settle(
                    *gang("g", 6, "soft", size=2)
                )
            )
        )
        == 5
    )


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_gang_that_fits_nowhere_whole_takes_the_roomiest_domain(names):
    harness = Gangs(*leaf_nodes(names[0], 3), *leaf_nodes(names[1], 2))
    assert leaves_of(harness.settle(*gang("g", 6, "hard", 1, size=2)), "g") == [names[0]] * 3


def test_each_role_gets_its_minimum_before_others_get_more():
    group = volcano_group("g", 3, minTaskMember={"master": 1, "worker": 2})
    workers = members("worker", 4, in_volcano_group("g", "worker"))
    harness = Gangs(*leaf_nodes("a", 3), group)
    assert "it needs 1 with the role 'master'" in harness.settle(*workers)["worker-0"]
    outcomes = harness.settle(*members("master", 1, in_volcano_group("g", "master"), {"cpu": 1}))
    assert sorted(placed(outcomes)) == ["master-0", "worker-0", "worker-1"]


def sharded(minimum, shards):
    topology = {"mode": "hard", "highestTierAllowed": 1}
    policy = {
        "name": "shard",
        "matchLabelKeys": ["shard"],
        "subGroupSize": 2,
        "minSubGroups": minimum,
        "networkTopology": topology,
    }
    group = volcano_group(
        "g", 2 * minimum, subGroupPolicy=[policy], networkTopology={"highestTierAllowed": 2}
    )
    return [
        group,
        *(pod for each in shards for pod in members(each, 2, in_volcano_group("g", shard=each))),
    ]


def test_each_subgroup_has_a_leaf_and_all_share_a_spine():
    nodes = [
        *leaf_nodes("a", 3, "x"),
        *leaf_nodes("b", 1, "x"),
        *leaf_nodes("c", 3, "y"),
        *leaf_nodes("d", 3, "y"),
    ]
    outcomes = Gangs(*nodes).settle(*sharded(2, "pqr"))
    assert [leaves_of(outcomes, each) for each in "pqr"] == [["c", "c"], ["d", "d"], []]
    assert not placed(Gangs(*nodes).settle(*sharded(3, "pqr")))


def test_a_subgroup_that_is_not_complete_waits_while_the_others_run():
    harness = Gangs(*leaf_nodes("a", 4))
    *pods, last = sharded(1, "pq")
    assert sorted(placed(harness.settle(*pods))) == ["p-0", "p-1"]
    assert harness.reasons == {"q-0": "WaitingForGang"}
    assert sorted(placed(harness.settle(last))) == ["q-0", "q-1"]


@pytest.mark.parametrize("mode", ["hard", "soft"])
def test_a_replacement_rejoins_its_gangs_domain(mode):
    nodes = leaf_nodes("a", 4) + leaf_nodes("b", 1)
    harness, pods = Gangs(*nodes), gang("g", 4, mode, 1, size=2)
    harness.settle(*pods[:2])
    assert harness.bind().delete("g-1").settle(pods[2])["g-2"].startswith("a-")
    free = [each for each in nodes[:4] if not harness.used(each["metadata"]["name"])]
    outcome = harness.bind().settle(*filling(free), pods[3])["g-3"]
    assert (
        outcome == "b-0" if mode == "soft" else "needs room for 1 more pod in one domain" in outcome
    )


def test_succeeded_members_count():
    pods = gang("g", 3)
    harness = Gangs(*leaf_nodes("a", 1))
    assert not placed(harness.settle(pods[2]))
    for each in pods[:2]:
        member = succeeded.member_from_wire(wire.decode(each, succeeded.WireSucceededPod))
        harness.send(events.ObjectSeen(catalog.SUCCEEDED_MEMBERS, member.key, member))
    assert harness.settle() == {"g-2": "a-0"}


def test_a_job_remembers_the_members_that_have_succeeded():
    harness = Gangs(*leaf_nodes("a", 1), job("j", 3, "u", {"succeeded": 2}))
    assert harness.settle(*members("p", 1, LABELLED | objects.owned_by("Job", "j", "u"))) == {
        "p-0": "a-0"
    }


def test_the_rules_between_members_hold():
    near = objects.required("podAffinity", objects.pod_term({"role": "leader"}, LEAF))
    apart = anti_affinity(LABELLED["labels"])
    workers = gang("g", 3, size=4, requests={"cpu": 2}, affinity=near | apart)
    (leader,) = members(
        "leader", 1, {"labels": LABELLED["labels"] | {"role": "leader"}}, {"cpu": 1}
    )
    outcomes = Gangs(*leaf_nodes("a", 4)).settle(*workers, leader)
    assert len(set(placed(outcomes).values())) == 4
    assert (
        "didn't match pod anti-affinity"
        in Gangs(*leaf_nodes("a", 3)).settle(*workers, leader)["g-0"]
    )


def test_affinity_among_members_is_tried_in_every_domain():
    together = objects.required("podAffinity", objects.pod_term(LABELLED["labels"], LEAF))
    outcomes = Gangs(*leaf_nodes("a", 3), *leaf_nodes("b", 6)).settle(
        *gang("g", 4, affinity=together)
    )
    assert leaves_of(outcomes, "g") == ["b"] * 4


def test_members_on_deleted_nodes_do_not_count():
    harness, pods = Gangs(*leaf_nodes("a", 2), *leaf_nodes("b", 1)), gang("g", 3, "hard", 1, size=2)
    assert leaves_of(harness.settle(*pods), "g") == ["a", "a"]
    harness.bind().send(events.NodeGone("a-0"))
    harness.send(events.NodeGone("a-1"))
    assert not placed(harness.settle(after=400))


def test_a_jobs_failed_indexes_are_not_waited_for():
    harness = Gangs(*leaf_nodes("a", 1), job("j", 5, "u", {"failedIndexes": "0,2-4"}))
    assert placed(harness.settle(*members("p", 1, LABELLED | objects.owned_by("Job", "j", "u"))))


def test_a_job_set_that_starts_in_order_does_not_wait_for_its_later_jobs():
    staged = job_set((1, 1), (1, 2))
    staged["spec"]["startupPolicy"] = {"startupPolicyOrder": "InOrder"}
    outcomes = Gangs(*leaf_nodes("a", 3), staged).settle(*members("p", 1, SOURCES["job set"][1]))
    assert list(placed(outcomes)) == ["p-0"]


def test_a_gang_that_cannot_be_arranged_costs_nothing_while_nothing_changes():
    pods = gang("g", 2, size=3, requests={"cpu": 5}) + gang("g", 3, requests={"cpu": 4})[2:]
    harness = Gangs(*leaf_nodes("a", 2))
    assert "none was found" in harness.settle(*pods)["g-0"]
    assert harness.plan(after=100) == {}
    assert harness.scheduler.next_plan() > harness.now


def test_no_member_is_bound_until_all_have_their_volumes():
    def start():
        pods = gang("g", 3)
        pods[0]["spec"]["volumes"] = objects.mounts("c")
        harness = Gangs(*leaf_nodes("a", 4), objects.storage_class("s"), objects.claim("c", "s"))
        harness.add(*pods).plan()
        assert [type(each) for each in harness.actions] == [actions.ClaimVolumes]
        return harness, harness.actions[0]

    harness, claim = start()
    harness.send(events.VolumesClaimed(claim, {"default/c": "2"}))
    assert not placed(harness.settle(gang("g", 4, size=3)[3]))
    harness.having(objects.volume("v", "s"), objects.claim("c", "s", bound_to="v"), version=3)
    assert len(placed(harness.settle())) == 4

    harness, claim = start()
    harness.send(events.VolumesNotClaimed(claim, "no quota"))
    assert not harness.plan()
    assert not harness.scheduler.cluster.placements

    harness, _ = start()
    harness.send(events.PendingPodGone("g-2"))
    assert not placed(harness.settle())
    assert not harness.scheduler.cluster.placements


def test_a_member_that_leaves_its_gang_while_it_waits_for_a_volume_is_bound_once():
    pods = gang("g", 2)
    pods[0]["spec"]["volumes"] = objects.mounts("c")
    harness = Gangs(*leaf_nodes("a", 2), objects.storage_class("s"), objects.claim("c", "s"))
    harness.add(*pods).plan()
    harness.send(events.VolumesClaimed(harness.actions[0], {"default/c": "2"}))
    member = harness.scheduler.cluster.placements["g-0"].pod
    harness.send(events.PendingPodSeen(replace(member, member=None, version="2")))
    harness.having(objects.volume("v", "s"), objects.claim("c", "s", bound_to="v"), version=3)
    harness.plan()
    assert [each.pod.name for each in harness.of(actions.Bind)] == ["g-0", "g-1"]


def test_a_member_whose_binding_fails_keeps_its_room():
    harness = Gangs(*leaf_nodes("a", 2))
    harness.settle(*gang("g", 2))
    failed = harness.of(actions.Bind)[1]
    harness.bind("g-0").send(events.BindFailed(failed.pod, "a webhook said no"))
    assert (
        "is held for pod default/g-1" in harness.add(manifests.pod("other", WHOLE)).plan()["other"]
    )
    assert harness.plan(after=11) == {"g-1": failed.node_name}


@pytest.mark.parametrize("seed", range(25))
def test_random_gangs_are_whole_within_their_limits_and_none_that_fits_waits(seed):
    chance = random.Random(seed)
    nodes = [
        n for leaf in "abcdef" for n in leaf_nodes(leaf, chance.randint(1, 4), "xy"[leaf > "c"])
    ]
    harness, jobs, running = Gangs(*nodes), {}, {}

    def domain(node, tier):
        return {1: node[0], 2: node[0] > "c", None: ""}[tier]

    for step in range(40):
        if running and chance.random() < 0.4:
            harness.delete(*running.pop(chance.choice(sorted(running))))
        count, gpus, tier = (
            chance.randint(1, 8),
            chance.choice([2, 4, 8]),
            chance.choice([1, 2, None]),
        )
        pods = gang(
            f"j{step}",
            count,
            "hard" if tier else chance.choice(["soft", None]),
            tier,
            requests={GPU: gpus},
        )
        jobs[f"j{step}"] = count, gpus, tier
        for name, node in placed(harness.add(*pods).plan()).items():
            running.setdefault(name.partition("-")[0], {})[name] = node
        harness.bind()
        for name in running.keys() & jobs.keys():
            count, _, tier = jobs.pop(name)
            assert len(running[name]) == count
            assert len({domain(node, tier) for node in running[name].values()}) == 1
        assert not overcommitments(
            nodes, [harness.manifests[p] for own in running.values() for p in own]
        )
        for count, gpus, tier in jobs.values():
            room = Counter()
            for name in (each["metadata"]["name"] for each in nodes):
                room[domain(name, tier)] += (8 - harness.used(name, GPU)) // gpus
            assert max(room.values()) < count
