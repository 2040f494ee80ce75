"""Carrying out a plan: what is refused, what is held, where pods land, and how it ends."""

import math
import random

import pytest
from msgspec.structs import replace

from lambdag.model.api.wire import Taint
from lambdag.model.moves.plan import Clearing, MovePlan
from lambdag.model.moves.progress import MoveProgress, Progress
from lambdag.model.pods.pod import KUBE_SCHEDULER, SchedulingFailure
from lambdag.model.values import times
from lambdag.model.values.taints import MOVE_KEY
from lambdag.planner import actions, events, queries
from lambdag.planner.moves.running.shrinking import known_owner
from lambdag.planner.moves.search.request import MoveRequest
from lambdag.sandbox import manifests
from tests import device_manifests as dra
from tests import objects
from tests.unit.harness import all_holds, gone, node, seen
from tests.unit.move_harness import EPOCH, OURS, TICK, World, nodes, ours, replica

GANG = {"labels": {"lambdag.io/gang": "g"}, "annotations": {"lambdag.io/gang-size": "2"}}
SEEDS = 4


def one_move(kind="ReplicaSet", priority=0, **settings):
    """The big pod fits on a once web-1 has gone to b. That would also fit on c."""
    world = World(
        nodes(a=8, b=3, c=3),
        replica("web-1", 2, "a", kind),
        ours("bare", 1, nodeName="c"),
        ours("big", 8, priority=priority, preemptionPolicy="Never"),
        **settings,
    )
    return world, world.clearing(("web-1", "b"), big="a")


def started(*arguments, **settings):
    world, clearing = one_move(*arguments, **settings)
    return world.submit(clearing)


def chain():
    """db-0 makes way for web-1."""
    world = World(
        nodes(a=8, b=7, c=3, d=4),
        replica("web-1", 5, "a"),
        replica("db-0", 3, "b", "StatefulSet"),
        ours("big", 8),
    )
    return world.submit(world.clearing(("db-0", "c"), ("web-1", "b"), big="a"))


def emptying(**settings):
    world = World(
        nodes(a=4, b=8, c=8),
        replica("web-1", 2, "a"),
        replica("web-2", 2, "a"),
        **settings,
    )
    clearing = world.clearing(("web-1", "b"), ("web-2", "c"), frees="a")
    return world.submit(clearing, goal="empty-nodes")


def waiting_gang():
    world = World(
        nodes(a=8, b=8, c=3, d=3),
        replica("web-1", 3, "a"),
        replica("api-1", 3, "b"),
        ours("m0", 8, GANG),
        ours("m1", 8, GANG),
    )
    return world.submit(world.clearing(("web-1", "c"), ("api-1", "d"), m0="b", m1="a"))


def moving_gang():
    world = World(
        nodes(a=8, b=4, c=4),
        replica("job-0", 3, "a", **GANG),
        replica("job-1", 3, "a", **GANG),
        ours("big", 8),
        max_moves_in_flight=1,
    )
    # Replicas are alike, so the first to come takes the first hold.
    return world.submit(world.clearing([("job-0", "c"), ("job-1", "b")], big="a"))


def crossing():
    """web-1 must land on b while the hold for the second clearing's pod makes b look full."""
    world = World(
        nodes(a=9, b=10, c=3, d=3),
        replica("web-1", 4, "a"),
        replica("api-1", 3, "b"),
        replica("api-2", 3, "b"),
        ours("big", 9),
        ours("next", 6),
    )
    second = world.clearing(("api-1", "c"), ("api-2", "d"), next="b")
    return world.submit(world.clearing(("web-1", "b"), big="a"), second)


def with_devices():
    """The waiting pod needs both of a's cards."""
    cards = {"a": ["0", "1"], "b": ["0"]}
    owned = dra.claim("web", dra.want())
    owned["metadata"] |= objects.owned_by("Pod", "web-1", "web-1")
    web = replica("web-1", 1, "", resourceClaims=dra.claiming("web"))
    world = World(
        nodes(a=8),
        web,
        manifests=[
            dra.device_class(),
            *(dra.resource_slice(n, [*map(dra.device, names)]) for n, names in cards.items()),
            owned,
            dra.claim("big", dra.want(count=2)),
        ],
    )
    world.put_node(*nodes(b=8))
    world.put(ours("big", 1, resourceClaims=dra.claiming("big")))
    world.run(2)
    return world.submit(world.clearing(("web-1", "b"), big="a"))


