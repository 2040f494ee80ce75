"""The planner's part in writing an extended resource's claim, and in clearing an old one."""

import pytest
from msgspec.structs import replace

from lambdag.model import catalog
from lambdag.model.dra.claims import EXTENDED_ANNOTATION, FINALIZER
from lambdag.offline.api_server import reserving
from lambdag.planner import actions, events, holds
from tests import gpus
from tests.device_manifests import claim, from_templates
from tests.extended import BACKING
from tests.helpers import GPU
from tests.unit.device_harness import Devices
from tests.unit.harness import all_holds, gone, node, pod

GANG = {"labels": {"lambdag.io/gang": "g"}, "annotations": {"lambdag.io/gang-size": "2"}}


class Writes(Devices):
    """Keeps the writes to claims that any event brings, until the test lets them land."""

    def __init__(self, *manifests, **options):
        self.unwritten = []
        super().__init__(BACKING, *manifests, **options)

    def send(self, event):
        planned = super().send(event)
        writes = actions.ClaimDevices, actions.ReleaseDevices
        self.unwritten += [each for each in planned if type(each) in writes]
        return planned

    def take(self):
        (only,), self.unwritten = self.unwritten, []
        return only

    def land(self):
        outcomes = {}
        while self.unwritten:
            self.carry_out(self.unwritten.pop(0))
            outcomes |= self.plan()
        return outcomes


def old_claim(owner, device="gpu-0", others=(), name="", **metadata):
    made = claim(name or f"{owner}-x")
    made["metadata"] |= {
        "annotations": {EXTENDED_ANNOTATION: "true"},
        "ownerReferences": [{"kind": "Pod", "name": owner, "uid": owner, "controller": True}],
        "finalizers": [FINALIZER],
        **metadata,
    }
    result = {"request": "r0", "driver": "gpu.example.com", "pool": "n", "device": device}
    consumers = [{"resource": "pods", "name": each, "uid": each} for each in (owner, *others)]
    status = {"allocation": {"devices": {"results": [result]}}, "reservedFor": consumers}
    return made | {"status": status}


def user(name, count=1, named="", status=None, **fields):
    names = {"extendedResourceClaimStatus": {"resourceClaimName": named}} if named else {}
    return pod(name, {"cpu": 1, GPU: count}, status=names | (status or {}), **fields)


def test_old_claims_go_before_the_attempt_and_the_pod_keeps_its_turn():
    twin = old_claim("p", "gpu-1", name="twin")
    harness = Writes(gpus.gpus("n", 2), old_claim("p"), twin)
    assert harness.plan(user("p", 2, "p-x")) == {}
    assert "cannot allocate" in harness.plan(user("later"))["later"]
    assert {each.name for each in harness.unwritten[0].leftovers} == {"p-x", "twin"}
    harness.now += 5
    assert harness.land()["p"] == "n"
    assert [each.controller_uid for each in harness.cluster.allocations.claims.values()] == ["p"]


@pytest.mark.parametrize("has_claim", [True, False])
def test_a_pod_goes_to_a_device_plugin_only_once_its_status_is_cleared(has_claim):
    harness = Writes(*[old_claim("p")] * has_claim, nodes=[node("plugin", {"cpu": 4, GPU: 1})])
    assert harness.plan(user("p", named="p-x")) == {}
    assert harness.land() == {"p": "plugin"}
    assert (harness.actions[0].pod.extended_claim, harness.cluster.allocations.claims) == ("", {})


def test_nobody_is_evicted_for_devices_that_an_old_claim_is_giving_back():
    harness = Writes(gpus.gpus("n", 2), old_claim("p"), old_claim("resident", "gpu-1"))
    harness.running(user("resident", named="resident-x", nodeName="n", priority=-1))
    harness.plan(user("p", priority=-1), user("urgent", priority=9))
    assert not any(each.victims for each in harness.actions)
    assert harness.land()["urgent"] == "n"


def test_a_pod_keeps_its_nominated_room_while_it_is_cleared():
    harness = Writes(gpus.gpus("n", 1), old_claim("p"), nodes=[node("n", {"cpu": 1})])
    nominee = user("p", status={"nominatedNodeName": "n"}, priority=9)
    harness.send(events.UnboundPodSeen(nominee))
    assert "Insufficient cpu" in harness.plan(nominee, pod("lesser"))["lesser"]
    assert harness.land()["p"] == "n"


