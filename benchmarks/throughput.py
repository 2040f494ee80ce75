"""Pods bound per second from a backlog, lambdag beside kube-scheduler.

Every run gets a fresh sandbox with the same nodes and pods. Exits 1 if lambdag is the slower.
"""

import argparse
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import astuple, dataclass

import psutil

from benchmarks import workloads
from lambdag.model import wire
from lambdag.sandbox.client import ALL_PODS, NODES, Client
from lambdag.sandbox.control_plane import Sandbox, open_sandbox
from lambdag.sandbox.processes import Program

EVENTS = "/api/v1/namespaces/default/events"
PATIENCE_SECONDS = 900


@dataclass(frozen=True)
class Contender:
    title: str
    scheduler_name: str
    start: Callable[[Sandbox], Program]


LAMBDAG = Contender("lambdag, every node", "lambda-g", lambda sandbox: sandbox.start_lambdag()[0])
KUBE_SCHEDULER = Contender(
    "kube-scheduler, its default sample", "default-scheduler", Sandbox.start_kube_scheduler
)
KUBE_SCHEDULER_EVERY_NODE = Contender(
    "kube-scheduler, every node",
    "default-scheduler",
    lambda sandbox: sandbox.start_kube_scheduler({"percentageOfNodesToScore": 100}),
)


@dataclass(frozen=True)
class Figures:
    pods_per_second: float
    pods_per_second_with_events: float
    cpu_ms_per_pod: float
    peak_mib: float


class WatchEvent(wire.Fields):
    object: wire.Object


def time_bindings(client: Client, version: str, count: int) -> tuple[float, float]:
    """When a watch saw the first and the last of `count` pods become bound."""
    times = []
    # The API server ends a watch that falls behind in a burst, so resume it.
    while True:
        for line in client.watch(ALL_PODS, version, fieldSelector="spec.nodeName!="):
            if line.startswith(b'{"type":"ERROR"'):
                raise SystemExit(f"the watch failed after {len(times)} bindings: {line.decode()}")
            if line.startswith(b'{"type":"ADDED"'):
                times.append(time.monotonic())
                if len(times) == count:
                    return times[0], times[-1]
            version = wire.decode(line, WatchEvent).object.metadata.resource_version


def count_events(client: Client) -> int:
    page = client.request("GET", f"{EVENTS}?limit=1")
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))


def wait_watching_memory(program: Program, is_done: Callable[[], bool]) -> int:
    """The most resident bytes seen while waiting."""
    process, peak = psutil.Process(program.process.pid), 0
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_done():
        program.require_running()
        if time.monotonic() > deadline:
            raise SystemExit(f"{program.name} did not finish")
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.1)
    return peak


def measure(contender: Contender, workload: str, node_count: int, pod_count: int) -> Figures:
    with ThreadPoolExecutor(1) as thread, open_sandbox(finish_deletions=False) as sandbox:
        client = sandbox.client
        client.create_all(workloads.make_nodes(node_count))
        client.create_all(workloads.make_pods(workload, pod_count, contender.scheduler_name))
        bindings: Future[tuple[float, float]] = thread.submit(
            time_bindings, client, client.version(ALL_PODS), pod_count
        )
        program = contender.start(sandbox)
        peak = wait_watching_memory(program, bindings.done)
        first, last = bindings.result()
        peak = max(peak, wait_watching_memory(program, lambda: count_events(client) >= pod_count))
        last_event = time.monotonic()
        cpu = psutil.Process(program.process.pid).cpu_times()
        if problems := workloads.audit(client.items(NODES), client.items(ALL_PODS)):
            raise SystemExit(f"{contender.title} broke a rule: {problems[:3]}")
    return Figures(
        pods_per_second=(pod_count - 1) / (last - first),
        pods_per_second_with_events=pod_count / (last_event - first),
        cpu_ms_per_pod=1000 * (cpu.user + cpu.system) / pod_count,
        peak_mib=peak / 2**20,
    )


def report(runs: dict[Contender, list[Figures]]) -> float:
    """Prints the medians, and returns lambdag's rate over kube-scheduler's."""
    print("| Scheduler | Pods/s | Range | Pods/s to the last Event | CPU per pod | Peak memory |")
    print("|---|---|---|---|---|---|")
    medians = {}
    for contender, figures in runs.items():
        columns = zip(*map(astuple, figures), strict=True)
        median = medians[contender] = Figures(*map(statistics.median, columns))
        rates = [each.pods_per_second for each in figures]
        print(
            f"| {contender.title} | {median.pods_per_second:.0f}"
            f" | {min(rates):.0f}-{max(rates):.0f} | {median.pods_per_second_with_events:.0f}"
            f" | {median.cpu_ms_per_pod:.1f} ms | {median.peak_mib:.0f} MiB |"
        )
    return medians[LAMBDAG].pods_per_second / medians[KUBE_SCHEDULER].pods_per_second


def compare(workload: str, options: argparse.Namespace) -> float:
    contenders = [LAMBDAG, KUBE_SCHEDULER] + [KUBE_SCHEDULER_EVERY_NODE] * options.every_node
    runs: dict[Contender, list[Figures]] = {contender: [] for contender in contenders}
    for _ in range(options.repeats):
        for contender in contenders:
            runs[contender].append(measure(contender, workload, options.nodes, options.pods))
            print(f"{contender.title}: {runs[contender][-1]}", file=sys.stderr)
    print(
        f"{options.nodes} nodes, {options.pods} {workload} pods, medians of {options.repeats};"
        f" {os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n"
    )
    ratio = report(runs)
    print(f"\nlambdag binds at {ratio:.2f} times kube-scheduler's rate; the target is 1.00.\n")
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", choices=workloads.NAMES, help="default: each in turn")
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--every-node", action="store_true", help="also run kube-scheduler without sampling"
    )
    options = parser.parse_args()
    names = [options.workload] if options.workload else workloads.NAMES
    sys.exit(min(compare(name, options) for name in names) < 1)


if __name__ == "__main__":
    main()
