"""Planning one large hard gang, against planning as many plain pods."""

import statistics
import time

from benchmarks.gangs import planner
from benchmarks.quality.simulation import make_pod
from lambdag.config.config import DEFAULT_BATCH
from lambdag.config.network_settings import GangSettings
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events

NODES, PODS, REPEATS = 5000, 1000, 5
# Four to a node, so that a block of 256 nodes holds the gang.
REQUESTS = {"cpu": 24, "memory": "256Gi", "nvidia.com/gpu": 2}


def median_seconds() -> tuple[float, float]:
    """Of the gang and of the plain pods, in alternating runs."""
    gang = planner.gang_of("gang", PODS, len(planner.LABELS), REQUESTS)
    plain = [make_pod(f"plain-{number}", REQUESTS) for number in range(PODS)]
    runs = [(_seconds(gang), _seconds(plain)) for _ in range(REPEATS)]
    return statistics.median(run[0] for run in runs), statistics.median(run[1] for run in runs)


def _seconds(pods: list[Pod]) -> float:
    scheduler = planner.on_tree(NODES, GangSettings())
    scheduler.cluster.topology.totals()  # An operator has built the tree long before.
    started, bound = time.perf_counter(), 0
    for pod in pods:
        scheduler.handle(events.PendingPodSeen(pod), 0.0)
    while scheduler.next_plan() <= 0:
        planned = scheduler.handle(events.Plan(DEFAULT_BATCH), 0.0)
        bound += sum(isinstance(action, actions.Bind) for action in planned)
    if bound != len(pods):
        raise AssertionError(f"only {bound} of {len(pods)} pods were placed")
    return time.perf_counter() - started
