"""The gang that follows from each kind of job, and the stages in which its pods come."""

import copy

import pytest

from lambdag.config.network_settings import GangSettings
from lambdag.kube.watch import kinds
from lambdag.model import catalog
from lambdag.model.gangs.spec import GANG_KEY, SIZE_KEY, TIER_KEY
from lambdag.model.workloads.leader_worker_set import subgroup_of
from lambdag.planner import events
from lambdag.sandbox import manifests
from tests import jobs, objects
from tests.jobs import KUEUE, LWS, SMALL, entry, template
from tests.networks import LEAF, WHOLE, in_volcano_group, leaf_nodes, leaves_of, volcano_group
from tests.unit.gang_harness import Gangs, placed
from tests.unit.harness import gone

# Each makes a job that fills three nodes, from a template.
AT_ONCE = {
    "LeaderWorkerSet": lambda name, t: jobs.leader_worker_set(name, 3, t),
    "JobSet": lambda name, t: jobs.job_set(name, entry("a", 1, 1, t), entry("b", 2, 1, t)),
    "PyTorchJob": lambda name, t: jobs.training_job(name, {"Master": (1, t), "Worker": (2, t)}),
    "TFJob": lambda name, t: jobs.training_job(
        name, dict.fromkeys(["Chief", "PS", "Worker"], (1, t)), "TFJob"
    ),
    "XGBoostJob": lambda name, t: jobs.training_job(name, {"Worker": (3, t)}, "XGBoostJob"),
    "PaddleJob": lambda name, t: jobs.training_job(name, {"Worker": (3, t)}, "PaddleJob"),
    "JAXJob": lambda name, t: jobs.training_job(name, {"Worker": (3, t)}, "JAXJob"),
    "MPIJob v1": lambda name, t: jobs.training_job(
        name, {"Launcher": (1, t), "Worker": (2, t)}, "MPIJob"
    ),
    "MPIJob": lambda name, t: jobs.mpi_job(name, 2, t, t),
    "RayCluster": lambda name, t: jobs.ray_cluster(name, 2, t, t),
}
STAGED = {
    "LeaderReady": lambda name, t: jobs.leader_worker_set(name, 3, t, startupPolicy="LeaderReady"),
    "InOrder": lambda name, t: jobs.job_set(
        name, entry("a", 1, 1, t), entry("b", 1, 2, t), in_order=True
    ),
    "dependsOn": lambda name, t: jobs.job_set(
        name, entry("a", 1, 1, t), entry("b", 1, 2, t, a="Ready")
    ),
    "launcher last": lambda name, t: jobs.mpi_job(name, 2, t, t, is_launcher_last=True),
}
LABELLED = template(labels={GANG_KEY: "g"})
SIZED = template(labels={GANG_KEY: "g"}, annotations={SIZE_KEY: "3"})


def names(pods):
    return sorted(pod["metadata"]["name"] for pod in pods)


def resolved(harness, name):
    scheduler = harness.scheduler
    return (scheduler.queue.entries.get(name) or scheduler.cluster.placements[name]).pod


def succeed(harness, *pod_names):
    for name in pod_names:
        found = kinds.of(catalog.SUCCEEDED_MEMBERS).read(harness.manifests[name])
        harness.send(events.ObjectSeen(catalog.SUCCEEDED_MEMBERS, *found))
        harness.delete(name)


@pytest.mark.parametrize("source", [template(), LABELLED, SIZED], ids=["plain", "label", "size"])
@pytest.mark.parametrize("kind", AT_ONCE)
def test_of_two_jobs_that_do_not_fit_together_one_is_whole_and_one_holds_nothing(kind, source):
    first, second = (AT_ONCE[kind](name, source) for name in "xy")
    harness, outcomes = Gangs(*leaf_nodes("a", 4), first.owner, second.owner), {}
    for pair in zip(first.pods, second.pods, strict=True):
        outcomes |= harness.settle(*pair)
    assert sorted(placed(outcomes)) == names(first.pods)
    harness.bind().delete(*names(first.pods))
    assert sorted(placed(harness.settle())) == names(second.pods)


