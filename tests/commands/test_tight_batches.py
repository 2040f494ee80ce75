"""The search for a way to fit all of a small batch."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest

from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.kernels.batch.fitting import Puzzle, fit_all
from lambdag.offline.simulate import simulate
from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.audit import crowded_replicas, overcommitments
from tests.helpers import anti_affinity


def is_valid(puzzle, nodes):
    used = np.zeros_like(puzzle.free)
    np.add.at(used, nodes, puzzle.needs)
    is_allowed = puzzle.allowed[np.arange(len(nodes)), nodes].all()
    clash = (puzzle.conflicts & np.equal.outer(nodes, nodes)).any()
    return is_allowed and not clash and (used <= puzzle.free).all()


def test_the_kernel_finds_a_way_exactly_if_there_is_one():
    outcomes = Counter()
    for seed in range(60):
        chance = np.random.default_rng(seed)
        kinds = np.sort(chance.integers(0, 4, 6))
        repels = np.diag(chance.random(4) < 0.3)
        puzzle = Puzzle(
            chance.integers(0, 6, (4, 2))[kinds],
            (chance.random((4, 3)) < 0.9)[kinds],
            repels[np.ix_(kinds, kinds)] & ~np.eye(6, dtype=np.bool_),
            np.diff(kinds, prepend=-1) == 0,
            chance.integers(4, 11, (3, 2)),
        )
        ways = (np.array(each) for each in itertools.product(range(3), repeat=6))
        exists = any(is_valid(puzzle, each) for each in ways)
        found = fit_all(puzzle._replace(free=puzzle.free.copy()), 10_000)
        assert bool(len(found)) == exists, seed
        assert not exists or is_valid(puzzle, found), seed
        outcomes[exists] += 1
    assert min(outcomes[True], outcomes[False]) > 10


@pytest.mark.parametrize("seed", range(12))
def test_a_batch_that_fills_its_nodes_exactly_is_placed_within_every_rule(read, seed):
    chance, nodes, pods = random.Random(seed), [], []
    for at in range(4):
        shapes = [(chance.randint(1, 8), chance.randint(1, 16)) for _ in range(3)]
        cores, gibibytes = map(sum, zip(*shapes, strict=True))
        size = {"cpu": cores, "memory": f"{gibibytes}Gi"}
        nodes.append(node(f"n{at}", size, {objects.ZONE: "z"}))
        for index, (cores, gibibytes) in enumerate(shapes):
            labels = {} if index else {"app": "apart"}
            rules = {} if index else {"affinity": anti_affinity(labels)}
            requests = {"cpu": cores, "memory": f"{gibibytes}Gi"}
            pods.append(pod(f"p{at}-{index}", requests, {"labels": labels}, **rules))
    chance.shuffle(pods)
    found = simulate(read(nodes + pods), Config(), DEFAULT_BATCH)
    assert found.unschedulable == {}
    for each in pods:
        each["spec"]["nodeName"] = found.placements[f"default/{each['metadata']['name']}"]
    assert overcommitments(nodes, pods) + crowded_replicas(nodes, pods, "app") == []
