"""Kubernetes' own PodGroups and Workloads, and the Jobs that get one, from files."""

import json

import pytest

from lambdag.model.gangs.sources.coscheduling import PLUGINS_GROUPS
from lambdag.model.gangs.sources.native import POD_GROUPS, WORKLOADS
from lambdag.sandbox.manifests import node, pod
from tests import device_manifests as dra
from tests import job_files, objects
from tests.commands.test_rebalance import MOVABLE, SIZE, replica
from tests.commands.test_simulate import simulate
from tests.helpers import GPU, lambdag
from tests.native_groups import ALL, in_group, in_workload, pod_group, within, workload
from tests.networks import LEAF, WHOLE, filling, leaf_nodes, members, volcano_group
from tests.objects import manifest

GANG = {"schedulingPolicy": {"gang": {}}}


def job(count, requests=WHOLE, pod_spec=None, **spec):
    template = {"spec": pod("", requests, **pod_spec or {})["spec"]}
    spec = {"parallelism": count, "template": template, **spec}
    return manifest("batch/v1", "Job", "j", "default", spec=spec)


def in_cron_job(found):
    return manifest("batch/v1", "CronJob", "c", spec={"jobTemplate": {"spec": found["spec"]}})


def in_job_set(found):
    entries = [{"name": "e", "template": {"spec": found["spec"]}}]
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "s", spec={"replicatedJobs": entries})