SCENES = [started, chain, crossing, emptying, waiting_gang, moving_gang, with_devices]


def assert_as_planned(world):
    plan, journal = world.plans["p"], world.journals["p"]
    assert (journal.phase, journal.cause) == ("Succeeded", ""), journal.cause
    assert world.evicted == [move.uid for move in plan.moves]
    assert world.landings() == {move.uid: move.destination for move in plan.moves}
    assert {key: world.node_of(key.partition("/")[2]) for key in journal.placed} == plan.placements
    assert set(world.states()) == {"Done"}
    assert world.tainted() == sorted(each.frees for each in plan.clearings if each.frees)


@pytest.mark.parametrize("scene", SCENES)
def test_a_plan_is_carried_out_as_written(scene):
    world = scene()
    world.finish()
    assert_as_planned(world)


@pytest.mark.parametrize("scene", SCENES)
def test_a_successor_finishes_the_plan_after_a_kill_at_any_write(scene):
    for writes in range(100):
        world = scene()
        world.writes_left = writes
        world.finish()
        assert_as_planned(world)
        if world.writes_left is not None:
            break
    assert 6 < writes < 99


@pytest.mark.parametrize("seed", range(14))
def test_rivals_restarts_and_unclear_answers_change_nothing(seed):
    rng, world = random.Random(seed), SCENES[seed % len(SCENES)]()
    world.grace_seconds, world.start_seconds = rng.choice([0, 3]), rng.choice([0, 2])
    for move in world.plans["p"].moves:
        world.answers[move.uid] = rng.choice([[], ["later"], ["unknown"], ["later", "unknown"]])
    world.run_until(world.states).run(2 * TICK)

    def disturb():
        if (chance := rng.random()) < 0.15:
            world.restart()
            world.cycle()
        elif chance < 0.3 and not world.journals["p"].freed:
            world.send_rival(f"theirs{world.now}", 1)
        elif chance < 0.45 and world.plans["p"].goal == "pending":
            world.put(ours(f"ours{world.now}", 1))

    world.finish(each_tick=disturb)
    world.evicted.sort(key=[move.uid for move in world.plans["p"].moves].index)
    assert world.journals["p"].phase == "Succeeded"
    assert world.evicted == [move.uid for move in world.plans["p"].moves]
    assert sorted(world.landings().values()) == sorted(
        m.destination for m in world.plans["p"].moves
    )
    assert world.journals["p"].placed == tuple(world.plans["p"].placements)


def test_the_event_the_status_and_the_bindings_say_why():
    world = started()
    world.run_until(lambda: world.evicted)
    status = SchedulingFailure("Unschedulable", "Moves are making room on a (plan p).", "a")
    assert world.pods["big"].failure == status
    journal = world.finish()
    assert world.messages == ["Moving from node a to b, to make room for pod default/big (plan p)."]
    assert world.pods["web-1-new"].reason == (
        "plan p moved default/web-1 from a to make room for pod default/big"
    )
    assert world.pods["big"].reason == "plan p moved pods to make room for it"
    (move,) = journal.moves
    assert move.replacement == "default/web-1-new"
    assert journal.started_at <= move.evicted_at < move.gone_at <= journal.ended_at


def edited(clearing, **changes):
    return replace(clearing, moves=(replace(clearing.moves[0], **changes),))


@pytest.mark.parametrize(
    ("edit", "fields", "cause"),
    [
        (None, {"cluster": "there"}, "it was made for another cluster"),
        (None, {"created_at": times.timestamp(EPOCH - 4000)}, "expires after an hour"),
        (None, {"created_at": times.timestamp(EPOCH + 4000)}, "is in the future"),
        (None, {"created_at": ""}, "its createdAt is not a time"),
        (None, {"api_version": "lambdag.io/v2"}, "it is a lambdag.io/v2 RebalancePlan"),
        (None, {"goal": "empty-nodes"}, "must name a node to free"),
        (lambda c: replace(c, placements=()), {}, "moves default/web-1 must name waiting pods"),
        (lambda c: replace(c, moves=()), {}, "node a does not take pod default/big"),
        (lambda c: replace(c, moves=c.moves * 2), {}, "pod default/web-1 is in the plan twice"),
        (lambda c: edited(c, uid="other"), {}, "its name is now another pod's"),
        (lambda c: edited(c, destination="z"), {}, "node z does not exist"),
    ],
)
def test_a_bad_plan_is_refused_with_the_cause(edit, fields, cause):
    world, clearing = one_move()
    journal = world.submit(edit(clearing) if edit else clearing, **fields).finish()
    assert (journal.phase, world.evicted, world.pods["big"].nominated_node) == ("Refused", [], "")
    assert cause in journal.cause


