"""Devices whose driver must prepare them before their pod is bound."""

import pytest

from lambdag.config.device_settings import DeviceSettings
from lambdag.planner import actions, events, queries
from lambdag.sandbox.manifests import node, pod
from tests import gpus, networks
from tests.binding_conditions import FAILED, LISTS, READY, late, report
from tests.device_manifests import claim, claiming, resource_slice, want
from tests.gpus import gpu
from tests.native_groups import in_group, pod_group
from tests.unit.harness import gone, seen
from tests.unit.wait_harness import Waits

ROOMY = {"cpu": 64, "memory": "256Gi"}
A, B = node("a", ROOMY), node("b", ROOMY)


def user(name, *requests, using=None, **spec):
    """A pod, after its own claim unless it is `using` another."""
    made = pod(name, {"cpu": 1}, resourceClaims=claiming(using or name), **spec)
    return [made] if using else [claim(name, *requests), made]


def members(count, *shared, own=True, **fields):
    made = []
    for member in networks.gang("g", count, **fields):
        names = [member["metadata"]["name"]] if own else []
        member["spec"]["resourceClaims"] = claiming(*names, *shared)
        made += [*map(claim, names), member]
    return made


def fabric(*devices):
    return resource_slice("", devices, "fabric", allNodes=True)


def waiting(*devices, **config):
    """The pod p waits on node a."""
    harness = Waits(A, resource_slice("a", devices or [late("x")]), **config)
    assert harness.settle(*user("p")) == {}
    assert harness.devices("p")
    return harness


def test_a_pod_is_bound_once_every_condition_of_every_device_is_true():
    both = late("y") | {"bindingConditions": [READY, "second"]}
    harness = Waits(A, resource_slice("a", [late("x"), both]))
    assert harness.settle(*user("p", want(count=2))) == {}
    assert harness.message("p") == (
        f"Waiting on node a for device gpu.example.com/a/x to have the condition {READY},"
        " and for 2 more condition(s)."
    )
    assert harness.used("a") == 1000
    assert harness.drive("p", READY, false=["second", FAILED]) == {}
    assert harness.drive("p", READY, "second", false=[FAILED], after=599) == {"p": "a"}


def test_each_share_of_a_device_has_its_own_conditions():
    def unmet(edit):
        made = gpus.allocated(claim("c"), "a", "x", "x", **LISTS)
        for result, share in zip(gpus.results_of(made), "12", strict=True):
            result["shareID"] = share
        made["status"]["devices"] = edit(report(made, READY))
        return len(seen(made).value.allocation.unmet())

    assert unmet(lambda entries: entries) == 0
    assert unmet(lambda entries: entries[1:]) == 1
    assert unmet(lambda entries: [entries[0] | {"shareID": None}]) == 0
    assert unmet(lambda entries: [each | {"pool": "b"} for each in entries]) == 1
    assert unmet(lambda entries: [each | {"conditions": None} for each in entries]) == 1


@pytest.mark.parametrize("profile", ["default", "kube-default"])
def test_such_devices_come_last_on_a_node_and_break_ties_between_nodes(profile):
    def devices(*manifests, wanted=()):
        harness = Waits(*manifests, default_profile=profile)
        harness.settle(*user("p", *wanted))
        return sorted(harness.devices("p"))

    pools = resource_slice("a", [late("x", 4), late("y", 4)]), resource_slice("a", [gpu("z")], "b")
    assert devices(A, *pools) == ["b/z"]
    assert devices(A, *pools, wanted=[want(count=2)]) == ["a/x", "b/z"]
    assert devices(A, B, resource_slice("a", [late("x")]), gpus.gpus("b", 1)) == ["b/gpu-0"]
    models = resource_slice("a", [gpu("z", model="t4"), late("x", model="h100")])
    assert devices(A, models, wanted=[[gpus.model("h100"), gpus.model("t4")]]) == ["a/x"]


