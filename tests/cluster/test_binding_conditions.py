"""Pods that wait for devices or volumes, on a server with the gates. The test plays the driver."""

import json

from lambdag.kube import clock
from lambdag.sandbox.client import PODS
from lambdag.sandbox.manifests import node, pod
from lambdag.sandbox.releases import LATER_GATES
from tests import gpus, networks, objects
from tests.binding_conditions import FAILED, LISTS, READY, late, report
from tests.cluster.live_cluster import CLAIMS, DEVICE_CLAIMS
from tests.device_manifests import claim, claiming, device_class, resource_slice, want
from tests.helpers import GPU, eventually

ROOMY = {"cpu": 64, "memory": "256Gi"}
THEIRS = {"schedulerName": "default-scheduler"}


def user(name, *requests, **spec):
    return claim(name, *requests), pod(name, {"cpu": 1}, resourceClaims=claiming(name), **spec)


def read(cluster, name):
    return cluster.client.request("GET", f"{DEVICE_CLAIMS}/{name}")


def devices(cluster, name):
    return [each["device"] for each in gpus.results_of(read(cluster, name))]


def set_status(cluster, name, status):
    cluster.client.request("PATCH", f"{DEVICE_CLAIMS}/{name}/status", {"status": status})


def drive(cluster, name, *conditions):
    eventually(lambda: devices(cluster, name))
    set_status(cluster, name, {"devices": report(read(cluster, name), *conditions)})


def nomination(cluster, name):
    return cluster.pod(name)["status"].get("nominatedNodeName")


def notes(cluster, name, reason):
    return [each["note"] for each in cluster.events(name) if each["reason"] == reason]


def test_pods_wait_for_their_driver_through_a_failure_and_a_restart(cluster, proxy):
    writes = []

    def record(request):
        if request.path == f"{PODS}/unnamed/status":
            request.fail(403, "no nominations")
            return
        if request.command != "GET" and "/events" not in request.path:
            if request.path == f"{PODS}/g-0/status" and not writes.count(request.path):
                edit = {"metadata": {"labels": {"edited": "meanwhile"}}}
                cluster.client.request("PATCH", f"{PODS}/g-0", edit)
            writes.append(request.path)
            if request.path == f"{DEVICE_CLAIMS}/g-1/status":
                writes.append(json.loads(request.body)[-1])
        request.forward()

    proxy.handle_request_with = record
    fabric = resource_slice("", [late(name) for name in "wxyz"], "fabric", allNodes=True)
    members = networks.gang("g", 2, requests={"cpu": 40})
    for each in members:
        each["spec"]["resourceClaims"] = claiming(each["metadata"]["name"])
    cluster.create(node("a", ROOMY), node("b", ROOMY), device_class(), fabric)
    cluster.create(claim("g-0"), claim("g-1"), objects.storage_class("s"), objects.claim("c", "s"))
    cluster.start(server=proxy.url)
    cluster.create(*members)

    drive(cluster, "g-0", READY)
    waits = cluster.wait_for_refusal("g-1", f"to have the condition {READY}")
    assert waits["reason"] == "WaitingForDevices"
    assert eventually(lambda: notes(cluster, "g-1", "BindingConditionsPending")) == [
        waits["message"]
    ]
    assert [each for each in writes if "g-0" in str(each)] == [
        *[f"{PODS}/g-0/status"] * 2,
        f"{DEVICE_CLAIMS}/g-0",
        f"{DEVICE_CLAIMS}/g-0/status",
    ]

    (failed,) = devices(cluster, "g-1")
    drive(cluster, "g-1", READY, FAILED)
    eventually(lambda: devices(cluster, "g-1") not in ([], [failed]) and devices(cluster, "g-0"))
    assert {"op": "add", "path": "/status", "value": {}} in writes
    assert not any("devices" in read(cluster, name)["status"] for name in ("g-0", "g-1"))
    for name in ("g-0", "g-1"):
        assert FAILED in eventually(lambda name=name: notes(cluster, name, "FailedScheduling"))[0]

    cluster.create(*user("unnamed"))
    drive(cluster, "unnamed", READY)
    elsewhere = {"unnamed": cluster.wait_for_node("unnamed")}

    cluster.create(pod("stored", {"cpu": 1}, volumes=objects.mounts("c")))
    planned = {name: eventually(lambda n=name: nomination(cluster, n)) for name in ("g-0", "g-1")}
    selected = eventually(lambda: cluster.client.items(CLAIMS)[0]["metadata"].get("annotations"))
    assert list(selected.values()) == [nomination(cluster, "stored")]
    before = [read(cluster, name)["status"] for name in planned]
    assert (cluster.stop(), cluster.placements()) == (0, elsewhere)

    cluster.create(*user("old"))
    status = gpus.allocated(claim("old"), "elsewhere", "gone", on="a", **LISTS)["status"]
    status["allocation"]["allocationTimestamp"] = clock.timestamp(seconds_ago=599)
    owner = {"resource": "pods", "name": "old", "uid": cluster.pod("old")["metadata"]["uid"]}
    protected = {"metadata": {"finalizers": [gpus.FINALIZER]}}
    cluster.client.request("PATCH", f"{DEVICE_CLAIMS}/old", protected)
    set_status(cluster, "old", status | {"reservedFor": [owner]})
    writes.clear()
    cluster.start(server=proxy.url)
    assert "after 600 s" in eventually(lambda: notes(cluster, "old", "FailedScheduling"))[-1]
    assert [read(cluster, name)["status"] for name in planned] == before
    for name in planned:
        drive(cluster, name, READY)
    assert {name: cluster.wait_for_node(name) for name in planned} == planned
    assert not any(nomination(cluster, name) for name in planned)
    assert writes.count(f"{PODS}/g-0/binding") == 1
    assert not [each for each in cluster.logs() if each["level"] in ("warning", "error")]


