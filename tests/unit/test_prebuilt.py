"""Kernels that are compiled ahead of time, in a copy of the package that has one tiny kernel."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
from unittest import mock

import pytest
from numba.core.registry import CPUDispatcher
from structlog.testing import capture_logs

from lambdag.cli import progress
from lambdag.kernels import compiling, jit, prebuilt
from lambdag.operator import kernel_log
from lambdag.planner.warmup import warm_up  # noqa: F401  # It defines every kernel.
from tests.helpers import ROOT

BASELINE = next((each for each in prebuilt.BASELINES if not each.lacking()), None)
needs_baseline = pytest.mark.skipif(BASELINE is None, reason="no baseline suits this processor")
needs_v3 = pytest.mark.skipif(not BASELINE or BASELINE.name != "x86-64-v3", reason="needs AVX2")

KERNEL = "from lambdag.kernels.jit import kernel\n@kernel\ndef double(x): return 2 * x\n"
WARM_UP = "from lambdag.kernels.tiny import double\ndef warm_up(): double(1)\n"
WITHOUT_BMI2 = """
from numba.core import codegen
features = codegen.get_host_cpu_features().replace("+bmi2", "-bmi2")
codegen.get_host_cpu_features = lambda: features
"""
# Permissions do not bind root. This is how numba tries whether it can write to a folder.
READ_ONLY = """
import tempfile, unittest.mock
tempfile.TemporaryFile = unittest.mock.Mock(side_effect=PermissionError)
"""
CALL = """
import json
from lambdag.kernels.tiny import double
answer = double({})
_, processor, _ = double.targetctx.codegen().magic_tuple()
print(json.dumps([answer, "loaded" if double.stats.cache_hits else "compiled", processor]))
"""


def python(folder, script, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
    environment = inherited | {"NUMBA_CACHE_DIR": str(folder / "cache")} | variables
    return subprocess.check_output([sys.executable, "-c", script], cwd=folder, env=environment)


def call(folder, argument=21, before="", **variables):
    """The answer, whether the kernel was compiled or loaded, and for which processor."""
    return json.loads(python(folder, before + CALL.format(argument), **variables))


def prebuild(folder, before=""):
    skipped = shutil.ignore_patterns("*.nb?")
    package = shutil.copytree(ROOT / "lambdag", folder / "lambdag", ignore=skipped)
    (package / "kernels/tiny.py").write_text(KERNEL)
    (package / "planner/warmup.py").write_text(WARM_UP)
    python(folder, f"{before}\nfrom lambdag.cli.prebuild import main; main()")
    return folder


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return prebuild(tmp_path_factory.mktemp("built"))


@pytest.fixture
def moved(built, tmp_path):
    """The same files, at another path and with other mtimes."""
    shutil.copytree(built / "lambdag", tmp_path / "lambdag", copy_function=shutil.copy)
    return tmp_path


@needs_baseline
def test_they_load_after_a_copy_with_nothing_writable(moved):
    assert call(moved, before=READ_ONLY) == [42, "loaded", BASELINE.name]


@needs_baseline
def test_what_they_lack_goes_to_the_ordinary_cache(moved):
    assert call(moved, 0.5) == [1.0, "compiled", BASELINE.name]
    assert call(moved, 0.5) == [1.0, "loaded", BASELINE.name]
    assert [len(list((moved / each).rglob("*.nbc"))) for each in ("lambdag", "cache")] == [1, 1]


@needs_baseline
def test_an_edit_outdates_them(moved):
    (moved / "lambdag/kernels/tiny.py").write_text(KERNEL.replace("2 *", "3 *"))
    assert call(moved, before=READ_ONLY)[:2] == [63, "compiled"]


@needs_v3
def test_a_processor_that_lacks_one_feature_compiles_its_own(moved):
    answer, origin, processor = call(moved, before=WITHOUT_BMI2)
    assert (answer, origin) == (42, "compiled")
    assert processor != BASELINE.name


@needs_v3
def test_a_processor_that_the_user_names_comes_first(moved):
    assert call(moved, NUMBA_CPU_NAME="generic") == [42, "compiled", "generic"]


@needs_v3
def test_an_older_builder_takes_an_older_baseline(tmp_path):
    assert call(prebuild(tmp_path, WITHOUT_BMI2)) == [42, "loaded", "x86-64-v2"]


def test_no_kernel_lets_the_compiler_change_how_floats_round():
    modules = [each for name, each in sys.modules.items() if name.startswith("lambdag.kernels.")]
    ours = [each for m in modules for each in vars(m).values() if type(each) is CPUDispatcher]
    allowed = (None, {"nnan"})
    assert ours
    assert [each for each in ours if each.targetoptions.get("fastmath") not in allowed] == []


def compile_something():
    jit.helper(jit.zero.py_func).compile(())


def test_a_pipe_hears_of_compiling_at_once_and_then_seldom(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_STARTED_AT", 0)
    monkeypatch.setattr(progress, "time", mock.Mock(monotonic=iter([2, 3, 4, 13]).__next__))
    with progress.shown() as report:
        report("Planning", 0, None)
        for _ in range(3):
            compile_something()
    lines = "Compiling kernels on first use: 1\nCompiling kernels on first use: 3\n"
    assert capsys.readouterr() == ("", lines)


def test_the_operator_logs_what_its_threads_compile():
    with capture_logs() as lines, kernel_log.progress_logged():
        asyncio.run(asyncio.to_thread(compile_something))
    assert [(each["event"], each["function"]) for each in lines] == [("compiling the kernels", 1)]


def test_only_the_innermost_observer_hears():
    outer, inner = [], []
    with compiling.observed(outer.append):
        with compiling.observed(inner.append):
            compile_something()
            compile_something()
        compile_something()
    compile_something()
    assert (outer, inner) == ([1], [1, 2])
