"""Limits on node labels: NVLink domains, and keys that the config's topology does not name."""

import itertools
import random

import pytest

from lambdag.config.network_settings import CLIQUE, GangSettings, TopologySettings
from lambdag.model.node import HOSTNAME
from lambdag.planner import actions
from lambdag.planner.gangs.search import DomainSearch
from lambdag.sandbox import manifests
from tests.helpers import GPU, anti_affinity
from tests.networks import (
    LEAF,
    SPINE,
    WHOLE,
    filling,
    gang,
    in_volcano_group,
    members,
    volcano_group,
)
from tests.unit.gang_harness import BY_LABELS, Gangs, placed
from tests.unit.test_other_groups import KAI, group, in_kai, levels
from tests.unit.test_steps import Stepping

NVLINK, SUB_DOMAIN = "accelerator.topograph.run/domain", "accelerator.topograph.run/sub-domain"
OLD_NVLINK = "network.topology.nvidia.com/accelerator"
POOL = "example.com/pool"
NO_TOPOLOGY, TOPOGRAPH = TopologySettings(), TopologySettings(preset="topograph")
SWITCHES = {
    "topograph": ("fabric.topograph.run/tier-0", "fabric.topograph.run/tier-1"),
    "topograph-0": ("network.topology.nvidia.com/leaf", "network.topology.nvidia.com/spine"),
    None: (LEAF, SPINE),
}


def nodes(key, *names, preset=None):
    """In a name such as `xa1`, x is the value of the key, or `_` for none, and a is the leaf."""
    leaf, spine = SWITCHES[preset]
    return [
        manifests.node(
            name, WHOLE, {leaf: name[1], spine: "s"} | ({} if name[0] == "_" else {key: name[0]})
        )
        for name in names
    ]


def used(outcomes):
    return sorted(placed(outcomes).values())


@pytest.mark.parametrize(
    ("preset", "key", "limit"),
    [
        ("topograph", NVLINK, NVLINK),
        ("topograph", NVLINK, 0),
        ("topograph", SUB_DOMAIN, SUB_DOMAIN),
        ("topograph", CLIQUE, CLIQUE),
        ("topograph", CLIQUE, 0),
        ("topograph-0", OLD_NVLINK, OLD_NVLINK),
        ("topograph-0", OLD_NVLINK, 0),
        (None, CLIQUE, CLIQUE),
        (None, POOL, POOL),
        (None, "pool", "pool"),
    ],
)
def test_a_hard_limit_on_a_label_is_one_value_even_over_two_leaves(preset, key, limit):
    cluster = nodes(key, "_a0", "_a1", "xa0", "ya0", "ya1", "yb0", "yb1", "_b0", preset=preset)
    topology = TopologySettings(preset=preset)
    harness = Gangs(*cluster, topology=topology)
    assert used(harness.settle(*gang("g", 4, "hard", limit))) == ["ya0", "ya1", "yb0", "yb1"]
    assert f"{key}=y" in harness.of(actions.Bind)[0].reason
    message = Gangs(*cluster, topology=topology).settle(*gang("g", 5, "hard", limit))["g-0"]
    assert f"5 pods in one domain of {key}, and the best has room for 4." in message


def test_a_rack_of_the_config_is_still_known_by_its_row_and_a_leaf_is_still_one_leaf():
    racks = [manifests.node(row, WHOLE, {LEAF: "1", SPINE: row}) for row in "ab"]
    assert not used(Gangs(*racks).settle(*gang("g", 2, "hard", LEAF)))
    harness = Gangs(*nodes(NVLINK, "xa0", "xb0", preset="topograph"), topology=TOPOGRAPH)
    assert not used(harness.settle(*gang("g", 2, "hard", 1)))


@pytest.mark.parametrize("limit", [("soft", None), ("hard", 2)])
@pytest.mark.parametrize(("key", "preset"), [(NVLINK, "topograph"), (CLIQUE, None)])
def test_one_nvlink_domain_is_preferred_to_one_leaf_but_only_with_accelerators(limit, key, preset):
    cluster = nodes(key, "xa0", "ya0", "zb0", "zc0", preset=preset)
    topology = TOPOGRAPH if preset else BY_LABELS
    assert used(Gangs(*cluster, topology=topology).settle(*gang("g", 2, *limit))) == ["zb0", "zc0"]
    on_cpus = gang("g", 2, *limit, requests={"cpu": 8})
    assert used(Gangs(*cluster, topology=topology).settle(*on_cpus)) == ["xa0", "ya0"]


def test_nvlink_is_preferred_only_within_the_hard_limit():
    harness = Gangs(*nodes(CLIQUE, "xa0", "ya0", "zb0", "zc0"))
    assert used(harness.settle(*gang("g", 2, "hard", 1))) == ["xa0", "ya0"]