def test_a_gang_waits_for_the_last_old_claim_and_binds_when_all_are_written():
    harness = Writes(gpus.gpus("n", 2), old_claim("a"), old_claim("b", "gpu-1"))
    assert harness.plan(*(user(name, metadata=GANG) for name in "ab")) == {}
    for kind in (actions.ReleaseDevices, actions.ReleaseDevices, actions.ClaimDevices):
        write = harness.unwritten.pop(0)
        assert type(write) is kind
        harness.carry_out(write)
        assert harness.plan() == {}
    assert harness.land() == {"a": "n", "b": "n"}


def test_the_claims_of_other_pods_and_a_pods_own_claims_are_left_alone():
    claims = (old_claim(name, f"gpu-{at}") for at, name in enumerate(["bound", "foreign", "own"]))
    harness = Writes(gpus.gpus("n", 5), *claims)
    harness.running(user("bound", named="bound-x", nodeName="n"))
    harness.send(events.UnboundPodSeen(user("foreign", named="foreign-x", schedulerName="other")))
    # Its template has the annotation.
    harness.plan(user("own", resourceClaims=from_templates("t")))
    made = {"resourceClaimStatuses": [{"name": "t", "resourceClaimName": "own-x"}]}
    harness.plan(user("own", resourceClaims=from_templates("t"), status=made, version=2))
    assert [type(each) for each in harness.unwritten] == [actions.ClaimDevices]


def test_a_claim_is_deleted_only_once_its_binding_has_certainly_failed():
    harness = Writes(gpus.gpus("n", 1))
    harness.plan(user("p"))
    key = harness.unwritten[0].choices[0].claim.key
    assert harness.land() == {"p": "n"}
    harness.plan(named := user("p", named=key.partition("/")[2], version=99), after=60)
    assert harness.unwritten == []
    harness.send(events.BindFailed(named, "denied"))
    release = harness.take()
    assert ([each.key for each in release.leftovers], release.failure.message) == ([key], "denied")


@pytest.mark.parametrize(
    ("old", "why"),
    [
        (old_claim("p", others=["guest"]), '"p-x" is in use by guest'),
        (
            old_claim("p", finalizers=["a.b/c"], deletionTimestamp="2030-01-01T00:00:00Z"),
            '"p-x" is held by the finalizer a.b/c',
        ),
    ],
)
def test_a_pod_is_told_why_its_old_claim_stays(old, why):
    harness = Writes(gpus.gpus("n", 2), old)
    assert harness.outcome(user("p")).endswith(why)
    assert harness.unwritten == []
    assert not harness.send(events.Plan(1, skips_backoff=True))  # Or a simulation would never end.
    assert harness.plan(after=1)["p"].endswith(why)
    harness.send(gone(old))
    harness.plan()
    assert harness.land() == {"p": "n"}


def test_a_refused_deletion_is_told_and_tried_again():
    harness = Writes(gpus.gpus("n", 1), old_claim("p"))
    harness.plan(user("p"))
    harness.send(events.LeftoversCleared(harness.take(), "forbidden"))
    assert harness.plan(after=1)["p"].endswith("earlier attempt at p: forbidden")
    assert harness.unwritten == []
    assert not harness.cluster.allocations.draining()
    harness.plan(after=10)
    assert harness.land()["p"] == "n"


def test_a_stale_deletion_is_sent_again_with_what_has_changed():
    harness = Writes(gpus.gpus("n", 1), old_claim("p"))
    harness.plan(user("p"))
    harness.send(events.LeftoversCleared(harness.take(), needs_retry=True))
    assert harness.unwritten == []
    harness.having(old_claim("p"), version=2)
    first = harness.take()
    harness.having(old_claim("p"), version=3).send(events.LeftoversCleared(first, needs_retry=True))
    assert harness.take().leftovers[0].version == "3"


