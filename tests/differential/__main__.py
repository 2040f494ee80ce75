"""Compares lambdag with the real kube-scheduler on seeded clusters. Exits 1 if they disagree."""

import argparse
import math
import sys
from collections import Counter

from lambdag.sandbox.control_plane import open_sandbox
from tests.differential.comparison import Reference, compare
from tests.differential.devices import DeviceScenario
from tests.differential.scenario import PROBES, Scenario


def main():
    parser = argparse.ArgumentParser(prog="make differential", description=__doc__)
    parser.add_argument("--cases", type=int, default=3000, help=f"each cluster gives {PROBES}")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--devices", action="store_true", help="probe with ResourceClaims")
    options = parser.parse_args()
    totals = Counter()
    with open_sandbox() as sandbox:
        reference = Reference(sandbox)
        for seed in range(
            options.first_seed, options.first_seed + math.ceil(options.cases / PROBES)
        ):
            recording = reference.record((DeviceScenario if options.devices else Scenario)(seed))
            disagreements, explained = compare(recording)
            totals.update(disagreements=len(disagreements), explained=explained)
            for line in disagreements:
                print(line, flush=True)
            for each in recording.expected.values():
                totals.update(cases=1, pending=not each.feasible, preempting=bool(each.victims))
            print(f"seed {seed}: {totals['cases']} cases so far", file=sys.stderr)
    print(
        f"{totals['cases']} cases, {totals['pending']} with no feasible node and"
        f" {totals['preempting']} with victims to compare: {totals['disagreements']} disagreements,"
        f" and {totals['explained']} cases of kube-scheduler's known bugs"
    )
    sys.exit(bool(totals["disagreements"]))


main()
