"""What moving a few pods gains, beside other rules. Exits 1 if a target is missed."""

import argparse
import gc
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.quality import gpu_trace
from benchmarks.rebalance import churn, day, rescue, scale, small
from benchmarks.rebalance.part import Run, print_targets
from lambdag.model.errors import BadInput
from lambdag.planner.warmup import warm_up

PARTS = {
    "rescue": rescue.run,
    "churn": churn.run,
    "day": day.run,
    "small": small.run,
    "scale": scale.run,
}
NEED_TRACE = ("rescue", "churn")


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-rebalance", description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder with the GPU trace")
    parser.add_argument("--only", choices=PARTS, help="default: each in turn")
    parser.add_argument("--seed", type=int, default=1, help="the first; tuning used 1000 and up")
    parser.add_argument("--draws", type=int, help="of each part; default: its own number")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the fragmented clusters")
    parser.add_argument("--nodes", type=int, default=5000, help="of the larger cluster in `scale`")
    options = parser.parse_args()
    if options.nodes < 500:
        parser.error("--nodes must be at least 500")
    if options.draws is not None and options.draws < 1:
        parser.error("--draws must be at least 1")
    try:
        trace = gpu_trace.read_trace(options.data) if options.data else None
    except BadInput as error:
        parser.error(str(error))
    names = [options.only] if options.only else list(PARTS)
    if trace is None:
        if options.only in NEED_TRACE:
            parser.error(f"--only {options.only} needs --data")
        if not options.only:
            print(f"{' and '.join(NEED_TRACE)} are left out: they need --data.", file=sys.stderr)
        names = [name for name in names if name not in NEED_TRACE]

    gc.set_threshold(50_000, 10, 10)  # As the `lambdag` command does.
    warm_up()
    are_met = []
    with ProcessPoolExecutor() as pool:
        run = Run(pool, options.seed, options.draws, trace, options.cache, options.nodes)
        for name in names:
            targets = list(PARTS[name](run))
            print_targets(targets)
            are_met += [each.is_met for each in targets]
    sys.exit(not all(are_met))


if __name__ == "__main__":
    main()
