"""Every fast path gives what the plain path gives: the same bits, nodes and reasons."""

import json
import math
import random

import numpy as np
import pytest

from benchmarks.speed.kernel_cases import Cases
from lambdag.config import scorers
from lambdag.config.config import NodeSelector
from lambdag.config.dimensions import Dimension
from lambdag.config.profiles import BUILT_IN, PROFILE_KEY, Profile, tier
from lambdag.kernels.scores import dense, formulas, objective, room
from lambdag.kube.watch.kinds import read_node
from lambdag.model.api import fields, schema
from lambdag.planner import actions, events
from lambdag.planner.placement import signature_cache
from lambdag.sandbox import manifests
from lambdag.scoring import cached, packing
from tests import objects
from tests.device_manifests import claim
from tests.gpus import gpus
from tests.helpers import GPU, anti_affinity
from tests.objects import HOSTNAME, ZONE
from tests.unit.device_harness import Devices, claimant
from tests.unit.harness import Harness, node, pod
from tests.unit.tensors import NODES, random_case
from tests.unit.test_batches import random_backlog

TERMS = [
    (formulas.BALANCE, 0.3, 1, 0),
    (formulas.STRANDING, 0.2, 0.7, 0.3),
    (formulas.BALANCE, 0.1, 0, 0),
    (formulas.MOST_ALLOCATED, 0.15, 0, 0),
    (formulas.ALIGNMENT, 0.25, 0, 0),
    (formulas.DOMINANT_SHARE, 0.4, 0, 0),
    (room.USABLE_ROOM, 0.5, 0.2, 0.1),
    (room.BOTTLENECKS, 0.35, 0.7, 0.3),
]
IOPS = Dimension("iops", pod_annotation="iops", node_label="iops")


@pytest.mark.parametrize("seed", range(28))
def test_dense_scoring_gives_the_same_bits_as_the_kernels_that_take_rows(seed):
    allocatable, used, *request = random_case(seed)
    state, size = (np.tile(allocatable, 10), np.tile(used, 10), *request), 10 * NODES
    scales = 1 / max(len(request[0]), 1) / allocatable[request[0]].max(axis=1, initial=1)
    daemons = state[1] // np.random.default_rng(seed).choice([1, 3, 2**62], state[1].shape)
    terms = random.Random(seed).sample(TERMS, 1 + seed % len(TERMS))
    terms = [(*each, False, *scales) for each in terms]
    shapes, rows, plain = (
        Harness().scheduler.profiles.packing()._shapes,
        np.arange(size),
        np.zeros(size),
    )
    for kind, weight, *given in terms:
        objective.add_term(
            kind, state, np.array(given, float), shapes, daemons, rows, weight, plain
        )
    wanted, at_once = rows >= 20 * seed, np.zeros(size)
    dense.add_terms(state, daemons, np.array(terms, float), wanted, at_once)
    assert at_once[wanted].tolist() == plain[wanted].tolist()


def test_the_kernels_agree_with_numpy():
    assert not [c.title for c in Cases(300) if not np.allclose(c.kernel(), c.in_numpy())]


def random_nodes(chance):
    def one(index):
        size = {"cpu": chance.choice([8, 16]), "memory": chance.choice([16, 64])}
        size |= {"pods": chance.choice([3, 110, 110])} | chance.choice(extras)
        labels = {ZONE: chance.choice("xy"), "iops": "9"}
        made = manifests.node(f"n{index}", size, labels, taints=chance.choice(taints))
        if chance.random() < 0.3:
            made["status"]["images"] = [{"names": ["pause:latest"], "sizeBytes": 2**29}]
        return read_node(made)

    extras = chance.choice([[{}], [{}], [{}, {GPU: 2}], [{}, {"example.com/key": 2}]])
    effect = chance.choice(["NoSchedule", "NoSchedule", "PreferNoSchedule"])
    taints = [[], [], [], [{"key": "reserved", "effect": effect}]]
    return [one(index) for index in range(chance.choice([5, 20, 40, 300]))]


