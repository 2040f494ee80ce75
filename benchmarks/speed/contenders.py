"""The programs that bind a sandbox's pods, and what their processes use."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks.speed import real_workload
from lambdag.sandbox.control_plane import Sandbox
from lambdag.sandbox.processes import Program
from tests import objects

Start = Callable[[Sandbox], Program]
LAMBDAG, KUBE_SCHEDULER = "lambdag", "kube-scheduler"
# Its stock profile under our name, so that both get the very same pods.
_PROFILES = {"profiles": [{"schedulerName": "lambda-g"}]}
# Like lambdag, it leaves out the generated client before its imports.
_FLOOR = """
from lambdag.kube.client.kubeconfig_loader import skip_generated_client
skip_generated_client()
from benchmarks.speed.floor import main
main()
"""


def lambdag(sandbox: Sandbox) -> Program:
    return sandbox.start_lambdag()[0]


def lambdag_with_election(sandbox: Sandbox) -> Program:
    """As the chart runs it. In the last one's namespace, it would wait for that one's Lease."""
    namespace = f"election-{len(sandbox.workspace.programs)}"
    sandbox.client.create(objects.namespace(namespace))
    return sandbox.start_lambdag(f"--namespace={namespace}", elects=True)[0]


def lambdag_with_topology(sandbox: Sandbox) -> Program:
    (path := sandbox.workspace.folder / "config.json").write_text(json.dumps(real_workload.CONFIG))
    return sandbox.start_lambdag(f"--config={path}")[0]


def kube_scheduler(sandbox: Sandbox) -> Program:
    return sandbox.start_kube_scheduler(_PROFILES)


def kube_scheduler_on_every_node(sandbox: Sandbox) -> Program:
    return sandbox.start_kube_scheduler(_PROFILES | {"percentageOfNodesToScore": 100})


def bindings_only(sandbox: Sandbox) -> Program:
    command = [sys.executable, "-c", _FLOOR, sandbox.kubeconfig]
    return sandbox.workspace.start("floor", command)


BOTH: dict[str, Start] = {LAMBDAG: lambdag, KUBE_SCHEDULER: kube_scheduler}
BOTH_WITH_TOPOLOGY = BOTH | {LAMBDAG: lambdag_with_topology}


def cpu_seconds(program: Program) -> float:
    """With that of its child processes that have ended."""
    times = psutil.Process(program.process.pid).cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def peak_mib(program: Program) -> float:
    """The kernel's own record of the most that was ever resident."""
    status = Path(f"/proc/{program.process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) / 1024
