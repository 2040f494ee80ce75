"""Gangs on a network tree. Exits 1 if a target is missed."""

import argparse
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.gangs import jobs, speed
from benchmarks.gangs.baselines import ALL_BASELINES
from benchmarks.gangs.jobs import Figures
from benchmarks.gangs.planner import Planner
from benchmarks.quality.simulation import standard_error
from lambdag.config.network_settings import GangSettings
from lambdag.planner.warmup import warm_up

OURS = "lambdag, `default`"
SETTINGS = {
    OURS: GangSettings(),
    "The same, reserving after 5 minutes": GangSettings(reserve_after_seconds=300),
}
BASELINES = {each.title: each for each in ALL_BASELINES}


def run(title: str, seed: int, count: int) -> Figures:
    scheduler = Planner(SETTINGS[title]) if title in SETTINGS else BASELINES[title](seed)
    return jobs.play(jobs.draw(seed, count), scheduler)


def compare_waits(seeds: range, count: int, *, reserves_early: bool) -> bool:
    print("| Placement | Wait of large jobs | Longest wait | Wait of the others | Nodes in use |")
    print("|---|---|---|---|---|")
    means = {}
    with ProcessPoolExecutor() as pool:
        for title in (*(SETTINGS if reserves_early else [OURS]), *BASELINES):
            draws = list(pool.map(run, [title] * len(seeds), seeds, [count] * len(seeds)))
            mean = means[title] = Figures(*map(statistics.fmean, zip(*draws, strict=True)))
            error = standard_error([each.large_wait for each in draws])
            print(
                f"| {title} | {mean.large_wait:.3f} ± {error:.3f} | {mean.longest_wait:.1f}"
                f" | {mean.small_wait:.3f} | {mean.percent_in_use:.1f}% |",
                flush=True,
            )
    return meets_targets(means[OURS], [means[title] for title in BASELINES])


def meets_targets(ours: Figures, rules: list[Figures]) -> bool:
    """Prints each figure beside its target."""
    best = min(rules, key=lambda each: each.large_wait)
    saved = 100 * (1 - ours.large_wait / best.large_wait)
    limit = min(each.longest_wait for each in rules)
    gap = ours.percent_in_use - best.percent_in_use
    print(f"\nLarge jobs wait {saved:.0f}% less than under the best rule; the target is 30%.")
    print(f"The longest wait is {ours.longest_wait:.1f}; the target is {limit:.1f} or less.")
    print(f"Node use differs by {gap:+.1f} points; the target is -1.0 or more.\n")
    return saved >= 30 and ours.longest_wait <= limit and gap >= -1


def compare_speed() -> bool:
    gang, plain = speed.median_seconds()
    print(
        f"On {speed.NODES} nodes, a hard gang of {speed.PODS} takes {gang:.2f} s and as many plain"
        f" pods {plain:.2f} s. The ratio is {gang / plain:.2f}; the target is 2.00 or less."
    )
    return gang <= 2 * plain


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-gangs", description=__doc__)
    parser.add_argument("--only", choices=["waits", "speed"])
    parser.add_argument("--first-seed", type=int, default=1000, help="tuning used lower ones")
    parser.add_argument("--draws", type=int, default=12)
    parser.add_argument("--jobs", type=int, default=12_000)
    parser.add_argument(
        "--reserve-early", action="store_true", help="add a row that reserves after 5 minutes"
    )
    options = parser.parse_args()
    if options.draws < 1 or options.jobs < 100:
        parser.error("it takes at least 1 draw and 100 jobs")
    warm_up()
    seeds = range(options.first_seed, options.first_seed + options.draws)
    are_met = [
        options.only == "speed"
        or compare_waits(seeds, options.jobs, reserves_early=options.reserve_early),
        options.only == "waits" or compare_speed(),
    ]
    sys.exit(not all(are_met))


if __name__ == "__main__":
    main()
