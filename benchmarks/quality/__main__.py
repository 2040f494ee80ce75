"""How much work each profile fits. Exits 1 if a target is missed."""

import argparse
import gc
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from benchmarks.quality import gpu_trace, plots, report, targets
from benchmarks.quality.results import Record
from benchmarks.quality.runs import Runner
from benchmarks.quality.simulation import VARIANTS
from benchmarks.quality.suite import WORKLOADS
from lambdag.inputs.config_file import load_config
from lambdag.model.errors import BadInput
from lambdag.planner.warmup import warm_up

RESULTS_FILE = "results.json"


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if options.draws < 1 or (options.processes is not None and options.processes < 1):
        parser.error("--draws and --processes must be at least 1")
    profiles = list(dict.fromkeys(options.profile))
    try:
        trace = gpu_trace.read_trace(options.data) if options.data else None
        config = load_config(options.config)
        config = replace(config, profiles=VARIANTS | config.profiles)
        for name in profiles:
            config.profile_named(name)
        names = _chosen(options.workload, has_trace=trace is not None)
        earlier = _earlier(options.reuse, options.first_seed)
    except BadInput as error:
        parser.error(str(error))
    options.out.mkdir(parents=True, exist_ok=True)

    gc.set_threshold(50_000, 10, 10)  # As the `lambdag` command does.
    warm_up(with_devices=False)
    with ProcessPoolExecutor(options.processes) as pool:
        fresh = Runner(pool, config, trace, profiles, options.first_seed, options.draws).run(names)
    record = earlier.updated(fresh)
    record.write(options.out / RESULTS_FILE)

    results = {name: record.results[name] for name in names}
    kept = [p for name in names for p in results[name].draws if p not in fresh[name].draws]
    verdicts = list(targets.all_targets(results))
    page = report.page(results, verdicts, options.first_seed, list(dict.fromkeys(kept)))
    (options.out / "README.md").write_text(page, encoding="utf-8")
    plots.draw_all(results, options.out)
    print(page)
    sys.exit(not all(each.is_met for each in verdicts))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="make bench-quality", description=__doc__)
    several = {"nargs": "+", "action": "extend", "default": []}
    groups = dict.fromkeys(each.group for each in WORKLOADS.values())
    add = parser.add_argument
    add("--workload", choices=[*groups, *WORKLOADS], help="groups or single ones", **several)
    add("--profile", help="default: each workload's usual ones", **several)
    add("--config", type=Path, help="a config file, which may add or replace profiles")
    add("--data", type=Path, help="the folder with the GPU trace")
    add("--out", type=Path, default=Path("build/quality"), help=f"for the page and {RESULTS_FILE}")
    add("--reuse", type=Path, help=f"an earlier {RESULTS_FILE}, for the profiles that are not run")
    add("--first-seed", type=int, default=1000, help="tuning used those below 1000")
    add("--draws", type=int, default=20, help="at most this many of each workload")
    add("--processes", type=int, help="default: one for each core")
    return parser


def _chosen(wanted: list[str], *, has_trace: bool) -> list[str]:
    names = [n for n, each in WORKLOADS.items() if not wanted or {n, each.group} & {*wanted}]
    possible = [name for name in names if has_trace or not WORKLOADS[name].needs_trace]
    if possible != names:
        if wanted:
            raise BadInput("the GPU workloads need --data")
        print("The GPU trace is left out: it needs --data.", file=sys.stderr)
    return possible


def _earlier(path: Path | None, first_seed: int) -> Record:
    record = Record.read(path) if path else Record(first_seed, {})
    if record.first_seed != first_seed:
        raise BadInput(f"{path}: its draws start at seed {record.first_seed}, not {first_seed}")
    return record


if __name__ == "__main__":
    main()
