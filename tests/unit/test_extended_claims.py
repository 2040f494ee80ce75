"""The claim that is created for a pod's extended resources."""

import random
import re

import pytest

from lambdag.model.api import wire
from lambdag.model.dra import extended
from lambdag.model.pods.pod import pod_from_wire

GPU, NIC = "example.com/gpu", "a.example.com/nic"
CLASSES = {GPU: "gpu", NIC: "nic"}


def pod_of(inits, mains, name="p", uid="u"):
    """A container is its GPUs or its requests. Among the init containers, a list is a sidecar."""

    def container(index, asked):
        sidecar = {"restartPolicy": "Always"} if isinstance(asked, list) else {}
        asked = asked[0] if sidecar else asked
        requests = asked if isinstance(asked, dict) else {GPU: asked}
        return {"name": f"c{index}", "resources": {"requests": requests}, **sidecar}

    containers = [container(*each) for each in enumerate([*inits, *mains])]
    spec = {"initContainers": containers[: len(inits)], "containers": containers[len(inits) :]}
    metadata = {"name": name, "namespace": "ns", "uid": uid}
    return pod_from_wire(wire.decode({"metadata": metadata, "spec": spec}, wire.Pod))


def counts_of(claim):
    return {request.name: request.count for (request,) in claim.spec.requests}


def test_requests_are_named_by_container_and_by_position_among_all_its_requests():
    pod = pod_of([{"cpu": 1}], [{"memory": 1, GPU: 2, "cpu": 1, NIC: "1"}, {GPU: 0}, {GPU: 1}])
    claim = extended.claim_for(pod, CLASSES, 37)
    assert [(r.name, r.device_filter.class_name, r.count) for (r,) in claim.spec.requests] == [
        ("container-1-request-0", "nic", 1),
        ("container-1-request-2", "gpu", 2),
        ("container-3-request-0", "gpu", 1),
    ]
    assert claim.mappings == (
        ("c1", NIC, "container-1-request-0"),
        ("c1", GPU, "container-1-request-2"),
        ("c3", GPU, "container-3-request-0"),
    )
    assert counts_of(extended.claim_for(pod, {NIC: "nic"}, 37)) == {"container-1-request-0": 1}
    assert extended.claim_for(pod, {"example.com/other": "other"}, 37) is None


@pytest.mark.parametrize(
    ("release", "inits", "mains", "counts", "uses"),
    [
        (35, [1], [2, 1], {1: 2, 2: 1}, {0: [1]}),
        (35, [3], [2, 1, 1], {1: 2, 2: 1, 3: 1}, {0: [1, 2]}),
        (35, [4], [1], {0: 3, 1: 1}, {0: [1, 0]}),
        (35, [2, 4, 3], [1], {1: 3, 3: 1}, {0: [3, 1], 1: [3, 1], 2: [3, 1]}),
        (35, [2, [1], 2], [1], {1: 1, 2: 1, 3: 1}, {0: [1, 3], 2: [3, 2]}),
        (34, [1], [2, 1], {1: 2, 2: 1}, {0: [2]}),
        (34, [3], [2, 1], {0: 3, 1: 2, 2: 1}, {0: [0]}),
        (34, [2, 4, 1], [1], {1: 4, 3: 1}, {0: [1], 1: [1], 2: [3]}),
    ],
)
def test_init_containers_reuse_the_requests_of_later_ones(release, inits, mains, counts, uses):
    claim = extended.claim_for(pod_of(inits, mains), CLASSES, release)
    assert counts_of(claim) == {f"container-{i}-request-0": n for i, n in counts.items()}
    for index, used in uses.items():
        found = [each.request for each in claim.mappings if each.container == f"c{index}"]
        assert found == [f"container-{i}-request-0" for i in used]


def test_every_container_gets_enough_and_none_shares_with_one_that_runs_beside_it():
    rng = random.Random(1)
    for _ in range(300):
        inits = [rng.choice([n := rng.randrange(5), [n]]) for _ in range(rng.randrange(4))]
        mains = [rng.randrange(1, 4) for _ in range(rng.randrange(1, 3))]
        pod = pod_of(inits, mains)
        for release in (34, 35):
            claim = extended.claim_for(pod, CLASSES, release)
            counts, running = counts_of(claim), set()
            for asked in pod.extended_requests:
                used = {m.request for m in claim.mappings if m.container == asked.container}
                assert sum(counts[name] for name in used) >= asked.amount
                assert not used & running
                assert release > 34 or len(used) == 1
                running |= set() if asked.is_init else used
            assert release == 34 or sum(counts.values()) == dict(pod.requests)[GPU]


def test_more_devices_than_a_claim_can_hold_are_refused_by_name():
    assert extended.claim_for(pod_of([32], [30]), CLASSES, 35).spec.problem is None
    problem = extended.claim_for(pod_of([], [30, {NIC: 3}]), CLASSES, 35).spec.problem
    assert problem == f"{NIC} and {GPU} would take 33 devices, and a claim can hold 32"


@pytest.mark.parametrize(
    "name", ["p", "a" * 253, "a." * 126 + "a", "aa." * 84 + "a", "a-" * 120 + "a"]
)
def test_the_name_is_valid_and_follows_from_the_uid(name):
    first, again, other = (
        extended.claim_for(pod_of([], [1], name, uid), CLASSES, 37).name for uid in "uuv"
    )
    label = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
    assert first == again != other
    assert len(first) <= 253
    assert re.fullmatch(rf"{label}(\.{label})*", first)


def test_replicas_share_their_requests_and_other_pods_have_none():
    assert pod_of([], [1], "a").extended_requests is pod_of([], [1], "b").extended_requests
    assert (
        pod_of([], [{"cpu": 1, "hugepages-2Mi": 1, "kubernetes.io/x": 1}]).extended_requests == ()
    )
    assert pod_of([], [{"deviceclass.resource.kubernetes.io/gpu": 1}]).extended_requests