def test_the_admins_list_outranks_readiness():
    settings = DeviceSettings(prefer=(gpus.having("model", "h100"),))
    devices = gpu("z", model="t4"), late("x", 4, model="h100"), gpu("y", model="h100")
    harness = Waits(A, resource_slice("a", devices), devices=settings)
    harness.settle(*user("p"), *user("q"))
    assert harness.devices("p") + harness.devices("q") == ["a/y", "a/x"]


def test_a_failure_goes_first_and_the_next_attempt_takes_another_device():
    harness = waiting(late("x", 4), late("y", 80))
    assert harness.drive("p", READY, FAILED) == {}
    why = f"device gpu.example.com/a/x has the failure condition {FAILED} (Fabric: said so)"
    assert harness.message("p") == f'Preparing devices: resourceclaim "p": {why}'
    assert (harness.claim("p")["status"], harness.nomination("p"), harness.used("a")) == ({}, "", 0)
    harness.settle(after=1)
    assert harness.devices("p") == ["a/y"]
    assert harness.message("p").endswith(why)
    assert harness.drive("p", READY) == {"p": "a"}


def test_failed_devices_take_turns_and_nobody_is_evicted_to_avoid_one():
    harness = Waits(A, resource_slice("a", [gpu("busy"), late("x"), late("y"), late("z")]))
    assert harness.settle(*user("low")) == {"low": "a"}
    harness.settle(*user("p", priority=10))
    tried = []
    for _ in range(6):
        tried += harness.devices("p")
        harness.drive("p", FAILED)
        harness.settle(after=10)
    assert tried == ["a/x", "a/y", "a/z"] * 2
    marks = harness.of_type(actions.MarkUnschedulable)
    assert {(each.failure.reason, each.victims) for each in marks} == {("SchedulerError", ())}


@pytest.mark.parametrize(("after", "device"), [(10, "b/y"), (3600, "a/x")])
def test_other_pods_avoid_a_failed_device_for_an_hour(after, device):
    harness = waiting(late("x", 4))
    harness.add(B, resource_slice("b", [late("y", 80)])).drive("p", FAILED)
    harness.send(events.PendingPodGone("p"))
    harness.settle(*user("q"), after=after)
    assert harness.devices("q") == [device]
    assert set(harness.scheduler.cluster.binding_failures.avoided) <= {"q"}


@pytest.mark.parametrize("restarts", [False, True])
def test_the_wait_ends_600_s_after_the_allocation(restarts):
    harness = Waits(A, B, fabric(late("x") | {"bindsToNode": False}, late("y")))
    harness.settle(pod("filler", {"cpu": 60}, nodeName="b"), *user("p"))
    where, devices = harness.nomination("p"), harness.devices("p")
    harness.settle(after=400)
    if restarts:
        harness.history.clear()
        harness.restart().send(events.DeviceKernels(are_ready=False))
        harness.settle(after=2)
        assert "compiling" in harness.message("p")
        harness.now -= 2
        harness.send(events.DeviceKernels(are_ready=True))
    harness.settle(after=199)
    assert (harness.nomination("p"), harness.devices("p")) == (where, devices)
    assert not harness.of_type(actions.ReleaseDevices)
    assert harness.scheduler.next_plan() == harness.now + 1
    harness.settle(after=1)
    assert harness.message("p").endswith(f"{devices[0]} lacks the condition {READY} after 600 s")
    assert harness.claim("p")["status"] == {}
    harness.settle(after=10)
    assert harness.devices("p") not in ([], devices)
    assert harness.drive("p", READY, after=599)


@pytest.mark.parametrize("condition", [READY, FAILED])
def test_a_successor_acts_on_what_the_driver_said_meanwhile(condition):
    harness = waiting()
    harness.claim("p")["status"]["devices"] = report(harness.claim("p"), condition)
    harness.now += 1000
    assert harness.restart().settle() == ({"p": "a"} if condition == READY else {})
    assert len(harness.of_type(actions.ReleaseDevices)) == (condition == FAILED)