def test_the_protections_are_checked_whatever_the_plan_says():
    world, clearing = one_move()
    world.put(world.pods["web-1"], annotations={"karpenter.sh/do-not-disrupt": "true"})
    assert "do-not-disrupt" in world.submit(clearing).finish().cause
    world.put(replica("web-1", 2, "a", priority=5))
    cause = world.submit(clearing, plan_id="q").finish("q").cause
    assert (cause, world.evicted) == (
        "pod default/web-1 has a higher priority than pod default/big",
        [],
    )


def test_a_move_that_serves_nothing_is_refused():
    world, _ = one_move()
    world.put(replica("api-1", 1, "c"))
    world.submit(world.clearing(("api-1", "b"), ("web-1", "b"), big="a"))
    assert "moving pod default/api-1 serves no pod or node" in world.finish().cause


@pytest.mark.parametrize("outcome", ["refused", "later", "gone"])
def test_one_failed_dry_run_refuses_the_whole_plan(outcome):
    world = waiting_gang()
    world.dry_answers["api-1"] = outcome
    journal = world.finish()
    assert (journal.phase, world.evicted) == ("Refused", [])
    assert "default/api-1" in journal.cause


def test_one_plan_runs_at_a_time():
    world, clearing = one_move()
    world.submit(clearing).submit(clearing, plan_id="q").finish()
    assert world.journals["q"].cause == "another plan is running: p"
    assert_as_planned(world)


@pytest.mark.parametrize(
    "write", [actions.WriteProgress, actions.MarkUnschedulable, actions.SetMoveTaint]
)
def test_nothing_is_evicted_before_the_journal_the_nomination_and_the_taints(write):
    world = with_devices()
    world.drops = lambda action: type(action) is write
    assert not world.run(20).evicted


def test_a_journal_that_cannot_be_written_ends_the_plan():
    world = started()

    def fail(action):
        if is_write := type(action) is actions.WriteProgress:
            world.send(events.ProgressWritten(action, "forbidden"))
        return is_write

    world.drops = fail
    world.run(150, tick=1)
    assert world.scheduler.moves.is_idle
    assert not (world.evicted or all_holds(world.scheduler))


def test_holds_keep_out_pods_of_the_waiting_pods_priority():
    world = started("StatefulSet", priority=10)
    world.run_until(lambda: world.evicted)
    assert {(h.node_name, h.priority) for h in all_holds(world.scheduler)} == {("a", 10), ("b", 10)}
    world.put(ours("rival", 3, priority=10, preemptionPolicy="Never"))
    world.finish()
    assert_as_planned(world)
    assert not world.node_of("rival")


def test_a_successor_wants_the_same_stand_ins_though_the_victim_is_gone():
    world = started(priority=10)
    world.make = lambda _: None
    before = all_holds(world.run_until(world.states).scheduler)
    world.run_until(lambda: "web-1" not in world.pods).run(TICK)
    world.restart()
    world.cycle()
    assert all_holds(world.scheduler) == [hold for hold in before if hold.node_name == "b"]


def test_the_stand_in_stays_while_the_binding_is_in_flight_or_fails():
    world, binds = started(), []
    world.drops = lambda action: type(action) is actions.Bind and not binds.append(action)
    before = all_holds(world.run_until(world.states).scheduler)
    world.run_until(lambda: binds)
    assert all_holds(world.scheduler) == before
    world.drops = lambda _: False
    world.send(events.BindFailed(binds[0].pod, "timeout"))
    assert all_holds(world.scheduler) == before
    world.finish()
    assert_as_planned(world)


def test_a_workload_moves_one_pod_at_a_time():
    world = emptying()
    world.start_seconds = 30
    assert world.run(25).evicted == ["web-1"]
    assert world.journals["p"].moves[1].note.endswith("default/web-1 is not Ready yet")
    world.finish()
    assert_as_planned(world)


