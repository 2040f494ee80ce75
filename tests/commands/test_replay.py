"""The audit's comparison: the cluster's own pods, placed anew under each profile."""

import json
import random
import re

import pytest

from benchmarks import audit as benchmark
from lambdag.config.config import Config
from lambdag.config.document import HEADER
from lambdag.inputs.progress import silent
from lambdag.offline.api_server.server import load
from lambdag.offline.audit.comparison.conclusion import Replayed, conclude
from lambdag.offline.audit.replay.plan import movable, plan_replay
from lambdag.offline.audit.replay.replay import Replay
from lambdag.offline.audit.report import NodeCost
from lambdag.offline.audit.today import Today
from lambdag.sandbox.manifests import node, pod
from tests import networks, objects
from tests.audit import crowded_replicas, overcommitments
from tests.audited import BASELINES, SIZE, as_json, audit, filled
from tests.helpers import GPU, anti_affinity, error_line, lambdag

STATIC = {"annotations": {"kubernetes.io/config.mirror": "hash"}}


def in_order(pods):
    for second, each in enumerate(pods):
        each["metadata"]["creationTimestamp"] = f"2026-01-01T00:{second // 60:02}:{second % 60:02}Z"
    return pods


def needed(comparison):
    return {name: each.nodes_needed for name, each in comparison.profiles.items()}


def for_all(nodes):
    return dict.fromkeys(("default", *BASELINES), nodes)


def concluded(ours, theirs, today=None, **options):
    replayed = {"default": Replayed(ours, set()), "kube-default": Replayed(theirs, set())}
    return conclude(
        replayed, "default", ["kube-default"], today or theirs, {"cpu": 100}, "", **options
    )


def spread_gpu_pods():
    nodes = [node(name, {"cpu": 8, GPU: 4}) for name in "abc"]
    homes = [("a", 2), ("b", 2), ("c", 4)]
    pods = in_order([pod(n, {"cpu": count, GPU: count}, nodeName=n) for n, count in homes])
    return [*nodes, *reversed(pods)]


def test_spreading_small_gpu_pods_costs_a_node(read):
    found = audit(read(spread_gpu_pods()), baselines=["kube-default"]).comparison
    assert needed(found) == {"default": 2, "kube-default": 3}
    assert (found.helps, found.monthly_saving) == (True, 8 * 34.5 + 4 * 1460)
    assert found.headline.endswith(
        "$6,116 a month less than kube-scheduler's scoring, on 2 nodes instead of 3."
    )
    assert found.profiles["default"].room_left[GPU] == 4
    assert found.profiles["kube-default"].room_left[GPU] == 2
    assert (found.today.nodes_needed, found.repack.nodes_needed) == (3, 2)


def test_a_kube_scheduler_that_packs_needs_no_more_nodes(write):
    path = write(spread_gpu_pods())
    found = as_json("audit", path, "--baseline=kube-packing")["comparison"]
    counts = {name: each["nodesNeeded"] for name, each in found["profiles"].items()}
    assert (counts, found["helps"]) == ({"default": 2, "kube-packing": 2}, False)
    assert found["headline"].endswith("on 2 nodes, and so does kube-scheduler's packing.")
    text = lambdag("audit", path, "--baseline=kube-packing").stdout
    assert re.search("today +kube-packing +lambdag", text)


def test_only_the_gain_over_the_better_baseline_is_promised(write):
    found = as_json("audit", write(spread_gpu_pods()))["comparison"]
    counts = {name: each["nodesNeeded"] for name, each in found["profiles"].items()}
    assert counts == {"default": 2, "kube-packing": 2, "kube-default": 3}
    assert (found["helps"], found["monthlySaving"], found["baseline"]) == (False, 0, "kube-packing")
    assert found["tuningWouldDo"]
    assert "scoringStrategy MostAllocated" in found["headline"]


def test_the_profile_under_test_is_the_one_that_would_be_deployed(write):
    path = write(spread_gpu_pods())
    config = "--config", write([HEADER | {"defaultProfile": "least-allocated"}], "config.yaml")
    for flags, name, nodes in (((), "least-allocated", 3), (("--profile", "pack"), "pack", 2)):
        found = as_json("audit", path, *config, *flags)["comparison"]
        assert (found["profile"], found["profiles"][name]["nodesNeeded"]) == (name, nodes)
        assert set(found["profiles"]) == {name, *BASELINES}
    found = as_json("audit", path, "--profile", "kube-packing")["comparison"]
    assert (found["helps"], set(found["profiles"])) == (False, set(BASELINES))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--baseline=best", "unknown profile"),
        ("--profile=best", "unknown profile"),
        ("--baseline=default", "another"),
        ("--baseline=pack --profile=pack", "another"),
    ],
)
def test_a_baseline_must_be_another_profile(write, flags, words):
    assert words in error_line(lambdag("audit", write(spread_gpu_pods()), *flags.split()), 2)


