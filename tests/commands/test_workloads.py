import pytest

from lambdag.model import catalog
from lambdag.model.errors import BadInput
from lambdag.sandbox.manifests import pod

LABELS = {"app": "web"}


def workload(kind, name="web", metadata=None, status=None, cpu=1, **spec):
    template = {"metadata": {"labels": LABELS}, "spec": pod("", {"cpu": cpu})["spec"]}
    selector = {} if kind == "Job" else {"selector": {"matchLabels": LABELS}}
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": name, **(metadata or {})},
        "spec": {"template": template, **selector, **spec},
        "status": status or {},
    }


def owned_by(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}]}


def existing(name, phase="Running", **metadata):
    return pod(name, {}, {"labels": LABELS, **metadata}, nodeName="n") | {
        "status": {"phase": phase}
    }


CASES = {
    "one replica by default": ([workload("Deployment")], 1),
    "scaled to zero": ([workload("Deployment", replicas=0)], 0),
    "pods that match count": ([workload("Deployment", replicas=3), existing("a")], 2),
    "pods of its absent ReplicaSet count": (
        [workload("Deployment", replicas=3), existing("a", **owned_by("ReplicaSet", "web-5d4f"))],
        2,
    ),
    "its ReplicaSet adds none": (
        [
            workload("Deployment", replicas=3),
            workload("ReplicaSet", "set", owned_by("Deployment", "web"), replicas=3),
            existing("a", **owned_by("ReplicaSet", "set")),
        ],
        2,
    ),
    "a lone ReplicaSet": ([workload("ReplicaSet", replicas=2)], 2),
    "others' and ended pods do not count": (
        [
            workload("Deployment", replicas=2),
            existing("a", namespace="other"),
            existing("b", **owned_by("StatefulSet", "db")),
            existing("canary", **owned_by("ReplicaSet", "web-v2-5d4f")),
            existing("c", "Failed"),
            existing("d", deletionTimestamp="2026-01-01T00:00:00Z"),
        ],
        2,
    ),
    "job parallelism": ([workload("Job", parallelism=3, completions=10)], 3),
    "job near its end": (
        [workload("Job", status={"succeeded": 9}, parallelism=3, completions=10)],
        1,
    ),
    "job with a pod": (
        [workload("Job", parallelism=3), existing("a", **owned_by("Job", "web"))],
        2,
    ),
    "suspended job": ([workload("Job", suspend=True)], 0),
    "work queue that is draining": ([workload("Job", status={"succeeded": 1}, parallelism=3)], 0),
    "failed job": (
        [workload("Job", status={"conditions": [{"type": "Failed", "status": "True"}]})],
        0,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_workload_stands_for_the_pods_it_lacks(read, case):
    documents, missing = CASES[case]
    assert sum(each.needs_node for each in read(documents).pods) == missing


def test_a_stateful_set_fills_its_missing_ordinals(read):
    documents = [workload("StatefulSet", replicas=3, ordinals={"start": 1})]
    documents += [existing("web-2"), existing("web-3", "Failed")]
    assert [each.name for each in read(documents).pods if each.needs_node] == ["web-1", "web-3"]


def test_each_replica_gets_its_own_claim_from_a_template(read):
    templates = [{"metadata": {"name": "data"}}]
    snapshot = read([workload("StatefulSet", replicas=2, volumeClaimTemplates=templates)])
    expected = ["default/data-web-0", "default/data-web-1"]
    assert [use.key for made in snapshot.pods for use in made.pvcs] == expected
    assert list(snapshot.objects[catalog.PVCS]) == expected


def test_generated_names_never_collide(read):
    documents = [workload(kind) for kind in ("Deployment", "Job", "StatefulSet")]
    assert len({each.uid for each in read([*documents, pod("web-new1", {})]).pods}) == 4


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"replicas": -1}, "spec.replicas: Expected `int` >= 0"),
        ({"replicas": 2**31 - 1}, "spec.replicas: workloads exceed the limit"),
        ({"cpu": "x"}, r"spec.template.spec.containers\[0\].resources.requests.cpu"),
    ],
)
def test_errors_name_the_workload_and_field(read, fields, cause):
    with pytest.raises(BadInput, match=f"Deployment.* ?(default/)?web: {cause}"):
        read([workload("Deployment", **fields)])
