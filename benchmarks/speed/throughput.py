"""Pods bound per second from a backlog, and the scheduler's CPU for each."""

import itertools
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from benchmarks.speed import backlogs, contenders, watcher
from benchmarks.speed.backlogs import Backlog
from benchmarks.speed.contenders import KUBE_SCHEDULER, LAMBDAG, Start
from benchmarks.speed.figures import Setting, in_turn, medians, print_table
from benchmarks.target import Target
from lambdag.sandbox.client import ALL_PODS
from lambdag.sandbox.control_plane import open_sandbox

_FLOOR, _BEHIND = "No scheduling, bindings only", "lambdag, behind as many unschedulable pods"
_ON_PLAIN = "lambdag, on plain pods"


class Run(NamedTuple):
    """What one scheduler achieved on one backlog."""

    pods_per_second: float
    pods_per_second_with_events: float
    cpu_ms_per_pod: float
    peak_mib: float
    seconds_to_first: float


def measure(start: Start, backlog: Backlog) -> Run:
    with (
        ThreadPoolExecutor(1) as thread,
        open_sandbox(saved=backlog.saved) as sandbox,
    ):
        client, count = sandbox.client, backlog.pods
        events = watcher.count_events(client)
        events += 0 if start is contenders.bindings_only else count + backlog.refused
        seen = watcher.binding_times(client, client.version(ALL_PODS))
        watching = thread.submit(list, itertools.islice(seen, count))
        started_at, program = time.monotonic(), start(sandbox)
        program.wait_until(watching.done)
        first, *_, last = watching.result()
        program.wait_until(lambda: watcher.count_events(client) >= events)
        run = Run(
            pods_per_second=(count - 1) / (last - first),
            pods_per_second_with_events=count / (time.monotonic() - first),
            cpu_ms_per_pod=1000 * contenders.cpu_seconds(program) / count,
            peak_mib=contenders.peak_mib(program),
            seconds_to_first=first - started_at,
        )
        if problems := backlogs.problems(client, backlog):
            complaint = f"{program.name} broke a constraint: {problems[:3]}"
            if program.name != KUBE_SCHEDULER:
                raise SystemExit(complaint)
            print(f"{complaint}\n")  # Under load, 1.34.3 can give one device to two claims.
    return run


def plain(setting: Setting) -> Iterator[Target]:
    backlog = backlogs.plain(setting)
    runs = _compare(
        setting,
        {
            LAMBDAG: (contenders.lambdag, backlog),
            _BEHIND: (contenders.lambdag, backlogs.behind_unschedulable(setting)),
            KUBE_SCHEDULER: (contenders.kube_scheduler, backlog),
            _FLOOR: (contenders.bindings_only, backlog),
        },
    )
    ours, theirs = runs[LAMBDAG], runs[KUBE_SCHEDULER]
    share = ours.pods_per_second / runs[_FLOOR].pods_per_second
    yield Target("Pods per second, plain, against bindings alone", share, 0.75)
    yield Target("Pods per second, plain", ours.pods_per_second / theirs.pods_per_second, 2)
    yield Target("CPU per pod", ours.cpu_ms_per_pod / theirs.cpu_ms_per_pod, 0.5, is_ceiling=True)
    kept = runs[_BEHIND].pods_per_second / ours.pods_per_second
    yield Target("Pods per second behind unschedulable pods, against without", kept, 0.9)


def real(setting: Setting) -> Iterator[Target]:
    backlog = backlogs.real(setting)
    trials = {name: (start, backlog) for name, start in contenders.BOTH_WITH_TOPOLOGY.items()}
    runs = _compare(setting, trials | {_ON_PLAIN: (contenders.lambdag, backlogs.plain(setting))})
    ours, theirs, on_plain = (each.pods_per_second for each in runs.values())
    yield Target("Pods per second, real", ours / theirs, 7)
    yield Target("Pods per second, real, against lambdag on plain pods", ours / on_plain, 0.85)


def spread(setting: Setting) -> Iterator[Target]:
    ratio = _rate_ratio(setting, backlogs.spread(setting))
    yield Target("Pods per second, with anti-affinity and zone spread", ratio, 2)


def claims(setting: Setting) -> Iterator[Target]:
    ratio = _rate_ratio(setting, backlogs.claims(setting))
    yield Target("Pods per second, with a device claim each", ratio, 1.5)


def _rate_ratio(setting: Setting, backlog: Backlog) -> float:
    runs = _compare(setting, {name: (start, backlog) for name, start in contenders.BOTH.items()})
    return runs[LAMBDAG].pods_per_second / runs[KUBE_SCHEDULER].pods_per_second


def _compare(setting: Setting, trials: Mapping[str, tuple[Start, Backlog]]) -> dict[str, Run]:
    runs = in_turn(setting.repeats, {name: partial(measure, *how) for name, how in trials.items()})
    print_table(
        [
            *("Scheduler", "Pods/s", "Range", "To the last Event", "CPU per pod", "Peak memory"),
            "First binding after",
        ],
        ([name, *_cells(each)] for name, each in runs.items()),
    )
    return {name: medians(each) for name, each in runs.items()}


def _cells(runs: list[Run]) -> list[str]:
    rates, middle = [each.pods_per_second for each in runs], medians(runs)
    return [
        f"{middle.pods_per_second:.0f}",
        f"{min(rates):.0f}-{max(rates):.0f}",
        f"{middle.pods_per_second_with_events:.0f}",
        f"{middle.cpu_ms_per_pod:.2f} ms",
        f"{middle.peak_mib:.0f} MiB",
        f"{middle.seconds_to_first:.1f} s",
    ]
