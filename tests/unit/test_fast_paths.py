"""What makes scoring and decoding fast changes no bit, node or reason."""

import json
import random
from collections import Counter

import numpy as np
import pytest

from benchmarks.speed.kernel_cases import Cases
from lambdag.claims.dra.known_outcomes import KnownOutcomes
from lambdag.kernels.scores import dense, equal_nodes, formulas, objective, room
from lambdag.model.api import fields, schema
from lambdag.planner import events
from lambdag.scoring.prepared import PreparedScorers
from tests import objects
from tests.device_manifests import claim
from tests.gpus import gpus
from tests.helpers import anti_affinity
from tests.objects import HOSTNAME
from tests.unit import slow_scoring
from tests.unit.device_harness import Devices, claimant
from tests.unit.harness import Harness, node, pod
from tests.unit.mixed_backlogs import decisions
from tests.unit.tensors import NODES, random_case
from tests.unit.test_batches import random_backlog

TERMS = [
    (formulas.BALANCE, 1, 0),
    (formulas.STRANDING, 0.7, 0.3),
    (formulas.BALANCE, 0, 0),
    (formulas.MOST_ALLOCATED, 0, 0),
    (formulas.ALIGNMENT, 0, 0),
    (formulas.DOMINANT_SHARE, 0, 0),
    (room.USABLE_ROOM, 0.2, 0.1),
]


@pytest.mark.parametrize("seed", range(28))
def test_dense_scoring_gives_the_same_bits_as_the_kernels_that_take_rows(seed):
    allocatable, used, *request = random_case(seed)
    state, size = (np.tile(allocatable, 10), np.tile(used, 10), *request), 10 * NODES
    scales = 1 / max(len(request[0]), 1) / allocatable[request[0]].max(axis=1, initial=1)
    daemons = state[1] // np.random.default_rng(seed).choice([1, 3, 2**62], state[1].shape)
    shapes = Harness().scheduler.profiles.packing()._shapes
    for kind, *first in TERMS:
        given, (by_rows, at_once) = np.array([*first, False, *scales], float), np.zeros((2, size))
        objective.add_term(kind, state, given, shapes, daemons, np.arange(size), 1.0, by_rows)
        dense.put_term(kind, state, given, daemons, at_once)
        assert at_once.tolist() == by_rows.tolist()


def test_the_kernels_agree_with_numpy():
    assert not [c.title for c in Cases(300) if not np.allclose(c.kernel(), c.in_numpy())]


@pytest.fixture
def calls(monkeypatch):
    """Counts how often scorers are prepared, turn to a pod, and follow groups of equal nodes."""
    counts = Counter()

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: counts.update([name]) or original(*a))

    count(PreparedScorers, "__init__")
    count(PreparedScorers, "begin")
    count(equal_nodes, "set_apart")
    return counts


@pytest.mark.parametrize("first_seed", range(0, 120, 20))
def test_the_slow_twin_chooses_the_same_nodes_for_the_same_reasons(first_seed, monkeypatch, calls):
    seeds = range(first_seed, first_seed + 20)
    fast = list(map(decisions, seeds))
    assert calls["begin"] - calls["__init__"] > 300 and calls["set_apart"]
    slow_scoring.install(monkeypatch)
    for seed, made in zip(seeds, fast, strict=True):
        assert decisions(seed) == made, seed


@pytest.mark.parametrize("seed", range(6))
def test_scores_are_shared_beside_reservations(seed, monkeypatch, calls):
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
    assert calls["__init__"] < 10 < 100 < calls["begin"]
    assert {"n0", "n1", "n2"} & set(fast[0].values())
    slow_scoring.install(monkeypatch)
    assert made() == fast


def test_a_term_that_joins_the_batch_draws_the_later_pods_of_a_signature():
    harness = Harness(node("a", {"cpu": 20}), node("b", {"cpu": 20}))
    pods = [pod(f"p{n}", metadata={"labels": {"app": "x"}}) for n in range(8)]
    wish = objects.preferred("podAffinity", (5, objects.pod_term({"app": "x"})))
    friend = pod("friend", affinity=wish, nodeSelector={HOSTNAME: "b"})
    placed = harness.plan(*pods[:4], friend, *pods[4:])
    assert [placed[each.name] for each in pods[4:]] == ["b"] * 4


def test_replicas_with_claims_of_their_own_share_their_scorers(calls):
    harness = Devices(gpus("a", 4), gpus("b", 4), *(claim(f"p{n}") for n in range(6)))
    assert set(harness.settle(*(claimant(f"p{n}") for n in range(6))).values()) == {"a", "b"}
    assert (calls["__init__"], calls["begin"]) == (1, 6)


def test_equal_claims_search_again_only_where_devices_have_changed(monkeypatch):
    harness, searched, known_on = Devices(*(gpus(name, 1) for name in "abc")), [], KnownOutcomes.on

    def on(known, rows, search):
        return known_on(known, rows, lambda rows: searched.append(len(rows)) or search(rows))

    monkeypatch.setattr(KnownOutcomes, "on", on)
    taken = [harness.ask(name) for name in "pqr"]
    harness.leave("q")
    assert harness.ask("s") == taken[1]
    assert searched == [3, 1, 1, 2]


def test_a_device_that_all_nodes_reach_is_gone_from_all_once_it_is_taken():
    shared = gpus("a", 1)
    del shared["spec"]["nodeName"]
    shared["spec"]["allNodes"] = True
    harness = Devices(shared, nodes=[node("a"), node("b")])
    (device,) = harness.ask("p", requests={})
    assert "2 cannot allocate all claims" in harness.ask("q", requests={})
    harness.leave("p")
    harness.settle(after=20)
    assert harness.devices("q") == [device]


def test_a_pod_that_is_watched_gets_every_score():
    harness = Harness(node("a", {"cpu": 20, "memory": 9}), node("b", {"cpu": 30, "memory": 9}))
    results = harness.scheduler.profiles.watch("p3")
    harness.plan(*(pod(f"p{n}", {"cpu": 1, "memory": 1}) for n in range(5)))
    (tier, *_) = results[0].tiers
    assert set(tier.by_scorer) == {"usable-room", "stranding"} and len(tier.scores) == 2


def test_a_claim_among_pods_of_one_signature_changes_their_scores_as_on_the_plain_path(monkeypatch):
    def placements():
        harness = Devices(gpus("a", 2), gpus("b", 2), claim("c"), profile="most-allocated")
        first, last = ([pod(f"{prefix}{n}") for n in range(4)] for prefix in "pq")
        claiming = claimant("c", nodeSelector={HOSTNAME: "b"})
        return harness.settle(*first, claiming, *last)

    fast = placements()
    slow_scoring.install(monkeypatch)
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
