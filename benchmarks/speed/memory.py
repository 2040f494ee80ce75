"""A start on a full cluster: its time, and the peak memory until more pods are bound."""

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.speed import backlogs, contenders, running_pods, watcher
from benchmarks.speed.contenders import KUBE_SCHEDULER, LAMBDAG, Start
from benchmarks.speed.figures import Setting, in_turn, medians, print_table
from benchmarks.target import Target
from lambdag.sandbox.client import ALL_PODS
from lambdag.sandbox.control_plane import open_sandbox

_PODS_PER_NODE = 10
_STARTS = {
    LAMBDAG: contenders.lambdag_with_election,
    "lambdag, with `--no-leader-elect`": contenders.lambdag,
    KUBE_SCHEDULER: contenders.kube_scheduler,
}


class Run(NamedTuple):
    """What one scheduler needed for a full cluster."""

    peak_mib: float
    seconds_to_ready: float
    seconds_to_first: float


def compare(setting: Setting) -> Iterator[Target]:
    count, rounds = _PODS_PER_NODE * setting.nodes, itertools.count()
    with (
        ThreadPoolExecutor(1) as thread,
        open_sandbox(saved=backlogs.empty(setting).saved) as sandbox,
    ):
        client, size = sandbox.client, running_pods.fill(sandbox, setting.nodes, count)
        if (stored := watcher.count(client, ALL_PODS)) != count:
            raise SystemExit(f"the cluster has {stored} running pods, not {count}")

        def measure(start: Start) -> Run:
            pods = list(workloads.make_pods(setting.nodes // 10, f"round-{next(rounds)}"))
            client.create_all(pods)
            events = watcher.count_events(client) + len(pods)
            seen = watcher.binding_times(client, client.version(ALL_PODS))
            first, begun_at = thread.submit(next, seen), time.monotonic()
            program = start(sandbox)
            seconds = time.monotonic() - begun_at
            program.wait_until(lambda: watcher.count_events(client) >= events)
            run = Run(contenders.peak_mib(program), seconds, first.result() - begun_at)
            program.kill()
            return run

        trials = {name: partial(measure, start) for name, start in _STARTS.items()}
        runs = {name: medians(each) for name, each in in_turn(setting.repeats, trials).items()}
    print(f"{count:,} running pods, of {size / 1000:.1f} kB each as JSON.\n")
    print_table(
        ["Scheduler", "Peak memory", "Time to ready", "First binding after"],
        (
            [name, f"{run.peak_mib:,.0f} MiB", *(f"{each:.1f} s" for each in run[1:])]
            for name, run in runs.items()
        ),
    )
    ours, theirs = runs[LAMBDAG], runs[KUBE_SCHEDULER]
    yield Target("Peak memory on a full cluster", ours.peak_mib / theirs.peak_mib, 1, True)
    ratio = ours.seconds_to_ready / theirs.seconds_to_ready
    yield Target("Time to ready on a full cluster", ratio, 1, is_ceiling=True)
