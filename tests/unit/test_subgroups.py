"""Subgroups within subgroups, members that stay out of a domain, and what a gang can spare."""

import copy

import pytest

from lambdag.model.gangs.spec import TIER_KEY
from lambdag.sandbox import manifests
from tests import jobs
from tests.jobs import LWS, SMALL, template
from tests.networks import LEAF, SPINE, WHOLE, filling, leaf_nodes
from tests.unit.gang_harness import Gangs, placed

CPU_POOL = manifests.node("cpu-0", {"cpu": 8}, {"pool": "cpu"})
ON_CPU_POOL = template(SMALL, nodeSelector={"pool": "cpu"})


def leaf(node_name):
    return node_name.rpartition("-")[0]


def running(pods, nodes):
    pods = copy.deepcopy(pods)
    for pod, node in zip(pods, nodes, strict=True):
        pod["spec"]["nodeName"] = node["metadata"]["name"]
    return pods


def urgent(node_name):
    """A pod that needs all of one node."""
    selector = {"kubernetes.io/hostname": node_name}
    return manifests.pod(f"urgent-{node_name}", WHOLE, priority=9, nodeSelector=selector)


def test_the_subgroups_of_an_exclusive_group_each_get_a_leaf_in_its_spine():
    job = jobs.leader_worker_set("x", 4, exclusive=SPINE)
    job.owner["metadata"]["annotations"][f"{LWS}/subgroup-exclusive-topology"] = LEAF
    job = jobs.marked(job, annotations={f"{LWS}/subgroup-size": "2"})
    for index, pod in enumerate(job.pods):
        pod["metadata"]["labels"][f"{LWS}/subgroup-index"] = str(index // 2)
    uneven = leaf_nodes("a", 3, "s") + leaf_nodes("b", 1, "s")
    even = leaf_nodes("c", 3, "t") + leaf_nodes("d", 2, "t")
    outcomes = placed(Gangs(*uneven, *even, job.owner).settle(*job.pods))
    first, second = (
        {leaf(outcomes[name]) for name in pair} for pair in (["x-0", "x-0-1"], ["x-0-2", "x-0-3"])
    )
    assert sorted([*first, *second]) == ["c", "d"]


def hard(job):
    return jobs.marked(job, annotations={TIER_KEY: "1"})


COORDINATED = {
    "MPIJob": lambda first: hard(jobs.mpi_job("x", 2, first)),
    "launcher last": lambda first: hard(jobs.mpi_job("x", 2, first, is_launcher_last=True)),
    "RayCluster": lambda first: hard(jobs.ray_cluster("x", 2, head=first)),
}


@pytest.mark.parametrize("kind", COORDINATED)
def test_a_coordinator_with_no_accelerator_stays_out_of_the_hard_domain(kind):
    job = COORDINATED[kind](ON_CPU_POOL)
    harness = Gangs(CPU_POOL, *leaf_nodes("a", 1), *leaf_nodes("b", 2), job.owner)
    outcomes = {}
    for stage in job.stages:
        outcomes |= harness.settle(*stage)
        harness.bind()
    assert sorted(outcomes.values()) == ["b-0", "b-1", "cpu-0"]


def test_the_other_members_still_need_one_domain():
    job = COORDINATED["MPIJob"](ON_CPU_POOL)
    harness = Gangs(CPU_POOL, *leaf_nodes("a", 1), *leaf_nodes("b", 1), job.owner)
    outcomes = harness.settle(*job.pods)
    assert not placed(outcomes)
    assert "2 pods in one domain of tier 1" in outcomes["x-worker-0"]


@pytest.mark.parametrize(("first", "others"), [(WHOLE, WHOLE), ({"cpu": 8}, {"cpu": 8})])
def test_a_coordinator_that_is_like_the_others_is_in_the_domain(first, others):
    job = hard(jobs.mpi_job("x", 2, template(first), template(others)))
    harness = Gangs(*leaf_nodes("a", 1), *leaf_nodes("b", 2), job.owner)
    assert not placed(harness.settle(*job.pods))


def test_a_head_that_starts_alone_does_not_tie_its_workers_to_the_cpu_pool():
    job = hard(jobs.ray_cluster("x", 2, head=ON_CPU_POOL, autoscaling_from=0))
    head, *workers = job.pods
    harness = Gangs(CPU_POOL, *leaf_nodes("a", 1), *leaf_nodes("b", 2), job.owner)
    assert harness.settle(head) == {"x-head": "cpu-0"}
    assert sorted(harness.bind().settle(*workers).values()) == ["b-0", "b-1"]


def test_a_gang_with_a_coordinator_preempts_in_one_domain():
    worker, first = template(priority=9), template(SMALL, nodeSelector={"pool": "cpu"}, priority=9)
    job, a, b = hard(jobs.mpi_job("x", 2, first, worker)), leaf_nodes("a", 1), leaf_nodes("b", 2)
    harness = Gangs(CPU_POOL, *a, *b, *filling(b), job.owner)
    harness.settle(*job.pods)
    assert harness.victims() == ["on-b-0", "on-b-1"]


def _lasting_group():
    return jobs.leader_worker_set("x", 3, leaderWorkerTemplate={"restartPolicy": "None"})


@pytest.mark.parametrize(
    ("job", "wanted", "lost"),
    [
        (jobs.ray_cluster("x", 2), [1], [1]),
        (jobs.ray_cluster("x", 2), [1, 2], [1, 2]),
        (jobs.ray_cluster("x", 2, hosts=2), [1], [1, 2]),
        (jobs.ray_cluster("x", 2), [0], [0, 1, 2]),
        (hard(jobs.ray_cluster("x", 2)), [1], [0, 1, 2]),
        (_lasting_group(), [2], [2]),
        (jobs.leader_worker_set("x", 3), [2], [0, 1, 2]),
    ],
    ids=["worker", "workers", "replica", "head", "declared", "restartPolicy None", "remade group"],
)
def test_an_inferred_job_that_outlives_a_worker_loses_only_that(job, wanted, lost):
    nodes = leaf_nodes("a", len(job.pods))
    harness = Gangs(*nodes, job.owner, *running(job.pods, nodes))
    harness.settle(*(urgent(f"a-{index}") for index in wanted))
    assert harness.victims() == sorted(job.pods[index]["metadata"]["name"] for index in lost)
