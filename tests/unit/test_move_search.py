"""The search for moves: the fewest for each goal, in an order that can be run."""

import random

import pytest
from msgspec.structs import replace

from lambdag.model.node import HOSTNAME, ZONE
from lambdag.planner import events, queries
from lambdag.planner.moves.protections.protections import Protections
from lambdag.planner.moves.replay import replay
from lambdag.planner.moves.search import state as search_state
from lambdag.planner.moves.search.request import MoveRequest
from lambdag.planner.moves.trial import MoveTrial
from lambdag.planner.steps import finish
from lambdag.sandbox import manifests
from tests import device_manifests as dra
from tests import objects
from tests.helpers import GPU
from tests.networks import LEAF, SPINE
from tests.unit import invariants
from tests.unit.device_harness import Devices
from tests.unit.gang_harness import BY_LABELS
from tests.unit.harness import Harness, node, pod
from tests.unit.move_harness import EPOCH, MOVABLE, OURS


def gpu_node(name, gpus=8, cpu=64, **labels):
    return node(name, {"cpu": cpu, "memory": "256Gi", GPU: gpus}, labels)


def running(name, gpus, node_name, cpu=1, annotations=None, labels=None, status=None, **spec):
    metadata = objects.owned_by(spec.pop("kind", "ReplicaSet"), name, name)
    metadata |= {"annotations": MOVABLE | (annotations or {}), "labels": labels or {}}
    requests = {"cpu": cpu} | ({GPU: gpus} if gpus else {})
    return pod(
        name, requests, metadata, status=status, nodeName=node_name, schedulerName=OURS, **spec
    )


def waiting(name, gpus, cpu=1, metadata=None, **spec):
    return pod(name, {"cpu": cpu} | ({GPU: gpus} if gpus else {}), metadata, **spec)


def members(count, gpus, **annotations):
    stated = {"lambdag.io/gang-size": str(count)} | {
        f"lambdag.io/{k.replace('_', '-')}": v for k, v in annotations.items()
    }
    metadata = {"labels": {"lambdag.io/gang": "job"}, "annotations": stated}
    return [waiting(f"job-{number}", gpus, metadata=metadata) for number in range(count)]


def holding(**gpus):
    """Nodes of 8 GPUs, with pods of these sizes, named after their nodes: a0, a1 and so on."""
    harness = Harness(
        *(gpu_node(name, **{LEAF: name[0], SPINE: "s"}) for name in gpus), topology=BY_LABELS
    )
    for name, sizes in gpus.items():
        harness.running(*(running(f"{name}{at}", size, name) for at, size in enumerate(sizes)))
    return harness


def search(harness, *pods, goal="pending", **options):
    return queries.find_moves(
        harness.scheduler, MoveRequest(goal=goal, waiting=pods, **options), EPOCH
    )


def moves(found):
    return [(move.pod.removeprefix("default/"), move.destination) for move in found.plan.moves]


def freed(found):
    return sorted(each.frees for each in found.plan.clearings if each.frees)


def test_a_pod_that_fits_causes_no_move():
    found = search(holding(a=[4, 2], b=[4]), waiting("new", 4))
    assert (moves(found), found.plan.placements) == ([], {"default/new": "b"})


def test_two_moves_where_no_single_one_will_do():
    found = search(holding(a=[4, 2, 1], b=[4, 2], c=[4, 2, 1]), waiting("new", 4))
    assert len(moves(found)) == 2
    assert list(found.plan.placements) == ["default/new"]


def test_a_chain_makes_room_for_the_pod_that_makes_room():
    harness = Harness(gpu_node("a"), gpu_node("b", 6), gpu_node("c", 2))
    harness.running(running("large", 6, "a"), running("small", 2, "b"))
    assert moves(search(harness, waiting("new", 8))) == [("small", "c"), ("large", "b")]


def test_two_pods_never_swap():
    harness = Harness(gpu_node("a", 8, cpu=8), gpu_node("b", 4, cpu=8))
    harness.running(running("x", 4, "a", cpu=6), running("y", 0, "b", cpu=6))
    found = search(harness, waiting("new", 8))
    assert (moves(found), found.plan.placements) == ([], {})
    assert found.blocked == {"default/new": "on node a, pod default/x fits on no other node"}