@pytest.mark.parametrize("shown", ["in time", "deleted", "never"])
def test_the_binding_waits_until_the_informer_shows_the_new_claim(shown):
    harness = Writes(gpus.gpus("n", 1))
    harness.plan(user("p"))
    write = harness.take()
    seen, *_ = reserving.reserve(write, harness.cluster)
    harness.send(events.DevicesWritten(write, {seen.key: "3"}))
    harness.send(events.PendingPodSeen(user("p", named=seen.value.name, version=2)))
    assert list(harness.plan(user("other"))) == ["other"]
    if shown == "never":  # It came and went while the watch was down.
        harness.send(events.ObjectsListed(catalog.RESOURCE_CLAIMS, {}))
    else:
        created = replace(seen.value, version="1", allocation=None, consumers=())
        harness.send(replace(seen, value=created))
        assert harness.plan(after=20) == {}
        last = replace(seen.value, version="3") if shown == "in time" else None
        harness.send(replace(seen, value=last))
    is_bound = harness.plan().get("p") == "n" and harness.scheduler.recheck.binding_holds("p")
    assert is_bound == (shown == "in time")
    assert not harness.cluster.allocations.is_assumed(seen.key)


def test_without_its_status_the_pod_is_not_bound_and_its_claim_is_deleted():
    harness = Writes(gpus.gpus("n", 1))
    harness.plan(user("p"))
    write = harness.take()
    seen, *_ = reserving.reserve(write, harness.cluster)
    harness.send(events.DevicesWritten(write, {seen.key: "3"}, "no", lacks_status=True))
    assert (harness.plan(after=20), harness.unwritten) == ({}, [])
    harness.send(replace(seen, value=replace(seen.value, version="3")))
    assert [each.key for each in harness.take().leftovers] == [seen.key]


def test_without_the_rights_a_pod_evicts_nobody_and_can_still_use_a_device_plugin():
    harness = Writes(gpus.gpus("n", 1), old_claim("resident"))
    harness.running(user("resident", named="resident-x", nodeName="n"))
    harness.send(events.ClaimRightsSeen("create resourceclaims"))
    assert "lacks the right to create resourceclaims" in harness.outcome(user("p", priority=9))
    assert not harness.actions[0].victims
    harness.seeing(node("plugin", {"cpu": 4, GPU: 1}))
    assert harness.plan(after=2) == {"p": "plugin"}


def test_without_the_rights_a_gang_evicts_nobody_until_they_are_granted():
    harness = Writes(gpus.gpus("n", 2), old_claim("resident"))
    harness.running(user("resident", named="resident-x", nodeName="n"))
    harness.send(events.ClaimRightsSeen("create resourceclaims"))
    harness.plan(*(user(name, metadata=GANG, priority=9) for name in "ab"))
    assert [each.victims for each in harness.actions] == [(), ()]
    assert "lacks the right" in harness.actions[0].failure.message
    harness.send(events.ClaimRightsSeen(""))
    harness.plan(after=2)
    assert [victim.name for each in harness.actions for victim in each.victims] == ["resident"]


def test_a_pod_whose_claim_is_refused_goes_to_a_device_plugin():
    plugin = node("plugin", {"cpu": 64, "memory": "256Gi", GPU: 8})
    harness = Writes(gpus.gpus("m", 1), gpus.gpus("n", 1)).seeing(plugin)
    harness.plan(user("p"))
    harness.send(events.DevicesWritten(harness.take(), {}, "exceeded quota", lacks_status=True))
    assert (harness.plan(after=20), harness.unwritten) == ({"p": "plugin"}, [])


@pytest.mark.parametrize("metadata", [{}, GANG])
@pytest.mark.parametrize("is_dra", [True, False])
def test_the_stand_in_of_a_preemptor_that_needs_devices_closes_its_node(metadata, is_dra):
    nodes = None if is_dra else [node("n", {"cpu": 64, "memory": "256Gi", GPU: 2})]
    harness = Writes(*[gpus.gpus("n", 2), old_claim("resident")] * is_dra, nodes=nodes)
    harness.running(user("resident", named="resident-x" * is_dra, nodeName="n"))
    sizes = {"a": 1, "b": 1} if metadata else {"a": 2}
    harness.plan(*(user(name, n, metadata=metadata, priority=9) for name, n in sizes.items()))
    (hold,) = all_holds(harness.scheduler)
    held = {"cpu": 64_000, "memory": 256 << 30} if is_dra else {"cpu": 1000 * len(sizes)}
    assert dict(holds.requests(harness.cluster, hold)) == held | {GPU: 2}
