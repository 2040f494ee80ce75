"""The goals that the operator pursues by itself, from a failed attempt to the end of a plan."""

import random
from collections import Counter, defaultdict
from itertools import pairwise

import msgspec
import pytest
from msgspec.structs import replace

from lambdag.config.rebalance_settings import RebalanceSettings
from lambdag.model.moves.history import NO_HISTORY, EmptiedNode, MoveHistory
from lambdag.model.values import times
from lambdag.planner import actions, events, queries
from lambdag.planner.moves.search.search import MoveSearch
from lambdag.sandbox import manifests
from tests import device_manifests, objects
from tests.helpers import GPU
from tests.unit.harness import Harness, gone, node, pod, seen
from tests.unit.move_harness import EPOCH, MOVABLE, OURS, TICK, World, nodes, ours, replica

PENDING, EMPTY, SPARE = "pending", "empty-nodes", "spare-gpu-nodes"
HOUR, DAY = 3600, 86_400
GANG = {"labels": {"lambdag.io/gang": "g"}, "annotations": {"lambdag.io/gang-size": "2"}}


@pytest.fixture
def searches(monkeypatch):
    """The request of each search so far."""
    requests, run = [], MoveSearch.run

    def counted(self, request, protections):
        requests.append(request)
        return run(self, request, protections)

    monkeypatch.setattr(MoveSearch, "run", counted)
    return requests


def half_full(count=2, *goals, **settings):
    """Each node has 4 CPUs, and a pod of a workload of its own that takes 2."""
    names = [f"n{number}" for number in range(count)]
    pods = [replica(f"w{name}-0", 2, name) for name in names]
    all_nodes = nodes(**dict.fromkeys(names, 4))
    return World(all_nodes, *pods, automatic=goals or (PENDING,), **settings)


def offer(world, *pods):
    for each in pods:
        world.put(each)
    return world


def refusals(world):
    """The pods for which an autoscaler would have bought a node."""
    return {each.pod.name for each in world.marks if not each.failure.nominated_node}


def preempted(world):
    return [victim.name for each in world.marks for victim in each.victims]


def reconfigure(world, **settings):
    world.config = replace(world.config, rebalance=RebalanceSettings(**settings))
    world.send(events.Reconfigured(world.config))
    return world.run(TICK)


def wait(world, seconds):
    """Long enough for a plan that then starts to end."""
    return world.run(seconds, tick=seconds / 20).run(15)


def unpin(world, uid):
    world.put(world.pods[uid], annotations=MOVABLE)


def pinned(name, cpus, node_name):
    return replica(name, cpus, node_name, annotations={"lambdag.io/movable": "false"})


@pytest.mark.parametrize("priority", [0, 100])
def test_a_pod_gets_its_room_with_no_preemption_and_no_autoscaler_sees_it(priority):
    world = offer(half_full(), ours("big", 4, priority=priority)).run(10)
    assert world.node_of("big") and len(world.landings()) == 1
    assert not preempted(world) and not refusals(world)
    assert [each.automatic for each in world.journals.values()] == [True]


def test_a_reservation_does_not_keep_moves_from_letting_its_pod_in():
    pods = ours("job", 2, nodeName="a"), replica("web-0", 2, "a"), pinned("db-0", 3, "b")
    world = wait(offer(World(nodes(a=5, b=5), *pods), ours("big", 3)), 2.1 * HOUR)
    assert world.marks[-1].failure.message.endswith("opens on a is reserved for it.")
    wait(reconfigure(world, automatic=(PENDING,)), 400)
    assert world.node_of("big") == "a" and len(world.landings()) == 1
    assert not world.cluster.reservations.by_uid


def test_a_gang_gets_its_room_likewise():
    members = (ours(name, 4, GANG, priority=100) for name in ("m0", "m1"))
    world = offer(half_full(4), *members).run(10)
    assert world.node_of("m0") and world.node_of("m1") and len(world.landings()) == 2
    assert not preempted(world) and not refusals(world)


def test_pods_that_arrive_a_little_apart_all_get_room():
    world = half_full(8)
    for number, pause in enumerate([TICK, 1, 1, 20]):
        offer(world, ours(f"big{number}", 4, priority=100)).run(pause)
    assert all(world.node_of(f"big{number}") for number in range(4))
    assert not preempted(world) and not refusals(world)


