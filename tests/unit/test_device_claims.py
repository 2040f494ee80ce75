"""A claim's life in the planner: what it waits for, its writes, and what undoes them."""

import pytest

from lambdag.planner import actions, events
from tests import gpus, objects
from tests.device_manifests import (
    DRIVER,
    claim,
    device_class,
    from_templates,
    resource_slice,
    want,
)
from tests.gpus import allocated, gpu, shared
from tests.helpers import term
from tests.unit.device_harness import Devices, claimant
from tests.unit.harness import gone, node, pod

FULL = "cannot allocate all claims"


def owned(made, owner):
    return made | {"metadata": made["metadata"] | objects.owned_by("Pod", owner, uid=owner)}


def test_a_pod_waits_for_each_thing_that_its_claim_needs():
    harness = Devices(nodes=[node("n")])
    waiting = pod("p", resourceClaims=from_templates("gpu"))
    assert harness.plan(waiting) == {}
    assert 'to be made from template "gpu"' in harness.plan(after=1)["p"]
    status = {"resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": "c"}]}
    waiting = pod("p", version=2, status=status, resourceClaims=from_templates("gpu"))
    assert 'resourceclaim "c" not found' in harness.plan(waiting)["p"]
    wanted = claim("c", want(deviceClassName="new"))
    harness.having(owned(wanted, "another"))
    assert "(pod is not owner)" in harness.plan(after=10)["p"]
    harness.having(owned(wanted, "p"))
    assert "device class new does not exist" in harness.plan(after=10)["p"]
    harness.having(device_class("new"))
    assert FULL in harness.plan(after=10)["p"]
    harness.having(gpus.gpus("n", 1))
    assert harness.settle(after=10) == {"p": "n"}


def test_a_claim_that_the_controller_finds_needless_is_skipped():
    status = {"resourceClaimStatuses": [{"name": "gpu"}]}
    waiting = pod("p", status=status, resourceClaims=from_templates("gpu"))
    assert Devices(nodes=[node("n")]).outcome(waiting) == "n"


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        (claim("c", want(allocationMode="Most")), "requests[0].exactly.allocationMode 'Most'"),
        (claim("c", want(affinity="x")), "support spec.devices.requests[0].exactly.affinity"),
        (claim("c", [want(adminAccess=True)]), "firstAvailable[0].adminAccess"),
        (claim("c", want() | {"selectors": [{"wasm": {}}]}), "selectors[0].wasm"),
        (claim("c", constraints=[{"cel": {}}]), "support spec.devices.constraints[0].cel"),
        (claim("c", constraints=[{"matchAttribute": "model"}]), "with its domain"),
        (claim("c", constraints=[{"matchAttribute": "a/b", "requests": ["x"]}]), "'x', which does"),
        (claim("c", want(tolerations=[{"operator": "Gt"}])), "operator 'Gt'"),
        (claim("c", want(share={"memory": "4GB"})), "capacity.requests.memory: '4GB' is not"),
        (claim("c", want(count=33)), "more than the 32 devices"),
        (claim("c", want(count="two")), "count: Expected `int`"),
        (
            claim("c") | {"metadata": claim("c")["metadata"] | {"deletionTimestamp": "t"}},
            "being deleted",
        ),
    ],
)
def test_what_cannot_be_honoured_is_named_and_stops_no_other_pod(made, cause):
    harness = Devices(gpus.gpus("n", 2), made, claim("q"))
    outcomes = harness.settle(claimant("p", "c"), claimant("q"))
    assert cause in outcomes["p"]
    assert outcomes["q"] == "n"


def test_a_claim_that_cannot_be_read_still_holds_its_device():
    harness = Devices(
        gpus.gpus("n", 1), allocated(claim("c", want(count=[])), "n", "gpu-0", pod="x")
    )
    assert FULL in harness.ask("p")


def test_a_device_with_binding_conditions_comes_last():
    devices = [gpu("late", 4) | {"bindingConditions": ["attached"]}, gpu("ready", 80)]
    assert Devices(resource_slice("n", devices)).ask("p") == ["n/ready"]


