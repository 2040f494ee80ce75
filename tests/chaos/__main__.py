"""Seeded faults under load, against the chart's own set-up. Exits 1 at the first broken promise."""

import argparse
import random
import shutil
from collections import Counter
from pathlib import Path

from tests.chaos.faults import WEIGHTS
from tests.chaos.run import run
from tests.cluster.audit_log import open_audited_sandbox
from tests.cluster.live_cluster import LiveCluster
from tests.cluster.proxy import Proxy

LOGS = Path("build/chaos")


def main():
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.faults < 1:
        parser.error("--faults must be at least 1")
    deck, chance, names = list(Counter(WEIGHTS).elements()), random.Random(options.seed), []
    while len(names) < options.faults:
        names += chance.sample(deck, min(len(deck), options.faults - len(names)))

    with open_audited_sandbox() as (sandbox, audit_log), Proxy(sandbox) as proxy:
        try:
            problems, counts = run(LiveCluster(sandbox), proxy, names, options.seed)
        finally:
            shutil.rmtree(LOGS, ignore_errors=True)
            LOGS.mkdir(parents=True)
            for program in sandbox.workspace.programs:
                shutil.copy(program.log, LOGS)
        problems += audit_log.overlaps()
        bindings = Counter(each.account for each in audit_log.bindings())
    if problems:
        raise SystemExit("\n".join([*dict.fromkeys(problems), f"The logs are in {LOGS}."]))
    print("| Fault | Times |\n|---|---|")
    for name in WEIGHTS:
        print(f"| {name.replace('_', ' ').capitalize()} | {names.count(name)} |")
    print("\n| What happened | Times |\n|---|---|")
    for name, count in counts.items():
        print(f"| {name} | {count} |")
    print(
        f"\nNothing broke. lambdag bound {bindings['lambda-g']:,} pods,"
        f" and the standby {bindings['lambda-g-standby']:,}."
    )


if __name__ == "__main__":
    main()