@pytest.mark.parametrize("metadata", [None, GANG])
def test_what_moves_cannot_help_preempts_within_a_second(metadata):
    pods = replica("a-0", 3, "a"), replica("b-0", 3, "b")
    world = World(nodes(a=4, b=4), *pods, automatic=(PENDING,))
    offer(world, *(ours(name, 4, metadata, priority=100) for name in ("m0", "m1"))).run(1)
    assert sorted(preempted(world)) == ["a-0", "b-0"] and not world.plans


def test_nothing_is_put_off_unless_moves_have_been_allowed(searches):
    """As in the offline commands, in a dry run, and without the rights."""
    harness = Harness(*nodes(a=4, b=4), rebalance=RebalanceSettings(automatic=(PENDING, EMPTY)))
    harness.running(replica("a-0", 2, "a"), replica("b-0", 2, "b"))
    assert "Insufficient cpu" in harness.outcome(ours("big", 4))
    harness.plan(after=HOUR)
    assert not searches


def test_no_search_runs_while_the_kernels_for_devices_are_compiled(searches):
    world = half_full()
    world.send(events.DeviceKernels(are_ready=False))
    world.send(seen(device_manifests.claim("gpu")))
    assert refusals(offer(world, ours("big", 4)).run(10)) == {"big"} and not searches
    world.send(events.DeviceKernels(are_ready=True))
    assert world.run(10).node_of("big")


def test_a_pod_waits_only_so_long_for_another_plan_and_only_if_moves_would_help():
    world = half_full(4, pending_wait_seconds=5)
    world.grace_seconds = 60
    offer(world, ours("first", 4)).run(2)
    offer(world, ours("second", 4), ours("hopeless", 5)).run(1)
    assert refusals(world) == {"hopeless"}
    assert refusals(world.run(5)) == {"hopeless", "second"}
    wait(wait(world, 60), 60)
    assert world.node_of("first") and world.node_of("second")


def test_a_pod_that_is_put_off_takes_room_that_opens():
    world = offer(half_full(), ours("big", 4)).run(TICK)
    world.delete("wn0-0")
    assert world.run(5).node_of("big") == "n0" and not world.evicted


def test_equal_pods_cost_one_search_and_a_cluster_at_rest_none(searches):
    world = half_full()
    offer(world, *(ours(f"p{number}", 5) for number in range(300))).run(2)
    assert len(refusals(world)) == 300 and len(searches) == 1
    wait(world, 400)
    assert len(searches) == 1
    for number in range(40):
        world.put(world.pods["wn0-0"], labels={"changed": str(number)})
        world.run(TICK)
    assert len(searches) == 3


def test_many_kinds_of_pods_all_get_their_turn():
    world = World(
        nodes(a=4, b=4), pinned("a-0", 2, "a"), pinned("b-0", 2, "b"), automatic=(PENDING,)
    )
    offer(world, *(ours(f"p{n}", 5 + n, priority=1) for n in range(70)), ours("big", 4)).run(2)
    assert len(refusals(world)) == 71
    unpin(world, "a-0")
    assert world.run(20).node_of("big") == "a"


def test_a_parked_pod_gets_room_when_a_pod_comes_of_age(searches):
    started = times.timestamp(EPOCH + 100 - 400)
    pods = (replace(replica(f"{name}-0", 2, name), started=started) for name in "ab")
    world = offer(World(nodes(a=4, b=4), *pods, automatic=(PENDING,)), ours("big", 4))
    assert not wait(world, 180).evicted
    assert world.run(15).node_of("big") and len(searches) == 2


def test_a_parked_pod_gets_room_when_some_opens_elsewhere():
    pods = replica("a-0", 2, "a"), pinned("b-0", 2, "b"), pinned("c-0", 1, "b")
    world = offer(World(nodes(a=4, b=4), *pods, automatic=(PENDING,)), ours("big", 4)).run(10)
    assert refusals(world) == {"big"}
    world.delete("c-0")
    assert world.run(10).node_of("big") == "a"