def pool_part(name, device_name, generation=1, count=2, **spec):
    pool = {"name": "pool", "generation": generation, "resourceSliceCount": count}
    return resource_slice("n", [gpu(device_name) | spec.pop("device", {})], name, pool=pool, **spec)


DRAWS = {"consumesCounters": [{"counterSet": "card", "counters": {"cores": {"value": "1"}}}]}
CARD = [{"name": "card", "counters": {"cores": {"value": "1"}}}]


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        ([pool_part("a", "x")], "it is incomplete: it has 1 of 2 slices"),
        (
            [pool_part("a", "x", 2), pool_part("b", "y", 1)],
            "it is incomplete: it has 1 of 2 slices",
        ),
        ([pool_part("a", "x"), pool_part("b", "x")], "it has the device x twice"),
        (
            [pool_part("a", "x", count=1), pool_part("b", "y")],
            "it is inconsistent: it has 2 of 1 slices",
        ),
        ([pool_part("a", "x", count=1, device=DRAWS)], "the counter set card of x is missing"),
    ],
)
def test_a_bad_pool_is_skipped_and_reported_until_it_is_mended(parts, problem):
    harness = Devices(*parts, gpus.gpus("m", 1))
    assert harness.ask("p") == ["m/gpu-0"]
    pool = actions.ObjectRef("DevicePool", f"{DRIVER}/pool")
    assert harness.of_type(actions.Warn) == [actions.Warn(pool, "InvalidDevicePool", problem)]
    assert harness.ask("q").endswith(f"The device pool {DRIVER}/pool is skipped: {problem}.")
    assert not harness.of_type(actions.Warn)
    harness.having(pool_part("a", "x", 3), pool_part("b", "y", 3))
    assert harness.settle(after=10) == {"q": "n"}


def test_all_is_not_met_on_a_node_that_reaches_a_skipped_pool():
    harness = Devices(pool_part("a", "x"), gpus.gpus("n", 2))
    assert FULL in harness.ask("p", want(allocationMode="All"))
    harness.having(pool_part("b", "y"))
    harness.settle(after=10)
    assert len(harness.devices("p")) == 4


def test_counters_may_be_in_a_slice_of_their_own():
    parts = [pool_part(name, name, count=3, device=DRAWS) for name in "xy"]
    counters = pool_part("c", "", count=3, sharedCounters=CARD)
    counters["spec"]["devices"] = None
    harness = Devices(*parts, counters)
    assert harness.ask("p") == ["pool/x"]
    assert FULL in harness.ask("q")


def test_allocations_outlast_any_number_of_new_slices():
    harness = Devices(resource_slice("n", [gpu("whole"), shared("part")]))
    assert harness.ask("p", want("!device.allowMultipleAllocations")) == ["n/whole"]
    assert harness.ask("q", want(share={"memory": "10Gi"})) == ["n/part"]
    for size in range(30):
        padding = [gpu(f"small{index}", 1, size=size) for index in range(100)]
        harness.having(resource_slice("n", [*padding, shared("part"), gpu("whole")]))
        assert FULL in harness.ask(f"r{size}", want(share={"memory": "7Gi"}))
    assert len(harness.cluster.inventory.tensors().devices) < 1500
    assert harness.ask("s", want(share={"memory": "6Gi"})) == ["n/part"]


def test_a_freed_device_wakes_one_pod_and_other_changes_wake_none():
    harness = Devices(gpus.gpus("n", 1), claim("q"), claim("r"))
    harness.ask("p")
    harness.settle(claimant("q"), claimant("r"), pod("plain"))
    harness.leave("plain")
    leaver = harness.leave("p", is_cleared=False)
    assert harness.settle(after=10) == {}
    harness.clear_up_after(leaver)
    assert harness.settle(after=10)["q"] == "n"
    assert harness.devices("r") is None


