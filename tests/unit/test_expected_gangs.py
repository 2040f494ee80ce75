"""Domains are kept whole only where an expected gang would gain by it."""

import random

import pytest
from msgspec.structs import replace

from lambdag.cluster.pods.expected_gangs import REMEMBERED_SECONDS
from lambdag.cluster.transaction import Transaction
from lambdag.config import scorers
from lambdag.config.config import Config
from lambdag.config.network_settings import TopologySettings
from lambdag.config.profiles import Profile, tier
from lambdag.model.gangs.spec import TopologyConstraint
from lambdag.planner import events
from lambdag.sandbox import manifests
from lambdag.scoring.kept_domains import KeptDomains
from tests.device_manifests import claim, claiming, device_class
from tests.gpus import gpus
from tests.helpers import GPU
from tests.networks import LEAF, gang, in_volcano_group, leaves_of, members, volcano_group
from tests.unit.gang_harness import Gangs, placed
from tests.unit.harness import gone, pod, scores_of
from tests.unit.test_scorers import scores

RACKS = TopologySettings(labels=(LEAF,))
CPU_NODE, GPU_NODE = {"cpu": 8, "memory": "32Gi"}, {"cpu": 8, "memory": "32Gi", GPU: 8}
WORKER, GPU_WORKER = {"cpu": 8}, {"cpu": 6, GPU: 8}
BUSY = scorers.BusyDomains(for_gangs_only=True)
BINPACK = scorers.HypernodeBinpack(for_gangs_only=True)
TAINT = {"key": "pool", "effect": "NoSchedule"}
# It spreads wherever the network's scorers let it.
SPREADING = Profile((tier(BUSY), tier(BINPACK), tier(scorers.LeastAllocated())))


def racks(names, size=CPU_NODE, count=2, **spec):
    return [
        manifests.node(f"{name}-{index}", size, {LEAF: name}, **spec)
        for name in names
        for index in range(count)
    ]


def on_rack(name, pods):
    for index, each in enumerate(pods):
        each["spec"]["nodeName"] = f"{name}-{index % 2}"
    return pods


def cluster(*objects, **config):
    return Gangs(*objects, topology=RACKS, **config)


def avoided(harness, requests=None, **spec):
    """The racks that lose points, or None if the scorers skip the pod."""
    names, probe = harness.scheduler.cluster.table.names, pod("probe", requests, **spec)
    busy, binpack = scores(BUSY, harness, probe), scores(BINPACK, harness, probe)
    if busy is None:
        assert binpack is None
        return None
    losers = (name for name, points in zip(names, binpack, strict=True) if points < max(binpack))
    return "".join(sorted({name[0] for name in losers}))


def mixed_pods(count):
    chance = random.Random(0)
    shapes = [(2, 2), (1, 8), (0.5, 4), (1, 4), (0.25, 1)]
    return [
        pod(f"p{index}", {"cpu": cores, "memory": f"{gibibytes}Gi"})
        for index, (cores, gibibytes) in enumerate(chance.choices(shapes, k=count))
    ]


@pytest.mark.parametrize("profile", ["default", "pack"])
@pytest.mark.parametrize("at_once", [False, True])
def test_cpu_racks_beside_those_of_a_gpu_gang_fill_as_with_no_tree(profile, at_once):
    nodes = racks("ab") + racks("cd", {"cpu": 4, "memory": "32Gi"}) + racks("xy", GPU_NODE)
    running = on_rack("x", gang("train", 2, "hard", 1, requests=GPU_WORKER))

    def outcomes(topology):
        harness, pods = Gangs(*nodes, *running, topology=topology, profile=profile), mixed_pods(24)
        return harness.plan(*pods) if at_once else [harness.outcome(each) for each in pods]

    assert outcomes(RACKS) == outcomes(TopologySettings())