def test_lost_gpu_hours_outweigh_a_second_move():
    harness = holding(a=[], b=[1, 1], c=[1, 1, 1])
    started = {"phase": "Running", "startTime": "2027-01-14T08:00:00Z"}
    started["conditions"] = [{"type": "Ready", "status": "True"}]
    harness.running(running("training", 2, "a", kind="Job", status=started))
    assert sorted(name for name, _ in moves(search(harness, waiting("new", 8)))) == ["b0", "b1"]


def test_the_lower_deletion_cost_goes_first():
    harness = holding(a=[], b=[7])
    for name, cost in {"dear": "100", "cheap": "-5", "usual": "0"}.items():
        annotations = {"controller.kubernetes.io/pod-deletion-cost": cost}
        harness.running(running(name, 1, "a", annotations=annotations))
    assert moves(search(harness, waiting("new", 6))) == [("cheap", "b")]


def test_a_more_important_pod_stays():
    harness = holding(a=[], b=[]).running(*(running(n, 2, n, priority=10) for n in "ab"))
    assert "has a higher priority" in search(harness, waiting("new", 8)).blocked["default/new"]
    assert len(moves(search(harness, waiting("new", 8, priority=10)))) == 1


def test_a_protection_is_named():
    harness = holding(a=[], b=[7])
    harness.running(running("kept", 1, "a", annotations={"karpenter.sh/do-not-disrupt": "true"}))
    harness.running(replace(harness.scheduler.cluster.placements["b0"].pod, controller=None))
    why = search(harness, waiting("new", 8)).blocked["default/new"]
    assert why.startswith("on node a, pod default/kept ") and "do-not-disrupt" in why


def test_too_few_free_gpus_in_all_is_said_at_once():
    found = search(holding(a=[4, 2], b=[4]), waiting("new", 8))
    assert found.blocked["default/new"].endswith("all nodes together have only 6 free")


def test_the_limit_on_moves_holds_and_is_named():
    harness = holding(a=[1, 1], b=[1, 1, 1])
    found = search(harness, waiting("new", 8), max_moves=1)
    assert (moves(found), "limit of 1 move" in found.blocked["default/new"]) == ([], True)
    assert len(moves(search(harness, waiting("new", 8), max_moves=2))) == 2


def test_no_pod_moves_for_room_that_is_opening():
    harness = holding(a=[], b=[1], c=[1]).running(replace(running("old", 4, "a"), terminating=True))
    found = search(harness, waiting("first", 8), waiting("second", 8))
    assert "needs no move" in found.blocked["default/first"]
    assert (len(moves(found)), list(found.plan.placements)) == (1, ["default/second"])


def test_a_pod_moves_to_free_a_port():
    ports = [{"name": "main", "ports": [{"hostPort": 80, "containerPort": 80}]}]
    harness = Harness(node("a", labels={"edge": "yes"}), node("b"))
    harness.running(running("other", 0, "a"), running("proxy", 0, "a", containers=ports))
    new = waiting("new", 0, containers=ports, nodeSelector={"edge": "yes"})
    assert moves(search(harness, new)) == [("proxy", "b")]


@pytest.mark.parametrize("is_theirs", [False, True])
def test_anti_affinity_clears_a_whole_rack(is_theirs):
    harness = holding(a1=[], a2=[], b1=[], b2=[], b3=[])
    avoiding = {
        app: {"affinity": objects.required("podAntiAffinity", objects.pod_term({"app": app}, LEAF))}
        for app in ("web", "new")
    }
    for name in ("a1", "a2", "b1", "b2", "b3"):
        harness.running(
            running(
                f"on-{name}", 1, name, labels={"app": "web"}, **avoiding["new"] if is_theirs else {}
            )
        )
    new = waiting(
        "new", 1, metadata={"labels": {"app": "new"}}, **{} if is_theirs else avoiding["web"]
    )
    found = search(harness, new)
    assert sorted((name, node_name[0]) for name, node_name in moves(found)) == [
        ("on-a1", "b"),
        ("on-a2", "b"),
    ]


def test_a_move_keeps_off_a_nominee_of_lower_priority():
    harness = holding(a=[], b=[4]).running(running("x", 4, "a", priority=5))
    harness.running(replace(harness.scheduler.cluster.placements["b0"].pod, controller=None))
    harness.send(events.UnboundPodSeen(waiting("low", 4, status={"nominatedNodeName": "b"})))
    assert moves(search(harness, waiting("new", 8, priority=5))) == []