def test_a_device_on_the_network_goes_to_one_claim_and_wakes_pods_anywhere():
    where = {"nodeSelector": {"nodeSelectorTerms": [term("rack", "In", "1")]}}
    nodes = [node("far"), node("a", labels={"rack": "1"}), node("b", labels={"rack": "1"})]
    harness = Devices(resource_slice("", [gpu("remote")], "fabric", **where), nodes=nodes)
    assert harness.ask("p") == ["fabric/remote"]
    assert FULL in harness.ask("q", nodeSelector={objects.HOSTNAME: "b"})
    assert harness.settle(claimant("sharer", "p", nodeSelector={objects.HOSTNAME: "b"})) == {
        "sharer": "b"
    }
    assert (
        "not available"
        in harness.settle(claimant("x", "p", nodeSelector={objects.HOSTNAME: "far"}))["x"]
    )
    harness.send(events.PendingPodGone("x"))
    harness.leave("p"), harness.leave("sharer")
    assert harness.settle(after=10) == {"q": "b"}


def test_pods_of_one_batch_share_a_claim_and_its_node():
    harness = Devices(gpus.gpus("a", 2), gpus.gpus("b", 2), claim("c"))
    outcomes = harness.settle(*(claimant(name, "c") for name in "pqr"))
    assert len(set(outcomes.values())) == 1
    assert [each.uid for each in harness.claim("c").consumers] == list("pqr")
    assert len(harness.devices("c")) == 1


def test_a_claim_takes_256_pods():
    harness = Devices(gpus.gpus("n", 1), claim("c"), nodes=[node("n", {"pods": 300})])
    outcomes = harness.settle(*(claimant(f"p{index}", "c", requests={}) for index in range(257)))
    assert outcomes.pop("p256").endswith("1 resourceclaim in use.")
    assert set(outcomes.values()) == {"n"}
    harness.leave("p0")
    assert harness.settle(after=10) == {"p256": "n"}


def test_admin_access_takes_a_busy_device_and_leaves_it_as_it_was():
    harness = Devices(gpus.gpus("n", 2))
    harness.ask("p")
    assert len(harness.ask("monitor", want(allocationMode="All", adminAccess=True))) == 2
    assert harness.ask("q") == ["n/gpu-1"]


@pytest.fixture
def writing():
    """Pod p is assumed on the only device, and its claim is being written."""
    harness = Devices(gpus.gpus("n", 1), claim("p"), claim("q"))
    harness.plan(claimant("p"))
    (harness.write,) = harness.actions
    return harness


def written(harness, version):
    harness.having(allocated(claim("p"), "n", "gpu-0", pod="p"), version=version)


def test_the_binding_waits_until_the_informer_shows_the_write(writing):
    assert writing.scheduler.recheck.devices_hold(writing.write)
    writing.send(events.DevicesWritten(writing.write, {"default/p": "3"}))
    writing.having(claim("p"), version=2)
    assert writing.plan() == {}
    written(writing, 3)
    assert writing.plan() == {"p": "n"}
    assert writing.scheduler.recheck.assumption_holds("p")
    writing.having(claim("p"), version=4)
    assert not writing.scheduler.recheck.assumption_holds("p")


def test_devices_stay_held_for_a_write_that_outlasts_its_pod(writing):
    writing.send(events.PendingPodGone("p"))
    assert not writing.scheduler.recheck.devices_hold(writing.write)
    assert FULL in writing.plan(claimant("q"))["q"]
    writing.send(events.DevicesWritten(writing.write, {"default/p": "3"}))
    assert writing.plan(after=10) == {}
    written(writing, 3)
    assert writing.plan(after=10) == {}
    writing.having(claim("p"), version=4)
    assert writing.settle(after=10) == {"q": "n"}


def test_a_write_that_fails_frees_the_device_at_once(writing):
    (refuse,) = writing.send(events.DevicesWritten(writing.write, {}, "forbidden"))
    assert refuse.failure.message == "Allocating devices: forbidden"
    assert writing.settle(claimant("q")) == {"q": "n"}