def test_a_pod_joins_an_allocated_claim_on_the_same_terms():
    harness = waiting()
    assert harness.settle(*user("q", using="p")) == {}
    assert harness.drive("p", READY) == {"p": "a", "q": "a"}
    assert harness.settle(*user("r", using="p"), after=1000) == {"r": "a"}

    harness.drive("p", false=[READY])
    assert harness.settle(*user("s", using="p")) | harness.settle(after=10) == {}
    assert "after 600 s" in harness.message("s")
    assert [each["name"] for each in harness.claim("p")["status"]["reservedFor"]] == list("pqr")
    writes = len(harness.of_type(actions.ClaimDevices))
    harness.settle(after=400)
    assert len(harness.of_type(actions.ClaimDevices)) == writes
    assert harness.drive("p", READY, FAILED, after=10) == {}
    assert harness.drive("p", READY, after=10) == {"s": "a"}


def test_a_gang_binds_no_member_until_all_are_ready_at_once():
    harness = Waits(*networks.leaf_nodes("l", 3), fabric(late("x"), late("y")))
    *claimants, _, plain = members(3)
    del plain["spec"]["resourceClaims"]
    assert harness.settle(*claimants, plain) == {}
    assert "for the devices of other members of its gang" in harness.message("g-2")
    assert harness.drive("g-0", READY) | harness.drive("g-0", false=[READY]) == {}
    assert harness.drive("g-1", READY) == {}
    nominated = {f"g-{index}": harness.nomination(f"g-{index}") for index in range(3)}
    assert harness.restart().settle() == {}
    assert harness.drive("g-0", READY) == nominated


def test_one_failure_releases_a_whole_gang_which_moves_to_a_leaf_that_works():
    nodes = [*networks.leaf_nodes("l", 2), *networks.leaf_nodes("m", 2)]
    pools = [resource_slice(each["metadata"]["name"], [late("x")]) for each in nodes]
    harness = Waits(*nodes, *pools)
    harness.settle(*members(2, mode="hard", tier=1))
    before = harness.devices("g-0") + harness.devices("g-1")
    assert harness.drive("g-0", READY) | harness.drive("g-0", READY, FAILED) == {}
    assert [harness.claim(name)["status"] for name in ("g-0", "g-1")] == [{}, {}]
    assert harness.nomination("g-1") == ""
    assert harness.message("g-1").startswith("For g-0, Preparing devices: ")
    harness.settle(after=1)
    after = harness.devices("g-0") + harness.devices("g-1")
    assert len({*before, *after}) == 4
    assert len(harness.drive("g-0", READY) | harness.drive("g-1", READY)) == 2


@pytest.mark.parametrize("times_out", [False, True])
def test_a_gang_gives_back_its_shared_claim_at_once_and_tries_its_only_device_again(times_out):
    channel = late("x") | {"bindsToNode": False}
    harness = Waits(*networks.leaf_nodes("l", 5), fabric(channel), claim("c"))
    harness.settle(*members(5, "c", own=False))
    assert len(harness.claim("c")["status"]["reservedFor"]) == 5
    assert (harness.settle(after=600) if times_out else harness.drive("c", FAILED)) == {}
    assert harness.claim("c")["status"] == {}
    harness.settle(after=1)
    assert len(harness.drive("c", READY)) == 5


@pytest.mark.parametrize("in_gang", [False, True])
def test_a_preemptor_gets_the_device_of_a_pod_that_waits(in_gang):
    harness = Waits(A, resource_slice("a", [late("x"), late("y")]))
    harness.settle(*(members(2, requests={"cpu": 1}) if in_gang else user("g-0") + user("g-1")))
    if in_gang:
        harness.drive("g-0", READY)
    harness.settle(*user("high", want(count=2), priority=10))
    assert "a more important pod needs its room" in harness.message("g-0")
    for _ in range(3):
        harness.settle(after=10)
    assert harness.devices("high") == ["a/x", "a/y"]
    assert harness.drive("high", READY) == {"high": "a"}
    assert len(harness.of_type(actions.Withdraw)) == 2
    assert not any(each.victims for each in harness.of_type(actions.MarkUnschedulable))
    assert (harness.devices("g-0"), harness.nomination("g-0")) == ([], "")