def test_a_moved_pod_goes_where_it_prefers():
    term = {"matchExpressions": [{"key": "fast", "operator": "Exists"}]}
    harness = Harness(gpu_node("a"), gpu_node("b", 2), gpu_node("c", 4, fast="yes"))
    harness.running(running("x", 2, "a", affinity=objects.preferred("nodeAffinity", (50, term))))
    assert moves(search(harness, waiting("new", 8))) == [("x", "c")]


def test_moved_pods_keep_off_the_nodes_that_later_pods_need():
    harness = holding(a=[2], b=[3], c=[1, 1, 1])
    found = search(harness, waiting("one", 8), waiting("two", 8))
    assert sorted(moves(found)) == [("a0", "c"), ("b0", "c")]


def test_moves_never_leave_fewer_pods_placed_than_fit_today():
    harness = holding(a=[3], b=[3, 2])
    small = [waiting(f"small{number}", 2) for number in range(3)]
    assert len(search(harness, *small, waiting("large", 8)).plan.placements) >= 3


def test_a_hard_gang_gets_the_domain_that_is_cheapest_as_a_whole():
    harness = holding(a1=[1], a2=[1, 1, 1, 1], b1=[1, 1], b2=[1, 1], c1=[], d1=[2])
    found = search(harness, *members(2, 8, topology_mode="hard", highest_tier="1"))
    assert sorted(found.plan.placements.values()) == ["b1", "b2"]
    assert (len(found.plan.clearings), len(moves(found))) == (1, 4)


def test_moves_clear_one_value_of_a_label_and_keep_a_running_gang_to_one():
    def pooled(**sizes):
        return Harness(*(gpu_node(name, size, pool=name[0]) for name, size in sizes.items()))

    harness = pooled(a1=8, a2=8, b1=8, b2=8, c1=8)
    harness.running(*(running(f"p{at}", 1, n) for at, n in enumerate(["a2", "a2", "b1"])))
    harness.running(running("on-a1", 1, "a1"))
    found = search(harness, *members(2, 8, highest_tier="pool"))
    assert (sorted(found.plan.placements.values()), len(moves(found))) == (["b1", "b2"], 1)

    stated = {"lambdag.io/gang-size": "2", "lambdag.io/highest-tier": "pool"}
    gang = {"labels": {"lambdag.io/gang": "old"}, "annotations": stated}
    for others, expected in (({"b1": 4, "c1": 4}, []), ({"b1": 4, "c1": 4, "c2": 4}, ["c1", "c2"])):
        harness = pooled(a1=8, **others)
        harness.running(*(running(f"old-{n}", 4, "a1", **gang) for n in range(2)))
        assert sorted(to for _, to in moves(search(harness, waiting("new", 8)))) == expected


def test_nothing_moves_for_a_gang_that_would_not_be_whole():
    harness = holding(a=[1], b=[1], c=[1, 1])
    harness.running(*(replace(running(f"bare-{n}", 1, n), controller=None) for n in "bc"))
    found = search(harness, *members(2, 8))
    assert (moves(found), sorted(found.blocked)) == ([], ["default/job-0", "default/job-1"])


def test_a_gang_is_told_if_no_domain_could_ever_hold_it():
    wanted = members(3, 8, topology_mode="hard", highest_tier="1")
    why = search(holding(a1=[1], a2=[], b1=[], b2=[]), *wanted).blocked["default/job-0"]
    assert why.endswith("even empty the best holds 2")
    flat = Harness(*map(gpu_node, "abc"))
    assert "has no network topology" in search(flat, *wanted).blocked["default/job-0"]


def test_a_gang_with_no_spare_member_moves_whole():
    harness = Harness(gpu_node("a"), gpu_node("b", 4), gpu_node("c", 4))
    gang = {"labels": {"lambdag.io/gang": "old"}, "annotations": {"lambdag.io/gang-size": "2"}}
    harness.running(*(running(f"old-{n}", 4, n, **gang) for n in "ab"))
    found = search(harness, waiting("new", 8))
    assert sorted(destination for _, destination in moves(found)) == ["b", "c"]
    assert {move.gang for move in found.plan.moves} == {"default/old"}


