"""The audit's comparison: the cluster's own pods, placed anew under two profiles."""

import random
import re

import pytest

from lambdag.config.config import Config
from lambdag.inputs.progress import silent
from lambdag.offline.api_server.server import load
from lambdag.offline.audit.replay.conclusion import conclude
from lambdag.offline.audit.replay.plan import movable, plan_replay
from lambdag.offline.audit.replay.replay import Replay
from lambdag.offline.audit.report import NodeCost
from lambdag.offline.usage import measure
from lambdag.sandbox.manifests import node, pod
from tests import networks, objects
from tests.audit import crowded_replicas, overcommitments
from tests.audited import SIZE, as_json, audit, filled
from tests.helpers import GPU, anti_affinity, error_line, lambdag

STATIC = {"annotations": {"kubernetes.io/config.mirror": "hash"}}


def in_order(pods):
    for second, each in enumerate(pods):
        each["metadata"]["creationTimestamp"] = f"2026-01-01T00:{second // 60:02}:{second % 60:02}Z"
    return pods


def needed(comparison):
    return {name: each.nodes_needed for name, each in comparison.profiles.items()}


def spread_gpu_pods():
    nodes = [node(name, {"cpu": 8, GPU: 4}) for name in "abc"]
    homes = [("a", 2), ("b", 2), ("c", 4)]
    pods = in_order([pod(n, {"cpu": count, GPU: count}, nodeName=n) for n, count in homes])
    return [*nodes, *reversed(pods)]


def test_spreading_small_gpu_pods_costs_a_node(read):
    found = audit(read(spread_gpu_pods())).comparison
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


@pytest.mark.parametrize(("name", "words"), [("best", "unknown profile"), ("default", "another")])
def test_a_baseline_must_be_another_profile(write, name, words):
    assert words in error_line(lambdag("audit", write(spread_gpu_pods()), "--baseline", name), 2)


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
    costs = NodeCost(*ours, {"cpu": 13}), NodeCost(*theirs, {"cpu": 10})
    found = conclude(*costs, {"cpu": 100}, "", is_same_work=True, baseline="kube-default")
    assert (found.helps, found.monthly_saving) == (helps, saving)
    assert re.search(words, found.headline)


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
    assert needed(found) == {"default": 4, "kube-default": 4}


def test_a_pod_that_tolerates_everything_takes_no_extra_node(read):
    anywhere = {"tolerations": [{"operator": "Exists"}]}
    pods = [pod(f"p{n}", {"cpu": 2}, nodeName=f"n{n}", **anywhere) for n in range(10)]
    found = audit(read([*(node(f"n{n}", SIZE) for n in range(10)), *pods])).comparison
    assert needed(found) == {"default": 2, "kube-default": 2}


def test_a_running_pod_that_a_replay_shuts_out_stays_for_both(read):
    homes = [("a", 5), ("a", 5), ("b", 10)]
    pods = in_order([pod(f"p{n}", {"cpu": c}, nodeName=home) for n, (home, c) in enumerate(homes)])
    found = audit(read([node("a", SIZE), node("b", SIZE), *pods])).comparison
    assert [each.unplaced for each in found.profiles.values()] == [0, 0]
    assert (found.pods_kept_in_place, found.helps) == (1, False)


def test_a_gang_keeps_its_hard_topology_and_waiting_pods_are_tried(read):
    nodes = [
        each
        for pair in zip(*(networks.leaf_nodes(leaf, 3) for leaf in "ab"), strict=True)
        for each in pair
    ]
    waiting = [*networks.gang("job", 3, "hard", 1), *networks.gang("half", 1, size=2)]
    found = audit(read([*nodes, *networks.one_spine("a", "b"), *waiting])).comparison
    assert needed(found) == {"default": 3, "kube-default": 3}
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
    plan = plan_replay(
        snapshot,
        today := load(snapshot, config),
        movable(snapshot, today),
        measure(snapshot, config, {}),
        set(),
    )
    replay = Replay(plan, config, plan.first_nodes).run(plan.arrivals, 1, "", silent)
    cluster = replay.scheduler.cluster
    for each in pods:
        home = cluster.table.names[cluster.placements[f"default/{each['metadata']['name']}"].row]
        assert each["spec"].setdefault("nodeName", home) == home
    assert overcommitments(nodes, pods) + crowded_replicas(nodes, pods[30:], "app") == []
    assert len({each["spec"]["nodeName"] for each in pods[30:]}) < 22
