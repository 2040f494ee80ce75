"""The pods that each kind of job stands for in a file."""

import copy
import json

import pytest

from lambdag.config.config import Config
from lambdag.inputs.files import limits
from lambdag.inputs.from_files import read_files
from lambdag.model import catalog
from lambdag.offline.gangs import with_gangs
from lambdag.offline.simulate import simulate
from tests import job_files, jobs
from tests.commands.test_workloads import workload
from tests.helpers import GPU
from tests.job_files import TORCH, bound, cron_job, edited, ended, racks, spark, task, train_job
from tests.jobs import LWS, SMALL, entry, template
from tests.objects import manifest, priority_class

MI = 2**20


@pytest.fixture
def load(read):
    return lambda *documents: with_gangs(read(json.dumps(documents)), Config())


@pytest.fixture
def run(load):
    return lambda *documents: simulate(load(*documents), Config(), 1)


def new(snapshot):
    return {pod.name: pod for pod in snapshot.pods if pod.needs_node}


def places(snapshot):
    """Each pod's place in its gang, whatever its name."""
    members = [pod.member for pod in snapshot.pods]
    return sorted((str(m.gang), m.gang.source, m.role, m.stage.name) for m in members)


def owned_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {"name": owner["metadata"]["name"], "controller": True}
    return {"ownerReferences": [reference]}


# Their pods are written out in tests/jobs.py, as the controllers make them.
KNOWN = {
    "lws": jobs.leader_worker_set("j", 3, leader=template(SMALL), startupPolicy="LeaderReady"),
    "exclusive lws": jobs.leader_worker_set("j", 3, exclusive="rack"),
    "job set": jobs.job_set("j", entry("a", 1, 1), entry("b", 2, 2, a="Ready")),
    "exclusive job set": jobs.job_set("j", entry("a", 2, 2), exclusive="rack"),
    "pytorch": jobs.training_job("j", {"Master": 1, "Worker": 2}),
    "tf": jobs.training_job("j", {"Chief": 1, "PS": 1, "Worker": 2}, "TFJob"),
    "xgboost": jobs.training_job("j", {"Master": 1, "Worker": 2}, "XGBoostJob"),
    "paddle": jobs.training_job("j", {"Worker": 2}, "PaddleJob"),
    "jax": jobs.training_job("j", {"Worker": 2}, "JAXJob"),
    "mpi v1": jobs.training_job("j", {"Launcher": 1, "Worker": 2}, "MPIJob"),
    "mpi": jobs.mpi_job("j", 2, is_launcher_last=True),
    "ray": jobs.ray_cluster("j", 2),
    "ray with hosts": jobs.ray_cluster("j", 2, hosts=2),
}


@pytest.mark.parametrize("job", KNOWN.values(), ids=KNOWN)
def test_an_owner_gets_just_the_pods_that_it_lacks_in_the_same_gang(load, job):
    expected = places(load(job.owner, *job.pods))
    assert len(expected) == len(job.pods)
    for present in ([], job.pods[:1], job.pods[1:], job.pods[:-1]):
        snapshot = load(job.owner, *bound(present, ["n"] * len(present)))
        assert places(snapshot) == expected
        lacking = len(job.pods) - len(present)
        assert len({pod.gang for pod in snapshot.pods}) == 1
        ranks = [pod.member.rank for pod in snapshot.pods]
        assert [ranks.count(pod.member.rank) for pod in new(snapshot).values()] == [1] * lacking


@pytest.mark.parametrize("job", KNOWN.values(), ids=KNOWN)
def test_in_a_snapshot_an_owner_stands_for_no_pods_and_keeps_no_secret(load, read, job):
    owner = json.dumps(job.owner).replace('"image"', '"args": ["hunter2"], "image"')
    saved = job_files.snapshot_of([json.loads(owner), *job.pods])
    assert "hunter2" in owner
    assert "hunter2" not in saved
    assert places(with_gangs(read(saved), Config())) == places(load(job.owner, *job.pods))
    assert read(job_files.snapshot_of([job.owner])).pods == []


