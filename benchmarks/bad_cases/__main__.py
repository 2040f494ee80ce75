"""Searches small clusters for those on which a profile clearly loses. Exits 1 if it finds one."""

import argparse
import functools
import gc
import sys
import textwrap
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import yaml

from benchmarks.bad_cases import cases
from benchmarks.bad_cases.search import Loss, losses
from benchmarks.quality.simulation import CONFIG, RIVALS
from lambdag.planner.warmup import warm_up


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-bad-cases", description=__doc__)
    parser.add_argument("--profile", choices=CONFIG.all_profiles, default="default")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=1000, help="one for each seed")
    parser.add_argument("--processes", type=int, help="default: one for each core")
    parser.add_argument("--out", type=Path, default=Path("build/bad-cases"), help="for manifests")
    options = parser.parse_args()
    if options.cases < 1 or (options.processes is not None and options.processes < 1):
        parser.error("--cases and --processes must be at least 1")

    gc.set_threshold(50_000, 10, 10)  # As the `lambdag` command does.
    warm_up(with_devices=False)
    seeds = range(options.first_seed, options.first_seed + options.cases)
    kinds, lost = Counter[str](), 0
    with ProcessPoolExecutor(options.processes) as pool:
        search = functools.partial(losses, profile=options.profile)
        for seed, found in zip(seeds, pool.map(search, map(cases.generated, seeds)), strict=True):
            if found:
                report(seed, cases.generated(seed), found, options.profile, options.out)
                kinds.update(each.kind for each in found)
                lost += 1
    print(f"{options.profile} loses {lost} of {len(seeds)} cases to {' or '.join(RIVALS)}.")
    for kind, count in kinds.most_common():
        print(f"{count:5}  {kind}")
    sys.exit(lost > 0)


def report(seed: int, case: cases.Case, found: list[Loss], profile: str, folder: Path) -> None:
    """Prints the case, and saves it in the order that the first loss found worst."""
    first, path = found[0], folder / f"{seed}.yaml"
    pods = {pod["metadata"]["name"]: pod for group in case.groups for pod in group.pods()}
    waiting = [pods[name] for name in case.arrivals(first.worst_shuffle)]
    folder.mkdir(parents=True, exist_ok=True)
    documents = [*case.cluster(first.worst_shuffle), *waiting]
    path.write_text(yaml.safe_dump_all(documents), encoding="utf-8")
    command = f"lambdag simulate {path} --profile {profile}{'' if first.at_once else ' --batch 1'}"
    lines = "\n".join([*map(str, found), str(case), command])
    print(f"Seed {seed}\n{textwrap.indent(lines, '  ')}\n", flush=True)


if __name__ == "__main__":
    main()