def test_the_devices_of_a_deleted_pod_spare_a_victim():
    harness = Waits(A, resource_slice("a", [gpu("busy"), late("x")]))
    harness.settle(*user("low"), *user("p"))
    harness.send(events.PendingPodGone("p"))
    assert harness.used("a") == 1000
    harness.settle(*user("high", priority=10))
    assert not any(each.victims for each in harness.of_type(actions.MarkUnschedulable))
    harness.release("p", "p")
    harness.settle(after=1)
    assert harness.devices("high") == ["a/x"]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda harness: harness.send(events.NodeGone("a")), "node a was deleted"),
        (lambda harness: harness.send(gone(claim("p"))), 'resourceclaim "p" was deleted'),
        (lambda harness: harness.release("p", "p"), "no longer reserved for the pod"),
    ],
)
def test_the_wait_ends_at_once_when_it_can_lead_nowhere(change, why):
    change(harness := waiting())
    harness.settle()
    assert harness.message("p").endswith(why)
    assert not (harness.scheduler.is_assumed("p") or harness.nomination("p"))
    assert bool(harness.devices("p")) == ("resourceclaim" in why)


def test_a_node_that_was_filled_meanwhile_fails_the_check_before_the_binding():
    harness = waiting()
    harness.add(pod("theirs", {"cpu": 64}, nodeName="a"))
    harness.claim("p")["status"]["devices"] = report(harness.claim("p"), READY)
    harness.store(harness.claim("p"))
    harness.plan()
    assert not harness.scheduler.recheck.binding_holds("p")


@pytest.mark.parametrize("condition", [READY, FAILED])
def test_the_room_is_held_against_kube_scheduler_for_as_long_as_the_pod_waits(condition):
    harness = waiting()
    harness.restart().settle()
    (hold,) = queries.collision_holds(harness.scheduler)
    assert (hold.node_name, hold.requests) == ("a", (("cpu", 1000),))
    harness.drive("p", condition)
    assert not queries.collision_holds(harness.scheduler)


def test_the_order_of_alternatives_outranks_readiness_under_an_admins_list_too():
    settings = DeviceSettings(prefer=(gpus.having("model", "other"),), precedence="admin")
    models = resource_slice("a", [gpu("z", model="t4"), late("x", model="h100")])
    harness = Waits(A, models, devices=settings)
    harness.settle(*user("p", [gpus.model("h100"), gpus.model("t4")]))
    assert harness.devices("p") == ["a/x"]


@pytest.mark.parametrize("minimum", [0, 3])
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("times_out", [False, True])
def test_a_pod_groups_claim_gets_another_device_after_a_failure(minimum, restarts, times_out):
    entries = {"resourceClaims": claiming("shared")}
    harness = Waits(A, resource_slice("a", [late("x"), late("y")]), claim("shared"))
    sharers = [pod(f"g-{n}", {"cpu": 1}, **entries, **in_group("g")) for n in range(3)]
    assert harness.settle(pod_group("g", minimum, **entries), *sharers) == {}
    if restarts:
        assert harness.restart().settle() == {}
    assert harness.devices("shared") == ["a/x"]
    assert (harness.settle(after=601) if times_out else harness.drive("shared", FAILED)) == {}
    assert harness.settle(after=11) == {}
    assert harness.devices("shared") == ["a/y"]
    assert harness.drive("shared", READY) == dict.fromkeys(("g-0", "g-1", "g-2"), "a")
    assert [each["uid"] for each in harness.claim("shared")["status"]["reservedFor"]] == ["g"]
