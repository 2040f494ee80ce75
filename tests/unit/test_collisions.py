"""Our Bindings wait for other schedulers' pods, wherever the two could overfill a node."""

import pytest
from msgspec.structs import replace

from lambdag.config.config import Config
from lambdag.model.pods.pod import HOLD_GATE
from lambdag.model.storage.storage import BIND_COMPLETED, SELECTED_NODE
from lambdag.offline.api_server import reserving
from lambdag.planner import actions, events, queries
from lambdag.planner.binding.collision_waits import (
    RETRY_SECONDS,
    YIELD_FOR_HOLD_SECONDS,
    YIELD_SECONDS,
)
from lambdag.planner.binding.foreign_pods import OVERDUE_AFTER
from lambdag.planner.binding.recent_arrivals import REMEMBER_SECONDS
from lambdag.planner.scheduler import Scheduler
from lambdag.sandbox.manifests import container
from tests import gpus
from tests.device_manifests import claiming
from tests.extended import BACKING
from tests.helpers import POOL, POOL_TAINT, node_affinity, term
from tests.objects import claim, mounts
from tests.unit.harness import Harness, all_holds, node, pod

GPU = "nvidia.com/gpu"
FULL = "0/1 nodes are available: 1 Insufficient cpu."
MOMENT = 0.3  # Longer than any pause between two checks.


class Shared(Harness):
    """The operator's planner, on nodes that have been there for long."""

    def __init__(self, *nodes, may_hold=False, **config):
        self.scheduler, self.now = Scheduler(Config(**config), avoids_collisions=True), 0.0
        self.seeing(*(nodes or [node("n")])).plan()
        self.now = 100.0
        if not may_hold:
            self.send(events.HoldRefused())

    @property
    def holds(self):
        return list(queries.collision_holds(self.scheduler))

    def holding(self, *holds):
        """The watch shows their stand-ins nominated; by default, those that are asked for."""
        for hold in holds or self.holds:
            spec = {"schedulingGates": [{"name": HOLD_GATE}], "priority": hold.priority}
            status = {"nominatedNodeName": hold.node_name}
            self.beside(theirs(f"lambda-g-hold-{hold.digest}", status=status, **spec))
        return self

    def after(self, *pods):
        """These foreign pods came a second ago, and are bound elsewhere."""
        for each in pods:
            self.beside(each).running(replace(each, node_name="elsewhere"))
        self.now += 1
        return self

    def beside(self, *pods):
        for each in pods:
            self.send(events.UnboundPodSeen(each))
        return self

    def may_write(self, bind):
        return queries.write_holds(self.scheduler, bind)


def theirs(name="theirs", cpu=3, **fields):
    requests = fields.pop("requests", {"cpu": cpu})
    return pod(name, requests, **{"schedulerName": "default-scheduler", **fields})


def ours(name="ours", cpu=2, **fields):
    return pod(name, {"cpu": cpu}, **fields)


def not_scheduled(reason):
    return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}


def with_port(port):
    return {"containers": [container({}, ports=[{"containerPort": 1, "hostPort": port}])]}


def naming(node_name):
    fields = [term("metadata.name", "In", node_name)["matchExpressions"][0]]
    return node_affinity({"matchFields": fields})


def member(name, size=2):
    metadata = {
        "labels": {"lambdag.io/gang": "g"},
        "annotations": {"lambdag.io/gang-size": str(size)},
    }
    return ours(name, cpu=3, metadata=metadata)


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        (events.BoundPodSeen(theirs(nodeName="elsewhere")), {"ours": "n"}),
        (events.UnboundPodSeen(theirs(status=not_scheduled("Unschedulable"))), {"ours": "n"}),
        (events.BoundPodGone("theirs"), {"ours": "n"}),
        (events.UnboundPodsListed([]), {"ours": "n"}),
        (events.UnboundPodsListed([theirs()]), {}),
        (events.UnboundPodSeen(theirs(status=not_scheduled("SchedulerError"))), {}),
    ],
)
def test_our_pod_waits_until_theirs_is_decided(outcome, expected):
    shared = Shared().beside(theirs())
    assert shared.plan(ours()) == shared.plan(after=MOMENT) == {}
    assert queries.collision_wait_count(shared.scheduler) == 1
    assert shared.now < shared.scheduler.next_plan() < shared.now + MOMENT
    shared.send(outcome)
    assert shared.plan(after=MOMENT) == expected
    assert [each.collision_wait for each in shared.actions] == [pytest.approx(0.6)] * len(expected)