def random_pods(chance, prefix):
    """Runs of pods that differ only in size, among a few that have a say about them."""
    oddities = [
        {"affinity": anti_affinity({"app": "a"})},
        {"affinity": objects.preferred("podAffinity", (5, objects.pod_term({"app": "b"})))},
        {"topologySpreadConstraints": [objects.spread({"app": "a"})]},
        {"nodeSelector": {ZONE: "x"}},
        {"containers": [manifests.container({GPU: 1})]},
        {"containers": [manifests.container({"example.com/key": 1})]},
        {"containers": [manifests.container({}, ports=[{"containerPort": 1, "hostPort": 1}])]},
        {"priority": 5},
    ]
    in_use = chance.sample(oddities, 2)
    annotations = [{}, {}, {}, chance.choice([{PROFILE_KEY: "pack"}, {"iops": "2"}])]
    for index in range(chance.choice([40, 150])):
        requests = {"cpu": chance.choice([1, 1, 2, 3, 9]), "memory": chance.randint(1, 20)}
        metadata = {
            "labels": {"app": chance.choice("aab")},
            "annotations": chance.choice(annotations),
        }
        spec = chance.choice(in_use) if chance.random() < 0.05 else {}
        yield pod(f"{prefix}{index}", requests, metadata, **spec)


