"""Hand-written files that use the filters, and lack what a cluster's controllers would add."""

import pytest

from lambdag.config.config import Config
from lambdag.model import catalog
from lambdag.model.errors import BadInput
from lambdag.offline.simulate import simulate
from lambdag.sandbox.manifests import node, pod
from tests import objects
from tests.helpers import anti_affinity, lambdag
from tests.objects import HOSTNAME, ZONE, claim, mounts, pod_term, required, storage_class, workload

WEB = {"labels": {"app": "web"}}
NODES = [node(name, {"cpu": 4}, {ZONE: name}) for name in "ab"]


@pytest.fixture
def run(read):
    def simulated(*manifests, batch=256):
        return simulate(read(list(manifests)), Config(), batch)

    return simulated


def test_victims_are_reported_even_if_another_pod_gets_their_room(write):
    path = write(
        [
            NODES[0],
            objects.priority_class("high", 9),
            objects.priority_class("polite", 99, preemptionPolicy="Never"),
            *(pod(name, {"cpu": 2}, nodeName="a") for name in "xy"),
            pod("urgent", {"cpu": 3}, priorityClassName="high"),
            pod("patient", {"cpu": 4}, priorityClassName="polite"),
        ]
    )
    report = lambdag("simulate", path).stdout
    # Once the room is free it goes to the highest priority, as it would in a cluster.
    assert "default/patient  a\n" in report
    assert "1 placed, 1 pending, 2 preempted;" in report
    assert "Insufficient cpu. It preempted default/x, default/y." in report


def test_a_preemptor_is_placed_and_the_rest_of_the_room_is_used(write):
    victim, urgent = pod("low", {"cpu": 4}, nodeName="a"), pod("urgent", {"cpu": 3}, priority=9)
    report = lambdag("simulate", write([NODES[0], victim, urgent, pod("small", {"cpu": 1})])).stdout
    assert report.splitlines()[:2] == [
        "default/urgent  a  preempts default/low",
        "default/small   a",
    ]
    assert "100%" in report


@pytest.mark.parametrize(
    ("spec", "victim"),
    [
        ({"minAvailable": 2}, "other"),
        ({"minAvailable": 1}, "web-a"),
        ({"minAvailable": "51%"}, "other"),
        ({"maxUnavailable": 0}, "other"),
        ({"maxUnavailable": "1%"}, "web-a"),
    ],
)
def test_a_budget_with_no_status_is_worked_out(run, spec, victim):
    result = run(
        *NODES,
        objects.budget("web", WEB["labels"], **spec),
        pod("web-a", {"cpu": 4}, WEB, nodeName="a"),
        pod("web-elsewhere", {}, WEB, nodeName="c"),
        pod("other", {"cpu": 4}, nodeName="b", priority=1),
        pod("urgent", {"cpu": 4}, priority=9),
    )
    assert result.preemptions == {"default/urgent": [f"default/{victim}"]}


@pytest.mark.parametrize("batch", [1, 256])
def test_a_pod_is_placed_once_its_partner_is(run, batch):
    fan = pod("fan", {}, affinity=required("podAffinity", pod_term(WEB["labels"])))
    result = run(*NODES, fan, pod("star", {}, WEB, nodeSelector={ZONE: "b"}), batch=batch)
    assert (result.placements, result.unschedulable) == (
        {"default/star": "b", "default/fan": "b"},
        {},
    )


def test_a_pod_that_this_run_placed_is_displaced_not_preempted(run):
    def follower(name, cpu, leader):
        affinity = required("podAffinity", pod_term({"name": leader}))
        return pod(name, {"cpu": cpu}, {"labels": {"name": name}}, affinity=affinity, priority=5)

    early = [pod("filler", {"cpu": 3}), pod("root", {}, {"labels": {"name": "root"}})]
    result = run(NODES[0], follower("last", 3, "middle"), follower("middle", 0, "root"), *early)
    assert list(result.placements) == ["default/root", "default/middle", "default/last"]
    assert result.preemptions == {}
    assert list(result.unschedulable) == ["default/filler"]


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet"])
def test_replicas_are_spread(run, kind):
    result = run(*NODES, workload(kind, "web", pod("", {}, WEB), replicas=2))
    assert sorted(result.placements.values()) == ["a", "b"]