def test_higher_priority_goes_first_even_if_it_is_parked():
    pods = pinned("a-0", 2, "a"), pinned("b-0", 2, "b")
    world = World(nodes(a=4, b=4), *pods, automatic=(PENDING,))
    offer(world, ours("high", 4, priority=5, preemptionPolicy="Never")).run(1)
    unpin(world, "a-0")
    offer(world, ours("low", 3)).run(15)
    assert (world.node_of("high"), world.node_of("low")) == ("a", "")


def test_less_important_pods_do_not_take_the_room_that_moves_would_use():
    world = offer(half_full(), ours("big", 4, priority=100), ours("s0", 2), ours("s1", 2)).run(10)
    assert world.node_of("big") and len(world.landings()) == 1
    assert not preempted(world) and refusals(world) == {"s0", "s1"}


def test_a_stream_of_hopeless_pods_does_not_starve_less_important_ones():
    world = half_full()
    offer(world, ours("s0", 2, GANG), ours("s1", 2, GANG))
    for number in range(6):
        world.put(ours(f"p{number}", 5 + number, priority=100))
        world.now += TICK
        world.send(events.Plan(100))
    assert world.node_of("s0")


@pytest.mark.parametrize("names", [["m0"], ["m0", "m1"]])
def test_no_pod_moves_for_room_that_terminating_pods_will_free(names):
    world = half_full(6)
    leaving = [f"wn{number}-0" for number in range(len(names))]
    for uid in leaving:
        world.put(world.pods[uid], terminating=True)
    offer(world, *(ours(name, 4, GANG if names[1:] else None) for name in names)).run(20)
    for uid in leaving:
        world.delete(uid)
    world.run(3)
    assert all(map(world.node_of, names)) and not world.evicted


@pytest.mark.parametrize("names", [["m0"], ["m0", "m1"]])
def test_pods_that_never_end_do_not_keep_moves_off(names):
    world = half_full(6)
    for number in range(len(names)):
        world.put(world.pods[f"wn{number}-0"], terminating=True)
    offer(world, *(ours(name, 4, GANG if names[1:] else None) for name in names))
    assert all(map(wait(world, 320).node_of, names))


def test_the_hours_moves_are_kept_under_any_leader():
    world = half_full(4, max_moves_per_hour=1)
    offer(world, ours("first", 4)).run(10)
    world.restart()
    offer(world, ours("second", 4)).run(TICK)
    assert refusals(world) == {"second"}
    assert not wait(world, HOUR - 60).node_of("second")
    assert wait(world, 60).node_of("second")
    assert len(world.history.moved_at) == 1


def test_a_deployment_rests_after_a_users_plan_even_under_a_new_replica_set():
    def replica_set(name):
        template = manifests.pod(name, {"cpu": 2}, {"labels": {"app": name}}, schedulerName=OURS)
        found = objects.workload("ReplicaSet", name, template, replicas=1)
        found["metadata"] |= objects.owned_by("Deployment", "web")
        return found

    pods, owners = [replica("old-0", 2, "a")], [replica_set("old")]
    world = World(nodes(a=4, b=4), *pods, manifests=owners, automatic=(PENDING,))
    world.submit(world.clearing(("old-0", "b"), frees="a"), goal=EMPTY).finish()
    assert not world.history.moved_at
    world.delete("old-0-new")
    world.send(gone(replica_set("old")))
    world.send(seen(replica_set("new")))
    offer(world, replica("new-0", 2, "a"), pinned("other-0", 2, "b"), ours("big", 4))
    world.restart()
    assert not wait(world, HOUR - 60).node_of("big")
    assert wait(world, 60).node_of("big") == "a"


def failing():
    world = half_full(12, ready_timeout_seconds=5)
    world.make = lambda made: None
    world.grace_seconds = TICK
    # The room that a lost pod leaves is taken, so that each plan is for a pod of its own.
    for number in range(5):
        offer(world, ours(f"big{number}", 4)).run(70, tick=1)
    return world


@pytest.mark.parametrize("restarts", [False, True])
def test_three_failed_plans_switch_moves_off_until_the_goals_change(restarts):
    world = failing()
    assert len(world.evicted) == 3 and queries.automatic_moves_are_off(world.scheduler)
    (warning,) = world.warnings
    assert "3 plans in a row have failed" in warning and "rebalance.automatic" in warning
    if restarts:
        world.restart()
    world.make = lambda made: made
    assert len(wait(world, DAY).evicted) == 3

    reconfigure(world)
    assert not world.history.failed_plans
    reconfigure(world, automatic=(PENDING,)).run(15)
    assert world.node_of("big3") and world.node_of("big4")
    assert not queries.automatic_moves_are_off(world.scheduler)


