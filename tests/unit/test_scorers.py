"""Each resource scorer, through the planner's own wiring: worked examples, and a slow version."""

import itertools
import math
import random
import statistics

import numpy as np
import pytest

from lambdag.config import scorers
from lambdag.config.dimensions import Dimension
from lambdag.kernels.scores.lambda_g import PHI, PHI_PAIR_LIMIT
from lambdag.scoring import demand
from tests.helpers import GPU
from tests.unit.harness import Harness, node, pod, scores_of

NAMES = ["cpu", "memory", GPU, "example.com/a", "example.com/b"]


def scores(settings, harness, waiting, weight=1.0):
    """By node, or None if the scorer skips the pod."""
    cluster = harness.scheduler.cluster
    cluster.demand.add(waiting, +1)
    context = harness.scheduler.profiles.context(waiting)
    found = scores_of(settings, context, range(len(cluster.table)))
    cluster.demand.add(waiting, -1)
    return None if found is None else (weight * found).tolist()


def on_nodes(settings, states, request):
    """Each state is a node's capacity and what is in use, in the order of NAMES."""
    harness = Harness(*(node(f"n{i}", named(size)) for i, (size, _) in enumerate(states)))
    harness.running(
        *(pod(f"r{i}", named(used), nodeName=f"n{i}") for i, (_, used) in enumerate(states))
    )
    return scores(settings, harness, pod("p", named(request)))


def named(amounts):
    return dict(zip(NAMES, amounts, strict=False))


@pytest.mark.parametrize(
    ("settings", "size", "used", "wanted", "expected"),
    [
        (scorers.Balance(), (16, 64), (4, 32), (4, 8), 93.75),
        (scorers.Balance(form="variance"), (16, 64), (4, 32), (4, 8), 98.44),
        (scorers.Alignment(), (16, 64), (4, 32), (4, 8), 99.23),
        (scorers.LambdaGV3(), (16, 64), (4, 32), (4, 8), 85.16),
        (scorers.LambdaGV3(), (10, 100), (8, 5), (1.5, 5), 2.50),
        (scorers.LambdaGV3(), (4, 4, 4), (0, 0, 0), (4, 4, 4), 0),
        (scorers.LambdaGV3(pressure=0), (4, 4, 4), (0, 0, 0), (4, 4, 4), 90),
        (scorers.LambdaGV3(form="deviation"), (16, 64), (4, 32), (4, 8), 82.35),
        (scorers.Stranding(), (10, 10), (6, 2), (1, 0), 100),
        (scorers.Stranding(), (10, 10), (7, 2), (1, 0), 10),
        (scorers.Stranding(full=0.8), (10, 10), (7, 2), (1, 0), 100),
        (scorers.Stranding(idle=0.2), (10, 10), (7, 2), (1, 0), 100),
    ],
)
def test_worked_examples(settings, size, used, wanted, expected):
    assert on_nodes(settings, [(size, used)], wanted) == [pytest.approx(expected, abs=0.005)]


def test_the_worked_example_of_phi_for_two_resources():
    (score,) = on_nodes(scorers.LambdaGPhi(form="two-resource"), [((10, 10), (2, 6))], (3, 1))
    assert (score - 50) / 50 * PHI_PAIR_LIMIT == pytest.approx(34.36, abs=0.005)


def test_the_worked_example_of_a_strategy_per_resource():
    states = [((64, 256, 8), (16, 64, 4)), ((64, 256, 8), (0, 0, 0))]
    assert on_nodes(scorers.PerResource(), states, (8, 32, 2)) == [68, 56]
    assert on_nodes(scorers.PerResource(), states, (8, 32)) == [62, 87]
    assert on_nodes(scorers.PerResource(), states, ()) == [100, 100]


def test_a_container_with_no_request_counts_for_a_strategy():
    harness = Harness(node("n", {"cpu": 1})).running(pod("r", {}, nodeName="n"))
    assert scores(scorers.PerResource(), harness, pod("p", {"cpu": "500m"})) == [40]