@pytest.mark.parametrize(("most", "allowed", "expected"), [(5, 9, 3), (2, 9, 2), (5, 1, 1)])
def test_moves_in_flight_are_limited_by_the_config_and_by_a_lagging_budget(most, allowed, expected):
    pods = [replica(f"w{n}-1", 1, "a", labels={"team": "x"}) for n in range(3)]
    budget = objects.budget("team", {"team": "x"}, allowed)
    world = World(nodes(a=4, b=4), *pods, manifests=[budget], max_moves_in_flight=most)
    world.start_seconds = 10
    world.submit(world.clearing(*((p.uid, "b") for p in pods), frees="a"), goal="empty-nodes")
    assert len(world.run(8).evicted) == expected
    world.finish()
    assert_as_planned(world)


def test_a_budget_that_its_own_move_has_spent_does_not_stop_the_plan():
    world = emptying(manifests=[objects.budget("web", {"app": "web"}, 1)])
    world.run_until(lambda: world.evicted)
    world.send(seen(objects.budget("web", {"app": "web"}, 0), version=2))
    assert world.run(60, tick=1).evicted == ["web-1"]
    world.send(seen(objects.budget("web", {"app": "web"}, 1), version=3))
    world.finish()
    assert_as_planned(world)


def test_a_destination_is_free_when_its_eviction_is_sent():
    world = chain()
    world.grace_seconds = 20
    assert world.run(19).evicted == ["db-0"]
    world.finish()
    assert_as_planned(world)


@pytest.mark.parametrize("answers", [["refused"], ["later"] * 100])
def test_an_eviction_that_stays_refused_stops_the_plan(answers):
    world = started()
    world.answers["web-1"] = answers
    journal = world.finish(seconds=130)
    assert journal.cause == "pod default/web-1 could not be evicted: the budget is spent"
    assert (journal.phase, world.states(), world.evicted) == ("Stopped", ["Waiting"], [])
    assert not world.pods["big"].nominated_node


def test_only_one_new_sibling_takes_the_hold():
    world = started()
    world.answers["web-1"] = ["later"]
    world.run_until(lambda: not world.answers["web-1"])
    world.put(replica("web-early", 2, ""))
    world.make = lambda made: world.put(replica("web-late", 2, "")) or made
    journal = world.finish()
    assert (journal.phase, journal.moves[0].replacement) == ("Succeeded", "default/web-late")
    assert (world.node_of("web-early"), world.node_of("web-late")) == ("c", "b")


def test_a_replacement_waits_at_its_room_for_its_victim_to_end():
    apart = objects.required("podAntiAffinity", objects.pod_term({"app": "web"}, "zone"))
    zones = {"a": "x", "b": "x", "c": "y"}
    world = World(
        [node(name, {"cpu": 8 if name == "a" else 4}, {"zone": at}) for name, at in zones.items()],
        replica("web-1", 2, "a", affinity=apart),
        ours("big", 8),
    )
    world.grace_seconds = 20
    world.submit(world.clearing(("web-1", "b"), big="a")).run(15)
    assert (world.node_of("web-1-new"), world.pods["web-1-new"].nominated_node) == ("", "b")
    world.restart()
    world.finish()
    assert_as_planned(world)
    assert all(m.failure.nominated_node for m in world.marks if m.pod.uid == "web-1-new")


def test_a_replacement_that_is_deleted_before_its_binding_is_waited_for_again():
    world = started()
    world.make = lambda made: replace(made, gates=("wait",))
    world.run_until(lambda: world.evicted).run(5).delete("web-1-new")
    world.run(1).put(replica("web-2", 2, ""))
    assert (world.finish().phase, world.node_of("web-2")) == ("Succeeded", "b")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (None, "had not appeared after 30 s"),
        ({}, "was not Ready after 30 s"),
        ({"node_name": "c"}, "landed on node c, not on b"),
        ({"scheduler_name": KUBE_SCHEDULER}, "went to default-scheduler"),
    ],
)
def test_a_replacement_that_fails_stops_the_plan(changes, cause):
    world = emptying(ready_timeout_seconds=30)
    world.start_seconds = math.inf
    world.make = lambda made: None if changes is None else replace(made, **changes)
    world.run_until(lambda: world.evicted).run(1)
    if changes and "scheduler_name" in changes:
        world.put(world.pods["web-1-new"])
    assert world.finish().cause == f"the replacement of pod default/web-1 {cause}"
    assert (world.states(), world.evicted, world.tainted()) == (
        ["Failed", "Waiting"],
        ["web-1"],
        [],
    )


