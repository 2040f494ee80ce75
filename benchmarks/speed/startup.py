"""How long `lambdag run` takes to be ready, and `lambdag --help` to answer."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from typing import NamedTuple
from unittest import mock

from benchmarks.speed import backlogs, contenders
from benchmarks.speed.figures import Setting, in_turn, medians, print_table
from benchmarks.target import Target
from lambdag.sandbox.control_plane import Sandbox, open_sandbox


class Run(NamedTuple):
    """What one start cost."""

    seconds: float
    peak_mib: float = 0


def report(setting: Setting) -> Iterable[Target]:
    with (
        open_sandbox(saved=backlogs.empty(setting).saved) as sandbox,
        tempfile.TemporaryDirectory() as caches,
    ):

        def cold() -> Run:
            os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(dir=caches)
            return _until_ready(contenders.lambdag, sandbox)

        trials = {
            "`lambdag run`, with an empty kernel cache": cold,
            "The same, with a warm one": lambda: _until_ready(contenders.lambdag, sandbox),
            "kube-scheduler": lambda: _until_ready(contenders.kube_scheduler, sandbox),
            "`lambdag --help`": _help,
        }
        with mock.patch.dict(os.environ):
            runs = {name: medians(each) for name, each in in_turn(setting.repeats, trials).items()}
    print_table(
        ["Program", "Time", "Peak memory"],
        (
            [name, f"{run.seconds:.2f} s", f"{run.peak_mib:.0f} MiB" if run.peak_mib else ""]
            for name, run in runs.items()
        ),
    )
    return ()


def _until_ready(start: contenders.Start, sandbox: Sandbox) -> Run:
    begun_at = time.monotonic()
    program = start(sandbox)
    run = Run(time.monotonic() - begun_at, contenders.peak_mib(program))
    program.kill()
    return run


def _help() -> Run:
    begun_at = time.monotonic()
    subprocess.run([sys.executable, "-m", "lambdag", "--help"], capture_output=True, check=True)
    return Run(time.monotonic() - begun_at)