def test_a_gang_that_moves_is_not_packed_onto_one_node():
    harness = holding(a=[], b=[], c=[])
    gang = {"labels": {"lambdag.io/gang": "old"}, "annotations": {"lambdag.io/gang-size": "3"}}
    first = running("old", 2, "a", **gang)
    harness.running(*(replace(first, uid=n, name=n, node_name=n) for n in "abc"))
    found = search(harness, waiting("new", 8))
    assert len({destination for _, destination in moves(found)}) == 2


def test_the_members_of_a_gang_do_not_swap_nodes():
    harness = holding(a=[], b=[], c=[])
    gang = {"labels": {"lambdag.io/gang": "old"}, "annotations": {"lambdag.io/gang-size": "3"}}
    harness.running(*(running(f"old-{n}", 4, n, **gang) for n in "abc"))
    plan = search(harness, goal="empty-nodes").plan
    assert sum(move.source == move.destination for move in plan.moves) == 2


def test_devices_are_gathered_on_one_node():
    cards = [*map(dra.device, "0123")]
    harness = Devices(*(dra.resource_slice(name, cards) for name in "ab"))
    for name, count, node_name in [("x", 1, "a"), ("y", 1, "a"), ("z", 2, "b")]:
        claim = dra.claim(name, dra.want(count=count))
        claim["metadata"] |= objects.owned_by("Pod", name, name)
        placed = running(name, 0, "", resourceClaims=dra.claiming(name))
        pinned = replace(
            placed, constraints=waiting("", 0, nodeSelector={HOSTNAME: node_name}).constraints
        )
        assert harness.having(claim).settle(pinned) == {name: node_name}
        harness.running(replace(placed, node_name=node_name))
    harness.having(dra.claim("new", dra.want(count=4)))
    found = search(harness, waiting("new", 0, resourceClaims=dra.claiming("new")))
    assert (moves(found), found.plan.placements) == ([("z", "a")], {"default/new": "b"})
    assert harness.cluster.allocations.claims.keys() == {
        f"default/{n}" for n in ("x", "y", "z", "new")
    }


def test_the_costliest_node_is_emptied_and_none_by_half():
    harness = Harness(gpu_node("dear", cpu=4), node("cheap"), node("full"))
    harness.running(running("x", 0, "dear", cpu=2), running("y", 0, "cheap", cpu=2))
    harness.running(running("z", 0, "full", cpu=3))
    found = search(harness, goal="empty-nodes")
    assert (moves(found), freed(found)) == ([("x", "cheap")], ["dear"])
    assert found.blocked.keys() == {"cheap", "full"}


def test_one_emptied_node_is_given_up_for_two():
    harness = Harness(
        *(node(n, {"cpu": cpu}) for n, cpu in {"a": 7, "b": 6, "c": 6, "d": 8}.items())
    )
    harness.running(running("x", 0, "a", cpu=7), replace(running("bare", 0, "d"), controller=None))
    harness.running(*(running(f"{n}{k}", 0, n, cpu="1750m") for n in "bc" for k in range(2)))
    harness.running(running("b2", 0, "b", cpu="0"))
    assert freed(search(harness, goal="empty-nodes")) == ["b", "c"]


def test_an_empty_node_is_filled_only_if_it_is_cheaper():
    harness = Harness(node("a"), node("b")).running(running("x", 0, "a"))
    assert moves(search(harness, goal="empty-nodes")) == []
    harness.seeing(node("small", {"cpu": 1, "memory": "1Gi"}))
    assert moves(search(harness, goal="empty-nodes")) == [("x", "small")]


def test_a_node_that_a_waiting_pod_needs_is_not_emptied():
    assert freed(search(holding(a=[1], b=[1]), goal="empty-nodes"))
    assert not freed(search(holding(a=[1], b=[1]), waiting("new", 7), goal="empty-nodes"))


def test_a_node_is_not_emptied_for_a_waiting_pod_to_take():
    found = search(holding(a=[1], b=[1]), waiting("new", 8), goal="empty-nodes")
    assert (moves(found), "default/new would take it" in found.blocked["a"]) == ([], True)
    assert freed(search(holding(a=[1], b=[1]), members(2, 8)[0], goal="empty-nodes"))


