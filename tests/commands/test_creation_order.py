"""Offline, a pod is placed only if its controller could have created it."""

import pytest

from lambdag.sandbox.manifests import pod
from tests import job_files, jobs
from tests.commands.test_job_commands import report_of
from tests.commands.test_simulate import CONFIG
from tests.job_files import bound, edited, racks, ray_owner, spark, task
from tests.jobs import SMALL, entry, template
from tests.objects import priority_class

HUGE = template({"cpu": 99})
WEB = jobs.stateful_set("j", 4, template(SMALL))
STUCK = edited(WEB.pods[1], nodeSelector={"rack": "none"})
# The job, the pod that it waits for, and those that are placed all the same.
HELD_UP = {
    "spark": ([spark("j", driver={"cores": 99})], "j-driver", []),
    "stateful set": ([WEB.owner, STUCK], "j-1", ["j-0"]),
    "leader": (
        [jobs.leader_worker_set("j", 3, leader=HUGE, startupPolicy="LeaderReady").owner],
        "j-0",
        [],
    ),
    "depends on": (
        [jobs.job_set("j", entry("a", 1, 1, HUGE), entry("b", 1, 1, a="Ready")).owner],
        "j-a-0-new1",
        [],
    ),
    "in order": (
        [jobs.job_set("j", entry("a", 1, 1, HUGE), entry("b", 1, 1), in_order=True).owner],
        "j-a-0-new1",
        [],
    ),
    "launcher": (
        [jobs.mpi_job("j", 1, worker=HUGE, is_launcher_last=True).owner],
        "j-worker-0",
        [],
    ),
    "task": (
        [
            job_files.volcano_job(
                "j", task("a", 1, HUGE), task("b", 1, dependsOn={"name": ["a"]}), minAvailable=1
            )
        ],
        "j-a-0",
        [],
    ),
    "submitter": ([ray_owner("RayJob", "j", 1, HUGE)], "j-rayjob-gpu-worker-0", ["j-rayjob-head"]),
}


@pytest.mark.parametrize("case", HELD_UP)
@pytest.mark.parametrize(
    ("command", "key"), [("simulate", "unschedulable"), ("rebalance", "blocked")]
)
def test_a_later_pod_waits_for_an_earlier_one_and_names_it(write, case, command, key):
    documents, awaited, placed = HELD_UP[case]
    config = write(CONFIG + "gangs: {infer: false}", "config.yaml")
    report = report_of(command, write([*racks(3), *documents]), "--config", config)
    assert list(report["placements"]) == [f"default/{each}" for each in placed]
    message = f"Its controller creates this pod only once default/{awaited} is placed."
    assert message in report[key].values()


def test_nobody_is_evicted_for_executors_whose_driver_does_not_fit(write):
    running = bound([pod("low", {"cpu": 16})], ["r0-0"])
    job = spark("j", {"priorityClassName": "high"}, {"cores": 99})
    report = report_of("simulate", write([*racks(1), priority_class("high", 9), *running, job]))
    assert (report["placements"], report["preemptions"]) == ({}, {})


def test_a_stateful_set_gets_as_far_as_the_pod_that_is_stuck(write):
    stuck = edited(WEB.pods[2], nodeSelector={"rack": "none"})
    report = report_of("simulate", write([*racks(1), WEB.owner, stuck]))
    assert list(report["placements"]) == ["default/j-0", "default/j-1"]
    parallel = edited(WEB.owner, podManagementPolicy="Parallel")
    assert len(report_of("simulate", write([*racks(1), parallel, stuck]))["placements"]) == 3


def test_explain_says_that_the_pod_does_not_exist_yet(write):
    report = report_of("explain", "j-exec-1", write([*racks(1), spark("j")]))
    assert any("only once default/j-driver is placed" in each for each in report["notes"])


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({}, {"j-rayjob-head": 100, "j-new1": 500}),
        ({"submitterPodTemplate": template({"cpu": 2})}, {"j-rayjob-head": 100, "j-new1": 2000}),
        ({"submissionMode": "SidecarMode"}, {"j-rayjob-head": 600}),
        ({"submissionMode": "HTTPMode"}, {"j-rayjob-head": 100}),
        ({"clusterSelector": {"ray.io/cluster": "shared"}}, {"j-new1": 500}),
    ],
)
def test_a_ray_job_has_its_submitter(read, spec, millicores):
    pods = read([ray_owner("RayJob", "j", 0, **spec)]).pods
    assert {each.name: dict(each.requests)["cpu"] for each in pods} == millicores


def test_a_submitter_that_exists_is_not_made_again(read):
    submitter = pod("j-abcde", SMALL, {"labels": {"job-name": "j"}})
    pods = read([ray_owner("RayJob", "j", 0), submitter]).pods
    assert [each.name for each in pods] == ["j-rayjob-head", "j-abcde"]


def test_an_executor_that_outranks_its_driver_is_shown_to_evict_it(write):
    job = spark("j", {"cores": 8, "priorityClassName": "high"}, {"cores": 2})
    report = report_of("simulate", write([*racks(1), priority_class("high", 9), job]))
    assert list(report["preemptions"].values()) == [["default/j-driver"]]
