"""`make bench` at a toy size: what it sets up is real, and its audit can fail."""

from benchmarks.speed import (
    backlogs,
    contenders,
    heavy_work,
    real_workload,
    running_pods,
    stalls,
    throughput,
)
from benchmarks.speed.figures import Setting
from lambdag.sandbox.client import PODS
from lambdag.sandbox.control_plane import open_sandbox
from lambdag.sandbox.manifests import node, pod


def test_a_run_starts_from_a_saved_cluster_and_binds_it_all(tmp_path):
    backlog = backlogs.claims(Setting(nodes=100, repeats=1, folder=tmp_path))
    run = throughput.measure(contenders.lambdag, backlog)
    assert run.pods_per_second >= run.pods_per_second_with_events > 0


def test_the_real_workload_is_bound_within_its_constraints(tmp_path):
    backlog = backlogs.real(Setting(real_workload.FEWEST_NODES, repeats=1, folder=tmp_path))
    assert throughput.measure(contenders.lambdag_with_topology, backlog).pods_per_second > 0


def test_the_audit_sees_an_overfull_node_and_a_pod_left_out(cluster):
    labels = {"topology.kubernetes.io/zone": "z"}
    cluster.create(
        node("n", {"cpu": 1}, labels, taints=[{"key": "k", "effect": "NoSchedule"}]),
        pod("big", {"cpu": 2}, nodeName="n"),
        pod("p", {}),
    )
    problems = backlogs.problems(cluster.client, backlogs.Backlog(None, pods=2))
    assert problems == ["n: cpu 2.0 > 1", "big does not tolerate k", "1 pods wait, not 0"]


def test_the_copies_of_a_running_pod_are_pods_of_their_own(cluster):
    running_pods.fill(cluster.sandbox, node_count=10, pod_count=running_pods.REPLICAS)
    pods = cluster.client.items(PODS)
    assert len({each["metadata"]["uid"] for each in pods}) == running_pods.REPLICAS
    assert len({each["spec"]["nodeName"] for each in pods}) == 10
    assert {each["status"]["phase"] for each in pods} == {"Running"}


def test_tiny_pods_are_sent_while_heavy_work_is_done():
    run = stalls.measure("budgets", scale=0.02, idle_pods=3)
    assert run.tiny_pods >= 1
    assert run.worst_ms >= run.median_ms > 0


def test_heavy_work_that_was_not_done_is_noticed():
    with open_sandbox() as sandbox:
        work = heavy_work.large_victim(sandbox, scale=0.01)
        work.let_loose()
        assert work.problems() == ["25 pods, not 1", "24 bound pods, not 1"]