def test_the_worked_example_of_scarce_resources():
    size, disk = {"cpu": 4, "memory": 4, GPU: 1}, {"ephemeral-storage": 9}
    sizes = size | disk, size, size | disk | {"hugepages-2Mi": 9}, {"cpu": 4, "memory": 4}
    harness = Harness(*(node(f"n{i}", each) for i, each in enumerate(sizes)))
    plain = pod("p", {"cpu": 1, "memory": 1})
    assert scores(scorers.ScarceResources(), harness, plain) == [50, 0, 66, 100]
    assert scores(scorers.ScarceResources(), harness, pod("p", size)) is None
    assert scores(scorers.ScarceResources(packed_only=True), harness, plain) is None
    harness.running(pod("r", {GPU: 1}, nodeName="n0"))
    assert scores(scorers.ScarceResources(packed_only=True), harness, plain) == [0, 0, 0, 100]


def cosine(first, second):
    lengths = math.hypot(*first) * math.hypot(*second)
    return np.dot(first, second) / lengths if lengths else 0


def slow_stranding(before, wanted):
    after = before + wanted
    if not (any(after > 0.7) and any(after < 0.3)):
        return 100
    return 50 - 50 * sum(1 - after[after < 0.3]) / (len(after) - 1)


def slow_v3(before, wanted):
    after, free = before + wanted, np.maximum(1 - before, 0)
    pressure = sum(500 * (u - 0.92) if u > 0.92 else max(50 * (u - 0.85), 0) for u in after)
    pairs = sum(a > 0.8 and b < 0.2 for a, b in itertools.permutations(after, 2))
    score = 60 * (1 - 4 * np.var(np.minimum(after, 1))) + 20 * cosine(free, wanted)
    return np.clip(score + 10 * np.mean(free) - pressure - 15 * pairs, 0, 100)


def slow_phi(sign):
    def entropy(shares):
        return -sum(p * math.log(p) for p in shares[shares > 0] / shares.sum())

    def score(before, wanted):
        free = np.maximum(1 - before, 0)
        left = np.maximum(free - wanted, 0)
        if min(free[:2]) < 0.2:
            return 5
        bonus = sign * PHI * (entropy(free) - entropy(left))
        bonus += 1 - math.hypot(*left) / math.hypot(*free)
        penalty = 0.15 * sum((left > 0.7) & (wanted < 0.1))
        return np.clip(30 * (PHI * cosine(free, wanted) + bonus - penalty) + 50, 0, 100)

    return score


SLOW = {
    scorers.Balance(): lambda b, w: 100 * (1 - statistics.pstdev(np.minimum(b + w, 1))),
    scorers.Balance(form="variance"): lambda b, w: 100 - 400 * np.var(np.minimum(b + w, 1)),
    scorers.Alignment(): lambda b, w: 100 * cosine(np.maximum(1 - b, 0), w),
    scorers.MostAllocated(): lambda b, w: 100 * np.mean(np.minimum(b + w, 1)),
    scorers.DominantShare(): lambda b, w: 100 * max(1 - max(b + w), 0),
    scorers.Stranding(): slow_stranding,
    scorers.LambdaGV3(): slow_v3,
    scorers.LambdaGPhi(entropy="published"): slow_phi(+1),
    scorers.LambdaGPhi(entropy="reversed"): slow_phi(-1),
}


@pytest.mark.parametrize("settings", SLOW, ids=repr)
@pytest.mark.parametrize("seed", range(8))
def test_against_a_slow_version(settings, seed):
    """Some nodes lack a resource, and some are overfull. Prime sizes keep off the thresholds."""
    chance, width = random.Random(seed), 2 + seed % 4
    sizes = [
        [chance.choice([53, 97, 151] + [0] * (i > 1)) for i in range(width)] for _ in range(40)
    ]
    states = [(size, [chance.randint(0, int(1.05 * each)) for each in size]) for size in sizes]
    wanted = [chance.randint(0, 20) for _ in range(width)]
    expected = []
    for size, used in states:
        has = np.array(size) > 0
        size = np.array(size)[has]
        expected.append(SLOW[settings](np.array(used)[has] / size, np.array(wanted)[has] / size))
    assert on_nodes(settings, states, wanted) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("weighting", ["demand", "popularity"])