def test_a_part_of_a_large_cluster_gives_about_the_figures_of_the_whole(read):
    snapshot = read(json.dumps(list(benchmark.cluster(64))))
    whole, part = (
        audit(snapshot, baselines=["kube-default"], most_pods=most).comparison
        for most in (2000, 1000)
    )
    assert (whole.replayed_share, part.replayed_share) == (1, 0.5)
    assert (part.today, part.pods) == (whole.today, whole.pods / 2)
    for name, cost in whole.profiles.items():
        assert part.profiles[name].monthly_cost == pytest.approx(cost.monthly_cost, rel=0.15)
        assert part.profiles[name].room_left["cpu"] == pytest.approx(cost.room_left["cpu"], rel=0.1)


def test_a_gang_that_reaches_beyond_the_part_is_not_counted_as_unplaced(read):
    nodes = networks.leaf_nodes("a", 4)
    members = networks.gang("job", 4)
    for member, home in zip(members, nodes, strict=True):
        member["spec"]["nodeName"] = home["metadata"]["name"]
    lone = [pod(f"p{n}", {}, nodeName=f"a-{n}") for n in range(4)]
    found = audit(read([*nodes, *members, *lone]), most_pods=4).comparison
    assert (found.pods, found.pods_kept_in_place) == (2, 2)
    assert {(each.unplaced, each.nodes_needed) for each in found.profiles.values()} == {(0, 4)}


@pytest.mark.parametrize(
    ("ours", "theirs", "helps", "saving", "words"),
    [
        ((5, 1, 90, 0), (5, 1, 100, 2), True, 10, "2 more pods than .* cost 10 a month less"),
        ((5, 1, 90, 1), (5, 1, 100, 2), True, None, "fits 1 more pod than [^,]*$"),
        ((4, 1, 80, 1), (5, 1, 100, 0), False, None, "would not help.* 1 fewer pod"),
        ((6, 1, 90, 0), (5, 2, 100, 0), True, 10, "on 1 GPU node instead of 2"),
        ((6, 0, 110, 0), (5, 0, 100, 0), False, -10, "would not help.* 10 a month more"),
        ((4, 0, None, 0), (5, 0, None, 0), True, None, "on 4 nodes, where .* needs 5"),
        ((5, 0, 100, 0), (5, 0, 100, 0), True, 0, "leaves room for 3 more cores"),
    ],
)
def test_the_headline(ours, theirs, helps, saving, words):
    found = concluded(NodeCost(*ours, {"cpu": 13}), NodeCost(*theirs, {"cpu": 10}))
    assert (found.helps, found.monthly_saving) == (helps, saving)
    assert re.search(words, found.headline)


def test_nodes_that_have_no_price_are_no_saving():
    found = concluded(NodeCost(6, 2, 90, 0, {}, 2), NodeCost(5, 1, 100, 0, {}, 1))
    assert (found.helps, found.monthly_saving) == (False, None)


def test_an_estimate_promises_no_saving_that_is_within_its_error():
    theirs = NodeCost(100, 0, 100, 0, {})
    for cost, saving in ((99, None), (95, 5)):
        found = concluded(NodeCost(cost, 0, cost, 0, {}), theirs, is_estimate=True)
        assert (found.helps, found.monthly_saving) == (bool(saving), saving)


def test_it_says_when_a_saving_has_been_had_already():
    ours, theirs = NodeCost(4, 0, 80, 0, {}), NodeCost(5, 0, 100, 0, {})
    assert "lower no bill" in concluded(ours, theirs, today=ours).headline
    assert "lower no bill" not in concluded(ours, theirs).headline


def test_it_says_when_lambdag_would_not_help(read):
    found = audit(read([*filled("a", 9, 90), *filled("b", 9, 90)])).comparison
    assert (found.helps, found.monthly_saving) == (False, 0)
    assert found.headline.startswith("lambdag would not help here.")


