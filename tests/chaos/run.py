"""Deals faults, and at intervals stops the load to see that everything comes to rest."""

import random
import sys
import time
from functools import partial
from typing import NamedTuple

from lambdag.sandbox.client import PODS
from tests.chaos import evictions, load, verdicts
from tests.chaos.crew import Crew
from tests.chaos.faults import Faults
from tests.chaos.moves import Moves
from tests.chaos.wire import Wire
from tests.cluster.live_cluster import EVENTS
from tests.helpers import polls

_FAULTS_BETWEEN_CHECKS = 10
_SECONDS_TO_SETTLE = 100  # Longer than the operator's slowest repair, its list of pending pods.


class Outcome(NamedTuple):
    """The problems found, and how often the run met what it is meant to cover."""

    problems: list
    counts: dict


def run(cluster, proxy, names, seed):
    """Ends at the first sight of a problem."""
    cluster.create(*load.cluster_objects())
    ledger = evictions.Ledger(partial(cluster.client.items, PODS))
    wire, crew = Wire(proxy, ledger.note), Crew(cluster, proxy)
    pods, moves = load.Load(cluster.client, seed), Moves(cluster, crew.release)
    faults = Faults(crew, wire, random.Random(seed), pods, ledger, moves)
    settle = partial(_settle, cluster, crew, pods, ledger)
    crew.recover()
    for first in range(0, len(names), _FAULTS_BETWEEN_CHECKS):
        with moves.running(), pods.running():
            for number, name in enumerate(names[first:][:_FAULTS_BETWEEN_CHECKS], first + 1):
                print(f"{time.strftime('%X')} {number}: {name.replace('_', ' ')}", file=sys.stderr)
                getattr(faults, name)()
                wire.disarm()
                crew.recover()
                if moves.problems:
                    break
        problems = moves.problems or pods.problems or settle() or _fill(cluster, pods, settle)
        events = cluster.client.items(EVENTS)
        problems += [*evictions.wrong_victims(events, pods.jobs), *crew.crashes()]
        if problems:
            break
    preemptors = [pods.jobs[name.partition("-")[0]] for name, _ in evictions.preemptions(events)]
    counts = {
        "Lone pods that preempted": sum(not job.is_gang for job in preemptors),
        "Gangs that preempted": sum(job.is_gang for job in preemptors),
        "Gangs evicted or released": len(set(ledger.of_member.values())),
        "Faults that left a gang half evicted": faults.left_half_evicted,
        "Stand-ins made": ledger.stand_ins,
        "Collisions on shared nodes": len(pods.collisions),
        **moves.counts,
    }
    return Outcome(problems, counts)


def _settle(cluster, crew, pods, ledger):
    for _ in polls(_SECONDS_TO_SETTLE):
        assumed = crew.leader().metric("lambdag_bookings")
        state = verdicts.State.read(cluster.client)
        if problems := state.overcommitments():
            return problems
        pods.end_collisions(state)
        problems = [f"gang {each.job} is half evicted" for each in ledger.half_evicted()]
        problems += state.loose_ends() + [f"{assumed:.0f} pods are still assumed"] * bool(assumed)
        if not problems:
            break
        time.sleep(0.4)
    return problems


def _fill(cluster, pods, settle):
    """Room that lambdag wrongly thinks is taken shows as a pod that fits but waits."""
    state, metadata = verdicts.State.read(cluster.client), {"labels": {load.JOB: "filler"}}
    free, shapes = state.free_cores(), [(0, True, verdicts.POOL)] * state.free_gpus().total()
    for node in (each["metadata"] for each in state.nodes):
        shapes += [(1, False, node["labels"][verdicts.AREA])] * int(free[node["name"]])
    pods.jobs["filler"] = load.Job(priority=0, cores=1, gpus=1)
    cluster.client.create_all(
        load.plain(f"filler-{number}", cores, has_gpu, metadata, area)
        for number, (cores, has_gpu, area) in enumerate(shapes)
    )
    problems = settle()
    pods.end_job("filler")
    return problems
