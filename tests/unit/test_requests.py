import pytest

from lambdag.sandbox.manifests import container
from tests.objects import INFEASIBLE
from tests.unit.harness import pod


def init(cpu):
    return container({"cpu": cpu}, "init")


def sidecar(cpu):
    return container({"cpu": cpu}, "sidecar", restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [container({"cpu": 1}), container({"cpu": "250m"})]}, 1250),
        ({"initContainers": [init(3), init(2)]}, 3000),
        ({"initContainers": [init("500m")]}, 1000),
        ({"initContainers": [sidecar("250m")]}, 1250),
        ({"initContainers": [sidecar(1), init(3)]}, 4000),
        ({"initContainers": [init(3), sidecar(1)]}, 3000),
        ({"overhead": {"cpu": "100m"}, "initContainers": [init(3)]}, 3100),
        ({"resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "100m"}}, 2100),
        ({"resources": {"requests": {"memory": "1"}}}, 1000),
    ],
)
def test_the_true_request_of_a_one_core_container(spec, millicores):
    assert dict(pod("p", {"cpu": 1}, **spec).requests)["cpu"] == millicores


def test_pod_level_requests_cover_only_cpu_memory_and_hugepages():
    names = ("memory", "hugepages-2Mi", "ephemeral-storage")
    found = pod("p", dict.fromkeys(names, 1), resources={"requests": dict.fromkeys(names, "5")})
    assert dict(found.requests) == {
        "memory": 5,
        "hugepages-2Mi": 5,
        "ephemeral-storage": 1,
        "pods": 1,
    }


def test_rounding_happens_once_per_pod():
    found = pod("p", containers=[container({"memory": "400m"})] * 2)
    assert dict(found.requests)["memory"] == 1


@pytest.mark.parametrize(
    ("wanted", "actual", "allocated", "conditions", "millicores"),
    [
        (1, "2", "1", [], 2000),
        (1, "1", "3", [], 3000),
        (4, "1", "1", [], 4000),
        (64, "1", "2", INFEASIBLE["conditions"], 2000),
    ],
)
def test_a_resizing_pod_holds_its_largest_size(wanted, actual, allocated, conditions, millicores):
    held = {"resources": {"requests": {"cpu": actual}}, "allocatedResources": {"cpu": allocated}}
    status = {"containerStatuses": [{"name": "main", **held}], "conditions": conditions}
    found = pod("p", {"cpu": wanted}, status=status, nodeName="n")
    assert dict(found.requests)["cpu"] == millicores


def test_a_resizing_sidecar_counts_too():
    held = {"name": "sidecar", "resources": {"requests": {"cpu": "2"}}}
    status = {"initContainerStatuses": [held]}
    found = pod("p", {"cpu": 1}, status=status, nodeName="n", initContainers=[sidecar(1)])
    assert dict(found.requests)["cpu"] == 3000


@pytest.mark.parametrize(
    ("stated", "pod_level", "mebibytes"),
    [({"memory": 1}, {}, 200), ({"memory": 1}, {"cpu": "1"}, 0), ({}, {"cpu": "1"}, 400)],
)
def test_the_memory_that_scores_assume_beside_pod_level_requests(stated, pod_level, mebibytes):
    containers = [container(stated), container({})]
    found = pod("p", containers=containers, resources={"requests": pod_level})
    assert found.unstated_requests[1] == mebibytes * 2**20