@pytest.mark.parametrize("topology", [NO_TOPOLOGY, BY_LABELS])
def test_a_soft_limit_on_a_label_prefers_one_value_and_does_without(topology):
    harness = Gangs(*nodes(POOL, "xa0", "ya0", "zb0", "zc0"), topology=topology)
    assert used(harness.settle(*gang("g", 2, "soft", POOL))) == ["zb0", "zc0"]
    assert used(harness.settle(*gang("h", 2, "soft", POOL))) == ["xa0", "ya0"]


def test_a_preference_that_fails_everywhere_does_not_use_up_the_search():
    """By count each node holds the gang, but two members of different sizes want one port."""
    cluster = [manifests.node(f"n{each}", {"cpu": 100}) for each in range(120)]
    pods = gang("g", 40, "soft", HOSTNAME, requests={"cpu": 1})
    for each in pods[-2:]:
        each["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    pods[-1]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "500m"}}
    assert len(used(Gangs(*cluster, topology=NO_TOPOLOGY).settle(*pods))) == 40


def test_of_the_values_that_fit_the_fewest_leaves_win_and_then_the_fullest():
    cluster = nodes(POOL, "xa0", "xb0", "xc0", "ya0", "ya1", "yb0", "yc0")
    assert used(Gangs(*cluster).settle(*gang("g", 3, "hard", POOL)))[:2] == ["ya0", "ya1"]
    cluster = nodes(POOL, "xa0", "xa1", "xa2", "ya0", "ya1", "ya2")
    harness = Gangs(*cluster, *filling(cluster[-1:]), topology=NO_TOPOLOGY)
    assert used(harness.settle(*gang("g", 2, "hard", POOL))) == ["ya0", "ya1"]


@pytest.fixture
def trials(monkeypatch):
    tried, fill = [], DomainSearch.fill
    monkeypatch.setattr(DomainSearch, "fill", lambda *args: tried.append(1) or fill(*args))
    return tried


def test_one_host_of_many_takes_one_trial(trials):
    cluster = [manifests.node(f"n{each}", WHOLE) for each in range(300)]
    running = [manifests.pod(f"r{n}", {GPU: 5 - n // 299}, nodeName=f"n{n}") for n in range(300)]
    harness = Gangs(*cluster, *running, topology=NO_TOPOLOGY)
    assert used(harness.settle(*gang("g", 4, "hard", HOSTNAME, requests={GPU: 1}))) == ["n299"] * 4
    assert len(trials) == 1


def test_the_one_host_that_affinity_allows_is_found_without_a_trial_on_each(trials):
    cluster = [manifests.node(f"n{each}", WHOLE) for each in range(300)]
    db = manifests.pod("db", {}, {"labels": {"app": "db"}}, nodeName="n299")
    near = {"podAffinity": anti_affinity({"app": "db"})["podAntiAffinity"]}
    harness = Gangs(*cluster, db, topology=NO_TOPOLOGY)
    pods = gang("g", 2, "hard", HOSTNAME, requests={GPU: 1}, affinity=near)
    assert used(harness.settle(*pods)) == ["n299"] * 2
    assert len(trials) < 80


@pytest.mark.parametrize("change", ["relabelled", "filled"])
def test_a_suspended_trial_keeps_to_one_value_when_its_nodes_change(change):
    cluster = nodes(POOL, *(f"{value}a{n}" for n in range(9) for value in "xy"))
    harness = Stepping(*cluster, *gang("g", 8, "hard", POOL), topology=NO_TOPOLOGY)
    harness.until_in_trial()
    if change == "relabelled":
        harness.add(*(manifests.node(name, WHOLE, {POOL: "z"}) for name in ("xa0", "xa1")))
    else:
        harness.add(*filling(cluster[:1]))
    values = [name[0] for name in harness.until_idle().bound.values()]
    assert values == ["y" if change == "relabelled" else "x"] * 8


@pytest.mark.parametrize(("key", "topology"), [(CLIQUE, NO_TOPOLOGY), (LEAF, BY_LABELS)])
def test_a_pool_that_is_scaled_to_zero_is_unschedulable_until_its_nodes_come(key, topology):
    harness = Gangs(manifests.node("other", WHOLE), topology=topology)
    assert not used(harness.settle(*gang("g", 2, "hard", key)))
    assert set(harness.reasons.values()) == {"Unschedulable"}
    assert used(harness.settle(*nodes(CLIQUE, "xa0", "xa1"))) == ["xa0", "xa1"]


def test_a_replacement_joins_the_value_of_the_bound_members_when_room_opens_there():
    cluster = nodes(POOL, "xa0", "xb0", "ya0")
    harness, pods = Gangs(*cluster, *filling(cluster[1:2])), gang("g", 2, "hard", POOL)
    pods[0]["spec"]["nodeName"] = "xa0"
    assert not used(harness.settle(*pods))
    assert harness.delete("on-xb0").plan() == {"g-1": "xb0"}


def sharded(shards, outer, inner, size=2, requests=WHOLE, **spec):
    policy = {
        "name": "shard",
        "matchLabelKeys": ["shard"],
        "subGroupSize": size,
        "minSubGroups": len(shards),
        "networkTopology": {"highestTierName": inner},
    }
    limit = {"networkTopology": {"highestTierName": outer}} if outer else {}
    pods = (members(s, size, in_volcano_group("g", shard=s), requests, **spec) for s in shards)
    group = volcano_group("g", size * len(shards), subGroupPolicy=[policy], **limit)
    return [group, *itertools.chain(*pods)]


def nested(outer, middle, inner):
    """A gang of p, q and r. The first two have two pods each, and are a subgroup together."""
    leaves = [{"name": each, "parent": "both", "minMember": 2} | levels(inner) for each in "pq"]
    others = [{"name": "both"} | levels(middle), {"name": "r", "minMember": 1}]
    sizes = {"p": 2, "q": 2, "r": 1}
    pods = (members(name, size, in_kai(name), priority=10) for name, size in sizes.items())
    return [group(KAI, subGroups=leaves + others, **levels(outer)), *itertools.chain(*pods)]


@pytest.mark.parametrize("preempts", [False, True])
def test_limits_that_cross_hold_and_a_gang_is_placed_exactly_when_it_can_be(preempts):
    fitted = 0
    for seed in range(30):
        rng, keys = random.Random(seed), (CLIQUE, POOL, LEAF)
        outer, middle, inner = rng.sample(keys, 3)
        outer, middle = rng.choice([outer, None]), rng.choice([middle, middle, None])
        labels = {
            f"n{n}": {key: rng.choice("aab") for key in keys if rng.random() < 0.9}
            for n in range(7)
        }
        cluster = [manifests.node(name, WHOLE, own) for name, own in labels.items()]
        limits = [(inner, 0, 2), (inner, 2, 4), (middle, 0, 4), (outer, 0, 5)]

        def holds(names, labels=labels, limits=limits):
            return all(
                key is None
                or {labels[each].get(key) for each in names[start:end]} in ({"a"}, {"b"})
                for key, start, end in limits
            )

        harness = Gangs(*cluster, *filling(cluster if preempts else []))
        outcomes = harness.settle(*nested(outer, middle, inner))
        victims = harness.victims()
        outcomes |= harness.delete(*victims).settle()
        found = [node for _, node in sorted(placed(outcomes).items())]
        assert bool(found) == any(map(holds, itertools.permutations(labels, 5))), seed
        assert not found or holds(found), seed
        assert len(victims) == preempts * len(found), seed
        fitted += bool(found)
    assert 10 < fitted < 30


def test_a_bare_word_that_can_only_be_a_label_waits_for_nodes_too():
    harness = Gangs(*nodes(POOL, "xa0", "xa1"), group(KAI, minMember=2, **levels("rack")))
    assert "but no node has that label." in harness.settle(*members("p", 2, in_kai()))["p-0"]
    assert set(harness.reasons.values()) == {"Unschedulable"}


def test_a_subgroup_whose_label_no_node_has_is_named():
    outcomes = Gangs(*nodes(POOL, "xa0", "xa1")).settle(*sharded("p", None, CLIQUE))
    assert outcomes["p-0"].endswith(
        f"The subgroup of p-0 needs 2 pods in one domain of {CLIQUE}, but no node has that label."
    )


def test_preemption_clears_the_value_with_the_fewest_victims():
    cluster = nodes(POOL, "xa0", "xa1", "ya0", "yb0", "za0")
    harness = Gangs(*cluster, *filling(cluster[:3]))
    harness.settle(*gang("g", 2, "hard", POOL, priority=10))
    assert harness.victims() == ["on-ya0"]


IN_A_PART_OF_A_PART = [
    group(
        KAI,
        subGroups=[
            {"name": "o"} | levels(SPINE),
            {"name": "g", "parent": "o", "minMember": 4} | levels(POOL),
        ],
    ),
    *members("g", 4, in_kai("g")),
]


@pytest.mark.parametrize(
    "pods", [gang("g", 4, "hard", POOL), sharded("g", None, POOL, size=4), IN_A_PART_OF_A_PART]
)
def test_room_is_reserved_in_one_value(pods):
    cluster = nodes(POOL, "xa0", "xa1", "xa2", "ya0", "ya1", "yb0", "yb1")
    settings = GangSettings(reserve_after_seconds=60)
    harness = Gangs(*cluster, *filling(cluster[5:]), gangs=settings)
    harness.settle(*pods)
    harness.settle(after=60)
    small = [manifests.pod(f"small-{each}", WHOLE) for each in range(4)]
    assert used(harness.settle(*small)) == ["xa0", "xa1", "xa2"]
    assert used(harness.delete("on-yb0", "on-yb1").settle()) == ["ya0", "ya1", "yb0", "yb1"]
