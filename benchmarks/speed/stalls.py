"""How long tiny pods wait while lambdag has heavy work. Exits 1 if a target is missed."""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple
from unittest import mock

import msgspec

from benchmarks.speed import contenders, heavy_work, watcher
from benchmarks.speed.figures import Setting, print_table, print_targets
from benchmarks.target import Target
from lambdag.planner.warmup import warm_up
from lambdag.sandbox import manifests
from lambdag.sandbox.client import Client
from lambdag.sandbox.control_plane import Sandbox, open_sandbox
from lambdag.sandbox.processes import Program
from tests import objects

CASES = {
    "victim": ("A pod preempts a large gang", heavy_work.large_victim),
    "budgets": ("Equal preemptors under spent budgets", heavy_work.spent_budgets),
    "claims": ("The first claims, with a cold kernel cache", heavy_work.first_claims),
    "volumes": ("Pods with local volumes", heavy_work.local_volumes),
    "terms": ("Jobs that each avoid all other jobs", heavy_work.exclusive_jobs),
    "gang": ("A gang that arrives pod by pod", heavy_work.arriving_gang),
}
_SCALES = (1, 10)
_FULL_NODES = 5000  # The `--nodes` of `make bench` at which those are the scales.
_MOST_TIMES_IDLE = 20
_NAMESPACE = "bystander"
_TINY_PODS_NODE = manifests.node("spare", {"cpu": 100, "memory": "100Gi", "pods": 100_000})
_IDLE_PODS = 50
_UNTIMED = 5  # They wait for the scheduler's watches and connections.
_PAUSE_SECONDS = 0.03
_QUIET_SECONDS = 1.0
_PATIENCE_SECONDS = 900


class Run(NamedTuple):
    """What the tiny pods waited, and what the heavy work cost."""

    size: str
    idle_ms: float  # The median.
    tiny_pods: int
    median_ms: float
    worst_ms: float
    seconds: float
    cpu_seconds: float


def measure(case: str, scale: float, idle_pods: int = _IDLE_PODS) -> Run:
    with ThreadPoolExecutor(1) as background, open_sandbox() as sandbox:
        client, work = sandbox.client, CASES[case][1](sandbox, scale)
        client.create_all([objects.namespace(_NAMESPACE), _TINY_PODS_NODE])
        program = _start(sandbox, is_cold=case == "claims")
        progress, waits = _Progress(client, program), _tiny_pods(client)
        progress.wait_for("pending", work.held)
        for _ in range(_UNTIMED):
            next(waits)

        cpu_before = contenders.cpu_seconds(program)
        idle = list(itertools.islice(waits, idle_pods))
        cpu_per_tiny_pod = (contenders.cpu_seconds(program) - cpu_before) / idle_pods
        if progress.logged(work.outcome):
            raise SystemExit(f"{case}: the work began before it was let loose")

        def let_loose_and_wait() -> float:
            work.let_loose()
            return progress.wait_for(work.outcome, work.pods)

        begun_at, cpu_before, busy = time.monotonic(), contenders.cpu_seconds(program), []
        ending = background.submit(let_loose_and_wait)
        while not ending.done():
            busy.append((time.monotonic(), next(waits)))
        cpu = contenders.cpu_seconds(program) - cpu_before - cpu_per_tiny_pod * len(busy)
        ended_at = ending.result()
        if problems := work.problems():
            raise SystemExit(f"{case}: {'; '.join(problems[:5])}")
    # Those that came after the end would flatter the median.
    during = [wait for sent_at, wait in busy if sent_at < ended_at]
    waited = len(during), statistics.median(during), max(wait for _, wait in busy)
    return Run(work.size, statistics.median(idle), *waited, ended_at - begun_at, cpu)


def report(setting: Setting) -> Iterable[Target]:
    return _compare(CASES, [scale * setting.nodes / _FULL_NODES for scale in _SCALES])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.stalls", description=__doc__)
    parser.add_argument("--cases", choices=CASES, nargs="+", default=CASES, help="default: all")
    parser.add_argument("--scales", type=float, nargs="+", default=_SCALES, help="default: 1 10")
    options = parser.parse_args()
    if min(options.scales) <= 0:
        parser.error("--scales must be above 0")
    warm_up()
    targets = _compare(options.cases, options.scales)
    print_targets(targets)
    sys.exit(not all(each.is_met for each in targets))


def _compare(cases: Iterable[str], scales: Sequence[float]) -> list[Target]:
    rows, targets = [], []
    for case, scale in itertools.product(cases, scales):
        title, run = CASES[case][0], measure(case, scale)
        print(f"{case}: {run}", file=sys.stderr)
        ratio = run.worst_ms / run.idle_ms
        waits = [f"{each:.0f} ms" for each in (run.idle_ms, run.median_ms, run.worst_ms)]
        costs = [f"{each:.1f} s" for each in (run.seconds, run.cpu_seconds)]
        rows.append([title, run.size, f"{run.tiny_pods:,}", *waits, f"{ratio:.1f}", *costs])
        name = f"Worst wait against idle: {case}, {run.size}"
        targets.append(Target(name, ratio, _MOST_TIMES_IDLE, is_ceiling=True))
    heads = ["Heavy work", "Size", "Tiny pods", "Idle", "Median", "Worst", "Worst / idle"]
    print_table([*heads, "The work took", "Its CPU"], rows)
    return targets


def _start(sandbox: Sandbox, *, is_cold: bool) -> Program:
    cache = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=sandbox.workspace.folder)} if is_cold else {}
    with mock.patch.dict(os.environ, cache):
        return contenders.lambdag(sandbox)


def _tiny_pods(client: Client) -> Iterator[float]:
    """Creates one pod after another, and yields each one's wait in milliseconds."""
    path = f"/api/v1/namespaces/{_NAMESPACE}/pods"
    seen = watcher.binding_times(client, client.version(path), path)
    for number in itertools.count():
        pod = manifests.pod(f"tiny-{number}", {"cpu": "1m"}, {"namespace": _NAMESPACE})
        begun_at = time.monotonic()
        client.create(pod)
        wait = 1000 * (next(seen) - begun_at)
        time.sleep(_PAUSE_SECONDS)
        yield wait


class _Progress:
    """Follows the heavy work in the operator's log, since a watch would load the API server."""

    def __init__(self, client: Client, program: Program) -> None:
        self._client = client
        self._program = program
        self._offset = 0
        self._lines = Counter[str]()

    def logged(self, event: str) -> int:
        """How often the operator has logged this of the heavy work's pods."""
        with self._program.log.open("rb") as log:
            log.seek(self._offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                if b'"pod": "default/' in line:
                    self._lines[msgspec.json.decode(line)["event"]] += 1
        return self._lines[event]

    def wait_for(self, event: str, pods: int) -> float:
        """Waits for the pods, and for the Events that trail behind. Returns when that was."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while self.logged(event) < pods:
            self._program.require_running()
            if time.monotonic() > deadline:
                raise SystemExit(f"only {self.logged(event)} of {pods} pods are {event}")
            time.sleep(0.1)
        ended_at, events = time.monotonic(), watcher.count_events(self._client)
        while pods:
            time.sleep(_QUIET_SECONDS)
            before, events = events, watcher.count_events(self._client)
            if events == before:
                break
            ended_at = time.monotonic()
        return ended_at


if __name__ == "__main__":
    main()
