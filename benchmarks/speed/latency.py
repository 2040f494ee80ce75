"""One pod at a time on an idle cluster: from the request that creates it until it is seen bound."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.speed import backlogs, contenders, real_workload, watcher
from benchmarks.speed.backlogs import Backlog
from benchmarks.speed.contenders import KUBE_SCHEDULER, LAMBDAG, Start
from benchmarks.speed.figures import Setting, in_turn, medians, print_table
from benchmarks.target import Target
from lambdag.model.api.wire import Json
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


def measure(start: Start, cluster: Backlog, pods: list[Json]) -> Run:
    with open_sandbox(saved=cluster.saved) as sandbox:
        client, program = sandbox.client, start(sandbox)
        seen, waits = watcher.binding_times(client, client.version(ALL_PODS)), []
        for number, pod in enumerate(pods):
            if number == _UNTIMED:
                waits, cpu_before = [], contenders.cpu_seconds(program)
            begun_at = time.monotonic()
            client.create(pod)
            waits.append(1000 * (next(seen) - begun_at))
            time.sleep(_PAUSE_SECONDS)
        cpu = 1000 * (contenders.cpu_seconds(program) - cpu_before) / _PODS
    return Run(statistics.median(waits), statistics.quantiles(waits, n=100)[-1], cpu)


def compare(setting: Setting) -> Iterator[Target]:
    count = _UNTIMED + _PODS
    real_pods = real_workload.make_sets(setting.nodes)[1][:count]
    median, p99, cpu = _ratios(
        setting, contenders.BOTH_WITH_TOPOLOGY, backlogs.real_without_pods(setting), real_pods
    )
    yield Target("One real pod's wait, median", median, 1, is_ceiling=True)
    yield Target("One real pod's wait, p99", p99, 1, is_ceiling=True)
    yield Target("One real pod's CPU", cpu, 0.5, is_ceiling=True)
    plain_pods = list(workloads.make_pods(count))
    median, p99, _ = _ratios(setting, contenders.BOTH, backlogs.empty(setting), plain_pods)
    yield Target("One plain pod's wait, median", median, 1.5, is_ceiling=True)
    yield Target("One plain pod's wait, p99", p99, 1.5, is_ceiling=True)


def _ratios(
    setting: Setting, starts: dict[str, Start], cluster: Backlog, pods: list[Json]
) -> list[float]:
    trials = {name: partial(measure, start, cluster, pods) for name, start in starts.items()}
    runs = {name: medians(each) for name, each in in_turn(setting.repeats, trials).items()}
    print_table(
        ["Scheduler", "Median", "99th percentile", "CPU per pod"],
        ([name, *(f"{each:.1f} ms" for each in run)] for name, run in runs.items()),
    )
    return [ours / theirs for ours, theirs in zip(runs[LAMBDAG], runs[KUBE_SCHEDULER], strict=True)]
