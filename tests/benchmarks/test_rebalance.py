"""Short runs of the rebalancing benchmark, and checks of what it measures with."""

import itertools
import random

import pytest

from benchmarks.quality.gpu_trace import Size, Trace
from benchmarks.quality.simulation import make_node
from benchmarks.rebalance import bound, cases, churn, day, exact, rescue, room_peers, scale, small
from benchmarks.rebalance.cases import Case, SmallNode, SmallPod
from benchmarks.rebalance.cluster import MovingCluster, task
from benchmarks.rebalance.layout import Layout
from benchmarks.rebalance.part import OURS
from lambdag.model.moves.plan import Clearing, Move, MovePlan


def gpus(count):
    return Size(1000 * count, 1024 * count, count)


def layout_of(*nodes):
    layout = Layout([gpus(8)] * len(nodes))
    for node, counts in enumerate(nodes):
        for index, count in enumerate(counts):
            layout.add(f"{node}-{index}", gpus(count), node)
    return layout


def case_of(waiting, *nodes):
    layout = layout_of(*nodes)
    running = [SmallPod(name, layout.sizes[name], node) for name, node in layout.node_of.items()]
    nodes = [SmallNode(size, "a", "rack") for size in layout.nodes]
    return Case("pod", nodes, running, [SmallPod("w", gpus(waiting))])


@pytest.fixture(scope="module")
def trace():
    chance = random.Random(0)
    counts = chance.choices([0, 1, 2, 8], [10, 70, 10, 10], k=200)
    pods = [Size(max(n, 1) * chance.choice([4, 8, 11]) * 1000, 2**14, n) for n in counts]
    return Trace([Size(96_000, 2**19, 8)] * 12 + [Size(32_000, 2**17, 2)] * 6, pods)


def test_a_move_to_a_full_node_is_caught():
    cluster = MovingCluster([make_node(name, gpus(8).listed) for name in "ab"], "default")
    for name in "ab":
        cluster.start(task(name, gpus(5).listed), name)
    move = Move(pod="default/a", source="a", destination="b", uid="a", owner="Task/a", cost=1)
    with pytest.raises(AssertionError, match="must not be bound to b"):
        cluster.carry_out(MovePlan(goal="pending", clearings=(Clearing(moves=(move,)),)))


def test_the_peers_choose_by_their_own_rules():
    layout = layout_of([4], [2, 2], [1, 1, 1])
    assert room_peers.fewest_pods_first(layout, gpus(8)) == (0, {"0-0": 1})
    # KAI starts from the newest jobs.
    assert room_peers.kai(layout, gpus(8), None) == (2, {"2-0": 0, "2-1": 0, "2-2": 0})
    assert room_peers.kai(layout_of([4], [5]), gpus(8), None) is None


def test_the_bound_knows_that_a_large_pod_needs_a_node_too():
    layout = layout_of([8], [2, 2], [1, 1, 1], [1, 1, 1, 1])
    assert [bound.fewest_moves(layout, [gpus(8)] * 2, count) for count in (0, 1, 2)] == [0, 2, 5]


def test_the_solver_finds_a_chain_and_refuses_a_swap():
    assert exact.optimum(case_of(4, [4, 2, 1], [4, 2], [4, 2, 1])) == ((41, 2), True)
    # 4+4 beside 2+3+3 would do, but only if two pods could trade places.
    assert exact.optimum(case_of(3, [4, 2], [4, 3])) == ((0, 0), True)


@pytest.mark.parametrize("seed", range(8))
def test_the_ordered_program_agrees_with_trying_every_end_state(seed):
    chance = random.Random(seed)
    nodes = chance.sample([[4, 2], [3, 3], [5, 1], [4, 3], [5, 2], [6]], 3)
    case, best = case_of(chance.choice([3, 4, 5]), *nodes), (0, 0)
    pods = case.running + case.waiting
    for chosen in itertools.product(range(3), repeat=len(pods)):
        ends = {pod.name: node for pod, node in zip(pods, chosen, strict=True)}
        loads = (sum(pod.size.gpus for pod in pods if ends[pod.name] == n) for n in range(3))
        if max(loads) <= 8 and exact.can_be_reached(case, ends):
            gain, moves = exact.score(case, ends)
            best = max(best, (gain, -moves))
    gain, moves = exact.score(case, exact._Program(case, is_ordered=True).solve())
    assert (gain, -moves) == best


def test_the_search_finds_the_optimum_of_small_cases():
    results = [small.compare(kind, seed) for kind in cases.KINDS for seed in range(1000, 1006)]
    counted = [each.is_optimal for each in results if each.best.moves]
    assert len(counted) >= 15
    assert sum(counted) >= 0.9 * len(counted)


def test_a_fragmented_cluster_is_rescued(trace, tmp_path):
    pods = rescue.fragmented(trace, 1000, tmp_path)
    outcomes = rescue.compare(trace, pods, 8, 1000)
    ours = outcomes.pop(OURS)
    assert ours.moves >= ours.solver_bound > 0
    assert ours.placed >= max(each.placed - each.homeless for each in outcomes.values()) > 0
    assert ours.gpus > 90


def test_moves_let_more_in_under_churn(trace):
    ours, still = (churn.play(rule, trace, 1000) for rule in (OURS, churn.STILL))
    assert ours.moves > still.moves == 0
    assert ours.large > still.large


def test_emptying_nodes_saves_money_under_an_autoscaler():
    ours, theirs = (
        day.play(rule, "default", 1000, sets=12, hours=3) for rule in (day.MOVES, day.UNDER_HALF)
    )
    assert 1 < ours.cost < theirs.cost
    assert ours.freed > 0


def test_every_goal_is_met_on_a_cluster_from_a_file():
    results = {name: each.result for name, each in scale.measure(50, 1000).items()}
    assert results[scale.READ] == "1,500 pods"
    assert results["A plan for `pending`"].startswith("1 of 1 pods placed")
    assert results["A plan for `spare-gpu-nodes`"].startswith("1 of 1 nodes spare")
    assert not results["A plan for `empty-nodes`"].startswith("0 ")
