"""The reservation of a lone pod that has waited long."""

import pytest
from msgspec.structs import replace

from lambdag.cluster.pods.reservations import Purpose
from lambdag.config.config import Config
from lambdag.config.network_settings import GangSettings
from lambdag.filters.signatures import footprint_seen_by
from lambdag.kube.watch.kinds import read_pod
from lambdag.planner import actions, events
from lambdag.planner.reserving.room import ComingRoom
from lambdag.sandbox import manifests
from tests import objects
from tests.device_manifests import claim, device, resource_slice, want
from tests.helpers import GPU
from tests.networks import WHOLE, gang, leaf_nodes
from tests.unit.device_harness import Devices, claimant
from tests.unit.gang_harness import Gangs, placed
from tests.unit.harness import all_holds

HOUR = 3600
SERVICE = objects.owned_by("ReplicaSet", "web")
NEVER = {"priority": 10, "preemptionPolicy": "Never"}


def small(name, metadata=None, **spec):
    return manifests.pod(name, {"cpu": 2, GPU: 2}, metadata, **spec)


def large(name="large", metadata=None, **spec):
    return manifests.pod(name, WHOLE, metadata, **spec)


def nodes(*names):
    return [manifests.node(n, WHOLE, {objects.HOSTNAME: n, objects.ZONE: "z"}) for n in names]


def busy(metadata=None, **counts):
    """Nodes, each with this many of the four small pods that it holds."""
    pods = (small(f"{n}{i}", metadata, nodeName=n) for n in counts for i in range(counts[n]))
    return [*nodes(*counts), *pods]


def waited(*manifests, **config):
    harness = Gangs(*manifests, **config)
    assert not placed(harness.settle())
    harness.outcomes = harness.settle(after=2 * HOUR)
    return harness


def reserved(harness):
    cluster = harness.scheduler.cluster
    held = (each for each in cluster.reservations.by_uid.values() if each.purpose is Purpose.POD)
    return {each.pod.name: cluster.table.names[each.row] for each in held}


def pass_time(harness, seconds):
    """Follows the planner's deadlines, as the operator does."""
    until, outcomes = harness.now + seconds, {}
    while (due := harness.scheduler.next_plan()) <= until:
        outcomes |= harness.plan(after=max(due - harness.now, 0))
    harness.now = until
    return outcomes


@pytest.mark.parametrize("spec", [{}, NEVER])
def test_a_pod_that_has_waited_keeps_the_room_that_opens_on_the_emptiest_node(spec):
    harness = Gangs(*busy(a=4, b=2), large(**spec))
    pass_time(harness, 2 * HOUR - 20)
    assert harness.settle(small("early"))["early"] == "b"
    assert pass_time(harness, 10)["large"].endswith(" Room that opens on b is reserved for it.")
    message = harness.delete("early").settle(small("late"))["late"]
    assert message.endswith(" Room on b is held for pod default/large.")
    assert not all_holds(harness.scheduler)
    assert not any(each.failure.nominated_node for each in harness.of(actions.MarkUnschedulable))
    assert not placed(harness.delete("b0").settle())
    assert harness.delete("b1").plan() == {"large": "b"}
    assert not reserved(harness)


def test_it_holds_only_its_requests_and_leaves_for_any_node_that_opens():
    harness = waited(*busy(a=2, b=4), manifests.pod("large", {"cpu": 1, GPU: 8}))
    assert harness.settle(manifests.pod("cpu", {"cpu": 3}))["cpu"] == "a"
    assert not placed(harness.settle(small("late")))
    assert harness.delete("b0", "b1", "b2", "b3").plan()["large"] == "b"
    assert not reserved(harness)


def test_it_moves_to_a_node_that_has_become_emptier():
    harness = waited(*busy(a=3, b=4), large())
    assert reserved(harness) == {"large": "a"}
    assert "opens on b is" in pass_time(harness.delete("b0", "b1", "b2"), 300)["large"]


def test_one_large_job_is_less_to_wait_for_than_three_small_ones():
    harness = waited(*busy(a=3), *nodes("b"), large("running", nodeName="b"), large())
    assert reserved(harness) == {"large": "b"}