def test_pods_that_cannot_reach_the_nodes_of_a_gang_are_not_scored_for_it():
    own = {"tolerations": [{"key": "pool", "operator": "Exists"}], "nodeSelector": {LEAF: "x"}}
    running = on_rack("x", gang("mpi", 2, "hard", 1, requests=WORKER, **own))
    harness = cluster(*racks("ab"), *racks("x", taints=[TAINT]), *running)
    assert len(placed(harness.plan(*mixed_pods(5)))) == 5
    context = harness.scheduler.profiles.context(next(iter(mixed_pods(1))))
    assert scores_of(scorers.BusyDomains(for_gangs_only=True), context, [0]) is None
    assert avoided(harness) is None
    assert avoided(harness, tolerations=own["tolerations"]) == "x"


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        ([], None),
        (gang("hard", 2, "hard", 1, requests=WORKER), "f"),
        (gang("by-name", 2, "hard", LEAF, requests=WORKER), "f"),
        (gang("soft", 2, "soft", requests=WORKER), "f"),
        (gang("incomplete", 1, "hard", 1, size=2, requests=WORKER), "f"),
        (gang("over-two-racks", 4, "soft", requests=WORKER), "ef"),
        (gang("selective", 2, "hard", 1, requests=WORKER, nodeSelector={LEAF: "c"}), "c"),
        (gang("no-need", 2, requests=WORKER), None),
        (gang("on-one-node", 4, "hard", 1, requests={"cpu": 2}), None),
        (gang("one-host", 2, "hard", "kubernetes.io/hostname", requests=WORKER), None),
        (gang("too-many", 3, "hard", 1, requests=WORKER), None),
        (gang("too-large", 2, "hard", 1, requests={"cpu": 9}), None),
        (gang("invalid", 2, "hard", 1, size="some", requests=WORKER), None),
        (gang("less-important", 2, "hard", 1, requests=WORKER, priority=-1), None),
        (on_rack("f", gang("running", 2, "hard", 1, requests=WORKER, priority=-1)), "e"),
    ],
)
def test_the_emptiest_racks_are_kept_for_a_gang_that_would_gain(pods, expected):
    assert avoided(cluster(*racks("abcdef"), *pods)) == expected


def test_a_launcher_neither_hides_its_workers_nor_adds_to_them():
    launcher, *_ = gang("mpi", 1, "hard", 1, size=3, requests={"cpu": 1})
    _, *workers = gang("mpi", 3, "hard", 1, requests={"cpu": 7})
    assert avoided(cluster(*racks("abcdef"), launcher, *workers), {"cpu": 2}) == "f"


def test_members_that_all_differ_are_not_taken_for_a_gang_that_fits_on_one_node():
    pods = [gang("g", 20, "soft", requests={"cpu": f"{700 + n}m"})[n] for n in range(20)]
    assert avoided(cluster(*racks("abcdef"), *pods)) == "f"


def test_gangs_add_up_and_a_cluster_that_is_mostly_theirs_is_all_kept():
    first = gang("first", 2, "hard", 1, requests=WORKER)
    harness = cluster(*racks("abcdef"), *first, *gang("second", 2, "soft", requests={"cpu": 7}))
    assert avoided(harness, {"cpu": 2}) == "ef"
    harness.add(*on_rack("a", gang("third", 2, "hard", 1, requests={"cpu": 6})))
    probe = pod("probe", {"cpu": 3})
    assert scores(BUSY, harness, probe) == scores(scorers.BusyDomains(), harness, probe)


def test_the_topology_of_a_pod_group_counts_for_as_long_as_it_is_stated():
    harness = cluster(*racks("abcdef"), *members("g", 2, in_volcano_group("g"), WORKER))
    assert avoided(harness) is None
    group = volcano_group("g", 2, networkTopology={"mode": "hard", "highestTierAllowed": 1})
    assert avoided(harness.add(group)) == "f"
    harness.send(gone(group))
    assert avoided(harness) is None


def test_a_profiles_topology_counts_for_gangs_that_state_none():
    harness = cluster(*racks("abcdef"), *gang("g", 2, requests=WORKER))
    assert avoided(harness) is None
    close = Profile(SPREADING.tiers, topology=TopologyConstraint("soft"))
    harness.send(events.Reconfigured(Config(topology=RACKS, profiles={"default": close})))
    assert avoided(harness) == "f"


@pytest.mark.parametrize("profile", ["default", "pack", SPREADING])
def test_a_rack_stays_whole_between_two_gangs(profile):
    harness = cluster(*racks("abcd"), profile=profile)
    assert len(placed(harness.settle(*gang("first", 2, "hard", 1, requests=WORKER)))) == 2
    harness.bind().delete("first-0", "first-1")
    for each in mixed_pods(16):
        assert " " not in harness.outcome(each)
    assert leaves_of(harness.settle(*gang("next", 2, "hard", 1, requests=WORKER)), "next")


def test_a_gang_is_expected_for_a_day_after_it_ran():
    harness = cluster(*racks("abcd"), *on_rack("a", gang("g", 2, "hard", 1, requests=WORKER)))
    harness.plan()
    harness.delete("g-0", "g-1").plan()
    harness.plan(after=REMEMBERED_SECONDS - 1)
    assert avoided(harness) == "d"
    harness.plan(after=2)
    assert avoided(harness) is None


