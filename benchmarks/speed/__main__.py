"""Speed and memory, beside the real kube-scheduler. Exits 1 if a target is missed."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

from benchmarks.speed import kernels, latency, memory, planner, scale, stalls, startup, throughput
from benchmarks.speed.figures import Setting, print_targets
from benchmarks.speed.real_workload import FEWEST_NODES
from benchmarks.target import Target
from lambdag.planner.warmup import warm_up

PARTS = {
    "real": throughput.real,
    "plain": throughput.plain,
    "spread": throughput.spread,
    "claims": throughput.claims,
    "latency": latency.compare,
    "planner": planner.compare,
    "stalls": stalls.report,
    "memory": memory.compare,
    "kernels": kernels.report,
    "startup": startup.report,
    "scale": scale.compare,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS, help="default: all")
    parser.add_argument("--nodes", type=int, default=5000, help="every other size follows from it")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if options.nodes < FEWEST_NODES or options.nodes % 10 or options.repeats < 1:
        parser.error(f"--nodes must be a multiple of 10 from {FEWEST_NODES}, --repeats at least 1")
    print(
        f"{options.nodes:,} nodes, medians of {options.repeats};"
        f" {os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n"
    )
    warm_up()
    targets: list[Target] = []
    with tempfile.TemporaryDirectory() as folder:
        setting = Setting(options.nodes, options.repeats, Path(folder))
        for name in options.only:
            print(f"## {name}\n", flush=True)
            targets += PARTS[name](setting)
    print_targets(targets)
    sys.exit(not all(each.is_met for each in targets))


if __name__ == "__main__":
    main()