def test_our_pod_is_planned_again_if_theirs_takes_the_room():
    shared = Shared().beside(theirs())
    shared.plan(ours())
    shared.running(theirs(nodeName="n")).plan(after=MOMENT)
    (bind,) = shared.actions
    assert not shared.may_write(bind)
    shared.send(events.BindFailed(bind.pod))
    assert shared.plan() == {"ours": FULL}


@pytest.mark.parametrize(
    ("foreign", "waits"),
    [
        ([], False),
        ([theirs(cpu=2)], False),
        ([theirs("a", 1), theirs("b", 1)], False),
        ([theirs("a", 1), theirs("b", 1), theirs("c", "1m")], True),
        ([theirs(cpu=5)], False),
        ([theirs(requests={"cpu": 3, "memory": "17Gi"})], False),
        ([theirs(requests={"cpu": 3, GPU: 1})], False),
        ([theirs(nodeSelector={"disk": "ssd"})], False),
        ([theirs(affinity=naming("other"))], False),
        ([theirs(affinity=naming("n"))], True),
        ([theirs(schedulingGates=[{"name": "quota"}])], False),
        ([theirs(status=not_scheduled("SchedulingGated"))], True),  # Its gate has just gone.
        ([theirs(metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"})], False),
        ([theirs(status=not_scheduled("Unschedulable"))], False),
        ([theirs(schedulerName="volcano")], True),
        ([theirs(schedulerName="lambda-g-strict")], False),
    ],
)
def test_only_pods_that_could_overfill_the_node_cost_a_wait(foreign, waits):
    assert Shared().beside(*foreign).plan(ours()) == ({} if waits else {"ours": "n"})


@pytest.mark.parametrize(
    ("own", "other", "waits"),
    [
        ({"requests": {GPU: 1}}, {"requests": {GPU: 2}}, True),
        ({"requests": {GPU: 1}}, {"requests": {GPU: 1}}, False),
        ({"requests": {"cpu": 1}}, {"requests": {GPU: 2}}, False),
        (with_port(80), with_port(80), True),
        (with_port(80), with_port(81), False),
    ],
)
def test_extended_resources_and_host_ports_can_collide(own, other, waits):
    shared = Shared(node("n", {"cpu": 4, GPU: 2})).beside(theirs(**other))
    assert shared.plan(pod("ours", **own)) == ({} if waits else {"ours": "n"})


def test_the_last_pod_slot_can_collide():
    shared = Shared(node("n", {"cpu": 4, "pods": 1})).beside(theirs(requests={}))
    assert shared.plan(ours()) == {}


@pytest.mark.parametrize(("tolerations", "expected"), [([], {"ours": "n"}), ([POOL_TAINT], {})])
def test_a_pool_costs_no_wait_unless_their_pod_tolerates_it(tolerations, expected):
    shared = Shared(node("n", labels={POOL: "lambda-g"}, taints=[POOL_TAINT]), pool="exclusive")
    shared.beside(theirs(tolerations=tolerations))
    assert shared.plan(ours(tolerations=[POOL_TAINT])) == expected


def test_only_the_last_pods_on_a_node_wait():
    shared = Shared().beside(theirs(cpu=2))
    assert shared.plan(*(ours(name, 1) for name in "abcd")) == {"a": "n", "b": "n"}
    assert all(map(shared.may_write, shared.actions))


def test_a_pod_that_comes_before_the_write_stops_it_and_ours_keeps_its_node():
    shared = Shared()
    shared.plan(ours())
    (bind,) = shared.actions
    assert not shared.beside(theirs()).may_write(bind)
    shared.send(events.BindFailed(bind.pod))
    assert shared.plan() == {}
    assert shared.running(theirs(nodeName="elsewhere")).plan(after=MOMENT) == {"ours": "n"}
    assert shared.actions[0].attempts == 1
    assert shared.may_write(shared.actions[0])


@pytest.mark.parametrize("opens_by", ["a pod that leaves", "a new node"])
def test_an_unschedulable_pod_gets_a_moment_when_room_opens(opens_by):
    shared = Shared().running(pod("old", {"cpu": 4}, nodeName="n"))
    shared.beside(theirs(status=not_scheduled("Unschedulable")))
    if opens_by == "a new node":
        shared.seeing(node("new"))
    else:
        shared.send(events.BoundPodGone("old"))
    assert shared.plan(ours()) == shared.plan(after=MOMENT) == {}
    assert shared.plan(after=RETRY_SECONDS) == {"ours": "new" if "node" in opens_by else "n"}


def test_an_edit_makes_an_unschedulable_pod_undecided():
    refused = {"status": not_scheduled("Unschedulable")}
    shared = Shared().beside(theirs(**refused), theirs(tolerations=[POOL_TAINT], **refused))
    assert shared.plan(ours()) == {}


def test_a_scheduler_that_does_not_run_costs_one_wait_until_it_returns():
    shared = Shared().beside(theirs("a", 4), theirs("b", 4))
    assert shared.plan(ours("first", 1)) == {}
    assert shared.plan(after=OVERDUE_AFTER) == {"first": "n"}
    assert shared.beside(theirs("c", 4)).plan(ours("second", 1)) == {"second": "n"}
    assert shared.running(theirs("a", nodeName="elsewhere")).plan(ours("third", 1)) == {}


def test_a_backlog_is_waited_for_while_it_moves():
    shared = Shared().beside(*map(theirs, "abcd"))
    shared.plan(ours())
    for name in "abc":
        shared.running(theirs(name, nodeName="elsewhere"))
        assert shared.plan(after=OVERDUE_AFTER - 1) == {}
    assert shared.plan(after=1) == {"ours": "n"}


def test_neither_a_stream_nor_a_stuck_pod_starves_ours():
    shared = Shared().beside(theirs("stuck"), theirs("0"))
    outcomes, begun_at, number = shared.plan(ours()), shared.now, 0
    while not outcomes and number < 100:
        number += 1
        shared.beside(theirs(str(number))).running(theirs(str(number - 1), nodeName="elsewhere"))
        outcomes = shared.plan(after=MOMENT)
    assert outcomes == {"ours": "n"}
    assert shared.may_write(shared.actions[0])
    assert YIELD_SECONDS < shared.now - begun_at < YIELD_SECONDS + 1


@pytest.mark.parametrize(("lands_on", "bound"), [("elsewhere", {"x", "y"}), ("n", set())])
def test_a_gang_waits_as_one(lands_on, bound):
    shared = Shared(node("m"), node("n")).beside(theirs(affinity=naming("n")))
    assert shared.plan(member("x"), member("y")) == shared.plan(after=MOMENT) == {}
    assert queries.assumed_count(shared.scheduler) == 2
    assert shared.running(theirs(nodeName=lands_on)).plan(after=MOMENT).keys() == bound
    assert queries.assumed_count(shared.scheduler) == len(bound)


def test_a_member_whose_write_is_stopped_follows_its_gang():
    shared = Shared(node("m"), node("n"))
    shared.plan(member("x"), member("y"))
    shared.beside(theirs(affinity=naming("n")))
    (stopped,) = [each for each in shared.actions if not shared.may_write(each)]
    shared.send(events.BindFailed(stopped.pod))
    shared.send(events.BoundPodGone("theirs"))
    assert shared.plan(after=MOMENT) == {stopped.pod.name: "n"}


def test_a_waiting_pod_that_is_deleted_frees_its_room():
    shared = Shared().beside(theirs())
    shared.plan(ours())
    shared.send(events.PendingPodGone("ours"))
    assert (shared.used("n"), shared.plan(after=OVERDUE_AFTER)) == (0, {})


def test_a_waiting_pod_gives_way_to_a_preemptor_without_an_eviction():
    shared = Shared().beside(theirs())
    shared.plan(ours())
    shared.plan(ours("urgent", 4, priority=10))
    assert actions.Withdraw(ours()) in shared.actions
    assert not any(getattr(each, "victims", ()) for each in shared.actions)
    shared.send(events.BoundPodGone("theirs"))
    assert shared.plan(after=2)["urgent"] == "n"


def test_room_is_kept_for_their_pod_while_its_volume_is_provisioned():
    selected = {"annotations": {SELECTED_NODE: "n"}}
    shared = Shared().having(claim("data")).beside(theirs(volumes=mounts("data")))
    shared.having(claim("data", metadata=selected)).plan(after=OVERDUE_AFTER)
    assert shared.plan(ours()) == {"ours": f"{FULL} Room on n is held for pod default/theirs."}
    assert shared.having(claim("data")).plan(after=10) == {"ours": "n"}  # Provisioning failed.


def test_a_bound_claim_keeps_room_only_for_the_pod_that_it_was_provisioned_for():
    selected = {"annotations": {SELECTED_NODE: "n"}}
    shared = Shared().having(claim("data", metadata=selected))
    shared.beside(theirs(volumes=mounts("data")))
    bound = {"annotations": {SELECTED_NODE: "n", BIND_COMPLETED: "yes"}}
    shared.having(claim("data", metadata=bound, bound_to="pv")).plan(after=OVERDUE_AFTER)
    assert shared.plan(ours())["ours"].startswith(FULL)
    shared.send(events.BoundPodGone("theirs"))
    shared.beside(theirs("next", volumes=mounts("data")))
    assert shared.plan(after=OVERDUE_AFTER) == {"ours": "n"}


def test_room_is_held_against_the_pod_that_may_come_next():
    shared = Shared(may_hold=True).after(theirs("earlier"))
    assert shared.plan(ours()) == shared.plan(after=MOMENT) == {}
    assert [(each.node_name, each.requests) for each in shared.holds] == [("n", (("cpu", 2000),))]
    assert shared.holding().plan(after=MOMENT) == {"ours": "n"}
    shared.now += 0.001
    assert shared.beside(theirs("later")).may_write(shared.actions[0])
    assert not shared.beside(theirs("urgent", priority=1)).may_write(shared.actions[0])
    assert shared.holds
    assert not shared.running(ours(nodeName="n")).holds


@pytest.mark.parametrize(
    ("earlier", "seconds"),
    [
        (theirs(cpu=2), 0),
        (theirs(cpu=5), 0),
        (theirs(), REMEMBER_SECONDS),
        (theirs(schedulerName="volcano"), 0),
        (theirs(priority=1), 0),
    ],
)
def test_no_room_is_held_where_that_could_not_help(earlier, seconds):
    shared = Shared(may_hold=True).after(earlier)
    assert (shared.plan(ours(), after=seconds), shared.holds) == ({"ours": "n"}, [])


def test_a_burst_is_expected_to_go_on():
    shared = Shared(may_hold=True).after(*(theirs(name, 1) for name in "abc"))
    shared.now -= 1
    assert shared.plan(ours()) == {}
    assert shared.plan(after=MOMENT) == {"ours": "n"}


def test_more_pods_are_expected_while_bindings_are_slow():
    shared = Shared(may_hold=True)
    shared.plan(ours("slow", 0))
    shared.now += 1
    shared.after(*(theirs(name, 1) for name in "abc"))
    assert shared.plan(ours("first", 1)) == {"first": "n"}
    assert shared.running(ours("slow", 0, nodeName="n")).plan(ours("second", 1)) == {}


def test_a_hold_cannot_make_kube_scheduler_preempt():
    shared = Shared(may_hold=True).running(pod("low", {}, nodeName="n", priority=-1))
    assert shared.after(theirs("could-preempt")).plan(ours("first")) == {"first": "n"}
    shared.after(theirs("lowest", 2, priority=-1)).plan(ours("second", 1))
    assert [each.priority for each in shared.holds] == [-1]


def test_a_hold_does_not_excuse_the_pods_that_came_before_it():
    shared = Shared(may_hold=True).beside(theirs("before"))
    shared.plan(ours())
    assert shared.holding().plan(after=MOMENT) == {}
    shared.now += 0.001
    shared.beside(theirs("later")).running(theirs("before", nodeName="elsewhere"))
    assert shared.plan(after=MOMENT) == {"ours": "n"}


def test_a_hold_does_not_excuse_a_pod_that_wants_our_host_port():
    shared = Shared(node("n", {"pods": 1}), may_hold=True).after(theirs(requests={}))
    shared.plan(pod("ours", **with_port(80)))
    assert shared.holding().plan(after=MOMENT) == {"ours": "n"}
    shared.now += 0.001
    assert not shared.beside(theirs("later", **with_port(80))).may_write(shared.actions[0])


def test_a_hold_is_not_in_force_while_a_binding_without_one_is_in_flight():
    shared = Shared(may_hold=True).after(theirs(cpu=2))
    assert shared.plan(ours("first"), ours("second", 1)) == {"first": "n"}
    assert shared.holding().plan(after=MOMENT) == {}
    assert shared.running(ours("first", nodeName="n")).plan(after=MOMENT) == {"second": "n"}


def test_members_on_one_node_do_not_wait_for_each_other():
    shared = Shared(node("n", {"cpu": 7}), may_hold=True).after(theirs(cpu=2))
    assert shared.plan(member("x"), member("y")) == {}
    assert shared.holding().plan(after=MOMENT) == {}  # Now the first needs a hold too.
    assert shared.holding().plan(after=MOMENT) == {"x": "n", "y": "n"}


@pytest.mark.parametrize(("refused", "seconds"), [(True, MOMENT), (False, YIELD_FOR_HOLD_SECONDS)])
def test_a_pod_does_without_a_hold_that_does_not_come(refused, seconds):
    shared = Shared(may_hold=True).after(theirs())
    assert shared.plan(ours()) == {}
    if refused:
        shared.send(events.HoldRefused())
    assert shared.plan(after=seconds) == {"ours": "n"}


def test_a_nominee_whose_room_is_held_does_not_wait():
    shared = Shared(may_hold=True).running(pod("victim", {"cpu": 4}, nodeName="n"))
    shared.plan(ours(priority=5))
    shared.holding(*all_holds(shared.scheduler)).plan(after=2)
    shared.beside(theirs("replacement")).send(events.BoundPodGone("victim"))
    assert (shared.plan(), shared.holds) == ({"ours": "n"}, [])
    assert shared.may_write(shared.actions[0])


def test_the_dry_run_and_the_offline_commands_never_wait():
    harness = Harness(node("n"))
    harness.send(events.UnboundPodsListed([theirs()]))
    assert harness.plan(ours()) == {"ours": "n"}


@pytest.mark.parametrize(
    ("wants", "waits"),
    [
        ({"requests": {GPU: 1}}, True),
        ({"cpu": 1, "resourceClaims": claiming("theirs")}, True),
        ({"requests": {GPU: 1}, "nodeSelector": {"other": "pool"}}, False),
        ({"cpu": 1}, False),
    ],
)
def test_devices_wait_for_a_pod_that_could_be_given_the_same_though_more_are_free(wants, waits):
    shared = Shared().having(BACKING, gpus.gpus("n", 8)).beside(theirs(**wants))
    shared.plan(pod("ours", {GPU: 1}))
    (write,) = shared.actions
    assert queries.are_devices_contested(shared.scheduler, write.pod, shared.now) == waits
    for event in reserving.reserve(write, shared.scheduler.cluster):
        shared.send(event)
    assert shared.plan() == ({} if waits else {"ours": "n"})
    shared.running(theirs(nodeName="elsewhere", **wants))
    assert not queries.are_devices_contested(shared.scheduler, write.pod, shared.now)
    assert shared.plan(after=MOMENT) == ({"ours": "n"} if waits else {})