def test_a_node_that_saves_too_little_for_its_moves_stays():
    harness = holding(a=[1], b=[1, 1, 1], c=[1, 1, 1, 1])
    assert freed(search(harness, goal="empty-nodes")) == ["a", "b"]
    assert freed(search(harness, goal="empty-nodes", min_saving=2)) == ["a"]


@pytest.mark.parametrize(("count", "expected"), [(1, []), (2, ["b"]), (3, ["b", "c"])])
def test_spare_nodes_that_exist_count_and_stay_spare(count, expected):
    harness = holding(a=[0], b=[2, 0], c=[1, 1], d=[1, 1, 1])
    found = search(harness, goal="spare-gpu-nodes", count=count)
    assert freed(found) == expected
    assert {destination for _, destination in moves(found)} <= {"d", "c"} - set(expected)
    assert found.lower_bound == len(moves(found))


def test_a_node_whose_last_gpu_pod_is_terminating_counts_as_spare():
    harness = holding(a=[], b=[1], c=[1]).running(replace(running("old", 4, "a"), terminating=True))
    found = search(harness, goal="spare-gpu-nodes")
    assert (moves(found), found.blocked["a"].startswith("it needs no move")) == ([], True)


def test_room_that_is_held_for_a_daemon_set_keeps_no_node():
    harness = Harness().having(
        objects.workload(
            "DaemonSet", "agent", manifests.pod("agent", {"cpu": 1}, {"labels": {"app": "agent"}})
        )
    )
    harness.seeing(node("a"), node("b")).running(running("x", 0, "a"), running("y", 0, "b")).plan()
    assert len(harness.scheduler.cluster.reservations.by_uid) == 2
    assert len(freed(search(harness, goal="empty-nodes"))) == 1


def random_cluster(seed):
    """Placed by the planner itself, and then thinned out."""
    chance = random.Random(seed)
    nodes = [
        gpu_node(f"n{n}", cpu=16, **{ZONE: "xyz"[n % 3], LEAF: "pq"[n % 2], SPINE: "s"})
        for n in range(7)
    ]
    harness, pods = Harness(*nodes, topology=BY_LABELS, profile="kube-default"), []
    for number in range(14):
        labels = {"app": f"app{number}"}
        rule = chance.choice(
            [
                {},
                {},
                {"affinity": objects.required("podAntiAffinity", objects.pod_term(labels))},
                {"topologySpreadConstraints": [objects.spread(labels)]},
                {"nodeSelector": {ZONE: chance.choice("xyz")}},
            ]
        )
        first = running(
            f"app{number}",
            chance.choice([0, 1, 1, 2, 4]),
            "",
            chance.randint(1, 4),
            labels=labels,
            **rule,
        )
        pods += [
            replace(first, uid=f"{first.uid}-{k}", name=f"{first.name}-{k}")
            for k in range(chance.randint(1, 3))
        ]
    placed = harness.plan(*pods)
    for each in pods:
        if " " in placed[each.name]:
            harness.send(events.PendingPodGone(each.uid))
        else:
            harness.running(replace(each, node_name=placed[each.name]))
    wanted = [
        waiting("big", 8, 4),
        waiting("wide", 0, 14),
        *members(2, 6, topology_mode="hard", highest_tier="1"),
    ]
    goal = chance.choice(["pending", "pending", "empty-nodes", "spare-gpu-nodes"])
    return harness, MoveRequest(goal=goal, waiting=wanted if goal == "pending" else (), count=2)


def carry_out(harness, plan, wanted):
    """By events, asking the filters at each turn."""
    scheduler = harness.scheduler
    cluster, by_uid = scheduler.cluster, {each.uid: each for each in wanted}

    def bind(new, node_name):
        assert queries.filters_for(scheduler, new).feasible()[cluster.table.rows[node_name]]
        harness.running(replace(new, node_name=node_name))

    for clearing in plan.clearings:
        for move in clearing.moves:
            victim, row = cluster.placements[move.uid]
            assert cluster.table.names[row] == move.source != move.destination
            harness.send(events.BoundPodGone(move.uid))
            bind(replace(victim, uid=f"{move.uid}+"), move.destination)
        for each in clearing.placements:
            bind(by_uid[each.uid], each.node)