def test_a_replacement_that_ends_stops_the_plan():
    world = emptying()
    world.run_until(lambda: "Bound" in world.states()).delete("web-1-new")
    assert world.finish().cause.endswith("ended before it was Ready")


def web(kind, count):
    template = manifests.pod("web", {"cpu": 2}, {"labels": {"app": "web"}}, schedulerName=OURS)
    policy = {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    found = objects.workload(kind, "web", template, replicas=count, **policy)
    found["metadata"]["uid"] = "web"
    return found


def moving_one_of_two(kind, victim):
    """Returns once the victim is evicted. The other replica is on c."""
    pods = (replica(n, 2, "a" if n == victim else "c", kind) for n in ("web-0", "web-1"))
    world = World(nodes(a=8, b=3, c=3), *pods, ours("big", 8), manifests=[web(kind, 2)])
    world.submit(world.clearing((victim, "b"), big="a"))
    return world.run_until(lambda: world.evicted)


@pytest.mark.parametrize("is_heard_late", [False, True])
def test_a_scale_down_that_takes_the_replacement_does_not_stop_the_plan(is_heard_late):
    world = moving_one_of_two("ReplicaSet", "web-1")
    world.run_until(lambda: "Bound" in world.states())
    if is_heard_late:
        world.delete("web-1-new")
        world.run(2 * TICK)
    world.send(seen(web("ReplicaSet", 1)))
    if not is_heard_late:
        assert world.run(TICK).states() == ["Bound"]
        world.put(world.pods["web-1-new"], terminating=True)
    journal = world.finish()
    assert (journal.phase, world.node_of("big")) == ("Succeeded", "a")
    assert journal.moves[0].note.endswith("default/web now wants no more pods than it has")


@pytest.mark.parametrize("change", [seen(web("StatefulSet", 1)), gone(web("StatefulSet", 2))])
def test_no_room_is_held_for_a_replacement_that_will_not_come(change):
    world = moving_one_of_two("StatefulSet", "web-1")
    world.make = lambda _: None
    world.send(change)
    assert (world.finish(seconds=5).phase, world.node_of("big")) == ("Succeeded", "a")


def test_a_stateful_set_that_shrinks_still_replaces_its_low_ordinals():
    world = moving_one_of_two("StatefulSet", "web-0")
    world.send(seen(web("StatefulSet", 1)))
    assert world.finish().moves[0].replacement == "default/web-0"
    assert_as_planned(world)


@pytest.mark.parametrize(
    ("comes_after", "starts_in", "cause"),
    [(600, 20, ""), (40, 40, "was not Ready after 30 s"), (None, 0, "had not appeared after 30 s")],
)
def test_a_jobs_backoff_does_not_count_against_its_replacement(comes_after, starts_in, cause):
    job = web("Job", 1) | {"apiVersion": "batch/v1"}
    pods = replica("web-1", 2, "a", "Job"), ours("big", 8)
    world = World(nodes(a=8, b=3), *pods, manifests=[job], ready_timeout_seconds=30)
    late, world.start_seconds = [], starts_in
    world.make = late.append
    world.submit(world.clearing(("web-1", "b"), big="a")).run_until(lambda: late)
    world.run(comes_after or 600, tick=5)
    assert world.states() == ["Evicted"]
    assert "b" in {hold.node_name for hold in all_holds(world.scheduler)}
    if comes_after:
        world.put(*late, created=times.timestamp(EPOCH + world.now))
    assert world.finish().cause == (cause and f"the replacement of pod default/web-1 {cause}")


def test_only_kubernetes_own_job_counts_as_one_whether_or_not_the_move_has_a_template():
    job = web("Job", 1) | {"apiVersion": "batch/v1"}
    world = World(nodes(a=8, b=3), replica("web-1", 2, "a", "Job"), manifests=[job])
    bare = replace(world.clearing(("web-1", "b")).moves[0], template="")
    assert known_owner(world.cluster, bare).group == "batch"
    assert known_owner(world.cluster, replace(bare, owner_uid="volcanos")) is None


def test_a_member_that_comes_back_to_its_node_is_told_why():
    members = replica("job-0", 3, "a", **GANG), replica("job-1", 3, "b", **GANG)
    world = World(nodes(a=8, b=4, c=4), *members, ours("big", 8))
    world.submit(world.clearing([("job-0", "c"), ("job-1", "b")], big="a")).finish()
    assert world.messages[1].startswith("Restarting on node b, since its gang moves as a whole, to")


def test_a_write_is_named_as_an_obstacle_only_once_it_is_late():
    world, clearing = one_move()
    world.drops = lambda action: isinstance(action, actions.MarkUnschedulable)
    assert world.submit(clearing).run(2).journals["p"].moves[0].note == ""
    assert world.run(2).journals["p"].moves[0].note.endswith("default/big is not written")


def test_a_victim_that_never_ends_stops_the_plan():
    world = started(ready_timeout_seconds=5)
    world.grace_seconds = math.inf
    assert world.finish().cause == "pod default/web-1 has not ended 15 s after its eviction"
    assert not world.pods["big"].nominated_node


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda w: w.put(ours("x", 1, nodeName="d")), "node d does not take pod default/api-1"),
        (lambda w: w.put(ours("x", 1, nodeName="b")), "node b does not take pod default/m0"),
        (lambda w: w.send(events.NodeGone("d")), "node d no longer exists"),
        (lambda w: w.put(w.pods["api-1"], ready=False), "pod default/api-1 is not Ready"),
        (lambda w: w.delete("m1"), "pod default/m1 no longer waits for a node"),
    ],
)
def test_no_pod_is_evicted_once_the_rest_of_its_clearing_is_stale(change, cause):
    world, evictions = waiting_gang(), []

    def hold_up(action):
        return (
            type(action) is actions.Evict and not action.is_dry_run and not evictions.append(action)
        )

    world.drops = hold_up
    world.run_until(lambda: evictions)
    change(world)
    assert not queries.write_holds(world.scheduler, evictions[0])
    world.drops = lambda _: False
    world.send(events.EvictionAnswered(evictions[0], "unsent"))
    journal = world.finish()
    assert (journal.phase, world.evicted, all_holds(world.scheduler)) == ("Stopped", [], [])
    assert cause in journal.cause
    assert journal.goal_is_gone == ("m1" not in world.pods)


