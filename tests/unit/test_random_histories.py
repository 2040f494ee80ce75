"""Seeded histories of a changing cluster, judged by a plain reading of the rules."""

import random

import pytest

from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.planner import events
from lambdag.sandbox import manifests
from tests.audit import overcommitments
from tests.helpers import GPU, POOL
from tests.unit.harness import Harness

TAINT = {"key": "k", "value": "v", "effect": "NoSchedule"}


def random_node(chance, name):
    labels = {"zone": chance.choice("ab"), "serial": str(chance.random())}
    labels |= chance.choice([{}, {}, {POOL: "lambda-g"}, {POOL: "other"}])
    size = {"cpu": 8, "memory": "16Gi", "pods": 5, GPU: int(name[1:]) % 3}
    taints = [TAINT] * (chance.random() < 0.3)
    return manifests.node(name, size, labels, taints=taints, unschedulable=chance.random() < 0.1)


def random_pod(chance, name):
    requests = {"cpu": chance.randint(0, 5), "memory": f"{chance.randint(0, 9)}Gi"}
    return manifests.pod(
        name,
        requests | {GPU: chance.choice([0, 0, 1])},
        {"uid": name},
        nodeSelector=chance.choice([{}, {"zone": "a"}]),
        tolerations=[TAINT] * chance.randint(0, 1),
        priority=chance.randint(0, 2),
        preemptionPolicy="Never",
    )


def on_node(pod, name):
    return pod | {"spec": pod["spec"] | {"nodeName": name}}


def may_go(pod, node, placed):
    name, labels = node["metadata"]["name"], node["metadata"]["labels"]
    neighbours = [other for other in placed.values() if other["spec"]["nodeName"] == name]
    return (
        labels.get(POOL, "lambda-g") == "lambda-g"
        and not node["spec"]["unschedulable"]
        and all(taint in pod["spec"]["tolerations"] for taint in node["spec"]["taints"])
        and pod["spec"]["nodeSelector"].items() <= labels.items()
        and not overcommitments([node], [*neighbours, on_node(pod, name)])
    )


@pytest.mark.parametrize("seed", range(12))
def test_no_rule_is_broken_and_no_pod_that_fits_is_left_waiting(seed):
    chance, harness = random.Random(seed), Harness()
    nodes, waiting, placed, total_placed = {}, {}, {}, 0
    for step in range(250):
        roll, name = chance.random(), f"n{chance.randrange(8) + step // 40}"
        if roll < 0.2:
            nodes[name] = random_node(chance, name)
            harness.send(events.NodeSeen(read_node(nodes[name])))
        elif roll < 0.3:
            nodes.pop(name, None)
            harness.send(events.NodeGone(name))
        elif roll < 0.55 and placed:
            del placed[uid := chance.choice(list(placed))]
            assumed = harness.scheduler.is_assumed(uid)
            harness.send(events.AssumedPodGone(uid) if assumed else events.BoundPodGone(uid))
        elif len(waiting) < 10:
            waiting[f"p{step}"] = random_pod(chance, f"p{step}")
            harness.send(events.PendingPodSeen(read_pod(waiting[f"p{step}"])))

        # Too soon for any periodic retry to hide a missed wake-up, but past the longest backoff.
        for uid, outcome in harness.plan(after=10).items():
            if outcome in nodes:
                assert may_go(waiting[uid], nodes[outcome], placed)
                placed[uid] = on_node(waiting.pop(uid), outcome)
                total_placed += 1
                if chance.random() < 0.5:
                    harness.running(read_pod(placed[uid]))
        assert not any(may_go(p, n, placed) for p in waiting.values() for n in nodes.values())

    assert total_placed > 10
    for uid in placed:
        harness.send(events.BoundPodGone(uid))
    cluster = harness.scheduler.cluster
    assert not cluster.tensors.used.any()
    assert set(cluster.table.rows) == set(nodes)
