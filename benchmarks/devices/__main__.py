"""Shared GPUs, against the FGD paper and a plain pod's cost. Exits 1 if a target is missed."""

import argparse
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.devices import protocol, trace
from benchmarks.quality.simulation import standard_error
from lambdag.config.config import Config
from lambdag.model.errors import BadInput
from lambdag.planner.warmup import warm_up

PROFILES = ("default", "fgd", "kube-packing")
MOST_BEHIND = 0.2  # Points, on any list.
LEAST_AHEAD = 2  # Lists.
MOST_COST = 2
_COST_REPEATS = 3

Draws = dict[str, list[list[trace.Task]]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-devices", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the GPU trace")
    parser.add_argument("--first-seed", type=int, default=1000, help="tuning used those below 100")
    parser.add_argument("--draws", type=int, default=10, help="shuffles of each pod list")
    options = parser.parse_args()
    if options.draws < 1:
        parser.error("--draws must be at least 1")
    try:
        machines = trace.read_machines(options.data)
        lists = {name: trace.read_tasks(options.data, name) for name in trace.PAPER}
    except BadInput as error:
        parser.error(str(error))
    seeds = range(options.first_seed, options.first_seed + options.draws)
    draws = {name: [trace.arrivals(lists[name], machines, s) for s in seeds] for name in lists}
    warm_up()
    sys.exit(not all([_allocation(machines, draws), _cost(machines, draws)]))


def _allocation(machines: list[trace.Machine], draws: Draws) -> bool:
    titles = ["Pod list", "FGD, paper", *(f"`{profile}`" for profile in PROFILES)]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    leads = []
    with ProcessPoolExecutor() as pool:
        for name, arrivals in draws.items():
            configs = [Config(default_profile=profile) for profile in PROFILES]
            jobs = [[pool.submit(protocol.run, c, machines, a) for a in arrivals] for c in configs]
            percents = [[job.result().allocated for job in each] for each in jobs]
            leads.append(statistics.fmean(percents[0]) - trace.PAPER[name])
            cells = " | ".join(map(_mean, percents))
            print(f"| {name} | {trace.PAPER[name]:.2f} | {cells} |", flush=True)
    ahead = sum(lead > 0 for lead in leads)
    print(
        f"\nLeast lead over the paper: {min(leads):+.2f} points (target: -{MOST_BEHIND})."
        f" Ahead on {ahead} lists (target: {LEAST_AHEAD}).\n"
    )
    return min(leads) >= -MOST_BEHIND and ahead >= LEAST_AHEAD


def _cost(machines: list[trace.Machine], draws: Draws) -> bool:
    """One run at a time. The ratio is to a plain pod at its cheapest: where no pod has a claim."""
    print(
        "| Pod list | With a claim, µs | Plain, among those | Plain, no claims anywhere | Ratio |"
    )
    print("|---|---|---|---|---|")
    ratios = []
    for name, arrivals in draws.items():
        runs = []
        for tasks in arrivals[:_COST_REPEATS]:
            _, with_claim, beside = protocol.run(Config(), machines, tasks)
            alone = protocol.run(Config(), machines, tasks, claims=False).without_claim
            runs.append((with_claim, beside, alone, with_claim / alone))
        *seconds, ratio = map(statistics.median, zip(*runs, strict=True))
        ratios.append(ratio)
        cells = " | ".join(f"{1e6 * each:,.0f}" for each in seconds)
        print(f"| {name} | {cells} | {ratio:.1f} |", flush=True)
    print(f"\nHighest ratio: {max(ratios):.1f} (target: {MOST_COST}).")
    return max(ratios) <= MOST_COST


def _mean(values: list[float]) -> str:
    error = f" ± {standard_error(values):.2f}" if len(values) > 1 else ""
    return f"{statistics.fmean(values):.2f}{error}"


if __name__ == "__main__":
    main()