def test_a_replacement_whose_room_is_taken_goes_wherever_it_can():
    world = started("StatefulSet")
    world.run_until(lambda: world.evicted).put(ours("urgent", 3, nodeName="b"))
    assert "node b does not take pod default/web-1" in world.finish().cause
    assert (world.states(), world.landings()) == (["Failed"], {"web-1": "c"})


@pytest.mark.parametrize("scene", [started, waiting_gang])
def test_nothing_is_evicted_for_pods_that_have_room_elsewhere(scene):
    world = scene()
    world.answers["web-1"] = ["later"]
    world.run_until(lambda: not world.answers["web-1"])
    for each in nodes(y=8, z=8):
        world.put_node(each)
    journal = world.finish()
    assert (journal.phase, set(world.states()), world.evicted) == ("Succeeded", {"Skipped"}, [])
    assert {world.node_of(key.partition("/")[2]) for key in journal.placed} <= {"y", "z"}
    assert len(journal.placed) == len(world.plans["p"].placements)


@pytest.mark.parametrize(("cpus", "is_needed"), [(4, True), (2, False)])
def test_a_move_is_skipped_only_if_no_later_pod_counts_on_its_room(cpus, is_needed):
    world = World(nodes(a=8, b=6, c=1), replica("big-0", 6, "a"), replica("small-0", 1, "a"))
    world.put(ours("first", 4))
    world.put(ours("second", cpus))
    world.submit(
        world.clearing(("big-0", "b"), first="a"), world.clearing(("small-0", "c"), second="a")
    )
    assert world.finish().phase == "Succeeded"
    assert world.node_of("first")
    assert world.node_of("second")
    assert ("big-0" in world.replaced_by) == is_needed


def test_a_victim_that_leaves_by_itself_is_skipped():
    world = emptying()
    world.run_until(lambda: world.evicted).delete("web-2")
    assert (world.finish().freed, world.states()) == (("a",), ["Done", "Skipped"])


def test_a_cancelled_plan_still_lands_the_replacement_that_is_about_to_come():
    world = chain()
    world.run_until(lambda: world.evicted).send(events.PlanCancelled("p"))
    world.run(TICK)
    assert [hold.node_name for hold in all_holds(world.scheduler)] == ["c"]
    world.restart()
    journal = world.finish()
    assert (journal.phase, journal.cancelled, world.landings()) == ("Stopped", True, {"db-0": "c"})
    assert not world.pods["big"].nominated_node


