"""Prints how far the cost of the added nodes is above the least possible, on small cases."""

import argparse
import json
import math
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.capacity import cases, exact, exhaustive
from lambdag.config.config import Config
from lambdag.inputs.from_files import read_files
from lambdag.inputs.prices.node_type_file import load_node_types
from lambdag.offline.capacity.planning import market_of, plan

CLOSE = 0.05


class Result(NamedTuple):
    gap: float  # Above the least cost, or above a lower bound for it if not `is_exact`.
    is_exact: bool
    bound_gap: float  # The same for the `lowerBound` that the command reports.
    # The gap is not close, although `simulate` accepts a set that is. None if that is not known.
    is_missed: bool | None


def measure(case: cases.Case) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        cluster, types = Path(folder, "cluster.json"), Path(folder, "types.json")
        cluster.write_text(json.dumps(cases.cluster(case)))
        types.write_text(json.dumps(cases.node_types(case)))
        snapshot, market = read_files([cluster]), market_of(load_node_types(types))
    found, _ = plan(snapshot, Config(), market)
    assert found.monthly_cost is not None and not found.unschedulable, found.unschedulable
    least, is_exact = exact.least_cost(case, found.monthly_cost)
    gap = _gap(found.monthly_cost, least)
    is_missed = gap > CLOSE and exhaustive.some_set_works(
        case, snapshot, least, least * (1 + CLOSE)
    )
    return Result(gap, is_exact, _gap(found.lower_bound or least, least), is_missed)


def _gap(cost: float, least: float) -> float:
    return cost / least - 1 if least > 0.005 else math.inf if cost > 0.005 else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=100, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=1000)
    flags = parser.parse_args()
    print("| Pods | Cases | Least cost | Within 5% | Mean gap | Worst gap | Missed | Undecided |")
    print("|---|---|---|---|---|---|---|---|")
    seeds, everything = range(flags.first_seed, flags.first_seed + flags.cases), []
    for kind in cases.KINDS:
        everything += (results := [measure(cases.draw(kind, seed)) for seed in seeds])
        gaps = [each.gap for each in results]
        counts = (sum(gap <= most for gap in gaps) for most in (1e-6, CLOSE))
        shares = (f"{each:.1%}" for each in (statistics.mean(gaps), max(gaps)))
        cells = (
            kind,
            len(gaps),
            *counts,
            *shares,
            *(sum(each.is_missed is answer for each in results) for answer in (True, None)),
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)
    print(f"\nThe exact solver gave only a bound in {sum(not e.is_exact for e in everything)}.")
    print(f"lowerBound was off by at most {max(abs(e.bound_gap) for e in everything):.2%}.")


if __name__ == "__main__":
    main()
