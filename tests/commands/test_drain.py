"""`lambdag simulate --drain`, on files."""

import pytest

from lambdag.model.pods.pod import MIRROR_POD
from lambdag.sandbox.manifests import node, pod
from tests import gpus, objects
from tests.audited import as_json
from tests.device_manifests import claim, claiming, device_class, from_templates, template
from tests.helpers import EXAMPLES, error_line, lambdag
from tests.objects import ZONE

WEB = {"app": "web"}
NOT_READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}}
SAVED = objects.manifest("lambdag.io/v1", "Snapshot", "cluster")


def nodes(**cores):
    return [node(name, {"cpu": count}, {ZONE: name[0]}) for name, count in cores.items()]


def running(name, cores=1, on="a", kind="ReplicaSet", metadata=None, **spec):
    """A pod whose owner is named after it."""
    owner = objects.owned_by(kind, name.partition("-")[0])
    metadata = {"labels": WEB} | owner | (metadata or {})
    return pod(name, {"cpu": cores}, metadata, nodeName=on, **spec)


def owner(kind, name, cores=1, template_spec=None, **spec):
    return objects.workload(
        kind, name, pod("", {"cpu": cores}, {"labels": WEB}, **(template_spec or {})), **spec
    )


def job(**spec):
    return owner("Job", "job", **spec) | {"apiVersion": "batch/v1"}


@pytest.fixture
def drain(write):
    def run(*manifests, names=("a",)):
        found = as_json("simulate", write(list(manifests)), *(f"--drain={each}" for each in names))
        to = {each["pod"].removeprefix("default/"): each["to"] for each in found["drain"]["moves"]}
        return found | found["drain"] | {"to": to}

    return run


