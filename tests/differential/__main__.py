"""Compares lambdag with the real kube-scheduler on seeded clusters. Exits 1 if they disagree."""

import argparse
import math
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from lambdag.sandbox import releases
from lambdag.sandbox.control_plane import open_sandbox
from tests.differential.comparison import Reference, compare
from tests.differential.devices import DeviceScenario
from tests.differential.later_devices import LaterDeviceScenario
from tests.differential.scenario import PROBES, Scenario
from tests.differential.scores import compare_scores


class Rival(NamedTuple):
    """A real control plane, and the clusters with devices that it can hold."""

    release: releases.Release
    flags: tuple
    scenario: Callable
    device_scenario: Callable


def of_release(release):
    return (partial(each, release=release) for each in (Scenario, DeviceScenario))


RIVALS = {
    "1.32": Rival(releases.BY_NAME["1.32"], (), *of_release(32)),
    "1.33": Rival(releases.BY_NAME["1.33"], (), *of_release(33)),
    "1.34": Rival(releases.DEFAULT, (), *of_release(34)),
    "1.34+gates": Rival(releases.DEFAULT, (releases.LATER_GATES,), Scenario, LaterDeviceScenario),
}


def main():
    parser = argparse.ArgumentParser(prog="make differential", description=__doc__)
    parser.add_argument("--release", choices=RIVALS, action="append", help="default: all")
    parser.add_argument("--cases", type=int, default=1000, help=f"each cluster gives {PROBES}")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--devices", action="store_true", help="only probe with devices")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + math.ceil(options.cases / PROBES))
    disagreements = 0
    for name in options.release or RIVALS:
        rival = RIVALS[name]
        with open_sandbox(*rival.flags, release=rival.release) as sandbox:
            reference = Reference(sandbox, *rival.flags)
            if not options.devices:
                disagreements += check_scores(f"{name}, scores", sandbox, seeds[0], rival.flags)
                disagreements += check(f"{name}, filters", reference, map(rival.scenario, seeds))
            disagreements += check(f"{name}, devices", reference, map(rival.device_scenario, seeds))
    sys.exit(bool(disagreements))


def check_scores(title, sandbox, seed, flags):
    disagreements, varied = compare_scores(sandbox, [seed], flags)
    for line in disagreements:
        print(f"{title}: {line}")
    telling = " and ".join(f"{len(+counts)} plugins of {name}" for name, counts in varied.items())
    print(f"{title}: {telling} told nodes apart: {len(disagreements)} disagreements")
    return len(disagreements)


def check(title, reference, scenarios):
    """Prints each disagreement and the totals. Returns how many there were."""
    totals = Counter()
    for scenario in scenarios:
        recording = reference.record(scenario)
        disagreements, explained = compare(recording)
        totals.update(disagreements=len(disagreements), explained=explained)
        for line in disagreements:
            print(f"{title}: {line}", flush=True)
        for each in recording.expected.values():
            totals.update(cases=1, pending=not each.feasible, preempting=bool(each.victims))
        print(f"{title}, seed {scenario.seed}: {totals['cases']} cases so far", file=sys.stderr)
    print(
        f"{title}: {totals['cases']} cases, {totals['pending']} with no feasible node and"
        f" {totals['preempting']} with victims to compare: {totals['disagreements']} disagreements,"
        f" and {totals['explained']} differences with a known cause",
        flush=True,
    )
    return totals["disagreements"]


main()
