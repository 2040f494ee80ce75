"""How much work each profile fits. Exits 1 if a target is missed."""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.quality import gpu_trace, plots, report, targets
from benchmarks.quality.runs import Result, Runner
from lambdag.model.errors import BadInput
from lambdag.planner.warmup import warm_up

WORKLOADS = {
    "balance": Runner.balance_scenarios,
    "cpu-memory": Runner.cpu_and_memory,
    "gpus": Runner.gpus,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-quality", description=__doc__)
    parser.add_argument("--workload", choices=WORKLOADS, help="default: each in turn")
    parser.add_argument("--data", type=Path, help="the folder with the GPU trace")
    parser.add_argument("--out", type=Path, default=Path("build/quality"), help="for the page")
    parser.add_argument("--first-seed", type=int, default=1000, help="tuning used those below 100")
    parser.add_argument("--draws", type=int, default=20, help="at most this many of each workload")
    options = parser.parse_args()
    if options.draws < 1:
        parser.error("--draws must be at least 1")
    names = [options.workload] if options.workload else list(WORKLOADS)
    try:
        trace = gpu_trace.read_trace(options.data) if options.data else None
    except BadInput as error:
        parser.error(str(error))
    if options.workload == "gpus" and trace is None:
        parser.error("the GPU workloads need --data")
    options.out.mkdir(parents=True, exist_ok=True)

    warm_up()
    results: dict[str, Result] = {}
    with ProcessPoolExecutor() as pool:
        for name in names:
            results |= WORKLOADS[name](Runner(pool, options.first_seed, options.draws, trace))
    verdicts = list(targets.all_targets(results))
    page = report.page(results, verdicts, options.first_seed)
    (options.out / "README.md").write_text(page, encoding="utf-8")
    plots.draw_all(results, options.out)
    print(page)
    sys.exit(not all(each.is_met for each in verdicts))


if __name__ == "__main__":
    main()
