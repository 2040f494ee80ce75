"""The loops over all nodes that each pod runs are compiled to vector instructions.

A small edit, such as a branch or a signed index, can silently make one several times slower.
"""

import json
import os
import platform
import re
import subprocess
import sys

import numba
import pytest
from numba import boolean, float64, int16, int32, int64
from numba.types import UniTuple

from lambdag.kernels import candidates, domains, fit
from lambdag.kernels.scores import dense, normalizers, tiers

FLOATS, INTS, CODES, MASK = float64[::1], int64[::1], int32[::1], boolean[::1]
TENSOR, GIVEN, SUMS = int64[:, ::1], UniTuple(float64, 2), UniTuple(FLOATS, 3)
# Each function with how many of its loops must be vectorised, and its arguments.
HOT = [
    (fit.keep_fitting, 1, (TENSOR, TENSOR, INTS, INTS, MASK)),
    (fit.keep_fitting_beside, 1, (TENSOR, TENSOR, TENSOR, INTS, INTS, MASK)),
    (fit.count_short, 1, (TENSOR, TENSOR, INTS, INTS, MASK, INTS)),
    (candidates.highest, 1, (FLOATS, MASK)),
    (candidates.lowest, 1, (FLOATS, MASK)),
    (candidates.count, 1, (MASK,)),
    (candidates.count_equal, 1, (FLOATS, float64, MASK)),
    (candidates._count_unequal, 1, (FLOATS, float64, MASK)),
    (candidates.keep_near_best, 1, (FLOATS, float64, MASK)),
    (domains.put_spread_by_node, 1, (CODES, INTS, INTS, FLOATS)),
    (dense._add_shares, 2, (int64, GIVEN, INTS, INTS, int64, SUMS)),
    (dense._add_directions, 1, (INTS, INTS, int64, SUMS)),
    (dense._add_resources, 1, (INTS, INTS, INTS, int64, float64, SUMS)),
    (dense._finish_room, 1, (GIVEN, SUMS, FLOATS)),
    (dense._finish, 5, (int64, GIVEN, SUMS, FLOATS)),
    (normalizers.add_points, 4, (int64, FLOATS, MASK, float64, FLOATS)),
    (normalizers.add_skew, 2, (float64[:, ::1], MASK, float64, FLOATS, FLOATS)),
    (normalizers._add_crowding, 1, (FLOATS, float64, float64, boolean, FLOATS)),
    (normalizers._add_rounded, 2, (FLOATS, MASK, float64, FLOATS)),
    (tiers._keep_for_moves, 2, (FLOATS, float64, float64, int64, MASK, MASK, int16[::1])),
]
# The oldest processors that the image is compiled for.
BASELINE = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": ""}


def vectorised_loops(function, arguments, **options):
    """Its own, without those of the functions that it calls."""
    compiled = numba.njit(arguments, **options)(function)
    code = compiled.inspect_llvm(arguments)
    own = re.search(rf"^define [^\n]*@_ZN\w*?{function.__name__}.*?^}}", code, re.M | re.S)
    return len(re.findall(r"^vector\.body\d*:", own[0], re.M))


def running_best(values):
    best = values[0]
    for row in range(len(values)):
        values[row] = best = max(best, values[row])


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors have other vectors")
def test_the_hot_loops_are_vectorised(tmp_path):
    environment = os.environ | BASELINE | {"NUMBA_CACHE_DIR": str(tmp_path)}
    found = json.loads(subprocess.check_output([sys.executable, "-m", __name__], env=environment))
    assert found.pop("running_best") == 0
    assert [each.__name__ for each, least, _ in HOT if found[each.__name__] < least] == [], found


if __name__ == "__main__":
    loops = {"running_best": vectorised_loops(running_best, (FLOATS,))}
    for kernel, _, given in HOT:
        flags = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
        loops[kernel.__name__] = vectorised_loops(kernel.py_func, given, **flags)
    print(json.dumps(loops))