def test_a_trial_does_not_end_a_gang():
    harness = cluster(*racks("abcd"), *on_rack("a", gang("g", 2, "hard", 1, requests=WORKER)))
    harness.plan()
    with Transaction(state := harness.scheduler.cluster) as transaction:
        transaction.remove([each.pod for each in state.placements.values()])
    assert not state.expected_gangs._ended
    assert avoided(harness) == "d"


def test_a_gang_is_expected_while_its_bindings_are_on_their_way():
    harness = cluster(*racks("abcd"))
    assert len(placed(harness.settle(*gang("g", 2, "hard", 1, requests=WORKER)))) == 2
    assert avoided(harness) == "d"


def test_a_gang_that_never_ran_is_not_remembered():
    harness = cluster(*racks("abcd"))
    harness.settle(*gang("g", 1, "hard", 1, size=2, requests=WORKER))
    assert avoided(harness) == "d"
    harness.send(events.PendingPodGone("g-0"))
    assert avoided(harness) is None


def test_accelerators_are_kept_whole_before_any_gang_has_come():
    harness = cluster(*racks("xy", GPU_NODE), profile=SPREADING)
    assert {harness.outcome(pod(f"p{n}", {"cpu": 1, GPU: 1}))[0] for n in range(4)} == {"x"}
    assert avoided(harness) is None


def test_a_cpu_pod_avoids_the_rack_of_a_gpu_gang_only_if_it_takes_what_that_needs():
    harness = cluster(*racks("xyz", GPU_NODE), *gang("g", 2, "hard", 1, requests=GPU_WORKER))
    assert avoided(harness, {"cpu": 2}) == ""
    assert avoided(harness, {"cpu": 3}) == "z"
    harness.running(*(pod(f"on-{name}", nodeName=f"{name}-0") for name in "xyz"))
    assert avoided(harness, {"cpu": 1}) == ""
    assert avoided(harness, {"cpu": 2}) == "z"


def test_nodes_that_no_gang_can_use_come_first_and_idle_racks_last():
    running = on_rack("x", gang("g", 2, "hard", 1, requests={"cpu": 6, GPU: 4}))
    harness = cluster(*racks("a"), *racks("xy", GPU_NODE), *running)
    cpu, _, busy, _, idle, _ = scores(BUSY, harness, pod("p", {"cpu": 3}))
    assert 100 == cpu > busy > idle


def test_a_gang_that_claims_devices_keeps_only_racks_that_have_them():
    pods = gang("g", 2, "hard", 1, requests={"cpu": 6})
    for index, each in enumerate(pods):
        each["spec"]["resourceClaims"] = claiming(f"c{index}")
    slices = [gpus(f"{name}-{index}", 1) for name in "abc" for index in range(2)]
    harness = cluster(*racks("abcdef"), *slices, device_class(), claim("c0"), claim("c1"), *pods)
    assert avoided(harness, {"cpu": 3}) == "c"


def test_a_restart_expects_the_gangs_that_run():
    harness = cluster(*racks("abcd"))
    harness.settle(*gang("g", 2, "hard", 1, requests=WORKER))
    restarted = cluster(*harness.bind().manifests.values(), *racks("abcd"))
    assert avoided(restarted) == avoided(harness) == "d"


@pytest.mark.parametrize("seed", range(3))
def test_the_kept_room_follows_pods_that_come_and_go(seed):
    chance, running, answers = random.Random(seed), [], set()
    nodes = racks("abcdef") + racks("ghij", {"cpu": 4, "memory": "32Gi"}, count=3)
    wide = gang("wide", 1, "hard", 1, size=2, requests={"cpu": 6})
    deep = gang("deep", 1, "soft", size=3, requests={"cpu": 1, "memory": "20Gi"})
    state = (harness := cluster(*nodes, *wide, *deep)).scheduler.cluster
    kept = KeptDomains(state)
    for each in mixed_pods(150):
        if chance.random() < len(running) / 50:
            harness.delete(running.pop(chance.randrange(len(running))))
        else:
            harness.send(
                events.BoundPodSeen(replace(each, node_name=chance.choice(state.table.names)))
            )
            running.append(each.uid)
        if chance.random() < 0.7:
            answer = kept.harmed_by(each, load := dict(each.requests)).tolist()
            assert answer == KeptDomains(state).harmed_by(each, load).tolist()
            answers.add(tuple(answer))
    assert len(answers) > 10


def test_a_stored_profile_still_packs_every_pod_into_the_tree():
    tiers = tier(scorers.BusyDomains()), tier(scorers.HypernodeBinpack()), SPREADING.tiers[-1]
    for profile, used in ((Profile(tiers), {"a"}), (SPREADING, {"a", "b"})):
        harness = cluster(*racks("ab"), profile=profile)
        assert {harness.outcome(pod(f"p{n}"))[0] for n in range(4)} == used