def test_seeded_plans_can_be_run_and_leave_no_trace():
    moved = 0
    for seed in range(16):
        harness, request = random_cluster(seed)
        before = dict(harness.scheduler.cluster.placements)
        found = queries.find_moves(harness.scheduler, request, EPOCH)
        invariants.check(harness.scheduler)
        assert harness.scheduler.cluster.placements == before
        assert queries.find_moves(harness.scheduler, request, EPOCH) == found
        assert found.lower_bound <= len(found.plan.moves)
        carry_out(harness, found.plan, request.waiting)
        moved += bool(found.plan.moves)
    assert moved >= 8


@pytest.mark.parametrize("changes", [False, True])
def test_a_suspended_search_shows_no_trial_and_follows_the_cluster(monkeypatch, changes):
    monkeypatch.setattr(search_state, "_WORK_BETWEEN_PAUSES", 1)
    pauses = moved = 0
    for seed in range(8):
        (harness, request), chance = random_cluster(seed), random.Random(seed)
        scheduler = harness.scheduler
        steps = scheduler.move_search.run(
            MoveRequest(goal=request.goal, waiting=request.waiting, count=2, is_suspendable=True),
            Protections(scheduler.cluster, EPOCH),
        )
        placements = dict(scheduler.cluster.placements)
        try:
            while True:
                next(steps)
                pauses += 1
                assert scheduler.cluster.placements == placements
                if changes and chance.random() < 0.15:
                    harness.send(events.BoundPodGone(uid := chance.choice(sorted(placements))))
                    del placements[uid]
                if changes and chance.random() < 0.02:
                    harness.seeing(gpu_node(f"late{pauses}", 1))
        except StopIteration as done:
            plan = done.value.plan
        invariants.check(scheduler)
        carry_out(harness, plan, request.waiting)
        moved += bool(plan.moves)
    assert pauses > 50 and moved >= 3


@pytest.mark.parametrize("pauses_before", range(1, 12, 2))
def test_a_waiting_pod_that_is_bound_during_a_pause_is_left_alone(monkeypatch, pauses_before):
    monkeypatch.setattr(search_state, "_WORK_BETWEEN_PAUSES", 1)
    harness = holding(a=[1, 1], b=[1, 1], c=[1, 1], d=[])
    scheduler, late = harness.scheduler, waiting("late", 7)
    wanted = [waiting("huge", 9), waiting("one", 8), waiting("two", 8), late]
    request = MoveRequest(goal="pending", waiting=wanted, is_suspendable=True)
    steps = scheduler.move_search.run(request, Protections(scheduler.cluster, EPOCH))
    for _ in range(4 + pauses_before):  # The first steps index the nodes.
        next(steps)
    harness.running(replace(late, node_name="d"))
    assert "default/late" not in finish(steps).plan.placements
    assert scheduler.cluster.placements["late"].pod.node_name == "d"
    invariants.check(scheduler)


def test_a_gang_that_gains_a_member_in_the_plan_does_not_move_in_it():
    harness = Harness(gpu_node("a"), gpu_node("b", 6), gpu_node("c", 1, extra="yes"))
    gang = {"labels": {"lambdag.io/gang": "old"}, "annotations": {"lambdag.io/gang-size": "1"}}
    harness.running(running("old-0", 4, "a", **gang), running("x", 1, "c"))
    extra = waiting("old-1", 1, metadata=gang, nodeSelector={"extra": "yes"})
    wanted = [extra, waiting("new", 8)]
    plan = search(harness, *wanted).plan
    scheduler = harness.scheduler
    protections = Protections(scheduler.cluster, EPOCH)
    with MoveTrial(scheduler.filters, scheduler.profiles, protections) as trial:
        assert finish(replay(trial, plan, {p.uid: p for p in wanted}))


def test_a_search_that_runs_out_of_work_gives_what_it_has(monkeypatch):
    monkeypatch.setattr(search_state, "_BASE_WORK", 1500)
    harness = holding(**{f"n{number}-": [1, 1] for number in range(24)})
    wanted = [waiting(f"new{number}", 8) for number in range(18)]
    found = search(harness, *wanted)
    assert found.is_cut_short and 0 < len(found.plan.placements) < len(wanted)
    assert set(found.blocked.values()) == {"the search reached its limit of work"}
    carry_out(harness, found.plan, wanted)
