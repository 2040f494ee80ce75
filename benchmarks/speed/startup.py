"""How long `lambdag run` takes to be ready, devices included, and `lambdag --help` to answer."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from benchmarks.speed import backlogs, contenders
from benchmarks.speed.figures import Setting, in_turn, medians, print_table
from benchmarks.target import Target
from lambdag.sandbox.client import NODES
from lambdag.sandbox.control_plane import Sandbox, open_sandbox
from lambdag.sandbox.processes import Program
from tests import device_manifests, dockerfile, gpus

_NEW_CONTAINER = "`lambdag run`, as a new container of the image"
_WARM = "From a pip install, with a warm kernel cache"
_MOST_TIMES_WARM = 1.5


class Run(NamedTuple):
    """What one start cost."""

    seconds: float
    peak_mib: float = 0


def report(setting: Setting) -> Iterable[Target]:
    with _built_image() as image, open_sandbox(saved=backlogs.empty(setting).saved) as sandbox:
        # One slice makes a replica wait for the kernels for devices. More would dilute the ratio.
        first_node = sandbox.client.items(NODES)[0]["metadata"]["name"]
        sandbox.client.create_all([device_manifests.device_class(), gpus.gpus(first_node, 8)])
        kubeconfig = image.kubeconfig(sandbox, sandbox.token)

        def in_container(_: Sandbox) -> Program:
            replica = image.start("--no-leader-elect", f"--kubeconfig={kubeconfig}")
            sandbox.workspace.programs.append(replica.program)  # So that it ends with the sandbox.
            return replica.wait_until_ready().program

        def new_container() -> Run:
            image.renew()
            return _until_ready(in_container, sandbox)

        def cold() -> Run:
            cache = tempfile.mkdtemp(dir=sandbox.workspace.folder)
            with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
                return _until_ready(contenders.lambdag, sandbox)

        trials = {
            _NEW_CONTAINER: new_container,
            _WARM: lambda: _until_ready(contenders.lambdag, sandbox),
            "The same, with an empty one": cold,
            "kube-scheduler": lambda: _until_ready(contenders.kube_scheduler, sandbox),
            "`lambdag --help`": _help,
        }
        trials[_WARM]()  # Uncounted: it fills the caches of both lambdag and the API server.
        runs = {name: medians(each) for name, each in in_turn(setting.repeats, trials).items()}
    print_table(
        ["Program", "Time", "Peak memory"],
        (
            [name, f"{run.seconds:.2f} s", f"{run.peak_mib:.0f} MiB" if run.peak_mib else ""]
            for name, run in runs.items()
        ),
    )
    title = "Time until ready, devices included: a new container against a warm cache"
    ratio = runs[_NEW_CONTAINER].seconds / runs[_WARM].seconds
    return [Target(title, ratio, _MOST_TIMES_WARM, is_ceiling=True)]


@contextlib.contextmanager
def _built_image() -> Iterator[dockerfile.Image]:
    with tempfile.TemporaryDirectory() as folder:
        yield dockerfile.build(Path(folder))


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