def test_namespaces_are_selected_by_their_labels(run):
    avoids = anti_affinity(WEB["labels"], namespaceSelector={"matchLabels": {"team": "x"}})
    manifests = [
        *NODES,
        pod("rival", {"cpu": 1}, WEB | {"namespace": "n"}, nodeName="a"),
        pod("p", {"cpu": 1}, affinity=avoids),
    ]
    assert run(*manifests).placements == {"default/p": "a"}
    assert run(*manifests, objects.namespace("n", team="x")).placements == {"default/p": "b"}


def test_claims_from_templates_get_the_default_class_and_distinct_volumes(run):
    marked = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    template = {"metadata": {"name": "data"}, "spec": objects.claim_spec(None)}
    volumes = [objects.volume(f"v{i}", "local", at={HOSTNAME: "b"}, phase="") for i in range(3)]
    result = run(
        *NODES,
        storage_class("local", objects.NO_PROVISIONER, metadata=marked),
        *volumes,
        pod("p", {}, volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": template}}]),
        workload(
            "StatefulSet", "db", pod("", {}, WEB), replicas=3, volumeClaimTemplates=[template]
        ),
    )
    assert result.placements == {"default/p": "b", "default/db-0": "b", "default/db-1": "b"}
    assert "didn't find available persistent volumes" in result.unschedulable["default/db-2"]


@pytest.mark.parametrize("spec", [{"volumeName": "v"}, {}])
def test_a_claim_that_the_controller_would_bind_at_once_is_bound(run, spec):
    volumes = [objects.volume("v", size=2, at={ZONE: "b"}), objects.volume("small", at={ZONE: "a"})]
    result = run(*NODES, *volumes, claim("c", size=2, **spec), pod("p", {}, volumes=mounts("c")))
    assert result.placements == {"default/p": "b"}


def test_a_hand_written_node_keeps_room_for_daemons_and_a_dumped_one_does_not(run):
    dumped = node("old", {"cpu": 4})
    dumped["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    daemon = workload("DaemonSet", "agent", pod("", {"cpu": 1}, WEB))
    result = run(
        node("new", {"cpu": 4}), dumped, daemon, pod("p", {"cpu": 4}), pod("q", {"cpu": 4})
    )
    assert result.placements == {"default/p": "old"}


def test_unknown_fields_are_named(write):
    template = pod("", {}, WEB, tolerations=[{"operator": "Exists", "until": "noon"}])
    misspelt = [pod(name, {}, nodeSelecter={"a": "b"}) for name in "pq"]
    result = lambdag(
        "simulate", write([*NODES, workload("Deployment", "web", template), *misspelt])
    )
    assert result.stderr == "Unknown fields, ignored: Pod spec.nodeSelecter\n"
    assert "does not support spec.tolerations[0].until" in result.stdout
    assert "2 placed, 1 pending" in result.stdout


@pytest.mark.parametrize(
    ("manifest", "error"),
    [
        (claim("c", size="lots "), "Claim default/c: spec.resources.requests.storage: 'lots Gi'"),
        (
            objects.volume("v", size=-1),
            "PersistentVolume v: spec.capacity.storage: -1Gi is negative",
        ),
        (objects.budget("b", {}, minAvailable="half"), "default/b: spec.minAvailable: expected"),
        (objects.csi_node("a", {"d": "two"}), r"CSINode a: spec.drivers\[0\].allocatable.count"),
        (objects.budget("b", {"a b": "c"}), "default/b: spec.selector.matchLabels has the invalid"),
        (pod("p", {}, priority=2**31), "Pod default/p: spec.priority"),
    ],
)
def test_a_malformed_object_is_named(read, manifest, error):
    with pytest.raises(BadInput, match=error):
        read([manifest])


@pytest.mark.parametrize(
    ("mode", "hosts"), [("ReadWriteMany", {"a", "a2", "b"}), ("ReadWriteOnce", {"a", "a2"})]
)
def test_pods_share_a_volume_once_it_is_provisioned(run, mode, hosts):
    template = pod("", {}, WEB, affinity=anti_affinity(WEB["labels"]), volumes=mounts("c"))
    storage = storage_class("s"), claim("c", "s", accessModes=[mode])
    result = run(
        *NODES,
        node("a2", {}, {ZONE: "a"}),
        *storage,
        workload("Deployment", "web", template, replicas=3),
    )
    assert set(result.placements.values()) == hosts


def stored(manifest, **fields):
    return manifest | {"metadata": manifest["metadata"] | {"uid": "u"}} | fields


@pytest.mark.parametrize("order", [1, -1])
def test_manifests_are_applied_over_a_dump(run, order):
    def app(replicas):
        template = pod("", {}, WEB, volumes=mounts("c"))
        service = objects.service("web", WEB["labels"])
        return [service, workload("StatefulSet", "db", template, replicas=replicas)]

    dump = [*map(stored, app(1)), stored(claim("c", bound_to="v"), status={"phase": "Bound"})]
    dump += [
        *NODES,
        objects.volume("v", "other", at={ZONE: "b"}),
        pod("db-0", {}, WEB, nodeName="b"),
    ]
    first, second = [dump, [*app(2), claim("c")]][::order]
    assert run(*first, *second).placements == {"default/db-1": "b"}


@pytest.mark.parametrize(("applied", "allowed"), [(1, 7), (0, 1)])
def test_a_dumped_budgets_status_holds_until_its_spec_is_changed(read, applied, allowed):
    dumped = stored(objects.budget("web", WEB["labels"], allowed=7, minAvailable=1))
    snapshot = read(
        [
            dumped,
            pod("p", {}, WEB, nodeName="a"),
            objects.budget("web", WEB["labels"], minAvailable=applied),
        ]
    )
    assert snapshot.objects[catalog.BUDGETS]["default/web"].allowed == allowed


def test_mistakes_in_other_kinds_are_listed(read):
    manifests = [
        workload("Deployment", "web", pod("", {}, WEB), affinity={}),
        workload("DaemonSet", "agent", pod("", {}, WEB, toleration=[])),
        objects.budget("b", {}) | {"spec": {"selector": WEB["labels"]}},
        objects.volume("v", nodeAffinity={"requiredDuringScheduling": {}}),
        storage_class("s", bindingMode="late"),
    ]
    assert read(manifests).unknown_fields == [
        "Deployment spec.affinity",
        "Pod spec.toleration",
        "PodDisruptionBudget spec.selector.app",
        "PersistentVolume spec.nodeAffinity.requiredDuringScheduling",
        "StorageClass bindingMode",
    ]


def test_a_bad_selector_stops_only_the_pod_that_needs_it(run):
    bad = {"matchExpressions": [{"key": "a"}]}
    running = pod("running", {}, nodeName="a", affinity=anti_affinity({}, labelSelector=bad))
    storage = storage_class("s"), claim("c", "s", selector=bad)
    result = run(NODES[0], running, *storage, pod("p", {}, volumes=mounts("c")), pod("q", {}))
    assert result.placements == {"default/q": "a"}
    assert '"c" is invalid: spec.selector.matchExpressions[0]' in result.unschedulable["default/p"]


def test_a_running_pod_of_unknown_priority_is_no_victim(run):
    running = pod("db", {"cpu": 4}, nodeName="a", priorityClassName="not-in-the-input")
    assert run(NODES[0], running, pod("p", {"cpu": 1}, priority=9)).preemptions == {}


def test_a_stateful_pod_can_be_selected_by_its_name(run):
    partner = pod_term({"statefulset.kubernetes.io/pod-name": "db-1"})
    fan = pod("fan", {}, affinity=required("podAffinity", partner))
    placements = run(
        *NODES, workload("StatefulSet", "db", pod("", {}, WEB), replicas=2), fan
    ).placements
    assert placements["default/fan"] == placements["default/db-1"] == "b"