def test_the_allocation_equals_kube_schedulers_which_leaves_the_room_alone(cluster):
    def allocation(name, **spec):
        cluster.create(*user(name, want(count=2), **spec))
        eventually(lambda: devices(cluster, name))
        written = read(cluster, name)["status"]["allocation"]
        assert written.pop("allocationTimestamp") >= began
        assert (nomination(cluster, name), cluster.placements()) == ("a", {})
        return written

    began = clock.timestamp()
    pools = {"1-late": [late("x"), late("y")], "2-ready": [gpus.gpu("z")]}
    cluster.create(node("a", ROOMY), device_class(extendedResourceName=GPU))
    cluster.create(*(resource_slice("", own, name, allNodes=True) for name, own in pools.items()))
    cluster.sandbox.start_kube_scheduler(None, LATER_GATES)
    cluster.start()
    ours = allocation("ours")
    assert [each["device"] for each in ours["devices"]["results"]] == ["z", "x"]

    eventually(
        lambda: [each for each in cluster.stand_ins() if "nominatedNodeName" in each["status"]]
    )
    cluster.create(pod("rival", {"cpu": 64}, **THEIRS))
    cluster.wait_for_refusal("rival", "Insufficient cpu")
    drive(cluster, "ours", READY)
    assert cluster.wait_for_node("ours") == "a"
    eventually(lambda: not cluster.stand_ins())

    for name in ("rival", "ours"):
        cluster.client.delete_now(f"{PODS}/{name}")
    set_status(cluster, "ours", dict.fromkeys(["allocation", "reservedFor", "devices"]))
    assert allocation("theirs", **THEIRS) == ours

    # The claim of an extended resource waits in the same way, and is made anew after a failure.
    def claim_with_other_than(failed):
        made = (
            c for c in cluster.client.items(DEVICE_CLAIMS) if "ownerReferences" in c["metadata"]
        )
        return next((c for c in made if gpus.results_of(c) not in ([], failed)), None)

    cluster.create(resource_slice("a", [late("w")]), pod("extended", {GPU: 1}))
    results = []
    for condition in (FAILED, READY):
        made = eventually(lambda failed=results: claim_with_other_than(failed))
        assert (nomination(cluster, "extended"), cluster.placements()) == ("a", {})
        drive(cluster, made["metadata"]["name"], condition)
        results = gpus.results_of(made)
    assert cluster.wait_for_node("extended") == "a"