@pytest.mark.parametrize("source", ["plain", "label", "size", "PodGroup", "Kueue"])
@pytest.mark.parametrize("kind", STAGED)
def test_no_stage_waits_for_a_later_one_and_each_is_all_or_nothing(kind, source):
    job = STAGED[kind]("x", {"label": LABELLED, "size": SIZED}.get(source, template()))
    if source == "PodGroup":
        job = jobs.marked(job, annotations=in_volcano_group("v")["annotations"])
    elif source == "Kueue":
        job = jobs.under_kueue(job)
    harness = Gangs(*leaf_nodes("a", 3), job.owner, volcano_group("v", 3))
    for *others, last in job.stages:
        assert not placed(harness.settle(*others))
        assert sorted(placed(harness.settle(last))) == names([*others, last])
        harness.bind()


@pytest.mark.parametrize("start", [0, 5])
@pytest.mark.parametrize("source", ["Kueue", "size"])
def test_an_ordered_stateful_set_starts_pod_by_pod(source, start):
    job = jobs.stateful_set("web", 3, SIZED if source == "size" else None, start)
    job = jobs.under_kueue(job, is_fast=True) if source == "Kueue" else job
    harness = Gangs(*leaf_nodes("a", 3), job.owner)
    for stage in job.stages:
        assert list(placed(harness.settle(*stage))) == names(stage)
        harness.bind()
    assert (resolved(harness, f"web-{start}").gang is None) == (source == "Kueue")


@pytest.mark.parametrize("source", ["plain", "label", "PodGroup"])
@pytest.mark.parametrize("is_cleaned_up", [False, True])
def test_an_entry_that_waits_for_another_to_complete_needs_no_room_beside_it(source, is_cleaned_up):
    each = LABELLED if source == "label" else template()
    job = jobs.job_set("x", entry("init", 1, 2, each), entry("node", 1, 2, each, init="Complete"))
    if source == "PodGroup":
        job = jobs.marked(job, annotations=in_volcano_group("v")["annotations"])
    harness = Gangs(*leaf_nodes("a", 2), job.owner, volcano_group("v", 4))
    first, (second, last) = job.stages
    assert len(placed(harness.settle(*first))) == 2
    succeed(harness.bind(), *names(first)[is_cleaned_up:])
    harness.delete(*names(first))
    assert not placed(harness.settle(second))
    assert len(placed(harness.settle(last))) == 2


def test_one_job_of_an_exclusive_job_set_can_start_again_alone():
    job = jobs.job_set("x", entry("w", 2, 2), exclusive="example.com/leaf")
    harness = Gangs(*leaf_nodes("a", 2), *leaf_nodes("b", 2), job.owner)
    for stage in job.stages:
        assert len(placed(harness.settle(*stage))) == 2
        harness.bind()
    harness.delete("x-w-1-0", "x-w-1-1")
    outcomes = {}
    for stage in job.stages:
        outcomes |= harness.settle(stage[1])
        harness.bind()
    assert len(set(leaves := leaves_of(outcomes, "x-w-1"))) == 1
    assert len(leaves) == 2


@pytest.mark.parametrize("has_owner", [True, False])
def test_our_label_never_merges_the_groups_of_a_leader_worker_set(has_owner):
    source = template(labels={GANG_KEY: "g"}, annotations={SIZE_KEY: "2"})
    groups = [jobs.leader_worker_set("x", 2, source, group=index) for index in range(3)]
    harness = Gangs(*leaf_nodes("a", 3), *[groups[0].owner] * has_owner)
    leaders_first = [group.pods[index] for index in range(2) for group in groups]
    assert sorted(placed(harness.settle(*leaders_first))) == ["x-0", "x-0-1"]


def test_a_group_in_a_rollout_has_the_size_and_revision_of_its_pods():
    old, new = jobs.leader_worker_set("x", 2), jobs.leader_worker_set("x", 3, group=1)
    harness = Gangs(*leaf_nodes("a", 5), new.owner)
    revised = jobs.marked(old, {f"{LWS}/template-revision-hash": "r2"}).pods[1]
    assert not placed(harness.settle(old.pods[0], revised))
    harness.send(events.PendingPodGone("x-0-1"))
    assert len(placed(harness.settle(old.pods[1]))) == 2


