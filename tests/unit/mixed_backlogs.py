"""Seeded clusters whose backlogs have runs of like pods, with all that scoring reads among them."""

import itertools
import random

from lambdag.config.config import NodeSelector
from lambdag.config.dimensions import Dimension
from lambdag.config.network_settings import TopologySettings
from lambdag.config.profiles import BUILT_IN, PROFILE_KEY
from lambdag.kube.watch.kinds import read_node
from lambdag.model.gangs.spec import GANG_KEY, SIZE_KEY
from lambdag.planner import actions, events
from lambdag.sandbox import manifests
from tests import objects
from tests.device_manifests import claim, claiming, want
from tests.gpus import at_least, gpus
from tests.helpers import GPU, anti_affinity, term
from tests.objects import HOSTNAME, ZONE
from tests.unit.device_harness import Devices
from tests.unit.harness import pod

RACK, KEY = "rack", "example.com/key"
CONFIGS = [
    {},
    {"topology": TopologySettings(labels=(RACK, ZONE))},
    {"topology": TopologySettings(labels=(RACK,))},
    {"dimensions": (Dimension("iops", pod_annotation="iops", node_label="iops"),)},
    {"prefer": (NodeSelector({ZONE: "x"}),)},
]


def random_nodes(chance):
    extras = chance.choice([[{}], [{}, {GPU: 4}], [{}, {GPU: 8}, {GPU: 2}], [{}, {KEY: 2}]])
    effect = chance.choice(["NoSchedule", "NoSchedule", "PreferNoSchedule"])
    taints = [[], [], [], [{"key": "reserved", "effect": effect}]]
    images, unlabelled = chance.choice([0, 0.3]), chance.choice([0, 0, 0.1])
    shapes = [
        {"cpu": chance.choice([8, 16]), "memory": chance.choice([16, 64])}
        | {"pods": chance.choice([3, 110, 110])}
        for _ in range(3)
    ]
    for index in range(chance.choice([5, 12, 30, 70])):
        labels = {ZONE: "xyz"[index // 4 % 3], RACK: f"r{index // 4}", "iops": "9"}
        labels = {} if chance.random() < unlabelled else labels
        size = chance.choice(shapes) | chance.choice(extras)
        made = manifests.node(f"n{index}", size, labels, taints=chance.choice(taints))
        if chance.random() < images:
            made["status"]["images"] = [{"names": ["pause:latest"], "sizeBytes": 2**29}]
        yield read_node(made)


def random_spec(chance, own):
    other, key = {"app": f"a{chance.randrange(6)}"}, chance.choice([HOSTNAME, ZONE, RACK])
    either = objects.pod_term(chance.choice([own, other]), key)
    soft = [
        objects.spread(own, each, chance.randint(1, 3), "ScheduleAnyway")
        for each in {key: 0, ZONE: 0}
    ]
    return chance.choice(
        [{}] * 5
        + [
            {"affinity": anti_affinity(chance.choice([own, other]))},
            {"affinity": objects.required("podAffinity", objects.pod_term(own, ZONE))},
            {"affinity": objects.preferred("podAffinity", (5, either))},
            {"affinity": objects.preferred("podAntiAffinity", (50, either))},
            {"affinity": objects.preferred("nodeAffinity", (3, term(RACK, "In", "r0")))},
            {"topologySpreadConstraints": [objects.spread(own, key)]},
            {"topologySpreadConstraints": soft},
            {"nodeSelector": {ZONE: "x"}},
            {"priority": 5, "preemptionPolicy": "Never"},
        ]
    )


def random_requests(chance):
    return {"cpu": chance.choice([1, 1, 2, 3, 7]), "memory": chance.randint(1, 12)}


def random_set(chance, harness, name, with_claims):
    """Pods with one signature. Their amounts are equal, or else each its own."""
    labels, count = {"app": f"a{chance.randrange(6)}"}, chance.choice([1, 2, 3, 6, 14])
    spec, requests = random_spec(chance, labels), random_requests(chance)
    annotations = chance.choice([{}] * 6 + [{PROFILE_KEY: "pack"}, {"iops": "2"}])
    metadata = {"labels": labels, "annotations": annotations}
    kind = chance.choice(["replicas"] * 4 + ["varied"] * 3 + ["bare"] * 2 + ["gang"])
    if kind == "replicas":
        metadata |= objects.owned_by("ReplicaSet", name)
        harness.having(objects.workload("ReplicaSet", name, manifests.pod(name, {}, metadata)))
    elif kind == "gang":
        metadata = {"labels": labels | {GANG_KEY: name}, "annotations": {SIZE_KEY: str(count)}}
    extra = chance.choice([{}] * 5 + [{GPU: 1}, {GPU: 2}, {KEY: 1}])
    unstated = chance.choice([()] * 8 + [("memory",), ("cpu", "memory")])
    wanted = with_claims and chance.choice(
        [None, want(), want(count=2), [want(at_least(40)), want()]]
    )
    for own in (f"{name}-{number}" for number in range(count)):
        requests = random_requests(chance) if kind == "varied" else requests
        if wanted:
            harness.having(claim(own, wanted))
            spec = spec | {"resourceClaims": claiming(own)}
        yield pod(
            own, {k: v for k, v in requests.items() if k not in unstated} | extra, metadata, **spec
        )


def decisions(seed):
    """What the planner does with two backlogs: each pod's node and reason, or its failure."""
    chance = random.Random(seed)
    nodes, with_claims = list(random_nodes(chance)), seed % 5 == 0
    cards = [gpus(e.name, 4, gibibytes=chance.choice([16, 80])) for e in nodes[::2] if with_claims]
    profile = chance.choice(["default"] * 12 + ["pack"] * 3 + list(BUILT_IN))
    harness, made = Devices(*cards, nodes=nodes, profile=profile, **chance.choice(CONFIGS)), []
    for number in range(seed % 3 * 2):  # Equal usage, of which only some is a daemon's.
        metadata = objects.owned_by("DaemonSet", "agent") if number % 2 else {}
        harness.running(
            pod(f"agent{number}", {"cpu": 2, "memory": 1}, metadata, nodeName=f"n{number}")
        )
    for number in range(seed % 4 == 0 and 3):  # Another scheduler's nominees hold room.
        status, fields = (
            {"nominatedNodeName": f"n{number}"},
            {"schedulerName": "other", "priority": 9},
        )
        harness.send(
            events.UnboundPodSeen(pod(f"held{number}", {"cpu": 5}, status=status, **fields))
        )
    for prefix in "pq":
        sets = [list(random_set(chance, harness, f"{prefix}{n}", with_claims)) for n in range(8)]
        in_order = itertools.zip_longest(*sets) if chance.random() < 0.3 else sets
        made.append(harness.plan(*filter(None, itertools.chain(*in_order))))
        placed = [each for each in harness.actions if isinstance(each, actions.Bind)]
        made += [each.reason for each in placed]
        made += [
            (
                result.pool.name,
                result.device,
                harness.scheduler.cache.assumed[e.pod.uid].queued.reason,
            )
            for e in harness.actions
            if isinstance(e, actions.ClaimDevices)
            for result in e.choices[0].allocation.results
        ]
        for each in chance.sample(placed, len(placed) // 3):
            harness.send(events.BoundPodGone(each.pod.uid))
    return made