def each_kind(source):
    """With how many pods of this template each makes."""
    return {
        "LeaderWorkerSet": ([jobs.leader_worker_set("j", 2, source, replicas=2).owner], 4),
        "JobSet": ([jobs.job_set("j", entry("a", 2, 2, source)).owner], 4),
        "TrainJob": ([train_job("j", 3), job_files.runtime(entry("node", 1, 1, source))], 3),
        "PyTorchJob": ([jobs.training_job("j", {"Worker": (2, source)}).owner], 2),
        "MPIJob": ([jobs.mpi_job("j", 2, source, source).owner], 3),
        "RayCluster": ([jobs.ray_cluster("j", 2, source, source).owner], 3),
        "RayJob": ([job_files.ray_owner("RayJob", "j", 2, source)], 2),
        "RayService": ([job_files.ray_owner("RayService", "j", 2, source)], 2),
        "SparkApplication": ([spark("j", {"template": source})], 2),
        "Job": ([job_files.volcano_job("j", task("a", 2, source))], 2),
        "CronJob": ([cron_job("j", source)], 2),
    }


KINDS = list(each_kind(template()))


@pytest.mark.parametrize("kind", KINDS)
def test_an_unknown_hard_field_keeps_the_pods_pending_by_name(load, kind):
    documents, count = each_kind(template(affinity={"newRule": {}}))[kind]
    causes = [pod.unsupported for pod in load(*documents).pods if pod.unsupported]
    assert causes == ["lambdag does not support spec.affinity.newRule"] * count


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (template(initContainers=[{"resources": {"limits": {"cpu": "lots"}}}]), "'lots' is not"),
        (template(nodeSelector={"gpu": True}), "nodeSelector.gpu: Expected `str`, got `bool`"),
        (template(tolerations="all"), "tolerations: Expected `array`"),
    ],
)
def test_a_malformed_job_is_skipped_with_the_cause_and_the_rest_goes_on(load, kind, source, cause):
    snapshot = load(*each_kind(source)[kind][0], workload("Deployment"))
    assert list(new(snapshot)) == ["web-new1"]
    assert any(cause in each.message and each.reason == "Invalid" for each in snapshot.skipped)
    assert [each.name for each in snapshot.skipped if each.kind == kind] == ["default/j"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_over_the_limit_of_pods_is_skipped(load, monkeypatch, kind):
    monkeypatch.setattr(limits, "MAX_WORKLOAD_PODS", 2)
    snapshot = load(workload("Deployment"), *each_kind(template())[kind][0])
    assert list(new(snapshot)) == ["web-new1"]
    assert "exceed the limit" in snapshot.skipped[0].message


HUGE = 2**31 - 1
INVALID = {
    "spec.replicas times": edited(KNOWN["lws"].owner, replicas=HUGE),
    "startupPolicy 'Later'": edited(KNOWN["lws"].owner, startupPolicy="Later"),
    "startupPolicyOrder 'New'": edited(
        KNOWN["job set"].owner, startupPolicy={"startupPolicyOrder": "New"}
    ),
    "spec.replicatedJobs[0].replicas": edited(
        KNOWN["job set"].owner, replicatedJobs=[entry("a", "two", 1)]
    ),
    "over the limit of 10,000 Jobs": edited(
        KNOWN["job set"].owner, replicatedJobs=[entry("a", 10_001, 1)]
    ),
    "submissionMode 'New'": job_files.ray_owner("RayJob", "j", submissionMode="New"),
    "spec.tfReplicaSpecs": KNOWN["pytorch"].owner | {"kind": "TFJob"},
    "write PyTorchJob": KNOWN["pytorch"].owner | {"kind": "PytorchJob"},
    "number of executors": spark("j", {"instances": HUGE}),
    "spec.executor.memory: '1.5g'": spark("j", {"memory": "1.5g"}),
    "over the limit of 1,000,000 pods": train_job("j", HUGE),
    "parallelism: workloads exceed": cron_job("j", job={"parallelism": HUGE}),
    "neither volumeClaim": job_files.volcano_job("j", task("a", 1), volumes=[{"mountPath": "/a"}]),
    "in a cycle": job_files.volcano_job("j", task("a", 1, dependsOn={"name": ["a"]})),
}


@pytest.mark.parametrize("cause", INVALID)
def test_what_makes_a_job_invalid_is_named(load, cause):
    snapshot = load(INVALID[cause], TORCH)
    (skipped,) = snapshot.skipped
    assert (snapshot.pods, skipped.reason) == ([], "Invalid")
    assert cause in skipped.message


def test_a_malformed_owner_in_a_snapshot_costs_only_its_gang_and_keeps_no_secret(read):
    job = KNOWN["pytorch"]
    owner = edited(job.owner, pytorchReplicaSpecs=[{"args": ["hunter2"]}])
    saved = job_files.snapshot_of([owner, *job.pods])
    snapshot = with_gangs(read(saved), Config())
    assert "hunter2" not in saved
    assert [pod.gang for pod in snapshot.pods] == [None] * 3
    assert "pytorchReplicaSpecs: Expected `object`" in snapshot.skipped[0].message


AT_REST = {
    "Suspended": [
        *(edited(each_kind(template())[k][0][0], suspend=True) for k in KINDS[1:3] + KINDS[5:9]),
        edited(KNOWN["pytorch"].owner, runPolicy={"suspend": True}),
        job_files.scheduled_spark("j", suspend=True),
        cron_job("j", suspend=True),
        cron_job("j", job={"suspend": True}),
        workload("Job", "j", suspend=True),
    ],
    "Finished": [
        edited(KNOWN["job set"].owner, ended("Completed")),
        edited(train_job("j"), ended("Complete")),
        edited(KNOWN["mpi"].owner, ended("Failed")),
        edited(job_files.ray_owner("RayJob", "j"), {"jobDeploymentStatus": "Complete"}),
        edited(spark("j"), {"applicationState": {"state": "COMPLETED"}}),
        edited(job_files.volcano_job("j", task("a", 1)), {"state": {"phase": "Completed"}}),
        workload("Job", "j", status=ended("Complete")),
    ],
    "MissingRuntime": [train_job("j", runtimeRef={"name": "torch", "kind": "TrainingRuntime"})],
    "Unsupported": [
        manifest("example.com/v1", "Fleet", "j", spec={"roles": [{"pod": template()}]}),
        workload("Deployment", "j", selector={"app": "web"})
        | {"apiVersion": "v1", "kind": "ReplicationController"},
    ],
}


@pytest.mark.parametrize(
    ("reason", "document"), [(reason, each) for reason in AT_REST for each in AT_REST[reason]]
)
def test_an_object_that_makes_no_pods_says_why(load, reason, document):
    snapshot = load(document, TORCH, manifest("v1", "ConfigMap", "has-no-template"))
    assert snapshot.pods == []
    found = [(each.kind, each.name, each.reason) for each in snapshot.skipped]
    assert found == [(document["kind"], "default/j", reason)]


def test_a_dump_with_what_lies_between_an_owner_and_its_pods_counts_nothing_twice(load):
    lws, job_set = KNOWN["lws"], KNOWN["job set"]
    leaders = workload("StatefulSet", "j", replicas=5)
    leaders["spec"]["template"]["metadata"] = {"labels": {f"{LWS}/name": "j"}}
    assert len(load(lws.owner, leaders).pods) == 3

    first = workload("Job", "j-a-0", owned_by(job_set.owner))
    assert len(load(train_job("j", 9), job_set.owner, first, job_set.pods[0]).pods) == 5

    service = job_files.ray_owner("RayService", "serve", 5)
    cluster = copy.deepcopy(KNOWN["ray"].owner)
    cluster["metadata"] |= owned_by(service)
    assert len(load(service, cluster).pods) == 3
    assert len(load(service, *jobs.ray_cluster("serve-x7k2p", 2).pods).pods) == 6

    cron = cron_job("nightly")
    active = workload("Job", "nightly-29000000", owned_by(cron))
    assert list(new(load(cron, active))) == ["nightly-29000000-new1"]
    assert [each.reason for each in load(cron, edited(active, suspend=True)).skipped] == [
        "Suspended"
    ]
    snapshot = load(cron, edited(active, ended("Complete")))
    assert (list(new(snapshot)), snapshot.skipped) == (
        ["nightly-next-new1", "nightly-next-new2"],
        [],
    )


def test_a_manifest_over_a_snapshot_adds_what_scaling_would(write):
    job = KNOWN["lws"]
    saved = write(job_files.snapshot_of([job.owner, *bound(job.pods, "nnn")]), "saved.json")
    snapshot = read_files([saved, write([edited(job.owner, replicas=2)])])
    assert list(new(snapshot)) == ["j-1", "j-1-1", "j-1-2"]


def test_a_new_pod_joins_the_pod_group_of_those_that_run(load):
    job = jobs.marked(KNOWN["pytorch"], annotations={"scheduling.k8s.io/group-name": "g"})
    assert {str(pod.gang) for pod in load(job.owner, job.pods[0]).pods} == {"default/g"}


def test_kinds_with_one_name_do_not_collide(load):
    volcano = job_files.volcano_job("j", task("worker", 2))
    its_pod = jobs.made("j-worker-0", template(), ("batch.volcano.sh/v1alpha1", "Job", "j"))
    its_pod["metadata"]["labels"] = {"volcano.sh/job-name": "j"}
    assert len(load(volcano, its_pod, workload("Job", "j", parallelism=3)).pods) == 5

    pods = load(KNOWN["mpi"].owner, KNOWN["mpi v1"].owner).pods
    assert (len({pod.uid for pod in pods}), len({pod.gang for pod in pods})) == (6, 2)


@pytest.mark.parametrize(
    ("size", "policy", "expected"),
    [
        (4, "LeaderWorker", ["0", "0", "1", "1"]),
        (5, "LeaderWorker", ["0", "0", "0", "1", "1"]),
        (5, "LeaderExcluded", [None, "0", "0", "1", "1"]),
    ],
)
def test_the_subgroups_of_a_leader_worker_set(load, size, policy, expected):
    group = {"subGroupPolicy": {"subGroupSize": 2, "subGroupPolicyType": policy}}
    group["volumeClaimTemplates"] = [{"metadata": {"name": "data"}}]
    pods = load(jobs.leader_worker_set("j", size, leaderWorkerTemplate=group).owner).pods
    assert [pod.labels.get(f"{LWS}/subgroup-index") for pod in pods] == expected
    assert [use.key for use in pods[1].pvcs] == ["default/data-j-0-1"]


@pytest.mark.parametrize("infers", [True, False])
@pytest.mark.parametrize(
    "owner",
    [
        jobs.leader_worker_set("j", 2, template({GPU: 4}), exclusive="rack", replicas=2).owner,
        jobs.job_set("j", entry("a", 2, 2, template({GPU: 4})), exclusive="rack").owner,
    ],
)
def test_each_exclusive_group_has_a_rack_to_itself(read, owner, infers):
    config = job_files.config(infers)
    nodes = simulate(read([*racks(2, 2), owner]), config, 1).placements
    first, same, second, also = (nodes[key][:2] for key in sorted(nodes))
    assert first == same != second == also


@pytest.mark.parametrize("kind", ["RayJob", "CronJob"])
def test_a_topology_that_an_owner_requires_reaches_what_it_makes(run, kind):
    (owner,), _ = each_kind(template())[kind]
    asking = owner["spec"]["jobTemplate"] if kind == "CronJob" else owner
    stated = {"annotations": {"kai.scheduler/topology-required-placement": "rack"}}
    asking["metadata"] = asking.get("metadata", {}) | stated
    assert run(*racks(1, 1), owner).placements == {}
    assert {"r1-0", "r1-1"} <= set(run(*racks(1, 2), owner).placements.values())


def test_a_job_set_is_simulated_when_it_needs_the_most(run):
    entries = entry("fetch", 1, 1), entry("train", 1, 2, fetch="Complete")
    result = run(*racks(2), jobs.job_set("j", *entries, entry("log", 1, 1, template(SMALL))).owner)
    assert sorted(result.placements) == [
        f"default/j-{name}" for name in ("log-0-new1", "train-0-new1", "train-0-new2")
    ]
    assert "fetch will not run at the same time as train, log" in result.skipped[0].message


def test_a_job_set_that_has_started_is_simulated_as_far_as_it_has_come(load):
    job = jobs.job_set("j", entry("fetch", 1, 1), entry("train", 1, 2, fetch="Complete"))
    snapshot = load(job.owner, job.pods[0])
    assert (len(snapshot.pods), snapshot.skipped[0].reason) == (1, "NotConcurrent")
    status = {"replicatedJobsStatus": [{"name": "fetch", "succeeded": 1}]}
    for documents in (
        [job.owner, edited(job.pods[0], {"phase": "Succeeded"})],
        [edited(job.owner, status)],
    ):
        snapshot = load(*documents)
        assert (list(new(snapshot)), snapshot.skipped) == (["j-train-0-new1", "j-train-0-new2"], [])


@pytest.mark.parametrize(("is_node", "expected"), [(False, [0, 8, 8, 8]), (True, [8, 8, 8])])
def test_a_train_job_in_an_mpi_runtime(load, is_node, expected):
    entries = (entry(name, 1, 1, template(SMALL)) for name in ("launcher", "node"))
    policy = {"numNodes": 3, "mpi": {"runLauncherAsNode": is_node}}
    runtime = job_files.runtime(*entries, trainer="launcher", mlPolicy=policy)
    pods = load(train_job("j", limits={GPU: 8}), runtime).pods
    assert [dict(pod.requests).get(GPU, 0) for pod in pods] == expected
    assert {(dict(pod.requests)["cpu"], pod.gang.owner) for pod in pods} == {(100, "JobSet j")}


@pytest.mark.parametrize("policy", [{}, {"volcano": {}}, {"coscheduling": {}}])
@pytest.mark.parametrize(("nodes", "placed"), [(1, 0), (2, 2)])
def test_a_train_job_is_simulated_as_it_trains(run, policy, nodes, placed):
    entries = entry("fetch", 1, 3), entry("node", 1, 1, fetch="Complete")
    runtime = job_files.runtime(*entries, podGroupPolicy=policy)
    result = run(*racks(nodes), train_job("j", 2, runtimePatches=[{"manager": "m"}]), runtime)
    assert (len(result.placements), len(result.unschedulable)) == (placed, 2 - placed)
    assert "spec.runtimePatches is not applied" in result.skipped[0].message


def test_the_launcher_as_a_worker_has_the_first_index(load):
    pods = load(edited(KNOWN["mpi"].owner, runLauncherAsWorker=True)).pods
    assert [pod.labels["training.kubeflow.org/replica-index"] for pod in pods] == ["0", "1", "2"]


def test_what_kuberay_adds_and_how_it_holds_the_replicas(load):
    owner = jobs.ray_cluster("j", 9, template(SMALL), autoscaling_from=1).owner
    owner["spec"]["workerGroupSpecs"][0]["maxReplicas"] = 2
    sizes = [(dict(pod.requests)["cpu"], dict(pod.requests)["memory"]) for pod in load(owner).pods]
    assert sizes == [(600, 512 * MI), (200, 256 * MI), (200, 256 * MI)]


@pytest.mark.parametrize(
    ("executor", "spec", "cpu", "mib"),
    [
        ({}, {}, 1000, 1024 + 384),
        ({"cores": 4, "memory": "8g"}, {"type": "Scala"}, 4000, 8192 + 819),
        ({"cores": 4, "coreRequest": "500m", "memory": "8G"}, {"type": "Python"}, 500, 8192 + 3276),
        ({"memory": "512m", "memoryOverhead": "100"}, {}, 1000, 612),
        (
            {},
            {"sparkConf": {"spark.executor.memory": "2g"}, "memoryOverheadFactor": "1"},
            1000,
            4096,
        ),
    ],
)
def test_what_a_spark_executor_asks_for(load, executor, spec, cpu, mib):
    gpu = {"gpu": {"name": GPU, "quantity": 2}, "nodeSelector": {"pool": "a"}}
    driver, first, _ = load(spark("j", executor | gpu, **spec)).pods
    assert dict(first.requests) == {"cpu": cpu, "memory": mib * MI, GPU: 2, "pods": 1}
    assert (bool(driver.constraints.selector), bool(first.constraints.selector)) == (False, True)


def test_spark_is_never_a_gang_and_gets_only_what_it_lacks(run, load):
    declared = {"labels": {"lambdag.io/gang": "g"}, "annotations": {"lambdag.io/gang-size": "3"}}
    whole = declared | {"gpu": {"name": GPU, "quantity": 8}}
    assert len(run(*racks(1), spark("j", whole, declared)).placements) == 2
    labels = {"sparkoperator.k8s.io/app-name": "j", "spark-role": "executor", "spark-exec-id": "1"}
    running = bound([jobs.made("x", template(), ("v1", "Pod", "j-driver"), labels)], "n")
    assert list(new(load(spark("j"), *running))) == ["j-driver", "j-exec-2"]
    assert len(load(job_files.scheduled_spark("j")).pods) == 3


def test_a_volcano_job_has_its_pod_group(load, run):
    tasks = task("ps", 1), task("worker", 4, minAvailable=2, partitionPolicy={"partitionSize": 2})
    job = job_files.volcano_job("j", *tasks, priorityClassName="high")
    documents = job, priority_class("high", 7)
    last = load(*documents).pods[-1]
    assert (last.name, last.priority) == ("j-worker-3", 7)
    assert (last.role, last.member.rank, last.labels["volcano.sh/partition-id"]) == (
        "worker",
        (1, 3),
        "1",
    )
    assert [len(run(*racks(count), *documents).placements) for count in (2, 4, 5)] == [0, 3, 5]


def test_the_claims_that_a_job_shares_among_its_pods(load):
    claim = {"resources": {"requests": {"storage": "1Gi"}}}
    policies = [{"templates": [{"metadata": {"name": "data"}, "spec": claim}]}]
    for owner, key in (
        (edited(KNOWN["job set"].owner, volumeClaimPolicies=policies), "default/data-j"),
        (
            job_files.volcano_job("j", task("a", 2), volumes=[{"volumeClaim": claim}]),
            "default/j-pvc-0",
        ),
    ):
        snapshot = load(owner)
        assert {use.key for pod in snapshot.pods for use in pod.pvcs} == {key}
        assert list(snapshot.objects[catalog.PVCS]) == [key]