def test_a_repack_sees_the_pods_that_come_later(read):
    cores = [3, 3, 3, 3, 7, 7, 7, 7]
    pods = [pod(f"p{n}", {"cpu": each}, nodeName=f"n{n}") for n, each in enumerate(cores)]
    found = audit(read([*(node(f"n{n}", SIZE) for n in range(8)), *in_order(pods)])).comparison
    assert (found.today.nodes_needed, found.repack.nodes_needed) == (8, 4)
    assert found.repack.nodes_needed <= min(needed(found).values())


def test_daemons_static_pods_and_those_that_could_not_return_stay(read):
    cluster = [
        *(node(name, SIZE) for name in "abc"),
        *filled("cordoned", 1, 1, unschedulable=True),
        *filled("tainted", 1, 1, taints=[{"key": "later", "effect": "NoSchedule"}]),
        pod("daemon", {"cpu": 6}, objects.owned_by("DaemonSet", "agent"), nodeName="a"),
        pod("static", {"cpu": 6}, STATIC, nodeName="b"),
        pod("unread-volume", {"cpu": 4}, nodeName="c", volumes=objects.mounts("missing")),
        pod("first", {"cpu": 4}, nodeName="a"),
        pod("second", {"cpu": 4}, nodeName="b"),
    ]
    found = audit(read(cluster)).comparison
    assert (found.pods, found.pods_kept_in_place) == (2, 5)
    assert needed(found) == for_all(4)


def test_a_pod_that_tolerates_everything_takes_no_extra_node(read):
    anywhere = {"tolerations": [{"operator": "Exists"}]}
    pods = [pod(f"p{n}", {"cpu": 2}, nodeName=f"n{n}", **anywhere) for n in range(10)]
    found = audit(read([*(node(f"n{n}", SIZE) for n in range(10)), *pods])).comparison
    assert needed(found) == for_all(2)


def test_a_running_pod_that_a_replay_shuts_out_stays_for_both(read):
    homes = [("a", 5), ("a", 5), ("b", 10)]
    pods = in_order([pod(f"p{n}", {"cpu": c}, nodeName=home) for n, (home, c) in enumerate(homes)])
    found = audit(read([node("a", SIZE), node("b", SIZE), *pods])).comparison
    assert [each.unplaced for each in found.profiles.values()] == [0, 0, 0]
    assert (found.pods_kept_in_place, found.helps) == (1, False)


def test_a_gang_keeps_its_hard_topology_and_waiting_pods_are_tried(read):
    nodes = [
        each
        for pair in zip(*(networks.leaf_nodes(leaf, 3) for leaf in "ab"), strict=True)
        for each in pair
    ]
    waiting = [*networks.gang("job", 3, "hard", 1), *networks.gang("half", 1, size=2)]
    found = audit(read([*nodes, *networks.one_spine("a", "b"), *waiting])).comparison
    assert needed(found) == for_all(3)
    assert (found.today.unplaced, found.profiles["default"].unplaced) == (4, 1)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("profile", ["default", "kube-default"])
def test_a_replay_breaks_no_rule(read, seed, profile):
    chance = random.Random(seed)
    nodes = [node(f"n{n}", SIZE, {objects.ZONE: f"z{n % 3}"}) for n in range(30)]
    pods = [pod(f"d{n}", {"cpu": 1}, STATIC, nodeName=f"n{n}") for n in range(30)]
    for number in range(60):
        labels = {"app": f"app{number % 7}"}
        rules = {
            "affinity": anti_affinity(labels),
            "topologySpreadConstraints": [objects.spread(labels)],
        }
        requests = {"cpu": chance.randint(1, 3), "memory": f"{chance.randint(1, 30)}Gi"}
        pods.append(pod(f"p{number}", requests, {"labels": labels}, **rules))
    snapshot, config = read(nodes + pods), Config(default_profile=profile)
    today = Today(snapshot, load(snapshot, config))
    plan = plan_replay(snapshot, today, movable(snapshot, today.scheduler))
    replay = Replay(plan, config, plan.first_nodes).run(plan.arrivals, 1, "", silent)
    cluster = replay.scheduler.cluster
    for each in pods:
        home = cluster.table.names[cluster.placements[f"default/{each['metadata']['name']}"].row]
        assert each["spec"].setdefault("nodeName", home) == home
    assert overcommitments(nodes, pods) + crowded_replicas(nodes, pods[30:], "app") == []
    assert len({each["spec"]["nodeName"] for each in pods[30:]}) < 22