def listening(manifest):
    manifest["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return manifest


def tiny(name, metadata=None, **spec):
    return manifests.pod(name, {}, metadata, **spec)


WEB = {"labels": {"app": "web"}}
AVOIDS_WEB = objects.required("podAntiAffinity", objects.pod_term({"app": "web"}, objects.ZONE))
JOINS_WEB = objects.required("podAffinity", objects.pod_term({"app": "web"}))
HOPELESS = {
    "too large": [manifests.pod("large", {GPU: 9})],
    "services": [small("web", SERVICE, nodeName="a"), large()],
    "selector": [large(nodeSelector={"no": "node"})],
    "missing volume claim": [large(volumes=objects.mounts("none"))],
    "missing device claim": [large(resourceClaims=[{"name": "c", "resourceClaimName": "none"}])],
    "gate": [large(schedulingGates=[{"name": "example.com/later"}])],
    "port": [listening(tiny("web", SERVICE, nodeName="a")), listening(large())],
    "no partner": [large(affinity=JOINS_WEB)],
    "repelled": [
        manifests.node("b", {}, {objects.ZONE: "z"}),
        tiny("web", SERVICE | WEB, nodeName="b"),
        large(affinity=AVOIDS_WEB),
    ],
    "repelled by a job elsewhere": [
        manifests.node("b", {}, {objects.ZONE: "z"}),
        tiny("web", WEB, nodeName="b"),
        large(affinity=AVOIDS_WEB),
    ],
}


@pytest.mark.parametrize("case", HOPELESS)
def test_nothing_is_reserved_for_a_pod_that_could_not_run_even_then(case):
    harness = waited(*busy(a=1), *HOPELESS[case])
    assert harness.settle(small("late"))["late"] == "a"


@pytest.mark.parametrize(
    ("waiter", "job"),
    [
        (listening(tiny("large")), lambda *a, **k: listening(tiny(*a, **k))),
        (tiny("large", affinity=AVOIDS_WEB), lambda name, **k: tiny(name, WEB, **k)),
    ],
)
def test_ports_and_anti_affinity_are_reserved_too(waiter, job):
    harness = waited(*nodes("a"), job("first", nodeName="a"), waiter)
    assert reserved(harness) == {"large": "a"}
    assert placed(harness.delete("first").settle(job("next"))) == {"large": "a"}


def test_it_reserves_beside_the_job_that_it_must_join():
    harness = waited(*busy(a=1, b=3), tiny("web", WEB, nodeName="b"), large(affinity=JOINS_WEB))
    assert reserved(harness) == {"large": "b"}
    pass_time(harness.delete("web"), 300)
    assert not reserved(harness)


def test_it_reserves_where_its_volume_is():
    data = objects.volume("pv", at={objects.HOSTNAME: "b"}), objects.claim("data", bound_to="pv")
    harness = waited(*busy(a=1, b=3), *data, large(volumes=objects.mounts("data")))
    assert reserved(harness) == {"large": "b"}


def test_a_node_that_a_service_closes_does_not_hide_the_others_for_ever():
    names = [f"n{index}-" for index in range(20)]
    blockers = [listening(tiny(f"web-{n}", SERVICE, nodeName=n)) for n in names]
    harness = waited(*busy(**dict.fromkeys(names, 1), z=4), *blockers, listening(large()))
    pass_time(harness, HOUR)
    assert reserved(harness) == {"large": "z"}


@pytest.mark.parametrize(("wanted", "spare"), [(4, 0), (3, 1)])
def test_devices_are_reserved_as_they_open(wanted, spare):
    harness = Devices(resource_slice("a", [device(f"d{index}") for index in range(4)]))
    for name in "pqr":
        harness.ask(name, want())
    assert "cannot allocate" in harness.ask("large", want(count=wanted))
    assert "opens on a is reserved" in harness.settle(after=2 * HOUR)["large"]
    assert "cannot allocate" in harness.ask("late", want())
    for name in "rq" if spare else "rqp":
        assert not harness.devices("large")
        harness.leave(name)
        harness.settle(after=11)
    assert len(harness.devices("large")) == wanted


def test_no_devices_are_reserved_beside_a_service_that_has_one():
    harness = Devices(resource_slice("a", [device("d0"), device("d1")]))
    harness.ask("web", want(), metadata=SERVICE)
    harness.having(claim("large", want(count=2))).settle(claimant("large"))
    harness.settle(after=2 * HOUR)
    assert harness.ask("late", want()) == ["a/d1"]


def test_a_higher_priority_takes_the_room_and_a_service_ends_the_reservation():
    harness = waited(*busy(a=2), large())
    assert harness.settle(small("urgent", priority=1))["urgent"] == "a"
    assert reserved(harness) == {"large": "a"}
    outcomes = harness.settle(small("web", SERVICE, priority=1))
    assert (outcomes["web"], reserved(harness)) == ("a", {})
    assert "reserved" not in outcomes["large"]


def test_nobody_is_evicted_on_behalf_of_a_pod_that_never_preempts():
    harness = waited(*busy(a=4), manifests.pod("large", {GPU: 6}, **NEVER))
    harness.settle(small("middle", priority=5))
    assert not harness.victims()


def test_a_gang_evicts_nobody_on_its_behalf_either():
    harness = waited(*busy(a=4), manifests.pod("large", {GPU: 6}, **NEVER))
    harness.settle(*gang("g", 1, requests={GPU: 2}, priority=5))
    assert not harness.victims()
    harness.add(*busy(b=4)).send(events.PendingPodGone("g-0"))
    harness.settle(*gang("h", 1, requests={GPU: 2}, priority=5))
    assert [name[0] for name in harness.victims()] == ["b"]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_a_small_gang_does_not_starve_where_a_lone_pod_would_not(size):
    counts = dict.fromkeys("abc"[:size], 4)
    harness = waited(*busy(**counts), *gang("g", size))
    *others, last = (f"{name}{index}" for name in counts for index in range(4))
    assert not placed(harness.delete(*others).settle(small("late")))
    assert sorted(placed(harness.delete(last).plan())) == [f"g-{index}" for index in range(size)]


def test_a_preemptor_that_needs_nothing_of_what_is_awaited_still_evicts_there():
    hog = manifests.pod("hog", {"cpu": WHOLE["cpu"] - 2}, nodeName="a")
    harness = waited(*busy(a=1), hog, manifests.pod("large", {GPU: 8}, **NEVER))
    harness.settle(manifests.pod("middle", {"cpu": 3}, priority=5))
    assert (harness.victims(), reserved(harness)) == (["hog"], {"large": "a"})


def test_it_preempts_once_that_helps_and_its_nomination_replaces_the_reservation():
    harness = waited(*busy(a=2), small("peer", nodeName="a", priority=1), large(priority=1))
    assert reserved(harness) == {"large": "a"}
    message = harness.delete("peer").settle()["large"]
    assert message.endswith("Preemption is making room on a.")
    assert (harness.victims(), reserved(harness)) == (["a0", "a1"], {})
    assert harness.delete("a0", "a1").plan() == {"large": "a"}


def test_a_stateful_pod_may_come_back_to_its_only_node():
    owner, pinned = objects.owned_by("StatefulSet", "db"), {objects.HOSTNAME: "a"}
    harness = waited(
        *busy(a=3, b=4), small("db", owner, nodeName="a"), manifests.pod("large", {GPU: 6})
    )
    assert reserved(harness) == {"large": "a"}
    harness.delete("db").settle()
    ends_at = harness.scheduler.reserver.holders["large"].ends_at
    outcomes = harness.settle(small("db-again", owner, nodeSelector=pinned))
    assert (outcomes["db-again"], reserved(harness)) == ("a", {"large": "a"})
    assert harness.scheduler.reserver.holders["large"].ends_at == ends_at


@pytest.mark.parametrize(("wanted", "is_let_in"), [(6, True), (7, False)])
def test_a_service_takes_only_room_that_the_waiting_pod_can_do_without(wanted, is_let_in):
    harness = waited(*busy(a=3), manifests.pod("large", {GPU: wanted}))
    assert not placed(harness.settle(small("job")))
    outcomes = harness.settle(small("web", SERVICE), after=20) | pass_time(harness, 20)
    assert placed(outcomes) == ({"web": "a"} if is_let_in else {})
    assert reserved(harness) == {"large": "a"}
    assert "large" in placed(harness.delete("a0", "a1", "a2").settle())


@pytest.mark.parametrize("spec", [{}, NEVER])
@pytest.mark.parametrize("release_started", [False, True])
def test_a_running_gang_gets_back_the_room_of_a_lost_member(spec, release_started):
    *members, again = gang("g", 4, requests={GPU: 4}) + gang("g", 4, requests={GPU: 4})[-1:]
    again["metadata"]["name"] = "again"
    harness = Gangs(*nodes("a", "b"), *members, gangs=GangSettings(release_started=release_started))
    where = placed(harness.settle())
    harness.bind().settle(manifests.pod("large", {GPU: 8}, **spec))
    pass_time(harness, 2 * HOUR + 60)
    node = reserved(harness)["large"]
    harness.delete(next(name for name in where if where[name] == node))
    assert placed(harness.settle(small("late"), again)) == {"again": node}
    assert reserved(harness) == {"large": node}
    pass_time(harness.bind(), HOUR)
    assert not harness.of(actions.EvictStaleGang)


def test_a_gang_that_fits_beside_the_pod_leaves_it_its_reservation():
    harness = waited(*busy(a=4), manifests.pod("large", {GPU: 6}))
    harness.settle(*gang("g", 2, requests={GPU: 1}))
    pass_time(harness.delete("a0"), HOUR)
    assert "reserved for it" in pass_time(harness.delete("a1"), HOUR + 60)["g-0"]
    assert reserved(harness) == {"large": "a"}
    assert sorted(placed(harness.delete("a2", "a3").settle())) == ["g-0", "g-1", "large"]


def test_a_pod_whose_gate_is_lifted_does_not_let_a_young_gang_pass_an_overdue_pod():
    running = large("x", nodeName="a"), large("y", nodeName="b")
    harness = Gangs(*nodes("a", "b"), *running, gangs=GangSettings(reserve_after_seconds=None))
    harness.settle(small("gated", schedulingGates=[{"name": "example.com/later"}]), large("old"))
    pass_time(harness, 5 * HOUR)
    ungated = read_pod(small("gated", {"uid": "gated", "resourceVersion": "2"}))
    harness.send(events.PendingPodSeen(ungated))
    harness.settle(*gang("young", 2))
    pass_time(harness, 60)
    assert "old" in placed(harness.delete("x", "y").settle())


@pytest.mark.parametrize(
    "event",
    [
        events.PendingPodGone("large"),
        events.Reconfigured(Config(gangs=GangSettings(reserve_after_seconds=None))),
        events.BoundPodSeen(read_pod(large(metadata={"uid": "large"}, nodeName="elsewhere"))),
    ],
)
def test_the_room_is_freed_at_once_when_it_is_no_longer_wanted(event):
    harness = waited(*busy(a=2), large())
    assert not placed(harness.settle(small("late")))
    harness.send(event)
    assert pass_time(harness, 10)["late"] == "a"


@pytest.mark.parametrize("how", ["cordon", "delete"])
def test_it_goes_to_another_node_when_its_own_is_lost(how):
    harness = waited(*busy(a=2, b=3), large())
    if how == "cordon":
        harness.add(manifests.node("a", WHOLE, unschedulable=True))
    else:
        harness.delete("a0", "a1").send(events.NodeGone("a"))
    assert "opens on b is" in pass_time(harness, 1)["large"]


def test_an_edit_keeps_the_reservation():
    harness = waited(*busy(a=2), large())
    edited = large(metadata={"uid": "large", "resourceVersion": "2", "labels": {"new": "label"}})
    harness.send(events.PendingPodSeen(read_pod(edited)))
    assert not placed(harness.settle(small("late")))
    assert reserved(harness) == {"large": "a"}


@pytest.mark.parametrize(("metadata", "kept"), [(None, {"large": "a"}), (SERVICE, {})])
def test_a_successor_takes_up_the_reservation_from_the_pods_status(metadata, kept):
    mark = waited(*busy(a=3, b=4), large()).of(actions.MarkUnschedulable)[-1]
    successor = Gangs(*busy(metadata, a=3), *busy(b=4), small("older"))
    successor.send(events.PendingPodSeen(replace(mark.pod, failure=mark.failure)))
    assert ("older" in placed(successor.plan())) is not bool(kept)
    assert {name: on for name, on in reserved(successor).items() if on == "a"} == kept


@pytest.mark.parametrize("metadata", [None, {"deletionTimestamp": "2026-01-01T00:00:00Z"}])
def test_pods_that_never_end_cost_each_node_one_reservation_however_many_wait(metadata):
    harness, held = Gangs(*busy(metadata, a=1, b=1), *(large(f"large-{n}") for n in range(3))), []
    for _ in range(24):
        pass_time(harness, HOUR)
        held += reserved(harness).values()
    assert held == ["a", "a", "b", "b"]


def test_the_term_starts_again_as_room_opens():
    harness = waited(*busy(a=4), large())
    for name in ("a0", "a1", "a2", "a3"):
        pass_time(harness, 1.5 * HOUR)
        assert reserved(harness)
        harness.delete(name)
    assert harness.plan() == {"large": "a"}


def test_the_term_grows_until_it_is_long_enough_for_the_jobs():
    """Every five hours, a job of twenty ends and another arrives."""
    harness, running = Gangs(*busy(a=4), large()), ["a0", "a1", "a2", "a3"]
    for number in range(24):
        pass_time(harness, 5 * HOUR)
        if "large" in (new := placed(harness.delete(running.pop(0)).settle(small(f"j{number}")))):
            return
        running += new
        harness.bind()
    pytest.fail("it has starved")


def test_a_flood_reserves_a_tenth_of_its_nodes_and_delays_only_its_like():
    counts = {f"n{index}-": 3 for index in range(20)}
    harness = Gangs(*busy(**counts), *(large(f"flood-{n}") for n in range(50)))
    harness.settle()
    harness.settle(manifests.pod("other", {GPU: 6}), after=60)
    pass_time(harness, 2 * HOUR)
    assert list(reserved(harness)) == ["flood-0", "flood-1"]
    for name in ("flood-0", "flood-1"):
        harness.send(events.PendingPodGone(name))
    pass_time(harness, 1)
    assert sorted(reserved(harness)) == ["flood-2", "other"]


def test_a_higher_priority_takes_the_turn():
    harness = waited(*busy(a=2, b=3), large(), gangs=GangSettings(reserve_for_seconds=9 * HOUR))
    harness.settle(large("urgent", **NEVER))
    pass_time(harness, 2 * HOUR)
    assert reserved(harness) == {"urgent": "a"}


def test_a_gang_takes_a_pods_node_once_and_then_the_pod_has_its_turn():
    leaf = leaf_nodes("a", 4)
    jobs = [small(f"job-{index}", nodeName=f"a-{index}") for index in range(4)]
    harness = Gangs(*leaf, *jobs, large(), gangs=GangSettings(reserve_for_seconds=9 * HOUR))
    harness.settle()
    harness.settle(*gang("g", 4), after=60)
    harness.settle(*gang("h", 4), after=60)
    outcomes = pass_time(harness, 2 * HOUR + 60)
    assert ("reserved" in outcomes["g-0"], "reserved" in outcomes["large"]) == (True, False)
    outcomes = harness.delete(*(f"job-{index}" for index in range(4))).settle()
    assert sorted(placed(outcomes)) == [f"g-{index}" for index in range(4)]
    pass_time(harness.bind(), 3 * HOUR)
    assert list(reserved(harness)) == ["large"]
    assert "large" in placed(harness.delete(*(f"g-{index}" for index in range(4))).settle())


def test_lines_that_are_crowded_out_keep_no_later_one_from_its_turn():
    """More of them than get turns in a second, while other changes keep waking them."""
    pinned = {"nodeSelector": {objects.HOSTNAME: "a"}}
    rivals = (manifests.pod(f"p{n}", {GPU: 8, "cpu": f"{n + 1}m"}, **pinned) for n in range(80))
    harness = Gangs(*busy(a=3, b=3), *rivals)
    harness.settle()
    harness.settle(large(nodeSelector={objects.HOSTNAME: "b"}), after=60)
    pass_time(harness, 2 * HOUR - 20)
    for second in range(30):
        harness.add(manifests.node("other", {}, {"second": str(second)})).plan(after=1)
    assert reserved(harness) == {"p0": "a", "large": "b"}


def test_reserved_pods_of_different_sizes_are_one_group_to_the_filters():
    counts = {f"n{index}-": 3 for index in range(20)}
    harness = waited(*busy(**counts), large(), manifests.pod("other", {GPU: 6}))
    pod = read_pod(small("late"))
    groups = harness.scheduler.cluster.reservations.groups_against(pod, footprint_seen_by(pod))
    assert [each.counts.sum() for each in groups] == [2]


def test_a_backlog_that_no_node_can_take_is_seldom_looked_at(monkeypatch):
    looks, large_enough = [], ComingRoom.large_enough
    monkeypatch.setattr(ComingRoom, "large_enough", lambda r: looks.append(1) or large_enough(r))
    harness = Gangs(*busy(a=1), *(manifests.pod(f"p{n}", {GPU: 9}) for n in range(40)))
    pass_time(harness, HOUR)
    assert not (looks or harness.scheduler.reserver._waits)
    pass_time(harness, 2 * HOUR)
    assert len(looks) == 3  # Every half an hour, one look serves them all.
