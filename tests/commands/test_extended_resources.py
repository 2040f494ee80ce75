"""Extended resources that devices back, through the commands."""

import json

import pytest

from lambdag.sandbox.manifests import node, pod
from tests import gpus, jobs, objects
from tests.audited import as_json
from tests.device_manifests import claim, claiming, device_class, want
from tests.extended import BACKING, IMPLICIT, gpu_node, replica, seeded
from tests.helpers import GPU, lambdag

CARDS = "DRA devices"


@pytest.fixture
def run(write):
    def run(manifests, command, *flags):
        path = write(
            json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}), "in.json"
        )
        return as_json(command, *flags, path)

    return run


def resident(name, on, device, resource=GPU):
    """A bound pod and its claim, as kube-scheduler leaves them."""
    made = replica(name, {"cpu": 1, resource: 1}, nodeName=on)
    made["status"] = {"extendedResourceClaimStatus": {"resourceClaimName": f"{name}-x"}}
    held = gpus.allocated(claim(f"{name}-x"), on, device, pod=name)
    held["metadata"] |= objects.owned_by("Pod", name)
    return [made, held]


def devices(report):
    return [[each["device"] for each in results] for results in report["allocations"].values()]


def comparable(report):
    """Without what must differ: claims, reasons, and the member that evicts for its gang."""
    report = {key: each for key, each in report.items() if key not in ("allocations", "createdAt")}
    if "preemptions" in report:
        report["unschedulable"] = sorted(report["unschedulable"])
        report["preemptions"] = sorted(map(sorted, report["preemptions"].values()))
    return report


@pytest.mark.parametrize(
    ("workload", "command", "shows"),
    [
        ({"waiting": 14, "fullness": 0.3}, ["simulate"], "placements"),
        ({"waiting": 6, "priorities": (1, 5), "fullness": 0.95}, ["simulate"], "preemptions"),
        ({"gangs": 4, "fullness": 0.4}, ["simulate"], "placements"),
        ({"gangs": 3, "priorities": (5,), "fullness": 0.95}, ["simulate"], "preemptions"),
        ({"waiting": 4, "gangs": 1, "fullness": 0.8}, ["rebalance"], "moves"),
        ({}, ["rebalance", "--goal", "empty-nodes"], "moves"),
        ({}, ["rebalance", "--goal", "spare-gpu-nodes", "--count", "3"], "moves"),
        ({"waiting": 2}, ["audit"], "comparison"),
    ],
)
def test_devices_give_the_same_result_as_a_plugin(run, workload, command, shows):
    shown = []
    for seed, is_dra in enumerate([lambda _: True, lambda at: at % 2 == 0]):
        expected = comparable(run(seeded(seed, lambda _: False, **workload), *command))
        assert comparable(run(seeded(seed, is_dra, **workload), *command)) == expected
        shown.append(expected[shows])
    assert any(shown)


def test_simulate_names_the_devices_behind_both_names(run):
    pods = [pod("named", {GPU: 1}), pod("implicit", {IMPLICIT: 1})]
    report = run([BACKING, *gpu_node("dra", 2, True), *pods], "simulate")
    assert report["placements"] == {"default/named": "dra", "default/implicit": "dra"}
    assert devices(report) == [["gpu-0"], ["gpu-1"]]


@pytest.mark.parametrize("has_status", [True, False])
def test_a_bound_pod_holds_a_device_and_gives_it_up_as_a_victim(run, has_status):
    low = (
        resident("low", "dra", "gpu-0")
        if has_status
        else [replica("low", {GPU: 1}, nodeName="dra")]
    )
    site = [BACKING, *gpu_node("dra", 2, True), *low, pod("plain", {"cpu": 1})]
    report = run([*site, claim("c"), pod("p", {}, resourceClaims=claiming("c"))], "simulate")
    assert (len(report["placements"]), devices(report)) == (2, [["gpu-1"]])
    high = pod("p", {}, resourceClaims=claiming("c"), priority=9)
    report = run([*site, claim("c", want(count=2)), high], "simulate")
    assert report["preemptions"] == {"default/p": ["default/low"]}


@pytest.mark.parametrize("name", [GPU, "example.com/gpu", IMPLICIT])
def test_the_audit_counts_each_gpu_once_and_gathers_the_pods(run, name):
    site = [device_class(extendedResourceName=GPU if name == IMPLICIT else name)]
    for at in range(4):
        site += gpu_node(f"n{at}", 4, True) + resident(f"w{at}", f"n{at}", "gpu-0", name)
    report = run(site, "audit")
    counted = {n: (r["capacity"], r["requested"]) for n, r in report["resources"].items()}
    assert counted == {"cpu": (256, 4), GPU if name == GPU else CARDS: (16, 4)}
    assert report["comparison"]["profiles"]["default"]["nodesNeeded"] == 1
    spare = run(site, "rebalance", "--goal", "spare-gpu-nodes", "--count", "3")
    assert (len(spare["moves"]), spare["gain"]["gpus"]) == (3, 12)


def test_with_claims_too_the_audit_counts_cards_on_their_nodes_and_the_name_elsewhere(run):
    site = [BACKING, *gpu_node("dra", 4, True), *gpu_node("plugin", 8, False), claim("c")]
    site += [
        *resident("w", "dra", "gpu-0"),
        pod("own", {}, resourceClaims=claiming("c"), nodeName="dra"),
    ]
    report = run(site, "audit")
    counted = {n: (r["capacity"], r["requested"]) for n, r in report["resources"].items()}
    assert (counted[CARDS], counted[GPU]) == ((4, 2), (8, 0))
    assert not report["unusableGpus"]


@pytest.mark.parametrize("has_plugin", [True, False])
def test_a_pod_moves_aside_for_a_claim_and_a_claim_for_a_pod(run, has_plugin):
    site = [BACKING, *gpu_node("a", 4, True), *gpu_node("b", 1, not has_plugin)]
    big = pod("big", {}, {"uid": "big"}, resourceClaims=claiming("c"))
    found = run([*site, *resident("w", "a", "gpu-0"), claim("c", want(count=4)), big], "rebalance")
    assert (found["moves"][0]["to"], found["placements"]) == ("b", {"default/big": "a"})
    site += [*gpu_node("c", 1, True), claim("c"), pod("big", {GPU: 4}, {"uid": "big"})]
    found = run([*site, replica("w", {}, nodeName="a", resourceClaims=claiming("c"))], "rebalance")
    assert (len(found["moves"]), found["placements"]) == (1, {"default/big": "a"})


@pytest.mark.parametrize("is_dra", [True, False])
def test_room_is_held_for_a_jobs_later_stage(run, is_dra):
    later = jobs.entry("later", 1, 2, jobs.template({GPU: 2}), first="Ready")
    job = jobs.job_set("job", jobs.entry("first", 1, 1, jobs.template({"cpu": 1})), later)
    site = [BACKING, *gpu_node("n", 4, is_dra), job.owner]
    assert len(run(site, "simulate")["placements"]) == 3
    site += [replica("there", {GPU: 1}, nodeName="n")]
    assert run(site, "simulate")["placements"] == {}


def test_explain_says_what_a_node_lacks_and_which_device_a_pod_has(write, run):
    site = [BACKING, *gpu_node("dra", 2, True), node("bare", {"cpu": 8}), pod("p", {GPU: 2})]
    site += resident("w", "dra", "gpu-1")
    text = lambdag("explain", "p", write(site)).stdout
    assert f"Free 1 {GPU} on dra." in text
    assert [each["device"] for each in run(site, "explain", "w")["devices"]] == ["gpu-1"]