def test_a_pod_that_the_api_server_will_not_evict_is_left_alone():
    pods = replica("a-0", 1, "a"), replica("b-0", 1, "b"), replica("c-0", 1, "b")
    world = World(nodes(a=4, b=4), *pods, automatic=(PENDING,))
    world.dry_answers["a-0"] = "refused"
    offer(world, ours("big", 4)).run(30)
    assert [each.phase for each in world.journals.values()] == ["Refused", "Refused", "Succeeded"]
    assert world.node_of("big") == "b" and not world.history.failed_plans


def test_a_plan_whose_pod_is_deleted_has_not_failed():
    world = offer(half_full(), ours("big", 4))
    world.run_until(lambda: world.evicted).delete("big")
    assert [each.phase for each in world.run(20).journals.values()] == ["Stopped"]
    assert not world.history.failed_plans and len(world.history.moved_at) == 1


def test_no_plan_starts_and_no_pod_is_put_off_while_the_history_cannot_be_stored():
    world, writes = half_full(4), []
    world.drops = lambda action: type(action) is actions.WriteHistory and not writes.append(action)
    offer(world, ours("first", 4)).run(10)
    world.send(events.HistoryWritten(writes[0], "etcd is full"))
    offer(world, ours("second", 4)).run(5)
    assert refusals(world) == {"second"} and len(world.plans) == 1
    world.drops = lambda action: False
    assert world.run(15).node_of("second")


def test_taking_a_goal_off_the_list_releases_its_pods_and_cancels_its_plan():
    world = half_full(4)
    world.grace_seconds = 60
    offer(world, ours("first", 4)).run(2)
    offer(world, ours("second", 4)).run(1)
    assert refusals(reconfigure(world)) == {"first", "second"}
    assert [each.cancelled for each in world.run(15).journals.values()] == [True]


def test_a_cluster_at_rest_makes_no_second_move(searches):
    world = half_full(4, EMPTY, PENDING).run(15)
    assert len(world.tainted()) == len(world.evicted) == 2
    wait(world, 60)
    count = len(searches)
    assert len(wait(world, 300).evicted) == 2 and len(searches) == count
    assert len(wait(world, 3 * DAY).evicted) == 2


def test_a_node_that_no_autoscaler_removes_is_emptied_ever_more_rarely():
    world, days = World(nodes(a=4, b=64), pinned("b-0", 1, "b"), automatic=(EMPTY,)), []
    for day in range(8):
        if not any(each.node_name == "a" for each in world.pods.values()):
            offer(world, replica(f"w{day}-0", 1, "a"))
        count = len(world.evicted)
        days += [day] * (len(world.run(50, tick=1).evicted) - count)
        world.now += DAY
        world.restart()
    assert days == [0, 1, 3, 7]


def test_a_pod_takes_an_emptied_node_and_moves_nothing():
    world = half_full(3, EMPTY, PENDING).run(15)
    (emptied,) = world.tainted()
    assert offer(world, ours("big", 4)).run(10).node_of("big") == emptied
    assert len(wait(world, 100).evicted) == 1


def test_freeing_nodes_leaves_some_of_the_hours_moves_to_pending_pods():
    assert len(wait(half_full(10, EMPTY, max_moves_per_hour=4), 100).evicted) == 4
    assert len(wait(half_full(10, EMPTY, PENDING, max_moves_per_hour=4), 100).evicted) == 3


def gpu_world(*goals, others=(), **gpus):
    """Each node has 8 GPUs, and a pod that takes as many as are given."""
    all_nodes = [node(name, {"cpu": 8, GPU: 8}) for name in gpus]
    pods = [
        replace(replica(f"{name}-0", 1, name), requests=pod("", {"cpu": 1, GPU: count}).requests)
        for name, count in gpus.items()
        if count
    ]
    return World(all_nodes, *pods, *others, automatic=goals)