def test_a_cancelled_plan_does_not_wait_long_for_a_replacement():
    world = emptying()
    world.make = lambda _: None
    world.run_until(lambda: world.evicted).send(events.PlanCancelled("p"))
    assert (world.finish(seconds=12).phase, world.tainted()) == ("Stopped", [])


def test_a_waiting_gangs_other_members_wait_for_those_in_the_plan():
    world = waiting_gang()
    world.run_until(world.states)
    world.put_node(*nodes(small=2))
    for name in ("m2", "m3"):
        world.put(ours(name, 1, GANG))
    world.run(TICK)
    assert not (world.node_of("m2") or world.node_of("m3"))
    world.finish()
    assert_as_planned(world)
    assert world.run(2).node_of("m2") == "small"


def test_an_emptied_node_keeps_its_taint_for_half_an_hour_under_any_leader():
    world = emptying()
    world.finish()
    world.put(ours("small", 1))
    world.restart()
    assert world.run(1700, tick=100).tainted() == ["a"]
    assert world.node_of("small") != "a"
    assert world.run(200, tick=100).tainted() == []
    assert world.run(100, tick=50).scheduler.moves.next_deadline() == math.inf


@pytest.mark.parametrize("scheduler_name", [OURS, KUBE_SCHEDULER])
def test_an_emptied_node_is_given_to_a_pod_that_needs_it(scheduler_name):
    world = emptying()
    world.finish()
    for name in "bc":
        world.put(ours(f"filler-{name}", 6, nodeName=name))
    refused = SchedulingFailure("Unschedulable", "no room")
    world.put(ours("huge", 5, schedulerName=scheduler_name), failure=refused)
    assert world.run(3).tainted() == ["a"]
    world.put(ours("late", 4, priority=9, schedulerName=scheduler_name), failure=refused)
    assert (world.run(3).tainted(), world.evicted) == ([], ["web-1", "web-2"])
    assert world.node_of("late") == ("a" if scheduler_name == OURS else "")


def test_a_plan_gives_up_its_node_before_a_pod_preempts():
    world = emptying()
    world.start_seconds = 30
    world.run(6)
    for name in "bc":
        world.put(ours(f"filler-{name}", 6, nodeName=name))
    for name in ("urgent-1", "urgent-2"):
        world.put(ours(name, 2, priority=9))
    assert "needs node a, or else it would preempt" in world.finish().cause
    assert world.run(2).evicted == ["web-1"]


@pytest.mark.parametrize(("value", "pods"), [("soon", []), (EPOCH, []), (EPOCH + 900, ["x"])])
def test_a_new_leader_sweeps_the_taints_that_no_plan_holds(value, pods):
    taint = Taint(key=MOVE_KEY, value=str(value), effect="NoSchedule")
    world = World(
        [replace(*nodes(a=4), taints=(taint,))], *(ours(n, 1, nodeName="a") for n in pods)
    )
    assert world.tainted() == []


def test_an_automatic_plan_takes_the_same_path_and_is_reported_once():
    world, clearing = one_move()
    runner, ended = world.scheduler.moves, []
    runner.on_end.append(lambda _, progress: ended.append(progress))
    plan_id = runner.start(MovePlan(goal="pending", clearings=(clearing,)), world.now)
    assert not runner.is_idle
    journal = world.finish(plan_id)
    assert (ended, journal.automatic, journal.phase) == ([journal], True, "Succeeded")
    assert runner.is_idle


def test_a_forged_journal_evicts_no_protected_pod():
    world, clearing = one_move()
    (move,) = clearing.moves
    bare = replace(move, pod="default/bare", uid="bare", source="c", gang="g")
    moves = (replace(move, uid="gone", gang="g"), bare)
    world.plans["p"] = MovePlan(goal="pending", clearings=(replace(clearing, moves=moves),))
    evicted = MoveProgress(state="Evicted", evicted_at=EPOCH, requests={"cpu": 2**63 - 1})
    world.journals["p"] = Progress(id="p", moves=(evicted, MoveProgress()))
    world.restart()
    assert world.finish().cause == "pod default/bare is no movable member of gang g"
    assert not world.evicted


