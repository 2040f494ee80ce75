"""Two jobs of each kind, with no edit to their templates, under only the chart's rights.

All kinds run side by side, each on a block of six GPUs. A job needs four.
"""

from functools import partial
from typing import NamedTuple

import pytest

from tests.cluster.live_cluster import LiveCluster
from tests.cluster.release import LEASES, OPT_IN
from tests.helpers import GPU
from tests.installed.played import job_set, kubeflow, leader_worker_set, no_gang, ray
from tests.installed.played.run import ONE_GPU, has_ended, node_of, refusal_of, until
from tests.installed.played.stage import Stage


class Kind(NamedTuple):
    """A controller, and how many pods run once its job is whole."""

    play: object
    pods: int = 4
    is_gang: bool = True
    labels: dict | None = None


# So that on a slow machine the Lease does not run out.
PATIENT = {"leaseSeconds": 120}
SLOW = "slow"
LABELLED = {"lambdag.io/gang": "g"}
KINDS = {
    "lws": Kind(leader_worker_set.play),
    "lws-leader-ready": Kind(partial(leader_worker_set.play, startup="LeaderReady")),
    "lws-exclusive": Kind(partial(leader_worker_set.play, exclusive=True)),
    "lws-labelled": Kind(leader_worker_set.play, labels=LABELLED),
    "jobset": Kind(job_set.plain),
    "jobset-in-order": Kind(job_set.in_order),
    "jobset-exclusive": Kind(job_set.exclusive),
    "trainjob": Kind(job_set.train_job),
    "trainjob-mpi": Kind(job_set.mpi_train_job),
    **{kind.lower(): Kind(partial(kubeflow.training_job, kind=kind)) for kind in kubeflow.JOBS},
    "mpi-v2": Kind(kubeflow.mpi_job),
    "mpi-v2-waits": Kind(partial(kubeflow.mpi_job, policy="WaitForWorkersReady")),
    "mpi-v2-labelled": Kind(kubeflow.mpi_job, labels=LABELLED),
    "raycluster": Kind(ray.cluster, 5),
    "rayjob": Kind(ray.job, 6),
    "rayservice": Kind(ray.service, 5),
    "statefulset": Kind(no_gang.stateful_set, is_gang=False),
    "spark": Kind(no_gang.spark, is_gang=False),
}
CASES = {f"{name}{end}": kind for name, kind in KINDS.items() for end in ("", "-kueue")}


def two_jobs(stage, block, kind):
    def start(name):
        options = {"queued": block.endswith("-kueue"), "labels": kind.labels}
        return stage.start(kind.play, f"{block}-{name}", block, **options)

    def is_whole(run):
        return len(run.ready()) == kind.pods

    def finds_no_room(run):
        waiting = [pod for pod in run.pods() if not node_of(pod)]
        return waiting and all(refusal_of(pod).get("reason") == "Unschedulable" for pod in waiting)

    stage.add_block(block)
    if kind.is_gang:
        runs = start("a"), start("b")
        yield from until(lambda: any(map(is_whole, runs)))
        second, first = sorted(runs, key=is_whole)
        yield from until(lambda: finds_no_room(second))
        # A TrainJob's initializers may have run, and given their room back.
        held = [pod["metadata"]["name"] for pod in second.ever_bound() if not has_ended(pod)]
        assert held == []
    else:  # The second takes what is left, as under kube-scheduler.
        first = start("a")
        yield from until(lambda: is_whole(first))
        second = start("b")
        yield from until(lambda: len(second.ready()) == 2 and finds_no_room(second))
    names = {pod["spec"]["schedulerName"] for run in (first, second) for pod in run.pods()}
    assert names == {"lambda-g-strict" if kind.labels else "lambda-g"}
    assert is_whole(first)
    stage.end(first)
    yield from until(lambda: is_whole(second))


def rivals_of_a_slow_leader(stage):
    """kube-scheduler's pods want all five GPUs that the leader leaves. Its workers need three."""
    stage.add_block(SLOW)
    stage.kubelet.gets_ready = lambda pod: pod["metadata"]["name"] != f"{SLOW}-0"
    run = stage.start(KINDS["lws-leader-ready"].play, SLOW, SLOW)
    (leader,) = yield from until(lambda: [p for p in run.pods() if "startTime" in p["status"]])
    yield from until(lambda: gpus_held(stage, SLOW) == 3)  # The Binding does not wait for that.
    rivals = stage.start(lone_pods, "rivals", SLOW, labels={OPT_IN: "false"})
    yield from until(lambda: sum(bool(node_of(p) or refusal_of(p)) for p in rivals.pods()) == 5)
    assert {pod["spec"]["schedulerName"] for pod in rivals.pods()} == {"default-scheduler"}
    assert len(rivals.ever_bound()) == 2
    run.patch(leader, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, "/status")
    yield from until(lambda: len(run.ready()) == 4)


def gpus_held(stage, block):
    return sum(
        int(each["spec"]["containers"][0]["resources"]["requests"].get(GPU, 0))
        for each in stage.cluster.stand_ins()
        if each["status"].get("nominatedNodeName", "").startswith(block)
        and each["metadata"]["annotations"]["lambdag.io/holds-for"].startswith("gang ")
    )


def lone_pods(run):
    for number in range(5):
        run.create_pod(f"{run.name}-{number}", run.template(ONE_GPU), None)
        yield


@pytest.fixture(scope="module")
def outcome(audited, tmp_path_factory):
    sandbox, audit_log = audited
    audit_log.forget()
    cluster = LiveCluster(sandbox)
    try:
        stage = Stage(cluster, tmp_path_factory.mktemp("played"), PATIENT)
        try:
            replica = stage.release.launch_replica()
            sandbox.start_kube_scheduler()
            stage.release.wait_for_webhook()
            scripts = {name: two_jobs(stage, name, kind) for name, kind in CASES.items()}
            faults = stage.perform(scripts | {SLOW: rivals_of_a_slow_leader(stage)})
            return faults, replica.logs(), audit_log.writes(), stage.kubelet.rejected
        finally:
            stage.close()
    finally:
        cluster.reset()
        sandbox.client.delete_now(LEASES)


@pytest.mark.parametrize("case", CASES)
def test_one_job_is_whole_and_the_other_follows_it(outcome, case):
    faults, *_ = outcome
    assert case not in faults, faults[case]


def test_kube_scheduler_cannot_take_the_room_of_followers(outcome):
    faults, *_ = outcome
    assert SLOW not in faults, faults[SLOW]


def test_no_right_was_missing_no_node_overfilled_and_no_pod_deleted(outcome):
    _, logs, writes, rejected = outcome
    assert [each for each in logs if each["level"] != "info"] == []
    assert [each for each in writes if each.code == 403] == []
    assert rejected == {}
    deleted = {each.name for each in writes if each.resource == "pods"}
    assert all(name.startswith("lambda-g-hold-") for name in deleted)
