"""One pod at a time on an idle cluster: from the request that creates it until it is seen bound."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.speed import backlogs, contenders, watcher
from benchmarks.speed.contenders import KUBE_SCHEDULER, LAMBDAG, Start
from benchmarks.speed.figures import Setting, in_turn, medians, print_table
from benchmarks.target import Target
from lambdag.sandbox.client import ALL_PODS
from lambdag.sandbox.control_plane import open_sandbox

_PODS = 300
_UNTIMED = 5  # They wait for the scheduler's watches and connections.
_PAUSE_SECONDS = 0.03  # For the pod's Event.


class Run(NamedTuple):
    """The latencies and CPU of one series of lone pods."""

    median_ms: float
    p99_ms: float
    cpu_ms_per_pod: float


def measure(start: Start, setting: Setting) -> Run:
    with open_sandbox(saved=backlogs.empty(setting).saved) as sandbox:
        client, program = sandbox.client, start(sandbox)
        seen, waits = watcher.binding_times(client, client.version(ALL_PODS)), []
        for number, pod in enumerate(workloads.make_pods(_UNTIMED + _PODS)):
            if number == _UNTIMED:
                waits, cpu_before = [], contenders.cpu_seconds(program)
            begun_at = time.monotonic()
            client.create(pod)
            waits.append(1000 * (next(seen) - begun_at))
            time.sleep(_PAUSE_SECONDS)
        cpu = 1000 * (contenders.cpu_seconds(program) - cpu_before) / _PODS
    return Run(statistics.median(waits), statistics.quantiles(waits, n=100)[-1], cpu)


def compare(setting: Setting) -> Iterator[Target]:
    trials = {name: partial(measure, start, setting) for name, start in contenders.BOTH.items()}
    runs = {name: medians(each) for name, each in in_turn(setting.repeats, trials).items()}
    print_table(
        ["Scheduler", "Median", "99th percentile", "CPU per pod"],
        ([name, *(f"{each:.1f} ms" for each in run)] for name, run in runs.items()),
    )
    ours, theirs = runs[LAMBDAG], runs[KUBE_SCHEDULER]
    yield Target("One pod's wait, median", ours.median_ms / theirs.median_ms, 1.5, is_ceiling=True)
    yield Target("One pod's wait, p99", ours.p99_ms / theirs.p99_ms, 1.5, is_ceiling=True)
