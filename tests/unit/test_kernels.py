"""Each kernel against a slow, obvious version."""

import math
import os
import statistics
import subprocess
import sys

import numpy as np
import pytest

from lambdag.kernels import alignment, allocation, balance, candidates, domains, fit

NODES = 60


@pytest.fixture(params=range(25))
def case(request):
    """Includes absent resources, overfull nodes, zero requests and amounts past 2**53."""
    random = np.random.default_rng(request.param)
    scale = random.choice([1, 1000, 2**30, 2**58], size=(7, 1))
    allocatable = random.integers(0, 9, (7, NODES)) * scale
    used = np.maximum(random.integers(0, 7, (7, NODES)) * scale + random.integers(-1, 2, NODES), 0)
    columns = random.permutation(7)[: request.param % 7]
    amounts = random.integers(0, 3, len(columns)) * scale[columns, 0]
    return allocatable, used, columns, amounts


def per_resource(case, row):
    allocatable, used, columns, amounts = case
    return [
        (int(allocatable[column, row]), int(used[column, row]), int(amount))
        for column, amount in zip(columns, amounts, strict=True)
    ]


def slow_balance(resources):
    shares = [min((used + amount) / size, 1) for size, used, amount in resources if size]
    return 100 * (1 - statistics.pstdev(shares or [0]))


def slow_alignment(resources):
    free = [max(size - used, 0) / size for size, used, _ in resources if size]
    request = [amount / size for size, _, amount in resources if size]
    lengths = math.hypot(*free) * math.hypot(*request)
    return 100 * sum(f * r for f, r in zip(free, request, strict=True)) / lengths if lengths else 0


def test_fit(case):
    allowed = np.arange(NODES) % 5 > 0
    short = [
        [amount > size - used for size, used, amount in per_resource(case, row)]
        for row in range(NODES)
    ]
    mask, counts = allowed.copy(), np.zeros(len(case[2]), np.int64)
    fit.count_short(*case, mask, counts)
    fit.keep_fitting(*case, mask)
    assert mask.tolist() == [allowed[row] and not any(short[row]) for row in range(NODES)]
    assert counts.tolist() == [
        sum(short[row][index] for row in range(NODES) if allowed[row])
        for index in range(len(counts))
    ]


@pytest.mark.parametrize(
    ("kernel", "slow"),
    [(balance.add_balance, slow_balance), (alignment.add_alignment, slow_alignment)],
)
def test_scorers_add_their_weighted_score(case, kernel, slow):
    rows = np.arange(1, NODES, 2)
    scores = np.full(len(rows), 7.0)
    kernel(*case, rows, 0.5, scores)
    expected = [7 + 0.5 * slow(per_resource(case, row)) for row in rows]
    assert scores.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("kernel", "expected"), [(balance.add_balance, 93.75), (alignment.add_alignment, 99.23)]
)
def test_a_worked_example(kernel, expected):
    # After the placement 8/16 and 40/64 are in use: 100 x (1 - |0.5 - 0.625| / 2).
    arrays = map(np.array, ([[16], [64]], [[4], [32]], [0, 1], [4, 8], [0]))
    scores = np.zeros(1)
    kernel(*arrays, 1.0, scores)
    assert scores[0] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("tolerance", [0.0, 3.0, 100.0])
@pytest.mark.parametrize("seed", range(5))
def test_candidates(seed, tolerance):
    random = np.random.default_rng(seed)
    mask, rows = random.random(NODES) < 0.6, np.zeros(NODES, np.int64)
    listed = rows[: candidates.list_rows(mask, rows)]
    assert listed.tolist() == [row for row in range(NODES) if mask[row]]

    scores = random.integers(0, 20, len(listed)).astype(float)
    pairs = zip(listed.tolist(), scores, strict=True)
    expected = [row for row, score in pairs if score >= max(scores) - tolerance]
    assert listed[: candidates.keep_near_best(scores, tolerance, listed)].tolist() == expected


def test_kube_schedulers_resource_scores_truncate():
    allocatable, used = (
        np.array([[3000, 0, 1000], [700, 700, 700]]),
        np.array([[500] * 3, [100] * 3]),
    )
    unstated, request = np.array([[100] * 3, [0] * 3]), (np.arange(2), np.array([600, 100]))
    free, even = np.zeros(3), np.zeros(3)
    allocation.add_least_allocated(allocatable, used, unstated, *request, np.arange(3), 2.0, free)
    allocation.add_pair_balance(allocatable, used, *request, np.arange(3), 1.0, even)
    assert free.tolist() == [2 * ((60 + 71) // 2), 2 * 71, 2 * (71 // 2)]
    assert even.tolist() == [95, 100, 64]


@pytest.mark.parametrize("seed", range(20))
def test_domain_totals(seed):
    random = np.random.default_rng(seed)
    codes = random.integers(0, 2 + seed % 5, NODES).astype(np.int32)
    rows, counts = random.permutation(NODES)[:seed], random.integers(1, 4, seed)
    eligible = random.random(NODES) < 0.1 * (seed % 10)

    def total(code, counted):
        return sum(
            n
            for row, n in zip(rows, counts, strict=True)
            if code and codes[row] == code and counted[row]
        )

    totals = np.ones(NODES, np.int64)
    domains.add_domain_totals(codes, 9, rows, counts, -2, totals)
    assert totals.tolist() == [1 - 2 * total(code, [True] * NODES) for code in codes]

    domain_count, *lowest = domains.spread_totals(codes, 9, rows, counts, eligible, totals)
    per_domain = sorted(total(code, eligible) for code in set(codes[eligible]) - {0})
    assert totals.tolist() == [total(code, eligible) for code in codes]
    assert (domain_count, lowest[:domain_count]) == (len(per_domain), per_domain[:2])


def test_warm_up_compiles_all_that_planning_needs_even_with_no_writable_cache():
    script = """
import gc, numba
from lambdag.planner.warmup import warm_up
from tests.unit.test_changing_cluster import Story
kernels = [each for each in gc.get_objects() if isinstance(each, numba.core.registry.CPUDispatcher)
           and each.__module__.startswith("lambdag.")]
warm_up()
print({len(each.signatures) for each in kernels}, {each.stats.cache_path for each in kernels})
Story(0).tell(steps=20)
print({len(each.signatures) for each in kernels})
"""
    no_cache = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | no_cache)
    assert output.split() == [b"{1}", b"{None}", b"{1}"]