@pytest.mark.parametrize(
    "change",
    [
        resource_slice("n", [gpu("gpu-0") | {"taints": [{"key": "k", "effect": "NoSchedule"}]}]),
        resource_slice("n", [gpu("another")]),
        allocated(claim("rival"), "n", "gpu-0", pod="rival"),
        claim("p") | {"metadata": claim("p")["metadata"] | {"uid": "new"}},
    ],
    ids=["tainted", "gone", "taken", "claim replaced"],
)
def test_the_check_before_the_write_sees_a_change(writing, change):
    writing.having(change, version=2)
    assert not writing.scheduler.recheck.devices_hold(writing.write)


def test_when_another_scheduler_took_the_same_device_we_give_way(writing):
    writing.carry_out(writing.write)
    writing.plan()
    writing.having(allocated(claim("rival"), "n", "gpu-0", pod="rival"), gpus.gpus("n", 2))
    assert not writing.scheduler.recheck.assumption_holds("p")
    writing.send(events.BindFailed(claimant("p")))
    assert "also given to another claim" in writing.settle()["p"]
    assert writing.settle(after=10) == {"p": "n"}
    assert writing.devices("p") == ["n/gpu-1"]


def test_a_rejected_binding_gives_the_devices_back(writing):
    writing.carry_out(writing.write)
    writing.plan()
    _, release = writing.send(events.BindFailed(claimant("p"), "denied"))
    # Were it bound now, the release could still land and leave it with no device.
    assert "giving back" in writing.plan(after=10)["p"]
    writing.carry_out(release)
    assert writing.devices("p") is None
    assert writing.settle(after=10) == {"p": "n"}


def test_a_release_that_fails_is_tried_again():
    harness = Devices(gpus.gpus("n", 1), allocated(claim("p"), "n", "gpu-0", pod="p"))
    harness.plan(claimant("p", requests={"cpu": 100}))
    harness.send(events.DevicesKept("p", harness.actions[-1].claims))
    harness.settle(after=10)
    assert harness.devices("p") is None


def test_after_a_restart_a_pod_is_bound_to_the_devices_that_it_has():
    harness = Devices(
        gpus.gpus("a", 1), gpus.gpus("b", 1), allocated(claim("p"), "b", "gpu-0", pod="p")
    )
    assert harness.plan(claimant("p")) == {"p": "b"}
    assert [type(each) for each in harness.actions] == [actions.Bind]


@pytest.mark.parametrize("consumer", ["p", None])
def test_if_that_node_is_full_it_starts_afresh_and_evicts_nobody(consumer):
    left = allocated(claim("p"), "b", "gpu-0", pod=consumer)
    harness = Devices(gpus.gpus("a", 1), gpus.gpus("b", 1), left)
    harness.running(pod("filler", {"cpu": 64}, nodeName="b"))
    harness.settle(claimant("p", priority=9))
    assert not any(each.victims for each in harness.of_type(actions.MarkUnschedulable))
    assert harness.settle(after=10) == {"p": "a"}


@pytest.mark.parametrize("is_reserved", [True, False])
def test_a_claim_that_a_running_pod_uses_is_never_cleared(is_reserved):
    left = allocated(claim("c"), "n", "gpu-0", pod="p")
    left["status"]["reservedFor"] += [{"resource": "pods", "name": "q", "uid": "q"}] * is_reserved
    harness = Devices(gpus.gpus("n", 1), left).running(claimant("q", "c", nodeName="n"))
    harness.settle(claimant("p", "c", requests={"cpu": 100}))
    assert harness.devices("c") == ["n/gpu-0"]
    assert [each.uid for each in harness.claim("c").consumers] == ["q" if is_reserved else "p"]


def test_a_pod_with_a_volume_and_a_device_waits_for_both():
    harness = Devices(gpus.gpus("n", 1), claim("p"))
    harness.having(objects.storage_class("s"), objects.claim("disk", "s"))
    harness.settle(claimant("p", volumes=objects.mounts("disk")))
    assert not harness.of_type(actions.Bind)
    harness.send(events.VolumesClaimed(harness.history[0], {"default/disk": "2"}))
    harness.send(gone(objects.claim("disk")))
    assert harness.settle() == {"p": "Binding volumes: claim disk was deleted"}
    assert harness.devices("p") is None
