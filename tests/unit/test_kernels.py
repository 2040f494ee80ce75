"""The kernels of rules, and kube-scheduler's scorers, against slow and obvious versions."""

import itertools
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from lambdag.kernels import candidates, domains, fit, jit
from lambdag.kernels.scores import allocation
from tests.unit.tensors import NODES, per_resource, random_case


@pytest.fixture(params=range(25))
def case(request):
    return random_case(request.param)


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


@pytest.mark.parametrize("tolerance", [0.0, 3.0, 100.0])
@pytest.mark.parametrize("seed", range(5))
def test_candidates(seed, tolerance):
    random = np.random.default_rng(seed)
    mask, scores = random.random(NODES) < 0.6, random.integers(-20, 20, NODES).astype(float)
    expected = mask & (scores >= scores[mask].max() - tolerance)
    scores[~mask] = random.choice([np.nan, np.inf, 99], np.count_nonzero(~mask))
    assert candidates.keep_near_best(scores, tolerance, mask) == np.count_nonzero(expected)
    assert mask.tolist() == expected.tolist()


EXTREMES = [0, 1, 2, 3, 1000, 2**53 - 1, 2**53 + 1, 3 * 2**53 + 2, 2**62, 2**63 - 2, 2**63 - 1]


@pytest.mark.parametrize("amount", [*EXTREMES[1:], 2**53 + 3, 2**62 - 1, 2**61 + 1])
def test_slots_and_the_fit_beside_reservations_are_exact_for_any_amount(amount):
    near = [min(max(n * amount + off, 0), 2**63 - 2) for n in (1, 2, 7) for off in (-1, 0, 1)]
    nodes = list(itertools.product(EXTREMES[:-1] + near, EXTREMES, EXTREMES))
    capacity, used, held = (np.array([each]) for each in zip(*nodes, strict=True))
    request, slots = (np.array([0]), np.array([amount])), np.full(len(nodes), 2**31)
    fit.count_slots(capacity, used, *request, slots)
    assert slots.tolist() == [min(max(c - u, 0) // amount, 2**31) for c, u, _ in nodes]
    fit.keep_fitting_beside(capacity, used, held, *request, mask := np.ones(len(nodes), np.bool_))
    assert mask.tolist() == [amount + u + h <= c for c, u, h in nodes]


def test_kube_schedulers_resource_scores_truncate():
    allocatable, used = (
        np.array([[3000, 0, 1000], [700, 700, 700]]),
        np.array([[500] * 3, [100] * 3]),
    )
    unstated = np.array([[100] * 3, [0] * 3])
    usage = allocatable, used, np.arange(2), np.array([600, 100])
    free, even = np.zeros(3), np.zeros(3)
    allocation.add_least_allocated(usage, unstated, np.arange(3), 2.0, free)
    allocation.add_pair_balance(usage, np.arange(3), 1.0, even)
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


@pytest.mark.slow
def test_warm_up_compiles_all_that_planning_needs_even_with_no_writable_cache():
    script = """
import gc, numba
gc.set_threshold(50_000)
from lambdag.planner.warmup import warm_up
from tests.unit.test_batches import plan_random_backlog
from tests.unit.test_changing_cluster import Story
from lambdag.config.profiles import BUILT_IN
kernels = [each for each in gc.get_objects() if isinstance(each, numba.core.registry.CPUDispatcher)
           and each.__module__.startswith("lambdag.")]
warm_up()
compiled = [len(each.signatures) for each in kernels]
print(min(compiled), {each.stats.cache_path for each in kernels})
Story(0).tell(steps=20)
for profile in BUILT_IN:
    plan_random_backlog(0, profile)
print(compiled == [len(each.signatures) for each in kernels])
"""
    no_cache = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    # Optimizing would be half of the work, and changes no signature.
    environment = os.environ | no_cache | {"NUMBA_OPT": "0", "NUMBA_LOOP_VECTORIZE": "0"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert output.split() == [b"1", b"{None}", b"True"]


def test_editing_a_kernel_recompiles_its_callers_in_other_files(tmp_path):
    package = tmp_path / "copy_of_kernels"
    (package / "inner").mkdir(parents=True)
    shutil.copy(jit.__file__, package)
    header = "from copy_of_kernels.jit import kernel\n"
    relay = "from copy_of_kernels.inner import callee\n@kernel\ndef relay(): return callee.answer()"
    (package / "caller.py").write_text(header + relay)
    (package / "__init__.py").touch()
    script = "from copy_of_kernels.caller import relay; print(relay(), len(relay.stats.cache_hits))"
    for answer, hits in ((1, 0), (1, 1), (22, 0)):
        callee = f"@inlined\ndef answer(): return {answer}"
        (package / "inner/callee.py").write_text(
            header.replace("import kernel", "import inlined") + callee
        )
        output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
        assert output == f"{answer} {hits}\n"
