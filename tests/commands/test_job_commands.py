"""What the commands say of jobs: their gangs and stages, and the objects that are left out."""

import json

import pytest

from lambdag.inputs.from_files import read_files
from lambdag.offline.gangs import with_gangs
from lambdag.sandbox.manifests import pod
from tests import job_files, jobs
from tests.commands.test_gangs import placements
from tests.commands.test_simulate import CONFIG, simulate
from tests.helpers import ROOT, lambdag
from tests.job_files import bound, edited, racks
from tests.jobs import entry, template
from tests.networks import WHOLE
from tests.objects import manifest, priority_class

LABEL = {"lambdag.io/gang": "g"}
THEIRS = {"schedulerName": "default-scheduler"}
FLEET = manifest("example.com/v1", "Fleet", "ships", spec={"template": template()})


def sized(size):
    return {"lambdag.io/gang-size": str(size)}


def report_of(*arguments):
    result = lambdag(*arguments, "-o", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def training(name, count=4, **spec):
    return jobs.training_job(name, {"Worker": (count, template(**spec))})


@pytest.fixture
def no_inference(write):
    return "--config", write(CONFIG + "gangs: {infer: false}", "config.yaml")


def test_the_first_pod_of_a_stateful_set_under_kueue_is_placed(write):
    job = jobs.under_kueue(jobs.stateful_set("web", 3), is_fast=True)
    assert list(placements(write([*racks(3), job.pods[0]]))) == ["web-0"]


def test_a_leader_under_kueue_is_placed_before_its_workers_exist(write):
    job = jobs.under_kueue(jobs.leader_worker_set("llm", 4, startupPolicy="LeaderReady"))
    assert list(placements(write([*racks(4), job.pods[0]]))) == ["llm-0"]
    saved = job_files.snapshot_of([*racks(4), job.owner, job.pods[0]])
    assert list(placements(write(saved))) == ["llm-0"]


def test_our_label_does_not_merge_the_groups_of_a_leader_worker_set(write):
    source = template(labels=LABEL, annotations=sized(2))
    groups = [jobs.leader_worker_set("llm", 2, source, group=each) for each in range(3)]
    leaders_first = [job.pods[index] for index in range(2) for job in groups]
    for documents in (leaders_first, [edited(groups[0].owner, replicas=3)]):
        assert sorted(placements(write([*racks(3), *documents]))) == ["llm-0", "llm-0-1"]


@pytest.mark.parametrize(("nodes", "placed"), [(1, 0), (2, 3)])
def test_our_label_makes_one_gang_of_a_launcher_and_its_workers(write, nodes, placed):
    job = jobs.marked(jobs.mpi_job("mpi", 2), LABEL, sized(3))
    assert len(placements(write([*racks(nodes), *job.pods]))) == placed


def test_the_first_pod_of_an_exclusive_job_goes_to_a_rack_with_room_for_the_job(write):
    job = jobs.job_set("js", entry("w", 1, 2, template(labels=LABEL)), exclusive="rack")
    found = placements(write([*racks(1, 2, 1), job.owner, job.pods[0]]))
    assert (found["js-w-0-0"][:2], sorted(found.values())) == ("r1", ["r1-0", "r1-1"])


@pytest.mark.parametrize("spec", [{}, THEIRS])
def test_of_two_jobs_that_do_not_fit_together_one_is_whole(write, no_inference, spec):
    path = write([*racks(6), training("a", **spec).owner, training("b", **spec).owner])
    assert [name[0] for name in placements(path, "--batch", 1)] == ["a"] * 4
    assert len(placements(path, *no_inference)) == 6
    assert report_of("explain", "a-worker-0", path, *no_inference)["gang"] is None
    fitting = [
        report_of("rebalance", path, *flags)["fitWithoutMoves"] for flags in ((), no_inference)
    ]
    assert fitting == [4, 6]


@pytest.mark.parametrize("waiting", [0, 1])
@pytest.mark.parametrize(("spec", "victims"), [({}, 3), (THEIRS, 1)])
def test_only_our_own_running_pods_fall_together(write, no_inference, spec, victims, waiting):
    job = training("low", 3 + waiting, **spec)
    running = bound(job.pods[:3], ["r0-0", "r0-1", "r0-2"])
    path = write([*racks(3), job.owner, *running, pod("urgent", WHOLE, priority=9)])
    assert len(simulate(path)["preemptions"]["default/urgent"]) == victims
    assert len(report_of("explain", "urgent", path)["preemption"]["victims"]) == victims
    assert len(simulate(path, *no_inference)["preemptions"]["default/urgent"]) == 1


def test_pods_whose_owner_is_not_in_the_input_go_singly_in_every_command(write):
    path = write([*racks(3), *training("a").pods])
    assert len(placements(path)) == report_of("rebalance", path)["fitWithoutMoves"] == 3
    assert report_of("explain", "a-worker-0", path)["node"] == "r0-0"
    assert report_of("audit", path)["comparison"]["profiles"]["default"]["unplaced"] == 1


def test_a_replay_gives_both_profiles_the_same_gangs(write, no_inference):
    running, waiting = training("a", **THEIRS), training("b", **THEIRS)
    pods = bound(running.pods, [f"r0-{index}" for index in range(4)])
    path = write([*racks(6), running.owner, *pods, waiting.owner])
    for flags, unplaced in (((), 4), (no_inference, 2)):
        comparison = report_of("audit", path, *flags)["comparison"]
        assert [each["unplaced"] for each in comparison["profiles"].values()] == [unplaced] * 3
        assert comparison["podsKeptInPlace"] == 0


def test_explain_shows_the_gang_its_source_and_the_stage(write):
    job = jobs.leader_worker_set("llm", 3, startupPolicy="LeaderReady")
    for pods in ([], bound(job.pods, ["r0-0", "r0-1", "r0-2"])):
        path = write([*racks(3), job.owner, *pods])
        gang = report_of("explain", "llm-0-2", path)["gang"]
        keys = "name", "members", "source", "owner", "role", "stage", "stages"
        expected = ["default/llm-0", 3, "inferred", "LeaderWorkerSet llm", "worker", 2, 2]
        assert [gang[key] for key in keys] == expected
    line = (
        "Source: inferred, for the LeaderWorkerSet llm. This pod is in the role leader and stage 1"
    )
    assert line in lambdag("explain", "llm-0", path).stdout


@pytest.mark.parametrize("command", ["simulate", "explain p", "audit", "rebalance", "topology"])
def test_every_command_has_the_skipped_objects_in_its_result(write, command):
    arguments = *command.split(), write([*racks(1), pod("p", {}), FLEET])
    assert "Fleet default/ships: lambdag does not know this kind" in lambdag(*arguments).stdout
    assert report_of(*arguments)["skipped"] == [
        {
            "apiVersion": "example.com/v1",
            "kind": "Fleet",
            "name": "default/ships",
            "reason": "Unsupported",
            "message": "lambdag does not know this kind",
        }
    ]


def test_so_have_a_comparison_and_the_page_of_an_audit(write, tmp_path):
    path, flags = write([*racks(1), FLEET]), ("--compare", "--profile", "default")
    assert "Fleet default/ships" in lambdag("simulate", path, *flags).stdout
    assert all(each["skipped"] for each in simulate(path, *flags)["profiles"].values())
    lambdag("audit", path, "--html", page := tmp_path / "audit.html")
    assert "Skipped: Fleet default/ships" in page.read_text()
    missing = lambdag("explain", "ships-0", path)
    assert (missing.returncode, "skipped the Fleet default/ships" in missing.stderr) == (2, True)


def test_a_snapshot_from_before_entries_had_names_gives_the_same_gangs():
    path = ROOT / "tests/commands/stored/snapshot-job-set.json"
    gangs = {}
    for each in with_gangs(read_files([path]), job_files.config(True)).pods:
        gangs.setdefault(each.gang and str(each.gang), []).append(each.name[:-2])
    assert {name: len(pods) for name, pods in gangs.items()} == {
        "default/large": 5,
        "default/small": 3,
        "default/one": 1,
        "default/two": 2,
        None: 2,
    }
    report = simulate(path)
    assert sorted({key.split("-")[0] for key in report["unschedulable"]}) == ["default/large"]
    assert (len(report["placements"]), report["skipped"]) == (8, [])


def test_a_pod_group_that_cannot_be_parsed_affects_only_its_gang(write):
    group = manifest("scheduling.volcano.sh/v1beta1", "PodGroup", "g", spec={"minMember": "two"})
    member = pod("member", WHOLE, {"annotations": {"scheduling.k8s.io/group-name": "g"}})
    report = report_of("simulate", write([*racks(2), group, member, pod("other", WHOLE)]))
    assert list(report["placements"]) == ["default/other"]
    assert "spec.minMember: Expected `int`" in report["unschedulable"]["default/member"]


def test_a_replica_of_several_hosts_says_how_much_room_it_lacks(write):
    job = jobs.ray_cluster("r", 2, hosts=2, autoscaling_from=1)
    report = report_of("simulate", write([*racks(3), job.owner]))
    (message,) = set(report["unschedulable"].values())
    assert message == "Gang default/r needs room for 2 more pods, and the cluster has room for 1."


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("driver_at", range(3))
def test_executors_are_evicted_before_the_driver_that_would_end_them_all(write, count, driver_at):
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "driver", "uid": "u", "controller": True}
    running = [pod(f"executor-{n}", WHOLE, {"ownerReferences": [owner]}) for n in range(2)]
    running.insert(driver_at, pod("driver", WHOLE))
    urgent = training("urgent", count, priorityClassName="high").owner
    documents = [*racks(3), priority_class("high", 9), urgent]
    report = report_of("simulate", write(documents + bound(running, ["r0-0", "r0-1", "r0-2"])))
    victims = [key for keys in report["preemptions"].values() for key in keys]
    assert (len(victims), "default/driver" in victims) == (count, False)
