"""A start on a full cluster: its time, and the peak memory until more pods are bound."""

import itertools
import time
from collections.abc import Iterator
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


class Run(NamedTuple):
    """What one scheduler needed for a full cluster."""

    peak_mib: float
    seconds_to_ready: float


def compare(setting: Setting) -> Iterator[Target]:
    count, rounds = _PODS_PER_NODE * setting.nodes, itertools.count()
    with open_sandbox(saved=backlogs.empty(setting).saved) as sandbox:
        client, size = sandbox.client, running_pods.fill(sandbox, setting.nodes, count)
        if (stored := watcher.count(client, ALL_PODS)) != count:
            raise SystemExit(f"the cluster has {stored} running pods, not {count}")

        def measure(start: Start) -> Run:
            pods = list(workloads.make_pods(setting.nodes // 10, f"round-{next(rounds)}"))
            client.create_all(pods)
            events, begun_at = watcher.count_events(client) + len(pods), time.monotonic()
            program = start(sandbox)
            seconds = time.monotonic() - begun_at
            program.wait_until(lambda: watcher.count_events(client) >= events)
            run = Run(contenders.peak_mib(program), seconds)
            program.kill()
            return run

        trials = {name: partial(measure, start) for name, start in contenders.BOTH.items()}
        runs = {name: medians(each) for name, each in in_turn(setting.repeats, trials).items()}
    print(f"{count:,} running pods, of {size / 1000:.1f} kB each as JSON.\n")
    print_table(
        ["Scheduler", "Peak memory", "Time to ready"],
        ([n, f"{r.peak_mib:,.0f} MiB", f"{r.seconds_to_ready:.1f} s"] for n, r in runs.items()),
    )
    ours, theirs = runs[LAMBDAG], runs[KUBE_SCHEDULER]
    yield Target("Peak memory on a full cluster", ours.peak_mib / theirs.peak_mib, 1, True)
    ratio = ours.seconds_to_ready / theirs.seconds_to_ready
    yield Target("Time to ready on a full cluster", ratio, 1, is_ceiling=True)