def test_a_gang_that_has_lost_a_member_moves_on_though_its_goal_is_gone():
    world = World(
        nodes(a=8, b=4, c=4, d=9, e=2),
        replica("job-0", 3, "a", **GANG),
        replica("job-1", 3, "a", **GANG),
        replica("web-1", 2, "d"),
        ours("big", 8),
        ours("bigger", 9),
    )
    first = world.clearing([("job-0", "c"), ("job-1", "b")], big="a")
    world.answers["job-1"] = ["later", "later"]
    world.submit(first, world.clearing(("web-1", "e"), bigger="d"))
    world.run_until(lambda: world.evicted).delete("big")
    assert world.finish().placed == ("default/bigger",)
    assert world.landings() == {"job-0": "c", "job-1": "b", "web-1": "e"}


def test_a_node_whose_gpus_are_freed_is_held_only_until_they_are():
    gpus = [node(name, {"cpu": 8, "memory": "8Gi", "nvidia.com/gpu": 2}) for name in "ab"]
    web = replica("web-1", 1, "a")
    world = World(gpus, replace(web, requests=(*web.requests, ("nvidia.com/gpu", 1))))
    world.submit(world.clearing(("web-1", "b"), frees="a"), goal="spare-gpu-nodes")
    assert world.run_until(lambda: world.evicted).tainted() == ["a"]
    world.drops = lambda action: type(action) is actions.SetMoveTaint
    world.run_until(lambda: world.journals["p"].freed)
    world.drops = lambda _: False
    world.restart()
    assert (world.finish().phase, world.tainted()) == ("Succeeded", [])


def test_a_plan_with_nothing_in_it_is_refused():
    world, _ = one_move()
    assert world.submit().finish().cause == "it has no clearings"
    assert world.submit(Clearing(), plan_id="q").finish("q").phase == "Refused"


def test_a_pod_does_not_wait_for_its_turn_once_it_has_room():
    world = crossing()
    world.grace_seconds = world.start_seconds = 60
    world.run_until(lambda: "api-1" in world.evicted).put_node(*nodes(z=6))
    assert world.run(2).node_of("next") == "z"
    assert (world.finish().phase, world.states()) == ("Succeeded", ["Done", "Done", "Skipped"])


def crowded(rng):
    """Small replicas on every node, some under rules, and larger pods and a gang that wait."""
    everywhere = [
        node(f"n{n}", {"cpu": 8, "memory": "8Gi"}, {"zone": f"z{n % 2}"}) for n in range(7)
    ]
    free, pods = dict.fromkeys((each.name for each in everywhere), 7), []
    for name in "abcdefgh":
        cpus, kind = rng.randint(1, 3), rng.choice(["ReplicaSet", "StatefulSet"])
        apart = objects.required("podAntiAffinity", objects.pod_term({"app": name}))
        spread = [objects.spread({"app": name}, "zone")]
        spec = rng.choice([{}, {"affinity": apart}, {"topologySpreadConstraints": spread}])
        roomy = [each for each in free if free[each] >= cpus]
        for number, at in enumerate(rng.sample(roomy, min(2, len(roomy)))):
            free[at] -= cpus
            pods.append(replica(f"{name}-{number}", cpus, at, kind, **spec))
    return everywhere, pods


@pytest.mark.parametrize("goal", ["pending", "empty-nodes"])
def test_the_plans_that_the_search_finds_are_carried_out_as_written(goal):
    moves = 0
    for seed in range(SEEDS):
        rng = random.Random(seed)
        everywhere, pods = crowded(rng)
        if goal == "pending":
            pods += [ours("big", 7), ours("bigger", 8), ours("m0", 6, GANG), ours("m1", 6, GANG)]
        world = World(everywhere, *pods).run(3)
        world.grace_seconds, world.start_seconds = rng.choice([0, 6]), rng.choice([0, 1])
        request = queries.MoveRequest(goal=goal, waiting=queries.queued_pods(world.scheduler))
        plan = queries.find_moves(world.scheduler, request, EPOCH + world.now).plan
        if plan.moves:
            world.writes_left = rng.randrange(40)
            world.submit(*plan.clearings, goal=goal).finish()
            assert_as_planned(world)
            moves += len(plan.moves)
    assert moves > SEEDS


def test_a_workload_that_was_on_one_node_may_end_on_one():
    world = World(
        nodes(a=4, b=4),
        replica("web-1", 1, "a"),
        replica("web-2", 1, "a"),
        ours("bare", 1, nodeName="b"),
    )
    plan = queries.find_moves(world.scheduler, MoveRequest(goal="empty-nodes"), EPOCH).plan
    assert [move.destination for move in plan.moves] == ["b", "b"]
    world.submit(*plan.clearings, goal="empty-nodes").finish()
    assert_as_planned(world)