def as_json(command, *arguments):
    result = lambdag(command, *arguments, "-o", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize(
    ("group", "field"),
    [
        (pod_group("g", 3), in_group("g")),
        (pod_group("g", 3, "v1alpha3"), in_group("g")),
        (pod_group("g", 3, "v1alpha2", disruptionMode="Pod"), in_group("g")),
        (workload("w", g=3), in_workload("w", "g")),
    ],
)
def test_each_form_is_all_or_nothing(write, group, field):
    pods = [group, *members("g", 3, {}, **field)]
    assert not simulate(write(leaf_nodes("a", 2) + pods))["placements"]
    assert len(simulate(write(leaf_nodes("a", 3) + pods))["placements"]) == 3


@pytest.mark.parametrize(
    ("group", "count"),
    [
        (pod_group("g", 2, **ALL, priority=0), 2),
        (pod_group("g", 2, "v1alpha2", disruptionMode="PodGroup"), 2),
        (pod_group("g", 2, "v1alpha2", disruptionMode="Pod"), 1),
    ],
)
def test_what_a_preemptor_takes(write, group, count):
    nodes = leaf_nodes("a", 2)
    cluster = [*nodes, group, *filling(nodes, **in_group("g")), pod("p", WHOLE, priority=100)]
    assert len(simulate(write(cluster))["preemptions"]["default/p"]) == count


def test_each_group_follows_the_rules_of_its_own_version(write):
    groups = [pod_group("old", 1, "v1alpha2", priority=9), pod_group("new", 1, priority=9)]
    pods = [pod(name, WHOLE, **in_group(name)) for name in ("old", "new")]
    report = simulate(write([*leaf_nodes("a", 2), *groups, *pods]))
    assert list(report["placements"]) == ["default/old"]
    assert "the group's is 9" in report["unschedulable"]["default/new"]


@pytest.mark.parametrize("wrap", [lambda found: found, in_cron_job, in_job_set])
def test_a_jobs_scheduling_makes_its_group(write, wrap):
    def placed(scheduling):
        nodes = leaf_nodes("a", 1) + leaf_nodes("b", 2)
        result = lambdag("simulate", "-o", "json", write([*nodes, wrap(job(3, **scheduling))]))
        assert "scheduling" not in result.stderr
        return sorted(json.loads(result.stdout)["placements"].values())

    assert placed({"scheduling": GANG}) == ["a-0", "b-0", "b-1"]
    assert placed({"scheduling": GANG | within(LEAF)}) == []
    of_two = {"schedulingPolicy": {"gang": {"minCount": 2}}}
    assert placed({"scheduling": of_two | within(LEAF)}) == ["b-0", "b-1"]
    assert placed({"scheduling": {"colour": "red"}}) == []


def test_a_jobs_new_pods_join_the_group_that_it_has(write):
    nodes, owner = leaf_nodes("a", 1) + leaf_nodes("b", 2), objects.owned_by("Job", "j")
    first = pod("first", WHOLE, owner, nodeName="a-0", **in_group("made"))
    group = pod_group("made", **within(LEAF))
    assert not simulate(write([*nodes, group, first, job(2, scheduling={})]))["placements"]


@pytest.mark.parametrize(("version", "count"), [("v1alpha2", 0), ("v1beta1", 2), (None, 2)])
def test_only_1_36_with_pod_groups_makes_a_gang_of_an_indexed_job(write, version, count):
    served = [each.path for each in POD_GROUPS.versions if each.version == version]
    header = manifest(
        "lambdag.io/v1", "Snapshot", "c", server={"release": "1.36", "served": served}
    )
    cluster = write([header, *leaf_nodes("a", 2)], "cluster.yaml")
    indexed = write([job(3, completions=3, completionMode="Indexed")])
    assert len(simulate(cluster, indexed)["placements"]) == count


def test_a_groups_template_makes_one_claim(write):
    entries = {"resourceClaims": dra.from_templates("t")}
    devices = [dra.device_class(), dra.resource_slice("n", [dra.device("gpu")]), dra.template("t")]
    sharing = job(3, {"cpu": 1}, entries, scheduling=GANG | entries)
    report = simulate(write([node("other", SIZE), node("n", SIZE), *devices, sharing]))
    assert list(report["placements"].values()) == ["n"] * 3
    assert list(report["allocations"]) == ["default/j-t"]


def test_kinds_of_one_name_are_told_apart(write, read):
    bare = {"kind": "PodGroup", "metadata": {"name": "g"}, "spec": {"minMember": 4}}
    of_kueue = manifest("kueue.x-k8s.io/v1beta1", "Workload", "w")
    unversioned = {"kind": "Workload", "metadata": {"name": "w"}}
    snapshot = read([bare, pod_group("g", 2), volcano_group("g", 3), of_kueue, unversioned])
    assert snapshot.objects[PLUGINS_GROUPS]["default/g"].minimum == 4
    assert snapshot.objects[POD_GROUPS]["default/g"].minimum == 2
    assert not snapshot.objects[WORKLOADS]
    assert snapshot.unused_kinds == {"Workload of kueue.x-k8s.io/v1beta1": 1, "Workload": 1}
    twice = lambdag("simulate", write([pod_group("g", 2), pod_group("g", 3)]))
    assert "PodGroup.scheduling.k8s.io default/g: defined twice" in twice.stderr


def test_a_snapshot_keeps_the_groups_and_what_is_refused(write):
    nodes = leaf_nodes("a", 2)
    pods = [*members("g", 3, {}, **in_group("g")), *members("h", 1, {}, **in_group("h"))]
    saved = job_files.snapshot_of([*nodes, pod_group("g", 3), pod_group("h", colour="red"), *pods])
    why = simulate(write(saved))["unschedulable"]
    assert "needs room for 3 pods" in why["default/g-0"]
    assert "does not support spec.colour" in why["default/h-0"]
    assert (
        as_json("explain", "default/g-0", write(saved))["gang"]["source"] == "Kubernetes PodGroup"
    )


@pytest.mark.parametrize(
    ("group", "scheduler", "moved"),
    [
        (pod_group("g"), "lambda-g", 1),
        (pod_group("g", 2), "lambda-g", 1),
        (pod_group("g", 1, **ALL), "lambda-g", 2),
        (pod_group("g", 0, **ALL), "lambda-g", 2),
        (pod_group("g", 1), "default-scheduler", 0),
        (pod_group("g", 0, **within("rack")), "lambda-g", 1),
    ],
)
def test_moves_respect_the_disruption_mode(write, group, scheduler, moved):
    spec = {"schedulerName": scheduler, **in_group("g")}
    nodes = [node(f"n{at}", SIZE, {"rack": "r"}) for at in range(2)]
    pods = [replica(f"r{at}", {GPU: 4}, f"n{at}", MOVABLE, **spec) for at in range(2)]
    cluster = write([*nodes, group, *pods, pod("big", {GPU: 8})])
    assert len(as_json("rebalance", cluster)["moves"]) == moved


def test_no_move_leaves_the_groups_domain(write):
    nodes = [node(f"n{at}", SIZE, {"rack": rack}) for at, rack in enumerate("rrs")]
    pods = [replica(f"r{at}", {GPU: 5}, f"n{at}", **in_group("g")) for at in range(2)]
    rest = [*pods, pod("pinned", {GPU: 1}, nodeName="n2"), pod("big", {GPU: 8})]
    assert len(as_json("rebalance", write([*nodes, pod_group("g"), *rest]))["moves"]) == 1
    assert not as_json("rebalance", write([*nodes, pod_group("g", **within("rack")), *rest]))[
        "moves"
    ]


def test_the_audit_replays_a_group_with_its_claim(write):
    entries = {"resourceClaims": dra.from_templates("t")}
    group = pod_group("g", 2, priority=0, preemptionPolicy="PreemptLowerPriority", **entries)
    devices = [dra.device_class(), dra.resource_slice("n0", [dra.device("gpu")]), dra.template("t")]
    pods = [replica(f"r{at}", {"cpu": 1}, "n0", **in_group("g"), **entries) for at in range(2)]
    found = as_json("audit", write([node("n0", SIZE), *devices, group, *pods]))["comparison"]
    assert (found["pods"], found["podsKeptInPlace"]) == (2, 0)
    assert {each["unplaced"] for each in found["profiles"].values()} == {0}
