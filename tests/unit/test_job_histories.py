"""Seeded mixes of jobs, played to their end: no gang, inferred or declared, causes a deadlock."""

import random

import pytest

from lambdag.config.network_settings import GangSettings
from tests.networks import leaf_nodes
from tests.unit import job_mixes
from tests.unit.job_harness import PlayedCluster


def completes(mix, nodes, seed, **settings):
    played = PlayedCluster(
        mix, in_cloud(nodes, seed), random.Random(seed), gangs=GangSettings(**settings)
    )
    return len(played.run()) == len(mix), played


def in_cloud(nodes, seed):
    """Every other cluster could grow, and never does."""
    return [node | {"spec": {"providerID": "aws:///i-0"}} for node in nodes] if seed % 2 else nodes


def assert_nothing_is_left(played):
    scheduler = played.planner.scheduler
    played.planner.plan(after=1)
    assert not scheduler.cluster.owners._jobs
    assert not scheduler.cluster.reservations.by_uid
    assert not scheduler.inferred_gangs._waits
    assert not scheduler.inferred_gangs.timers._due_at


@pytest.mark.parametrize("seed", range(60))
def test_what_completes_pod_by_pod_completes_with_inference(seed):
    rng = random.Random(seed)
    while True:
        nodes = leaf_nodes("a", rng.randint(2, 4)) + leaf_nodes("b", rng.randint(0, 2))
        if completes(mix := job_mixes.undeclared(rng), nodes, seed, infer=False)[0]:
            break
    is_complete, played = completes(mix, nodes, seed)
    assert is_complete, "\n".join(played.log)
    assert_nothing_is_left(played)


@pytest.mark.parametrize("seed", range(40))
def test_declared_gangs_that_fit_complete(seed):
    rng = random.Random(seed)
    nodes = leaf_nodes("a", rng.randint(3, 5))
    is_complete, played = completes(job_mixes.declared(rng, len(nodes)), nodes, seed)
    assert is_complete, "\n".join(played.log)
    assert_nothing_is_left(played)