def decisions(seed):
    chance = random.Random(seed)
    config = chance.choice(
        [{}] * 4 + [{"dimensions": (IOPS,)}, {"prefer": (NodeSelector({ZONE: "x"}),)}]
    )
    profile = chance.choice(["default"] * 8 + list(BUILT_IN))
    harness, made = Harness(*random_nodes(chance), profile=profile, **config), []
    if chance.random() < 0.2:
        harness.having(objects.service("b", {"app": "b"}))
    owner = objects.owned_by("DaemonSet", "agent")
    for number in range(seed % 3 * 2):  # Equal usage, of which only some is a daemon's.
        metadata, requests = owner if number % 2 else {}, {"cpu": 2, "memory": 1}
        harness.running(pod(f"agent{number}", requests, metadata, nodeName=f"n{number}"))
    for prefix in "pq":
        placed = harness.plan(*random_pods(chance, prefix))
        made += [
            (each.pod.name, each.node_name, each.reason)
            if isinstance(each, actions.Bind)
            else (each.pod.name, each.failure)
            for each in harness.actions
            if isinstance(each, actions.Bind | actions.MarkUnschedulable)
        ]
        for name in chance.sample(sorted(placed), len(placed) // 3):
            harness.send(events.BoundPodGone(name))
    return made


@pytest.fixture
def cached_choices(monkeypatch):
    taken, best = [], cached.CachedScorer.best
    monkeypatch.setattr(cached.CachedScorer, "best", lambda *a: taken.append(a[1]) or best(*a))
    return taken


@pytest.mark.parametrize("first_seed", range(0, 120, 20))
def test_the_fast_path_changes_no_node_and_no_reason(first_seed, monkeypatch, cached_choices):
    seeds = range(first_seed, first_seed + 20)
    fast = list(map(decisions, seeds))
    assert len(cached_choices) > 100
    cached_choices.clear()
    monkeypatch.setattr(signature_cache.SignatureCache, "best", lambda *_: None)
    monkeypatch.setattr(packing, "_DENSE_FROM", math.inf)
    for seed, made in zip(seeds, fast, strict=True):
        assert decisions(seed) == made, seed
    assert not cached_choices


@pytest.mark.parametrize("seed", range(6))
def test_the_fast_path_goes_on_beside_reservations(seed, monkeypatch, cached_choices):
    def made():
        chance = random.Random(seed)
        size = {"cpu": 16, "memory": 64}
        harness = Harness(*(node(f"n{n}", size) for n in range(30)), profile="most-allocated")
        jobs = (pod(f"j{n}", {"cpu": 1, "memory": 30}, nodeName=f"n{n}") for n in range(30))
        harness.send(events.BoundPodsListed(list(jobs), harness.now))
        apart = anti_affinity({"app": "other"})
        wanted = ({"cpu": chance.randint(4, 12), "memory": 40} for _ in range(3))
        harness.plan(*(pod(f"large{n}", each, affinity=apart) for n, each in enumerate(wanted)))
        harness.plan(after=7200)
        harness.plan()
        assert len(harness.scheduler.cluster.reservations.by_row) == 3
        small = (pod(f"p{n}", {"cpu": chance.choice([1, 2, 5])}) for n in range(150))
        return harness.plan(*small), [getattr(each, "reason", "") for each in harness.actions]

    fast = made()
    assert len(cached_choices) > 100
    assert {"n0", "n1", "n2"} & set(fast[0].values())
    monkeypatch.setattr(signature_cache.SignatureCache, "best", lambda *_: None)
    assert made() == fast


def test_a_pod_that_joins_the_batch_can_keep_its_followers_off_a_node(cached_choices):
    harness = Harness(node("a", {"cpu": 20}), node("b", {"cpu": 20}), profile="most-allocated")
    pods = [pod(f"p{n}", metadata={"labels": {"app": "x"}}) for n in range(8)]
    loner = pod("loner", {"cpu": 10}, affinity=anti_affinity({"app": "x"}))
    placed = harness.plan(*pods[:4], loner, *pods[4:])
    assert cached_choices == pods[2:4]
    assert {placed[each.name] for each in pods} == {"a"} and placed["loner"] == "b"


@pytest.mark.parametrize(
    ("static", "cached_count"), [(scorers.Prefer(), 4), (scorers.ScarceResources(), 0)]
)
def test_a_static_score_is_kept_unless_it_reads_the_requests(static, cached_count, cached_choices):
    nodes = node("a", {"cpu": 20, GPU: 1}), node("b", {"cpu": 5}, {ZONE: "x"})
    profile = Profile((tier(static), tier(scorers.MostAllocated())))
    harness = Harness(*nodes, profile=profile, prefer=(NodeSelector({ZONE: "x"}),))
    assert "".join(harness.plan(*(pod(f"p{n}") for n in range(6))).values()) == "bbbbba"
    assert len(cached_choices) == cached_count


def test_a_pod_that_is_watched_gets_every_score(cached_choices):
    harness = Harness(node("a", {"cpu": 20, "memory": 9}), node("b", {"cpu": 30, "memory": 9}))
    results = harness.scheduler.profiles.watch("p3")
    harness.plan(*(pod(f"p{n}", {"cpu": 1, "memory": 1}) for n in range(5)))
    assert [each.name for each in cached_choices] == ["p2", "p4"]
    assert results[0].tiers


def test_a_claim_among_pods_of_one_signature_changes_their_scores_as_on_the_plain_path(monkeypatch):
    def placements():
        harness = Devices(gpus("a", 2), gpus("b", 2), claim("c"), profile="most-allocated")
        first, last = ([pod(f"{prefix}{n}") for n in range(4)] for prefix in "pq")
        claiming = claimant("c", nodeSelector={HOSTNAME: "b"})
        return harness.settle(*first, claiming, *last)

    fast = placements()
    monkeypatch.setattr(signature_cache.SignatureCache, "best", lambda *_: None)
    assert fast == placements()
    assert (fast["p3"], fast["q0"]) == ("a", "b")


@pytest.mark.parametrize("seed", range(40))
def test_the_strict_decoder_finds_the_unknown_fields_that_a_walk_finds(seed):
    chance, manifest = random.Random(seed), random_backlog(seed)[1][0]
    place = manifest["spec"]
    while inner := [v for v in place.values() if v and isinstance(v, dict | list)]:
        if chance.random() < 0.3:
            break
        place = found[0] if isinstance(found := chance.choice(inner), list) else found
    place["newer"] = chance.choice([1, {}, None])
    walked = list(schema.walk(manifest, fields._POD, ()))
    for source in (manifest, json.dumps(manifest).encode()):
        assert list(schema.unknown_paths("Pod", fields._POD, source)) == walked
