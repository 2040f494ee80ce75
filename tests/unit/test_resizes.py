"""What a bound pod holds during a resize, by the release of the cluster and of its kubelet."""

import pytest

from lambdag.kube.watch.kinds import read_node
from lambdag.model.api.server import Server
from lambdag.planner import events
from lambdag.planner.moves.protections.protections import Protections
from lambdag.sandbox import manifests
from lambdag.sandbox.manifests import container
from tests.objects import INFEASIBLE, SWAP, holding
from tests.unit.harness import Harness, pod

FULL = "0/1 nodes are available: 1 Insufficient cpu."
INIT = {"initContainers": [container({"cpu": 2}, "init")]}
POD_LEVEL = {"resources": {"requests": {"cpu": "2"}}}
OVERHEAD = {"overhead": {"cpu": "500m"}}
OF_1_36 = [{"resources": {"cpu": "2"}}, {"resources": {"cpu": "1"}}]
OF_1_37 = [
    {
        "containers": ["main", "other"],
        "mapping": [{"name": "cpu", "quantity": "2"}],
        "overhead": [{"name": "cpu", "perPod": "1", "perContainer": "250m"}],
    }
]


def kubelet(release):
    manifest = manifests.node("n", {"cpu": 10})
    manifest["status"]["nodeInfo"] = {"kubeletVersion": f"v1.{release}.2-eks-1" if release else ""}
    return read_node(manifest)


def cluster(release, kubelet_release, *pods):
    harness = Harness(kubelet(kubelet_release))
    harness.send(events.ServerSeen(Server(release)))
    return harness.running(*pods)


def bound(**fields):
    return pod("resized", nodeName="n", **fields)


def main(allocated, actual, **status):
    return {"containerStatuses": [holding(allocated, actual, "main")], **status}


def devices(claims, **status):
    return {"nodeAllocatableResourceClaimStatuses": claims, **status}


CASES = {  # The cores that a pod with a container of one holds in 1.36, and in 1.37.
    "swap": (SWAP, 8, 5),
    "init": (INIT | {"status": {"initContainerStatuses": [holding(7, 7, "init")]}}, 2, 7),
    "not started": ({"status": main(4, None)}, 1, 4),
    "pod level": (POD_LEVEL | {"status": holding(2, 7)}, 7, 7),
    "pod level, allocated": (POD_LEVEL | {"status": holding(6, 2)}, 6, 6),
    "pod level, growing": (POD_LEVEL | {"status": holding(1, 1)}, 2, 2),
    "pod level, overhead": (POD_LEVEL | OVERHEAD | {"status": holding(2, 7)}, 7.5, 7.5),
    "pod level, infeasible": (POD_LEVEL | {"status": holding(1, 1) | INFEASIBLE}, 1, 1),
    "pod level, no actual": (POD_LEVEL | {"status": holding(6, None)}, 2, 2),
    "the pod's totals": ({"status": main(6, 6, **holding(2, 3))}, 6, 3),
    "one total is not enough": ({"status": main(6, 6, **holding(2, None))}, 6, 6),
    "infeasible": ({"requests": {"cpu": 64}, "status": main(2, 3, **INFEASIBLE)}, 3, 3),
    "infeasible, init": (INIT | {"status": main(1, 1, **INFEASIBLE)}, 2, 1),
    "devices in 1.36": ({"status": devices(OF_1_36)}, 4, 4),
    "devices in 1.37": ({"status": devices(OF_1_37)}, 4.5, 4.5),
    "devices within totals": ({"status": devices(OF_1_36, **holding(4, 4))}, 4, 4),
    "devices within pod level": (POD_LEVEL | {"status": devices(OF_1_36[1:])}, 2, 2),
}


@pytest.mark.parametrize(("fields", "before", "since"), CASES.values(), ids=CASES)
def test_a_pod_holds_the_most_that_the_cluster_or_its_kubelet_counts(fields, before, since):
    releases = {(36, 36): before, (37, 37): since, (37, None): since, (37, 35): max(before, since)}
    for pair, cores in releases.items():
        assert cluster(*pair, bound(**fields)).used("n") == 1000 * cores, pair


@pytest.mark.parametrize("fields", [fields for fields, *_ in CASES.values()], ids=CASES)
def test_a_replacement_asks_for_its_spec(fields):
    state = cluster(37, 37, bound(**fields)).scheduler.cluster
    replacement = Protections(state, 0).replacement(state.placements["resized"].pod)
    fresh = pod("fresh", **fields | {"status": None})
    assert replacement.requests == fresh.requests
    assert replacement.unstated_requests == fresh.unstated_requests


def test_room_opens_once_both_the_cluster_and_the_kubelet_are_upgraded():
    harness = cluster(36, 36, bound(**SWAP))
    assert harness.outcome(pod("p", {"cpu": 5})) == FULL
    harness.send(events.ServerSeen(Server(37)))
    assert harness.plan(after=11) == {"p": FULL}
    assert harness.seeing(kubelet(37)).plan(after=11) == {"p": "n"}


def test_an_upgrade_can_take_room_away():
    harness = cluster(36, 36, bound(**CASES["init"][0]))
    harness.send(events.ServerSeen(Server(37)))
    assert harness.outcome(pod("p", {"cpu": 4})) == FULL


def test_a_pod_may_be_seen_before_its_node():
    assert Harness().running(bound(**SWAP)).seeing(kubelet(36)).used("n") == 8000


def test_a_pod_that_holds_its_spec_keeps_one_size():
    assert bound(status=main(1, "1000m", **holding(1, 1))).sizes is None