@pytest.mark.parametrize("seed", range(8))
def test_fragmentation_against_a_slow_version(seed, weighting):
    chance = random.Random(seed)

    def shape():
        return np.array([chance.randint(1, 9), chance.randint(1, 9), chance.choice([0, 1, 2, 4])])

    states = [(np.array([20, 20, chance.choice([0, 4, 8, 16])]), shape()) for _ in range(30)]
    wanted = shape() + np.array([0, 0, seed % 2])
    mix = [each for each in [wanted, *(used for _, used in states)] if each[2]]
    weights = [each[2] if weighting == "demand" else 1 for each in mix]

    def fragments(size, used):
        free, cards = size - used, max(size[2] - used[2], 0)
        has_remainder = weighting == "demand" and size[2] > max(each[2] for each in mix)
        lost = [cards if any(each > free) else has_remainder * (cards % each[2]) for each in mix]
        return np.average(lost, weights=weights)

    growth = [fragments(size, used + wanted) - fragments(size, used) for size, used in states]
    expected = [max(100 - 10 * (each - min(growth)), 0) for each in growth]
    found = on_nodes(scorers.Fragmentation(weighting=weighting), states, wanted)
    assert found == pytest.approx(expected)
    assert len(set(found)) > 1 or not wanted[2]


def test_a_sample_stands_for_very_many_shapes():
    count, size = 8 * demand.MAX_SHAPES, {"memory": 10**6, GPU: 8}
    harness = Harness(node("whole", size), node("broken", size))
    harness.running(pod("first", {GPU: 1}, nodeName="broken"))
    gpus = itertools.cycle([1, 1, 8])
    harness.running(
        *(pod(f"r{i}", {"memory": i + 1, GPU: next(gpus)}, nodeName="far") for i in range(count))
    )
    # Large pods ask for 80% of the GPUs. They lose 7 on one node, and 1 less is idle on the other.
    found = scores(scorers.Fragmentation(), harness, pod("p", {GPU: 1}))
    assert found[:2] == pytest.approx([100 - 10 * 8 * 0.8, 100], abs=1)


EVERY_SCORER = [
    *(kind() for kind in scorers.BY_NAME.values()),
    *SLOW,
    scorers.LambdaGPhi(form="two-resource"),
    scorers.MostAllocated(accelerators_only=True),
    scorers.Balance(count_unrequested=True),
    scorers.PerResource(resources=(scorers.Strategy("*", "most-allocated", 0),)),
]


@pytest.mark.parametrize("settings", EVERY_SCORER, ids=repr)
def test_no_score_is_nan_or_out_of_range(settings):
    amounts = [0, 1, "1e30"]
    sizes = [named(each) for each in itertools.product(amounts, repeat=3)]
    iops = Dimension("iops", pod_annotation="iops", node_label="iops")
    harness = Harness(dimensions=(iops,))
    for i, (size, used) in enumerate(itertools.product(sizes, sizes[::4])):
        harness.seeing(node(f"n{i}", size, {"iops": str(size["cpu"])}))
        declared = {"annotations": {"iops": str(used["memory"])}}
        harness.running(pod(f"r{i}", used, declared, nodeName=f"n{i}"))
    for wanted in [{}, *sizes]:
        waiting = pod("p", wanted, {"annotations": {"iops": str(wanted.get(GPU, 0))}})
        for score in scores(settings, harness, waiting) or ():
            assert -1e-6 <= score <= 100 + 1e-6