MIXED = [
    *nodes(a=8, b=2),
    running("web-1", 2),
    running("big-1", 3),
    running("agent-1", kind="DaemonSet"),
    pod("static", {}, {"annotations": {MIRROR_POD: "x"}}, nodeName="a"),
    pod("bare", {"cpu": 1}, nodeName="a"),
    running("old-1", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z", "labels": {}}),
    objects.budget("web", WEB, allowed=0),
]


def test_each_pod_of_the_node_meets_its_fate(write):
    found = as_json("simulate", write(MIXED), "--drain", "a")
    assert found["drain"] == {
        "nodes": ["a"],
        "moves": [{"pod": "default/web-1", "from": "a", "to": "b"}],
        "pending": ["default/big-1"],
        "lost": {"default/bare": "it has no controller"},
        "staying": {
            "default/agent-1": "it belongs to a DaemonSet",
            "default/static": "it is a static pod",
        },
        "blockedBy": {"default/web": "it allows no disruption now, and covers 2 pods to evict"},
    }
    assert "1 node(s) were unschedulable" in found["unschedulable"]["default/big-1"]


def test_the_text_and_the_comparison_say_the_same(write):
    path, tally = write(MIXED), "1 pod placed anew, 1 pending, 1 lost, 2 staying; blocked by 1"
    text = lambdag("simulate", path, "--drain=a").stdout
    assert "default/web-1  b  from a" in text
    both = "--drain=a", "--compare", "--profile=default,pack"
    for output, start in ((text, "Draining a"), (lambdag("simulate", path, *both).stdout, "pack")):
        assert f"{start}: {tally}" in output
        assert "default/bare: it has no controller" in output
        assert "default/web: it allows no disruption now" in output
    profiles = as_json("simulate", path, *both)["profiles"]
    assert [each["drain"]["pending"] for each in profiles.values()] == [["default/big-1"]] * 2


def test_an_unknown_node_is_bad_input():
    result = lambdag("simulate", EXAMPLES / "rebalance.yaml", "--drain=gpu-1", "--drain=gpu-11")
    assert "--drain: there is no node gpu-11; did you mean gpu-1?" in error_line(result, 2)


def test_no_pod_goes_to_another_drained_node_unless_it_tolerates_the_cordon(drain):
    anywhere = {"tolerations": [{"operator": "Exists"}], "nodeSelector": {ZONE: "b"}}
    pods = running("web-1"), running("web-2", on="b"), running("tough-1", on="b", **anywhere)
    found = drain(*nodes(a=4, b=4, c=2), *pods, names="abb")
    assert (found["nodes"], found["to"]) == (
        ["a", "b"],
        {"web-1": "c", "web-2": "c", "tough-1": "b"},
    )


ENDED = {"status": {"conditions": [{"type": "Failed", "status": "True"}]}}
IGNORING = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
OF_JOB = running("job-1", kind="Job")


@pytest.mark.parametrize(
    ("manifests", "why"),
    [
        ([running("web-1")], None),
        ([SAVED, running("web-1")], "ReplicaSet default/web is gone"),
        ([SAVED | {"unseen": ["replicasets.apps"]}, running("web-1")], None),
        ([SAVED, running("web-1", kind="CloneSet")], None),
        ([owner("Deployment", "web"), pod("p", {}, {"labels": WEB}, nodeName="a")], None),
        ([owner("ReplicaSet", "web"), running("web-1"), running("web-2", on="b")], "wants fewer"),
        ([owner("StatefulSet", "db"), running("db-0", kind="StatefulSet")], None),
        ([owner("StatefulSet", "db", replicas=0), running("db-0", kind="StatefulSet")], "fewer"),
        ([job(), OF_JOB], None),
        ([job(backoffLimit=0), OF_JOB], "would exceed its backoffLimit"),
        ([job(backoffLimitPerIndex=0), OF_JOB], "backoffLimitPerIndex"),
        ([job(backoffLimit=0, podFailurePolicy=IGNORING), OF_JOB], None),
        ([job(suspend=True), OF_JOB], "is suspended"),
        ([job() | ENDED, OF_JOB], "has ended"),
    ],
)
def test_a_pod_is_lost_only_if_nothing_would_make_it_again(drain, manifests, why):
    found = drain(*manifests, *nodes(a=4, b=4))
    assert (len(found["moves"]), len(found["lost"])) == ((0, 1) if why else (1, 0))
    assert all(why in each for each in found["lost"].values())


def test_the_replacement_follows_its_template(drain):
    cluster = *nodes(a=4, b=2, c=4, d=4), running("web-1")
    selecting = {"nodeSelector": {ZONE: "d"}}
    assert drain(*cluster, owner("ReplicaSet", "web", 1, selecting))["to"] == {"web-1": "d"}
    assert drain(*cluster, owner("ReplicaSet", "web", 5))["pending"] == ["default/web-1"]
    pinned = drain(*cluster, owner("ReplicaSet", "web", 1, {"nodeName": "a"}))
    assert (pinned["moves"], list(pinned["staying"])) == ([], ["default/web-1"])


def test_an_ordered_stateful_set_stops_at_the_first_pod_that_waits(drain):
    first = running("db-0", kind="StatefulSet", nodeSelector={ZONE: "a"})
    cluster = *nodes(a=4, b=4), running("db-1", kind="StatefulSet"), first
    found = drain(*cluster, owner("StatefulSet", "db", replicas=2))
    assert "only once default/db-0 is placed" in found["unschedulable"]["default/db-1"]
    parallel = owner("StatefulSet", "db", replicas=2, podManagementPolicy="Parallel")
    assert drain(*cluster, parallel)["to"] == {"db-1": "b"}


def test_a_persistent_volume_ties_its_pod_and_an_ephemeral_one_does_not(drain):
    scratch = {"volumeClaimTemplate": {"spec": objects.claim_spec("disks")}}
    found = drain(
        *nodes(a=4, a2=1, b=4),
        objects.storage_class("disks"),
        *(objects.volume(name, "disks", at={ZONE: "a"}) for name in ("one", "two", "three")),
        objects.claim("one", "disks", bound_to="one"),
        objects.claim("two", "disks", bound_to="two"),
        objects.claim("tmp-1-s", "disks", 1, objects.owned_by("Pod", "tmp-1"), "three"),
        running("small-1", 1, volumes=objects.mounts("one")),
        running("large-1", 2, volumes=objects.mounts("two")),
        running("tmp-1", 2, volumes=[{"name": "s", "ephemeral": scratch}]),
    )
    assert (found["to"], found["pending"]) == ({"small-1": "a2", "tmp-1": "b"}, ["default/large-1"])


def test_devices_are_given_up_and_allocated_anew(drain):
    found = drain(
        *nodes(a=4, b=4, c=4),
        *(device_class(), gpus.gpus("a", 3), gpus.gpus("c", 2), template("gpu")),
        gpus.allocated(claim("named"), "a", "gpu-0", pod="one-1"),
        running("one-1", resourceClaims=claiming("named")),
        *(running(f"two-{n}", resourceClaims=from_templates("gpu")) for n in "12"),
    )
    assert (found["to"], found["pending"]) == ({"one-1": "c", "two-1": "c"}, ["default/two-2"])
    assert [each["pool"] for each in found["allocations"]["default/named"]] == ["c"]


def test_a_gang_is_placed_whole_and_near_the_members_that_stay(drain):
    def member(number, on):
        rules = {"lambdag.io/gang-size": "2", "kueue.x-k8s.io/podset-required-topology": ZONE}
        metadata = {"labels": {"lambdag.io/gang": "g"}, "annotations": rules}
        return running(f"g-{number}", 2, on, metadata=metadata)

    assert drain(*nodes(a=4, b=2), member(0, "a"), member(1, "a"))["to"] == {}
    apart = member(0, "a"), member(1, "a2")
    assert drain(*nodes(a=2, a2=2, b=2, a3=16), *apart)["to"] == {"g-0": "a3"}
    assert drain(*nodes(a=2, a2=2, b=2), *apart)["to"] == {}


def test_a_replacement_goes_by_priority_and_after_those_that_wait(drain):
    waiting = pod("waiting", {"cpu": 1})
    assert drain(*nodes(a=1, b=1), running("web-1"), waiting)["pending"] == ["default/web-1"]
    found = drain(*nodes(a=1, b=1), running("web-1", priority=5), running("low-1", on="b"))
    assert found["preemptions"] == {"default/web-1": ["default/low-1"]}


THREE = [running(f"web-{n}") for n in "123"]
SICK = [running("web-1") | NOT_READY, running("web-2", on="b")]


@pytest.mark.parametrize(
    ("room", "pods", "specs", "why"),
    [
        (3, THREE, [{"maxUnavailable": 1}], None),
        (2, THREE, [{"maxUnavailable": 1}], None),
        (1, THREE, [{"maxUnavailable": 1}], "allows 1 disruption, and 2 pods would not come back"),
        (3, THREE, [{"minAvailable": "100%"}], "allows no disruption now"),
        (3, THREE, [{"maxUnavailable": 3}] * 2, "has two budgets"),
        (3, SICK, [{"minAvailable": 1}], None),
        (3, SICK, [{"minAvailable": 2}], "allows no disruption now"),
        (3, SICK, [{"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"}], None),
    ],
)
def test_which_budgets_block_the_drain(drain, room, pods, specs, why):
    budgets = (objects.budget(f"b{n}", WEB, **spec) for n, spec in enumerate(specs))
    blocked = drain(*nodes(a=4, b=room), *pods, *budgets)["blockedBy"]
    assert [why in each for each in blocked.values()] == [True] * len(specs) * bool(why)


def test_nodes_may_be_listed_and_named_as_kubectl_prints_them(drain):
    found = drain(*nodes(a=1, b=1, c=1), running("web-1"), names=["node/a,b"])
    assert (found["nodes"], found["to"]) == (["a", "b"], {"web-1": "c"})