@pytest.mark.parametrize(
    ("size", "expected"), [(4, [0, 0, 1, 1]), (5, [0, 0, 0, 1, 1]), (3, [0, 0, 0])]
)
def test_the_subgroups_of_a_leader_worker_set(size, expected):
    assert [subgroup_of(index, size, 2) for index in range(size)] == expected


def test_ranks_follow_the_roles_and_not_their_names():
    job = jobs.training_job("x", {"Worker": 2, "Evaluator": 1, "PS": 1, "Chief": 1}, "TFJob")
    job = jobs.marked(job, annotations={"lambdag.io/topology-mode": "soft"})
    outcomes = Gangs(*leaf_nodes("a", 5), job.owner).settle(*job.pods)
    order = ["x-chief-0", "x-ps-0", "x-worker-0", "x-worker-1", "x-evaluator-0"]
    assert sorted(outcomes, key=outcomes.get) == order


@pytest.mark.parametrize(
    "spec",
    [
        {"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}},
        {"elasticPolicy": {"minReplicas": 2}},
    ],
)
def test_an_elastic_job_starts_with_its_minimum_and_that_includes_its_master(spec):
    job = jobs.training_job("x", {"Worker": 3, "Master": 1}, **spec)
    harness = Gangs(*leaf_nodes("a", 2), job.owner)
    assert not placed(harness.settle(*job.pods[:3]))
    assert sorted(placed(harness.settle(job.pods[3]))) == ["x-master-0", "x-worker-0"]


def test_an_autoscaled_ray_cluster_waits_only_for_its_least_and_for_whole_replicas():
    job = jobs.ray_cluster("x", 3, hosts=2, autoscaling_from=1)
    harness = Gangs(*leaf_nodes("a", 5), job.owner)
    assert not placed(harness.settle(*job.pods[:2]))
    assert len(placed(harness.settle(job.pods[2]))) == 3
    assert sorted(placed(harness.bind().settle(*job.pods[3:]))) == names(job.pods[3:5])


def test_a_ray_jobs_submitter_is_no_member():
    job = jobs.ray_cluster("x", 1)
    submitter = manifests.pod("submitter", SMALL, {"labels": {"ray.io/cluster": "x"}})
    assert list(placed(Gangs(*leaf_nodes("a", 1), job.owner).settle(submitter))) == ["submitter"]


@pytest.mark.parametrize("metadata", [{}, SIZED["metadata"], in_volcano_group("v")])
def test_spark_is_never_a_gang(metadata):
    harness = Gangs(*leaf_nodes("a", 2), volcano_group("v", 3))

    def spark(name, role):
        labels = metadata.get("labels", {}) | {"spark-app-selector": "run", "spark-role": role}
        return manifests.pod(name, WHOLE, metadata | {"labels": labels})

    assert placed(harness.settle(spark("driver", "driver")))
    assert len(placed(harness.bind().settle(spark("e1", "executor"), spark("e2", "executor")))) == 1


def test_a_volcano_task_that_depends_on_another_is_a_later_stage():
    tasks = [
        {"name": "master", "replicas": 1, "dependsOn": {"name": ["worker"]}},
        {"name": "worker", "replicas": 2},
    ]
    owner = objects.manifest(
        "batch.volcano.sh/v1alpha1", "Job", "x", "default", spec={"tasks": tasks}
    )
    group = volcano_group("x", 3, minTaskMember={"master": 1, "worker": 2})
    first, second, master = (
        manifests.pod(name, WHOLE, in_volcano_group("x", name[:6], **{"volcano.sh/job-name": "x"}))
        for name in ("worker-0", "worker-1", "master-0")
    )
    harness = Gangs(*leaf_nodes("a", 3), owner, group)
    assert [len(placed(harness.settle(pod))) for pod in (first, second, master)] == [0, 2, 1]


@pytest.mark.parametrize("master", [template(schedulerName="other"), LABELLED])
def test_a_template_that_is_not_in_the_gang_is_not_waited_for(master):
    job = jobs.training_job("x", {"Master": (1, master), "Worker": 2})
    harness = Gangs(*leaf_nodes("a", 3), job.owner)
    assert [len(placed(harness.settle(pod))) for pod in job.pods[1:]] == [0, 2]


def test_a_hard_limit_on_one_template_makes_the_whole_job_a_declared_gang():
    job = jobs.training_job(
        "x", {"Master": 1, "Worker": (2, template(annotations={TIER_KEY: "1"}))}
    )
    nodes = leaf_nodes("a", 2) + leaf_nodes("b", 2)
    harness = Gangs(*nodes, gangs=GangSettings(infer=False))
    waiting = harness.settle(job.pods[1])["x-worker-0"]
    assert waiting == "Gang default/x is waiting for its size, from the PyTorchJob x."
    outcomes = harness.settle(job.owner, job.pods[0], job.pods[2])
    assert ["3 pods in one domain of tier 1" in each for each in outcomes.values()] == [True] * 3


@pytest.mark.parametrize(
    ("on_template", "on_pods", "minimum"),
    [
        ({SIZE_KEY: "2"}, in_volcano_group("v")["annotations"], 1),
        (
            {SIZE_KEY: "2"},
            {f"{KUEUE}/pod-group-name": "k", f"{KUEUE}/pod-group-total-count": "1"},
            2,
        ),
        ({}, {f"{KUEUE}/pod-group-name": "k", f"{KUEUE}/pod-group-total-count": "1"}, 3),
        ({SIZE_KEY: "9"}, {}, 3),
    ],
    ids=["a PodGroup", "then our size", "then the job", "which caps a size"],
)
def test_the_precedence_of_two_sources(on_template, on_pods, minimum):
    labels = {GANG_KEY: "g"} if on_template else {}
    job = jobs.training_job("x", {"Worker": (3, template(labels=labels, annotations=on_template))})
    harness = Gangs(*leaf_nodes("a", 3), job.owner, volcano_group("v", 1))
    counts = [len(placed(harness.settle(pod))) for pod in jobs.marked(job, {}, on_pods).pods]
    assert counts == [0] * (minimum - 1) + [minimum] + [1] * (3 - minimum)


def test_a_job_that_kueue_admitted_in_part_caps_the_size():
    spec = {"parallelism": 2, "template": SIZED}
    owner = objects.manifest("batch/v1", "Job", "x", "default", spec=spec)
    pods = [jobs.made(f"x-{index}", SIZED, ("batch/v1", "Job", "x")) for index in range(2)]
    assert len(placed(Gangs(*leaf_nodes("a", 3), owner).settle(*pods))) == 2


@pytest.mark.parametrize("why", ["no owner", "another run", "switched off"])
@pytest.mark.parametrize("is_under_kueue", [False, True])
def test_without_inference_the_pods_go_singly(why, is_under_kueue):
    job = jobs.training_job("x", {"Worker": 3})
    job = jobs.under_kueue(job) if is_under_kueue else job
    for pod in job.pods if why == "another run" else ():
        pod["metadata"]["ownerReferences"][0]["uid"] = "earlier"
    settings = GangSettings(infer=why != "switched off")
    harness = Gangs(*leaf_nodes("a", 2), *[job.owner] * (why != "no owner"), gangs=settings)
    assert len(placed(harness.settle(*job.pods))) == 2


@pytest.mark.parametrize(("scheduler", "victims"), [("lambda-g", 2), ("default-scheduler", 1)])
def test_only_our_own_pods_fall_together(scheduler, victims):
    job = jobs.training_job("x", {"Worker": (2, template(schedulerName=scheduler))})
    for index, pod in enumerate(job.pods):
        pod["spec"]["nodeName"] = f"a-{index}"
    harness = Gangs(*leaf_nodes("a", 2), *job.pods, job.owner)
    harness.add(manifests.pod("urgent", WHOLE, priority=9)).plan()
    assert len(harness.victims()) == victims


def test_bound_and_succeeded_pods_join_when_the_owner_arrives_and_leave_when_it_goes():
    job = jobs.training_job("x", {"Worker": 3})
    bound = copy.deepcopy(job.pods[:2])
    for index, pod in enumerate(bound):
        pod["spec"]["nodeName"] = f"a-{index}"
    harness = Gangs(*leaf_nodes("a", 2), *bound)
    succeed(harness, "x-worker-0")
    assert list(placed(harness.settle(job.owner, job.pods[2]))) == ["x-worker-2"]
    gang = harness.bind().scheduler.cluster.gangs[resolved(harness, "x-worker-1").gang]
    assert (len(gang.bound_uids), gang.succeeded_count) == (2, 1)
    harness.send(gone(job.owner))
    assert (len(gang.bound_uids), gang.succeeded_count) == (0, 0)


def test_an_owner_that_a_gang_needs_and_that_cannot_be_used_is_named_with_the_cause():
    job = jobs.leader_worker_set("x", 2, LABELLED, startupPolicy="Staggered")
    assert set(Gangs(*leaf_nodes("a", 2), job.owner).settle(*job.pods).values()) == {
        "Gang default/g-0 is waiting for its size, from the LeaderWorkerSet x, which cannot be"
        " used: lambdag does not know spec.startupPolicy 'Staggered'."
    }


def test_a_further_replica_of_several_hosts_is_told_how_many_pods_it_needs():
    job = jobs.ray_cluster("x", 2, hosts=4, autoscaling_from=1)
    harness = Gangs(*leaf_nodes("a", 8), job.owner)
    assert len(placed(harness.settle(*job.pods[:5]))) == 5
    (message,) = set(harness.bind().settle(*job.pods[5:]).values())
    assert "needs room for 4 more pods, and the cluster has room for 3." in message


def child_job(index, succeeded, run="0"):
    labels = {"jobset-name": "x", "restart-attempt": run, "replicatedjob-name": "w"}
    labels = {f"{jobs.JOB_SET}/{k}": v for k, v in (labels | {"job-index": str(index)}).items()}
    ending = [{"type": "Complete", "status": "True"}] * (succeeded == 3)
    return objects.manifest(
        *("batch/v1", "Job", f"x-w-{index}", "default", {"labels": labels}),
        spec={"parallelism": 3, "completions": 3},
        status={"succeeded": succeeded, "conditions": ending},
    )


@pytest.mark.parametrize("kept", [0, 1, 4])
@pytest.mark.parametrize("kind", ["TFJob", "JobSet", "exclusive"])
def test_pods_that_succeeded_and_were_cleaned_away_still_count(kind, kept):
    """Four of six are done, and the last two are made again."""
    if kind == "TFJob":
        job = jobs.training_job("x", {"Worker": (6, LABELLED)}, kind)
        counts = [job.owner | {"status": {"replicaStatuses": {"Worker": {"succeeded": 4}}}}]
    else:
        exclusive = LEAF if kind == "exclusive" else None
        job = jobs.job_set("x", entry("w", 2, 3, LABELLED), exclusive=exclusive)
        counts = [child_job(0, 3), child_job(1, 1)]
    *done, one, other = sorted(job.pods, key=lambda pod: pod["metadata"]["name"])
    harness = Gangs(*leaf_nodes("a", 6), job.owner)
    for pod in done[:kept]:
        succeed(harness.add(pod | {"spec": pod["spec"] | {"nodeName": "a-0"}}), *names([pod]))
    assert not placed(harness.settle(one) | harness.settle(*counts))
    assert len(placed(harness.settle(other))) == 2


def test_a_gang_hears_that_its_pods_are_done_unless_they_are_of_an_earlier_run():
    job = jobs.job_set("x", entry("w", 2, 3, LABELLED))
    harness = Gangs(*leaf_nodes("a", 6), job.owner)
    assert not placed(harness.settle(child_job(0, 3, run="7"), *job.pods[3:]))
    assert len(placed(harness.settle(child_job(0, 3)))) == 3
