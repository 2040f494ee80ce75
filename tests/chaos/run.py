"""Deals faults, and at intervals stops the load to see that everything comes to rest."""

import random
import sys
import time

from tests.chaos import load, verdicts
from tests.chaos.crew import Crew
from tests.chaos.faults import Faults
from tests.chaos.wire import Wire
from tests.helpers import polls

_FAULTS_BETWEEN_CHECKS = 10
_SECONDS_TO_SETTLE = 100  # Longer than the operator's slowest repair, its list of pending pods.


def run(cluster, proxy, names, seed):
    """Returns the problems found, at the first sight of any."""
    cluster.create(*load.cluster_objects())
    wire, crew = Wire(proxy), Crew(cluster, proxy)
    faults, pods = Faults(crew, wire, random.Random(seed)), load.Load(cluster.client, seed)
    crew.recover()
    for first in range(0, len(names), _FAULTS_BETWEEN_CHECKS):
        with pods.running():
            for number, name in enumerate(names[first:][:_FAULTS_BETWEEN_CHECKS], first + 1):
                print(f"{time.strftime('%X')} {number}: {name.replace('_', ' ')}", file=sys.stderr)
                getattr(faults, name)()
                wire.disarm()
                crew.recover()
        problems = pods.problems or _settle(cluster, crew) or _fill(cluster, crew, pods)
        if problems := problems + crew.crashes():
            return problems
    return []


def _settle(cluster, crew):
    for _ in polls(_SECONDS_TO_SETTLE):
        assumed = crew.leader().metric("lambdag_bookings")
        state = verdicts.State.read(cluster.client)
        if problems := state.overcommitments():
            return problems
        problems = state.loose_ends() + [f"{assumed:.0f} pods are still assumed"] * bool(assumed)
        if not problems:
            break
        time.sleep(0.4)
    return problems


def _fill(cluster, crew, pods):
    """Room that lambdag wrongly thinks is taken shows as a pod that fits but waits."""
    state, metadata = verdicts.State.read(cluster.client), {"labels": {load.JOB: "filler"}}
    shapes = [(1, False)] * int(state.free_cores().total())
    shapes += [(0, True)] * state.free_gpus().total()
    cluster.client.create_all(
        load.plain(f"filler-{number}", *shape, metadata) for number, shape in enumerate(shapes)
    )
    problems = _settle(cluster, crew)
    pods.end_job("filler")
    return problems