def test_empty_nodes_leaves_the_spare_node_alone():
    others = [replica("cpu-0", 1, "b")]
    assert gpu_world(EMPTY, a=8, b=0, others=others).run(15).evicted
    assert not wait(gpu_world(EMPTY, SPARE, a=8, b=0, others=others), DAY).evicted


def test_spare_nodes_are_not_made_for_an_autoscaler_to_remove():
    world = wait(gpu_world(SPARE, a=2, b=2, c=2), 100)
    (spare,) = world.history.made_spare
    assert len(world.evicted) == 1 and not world.tainted()
    del world.nodes[spare]
    world.send(events.NodeGone(spare))
    assert len(wait(world, 5 * HOUR).evicted) == 1
    assert len(wait(world, HOUR).evicted) > 1


def test_a_search_is_cut_into_steps_and_other_pods_are_bound_meanwhile(searches):
    all_nodes = nodes(**{f"n{number}": 4 for number in range(200)})
    pods = [replica(f"w{each.name}-0", 3, each.name) for each in all_nodes]
    world = offer(World(all_nodes, *pods, automatic=(PENDING,)), ours("big", 4)).run(TICK)
    world.now += 1
    while not searches:
        world.send(events.Plan(100, work=200))
    world.put(ours("small", 1))
    world.send(events.Plan(100, work=200))
    assert world.node_of("small") and not refusals(world)
    assert refusals(world.run(TICK)) == {"big"} and len(searches) == 1


def test_the_stored_history_is_still_read():
    stored = b"""{"version": 1, "lastPlan": "p", "movedAt": [5], "workloads": {"0a": 6},
        "emptied": {"a": {"at": 7, "times": 2}}, "madeSpare": {"b": 8}, "failedPlans": 1,
        "failedWith": ["pending"], "addedLater": 0}"""
    fields = {"last_plan": "p", "moved_at": (5,), "workloads": {"0a": 6}, "made_spare": {"b": 8}}
    fields |= {"emptied": {"a": EmptiedNode(7, 2)}, "failed_plans": 1, "failed_with": (PENDING,)}
    assert msgspec.json.decode(stored, type=MoveHistory) == replace(NO_HISTORY, **fields)


@pytest.mark.parametrize("seed", range(2))
def test_under_churn_and_restarts_the_budgets_hold_and_moves_end_with_the_churn(seed):
    rng = random.Random(seed)
    all_nodes = nodes(**{f"n{number}": 8 for number in range(8)})
    world = World(all_nodes, automatic=(PENDING, EMPTY), max_moves_per_hour=4)
    for number in range(120):
        running = [uid for uid, each in world.pods.items() if not each.terminating]
        if sum(map(world.free, world.nodes)) < 16_000 or len(running) > 25:
            for uid in rng.sample(running, 2):
                world.delete(uid)
        name, cpus = f"w{rng.randrange(30)}-{number}", rng.choice([1, 1, 2, 2, 3, 7])
        made = replica(name, cpus, "")
        if cpus < 7 and max(map(world.free, world.nodes)) >= cpus * 1000:  # As if spread.
            made = replace(made, node_name=max(world.nodes, key=world.free))
        offer(world, made).run(8, tick=1).run(112, tick=56)
        if rng.random() < 0.1:
            world.restart()

    moved_at, plans_by_workload = [], defaultdict(dict)
    for plan_id, plan in world.plans.items():
        for move, progress in zip(plan.moves, world.journals[plan_id].moves, strict=False):
            if progress.evicted_at:
                moved_at.append(progress.evicted_at)
                plans_by_workload[move.owner][plan_id] = progress.evicted_at
    moved_at.sort()
    assert len(moved_at) == len(world.evicted) > 8
    assert all(late - early >= HOUR for early, late in zip(moved_at, moved_at[4:], strict=False))
    for by_plan in plans_by_workload.values():
        assert all(late - early >= HOUR for early, late in pairwise(by_plan.values()))
    emptied = Counter(name for each in world.journals.values() for name in each.freed)
    assert max(emptied.values(), default=1) == 1 and not world.warnings

    for _ in range(6):
        wait(world, HOUR)
    count = len(world.evicted)
    assert len(wait(world, 10 * HOUR).evicted) == count
