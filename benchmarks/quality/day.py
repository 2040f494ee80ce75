"""Days of ReplicaSets that grow, shrink and roll out, on nodes that an autoscaler buys."""

import itertools
import math
import random
import statistics
from collections import Counter
from collections.abc import Callable

from benchmarks.quality.autoscaler import Autoscaler, price
from benchmarks.quality.running import RunningCluster, ready_pod, replica, replica_set
from benchmarks.quality.simulation import Figures
from benchmarks.workloads import POD_SHAPES, POD_WEIGHTS
from lambdag.kube.watch import kinds
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod
from lambdag.planner import events

SETS, HOURS, ROLLOUT_CHANCE = 60, 96, 0.03
# Removes nodes, once an hour. Returns how many, and how many pods it evicted.
Rule = Callable[[Autoscaler], tuple[int, int]]


def under_half(autoscaler: Autoscaler) -> tuple[int, int]:
    """As cluster-autoscaler's scale-down."""
    return autoscaler.drain(below=0.5)


def any_node(autoscaler: Autoscaler) -> tuple[int, int]:
    """As Karpenter's deletions."""
    return autoscaler.drain(below=math.inf)


class App:
    """A Deployment. Each of its revisions is a ReplicaSet."""

    def __init__(self, number: int, chance: random.Random, cluster: RunningCluster) -> None:
        ((cores, gibibytes),) = chance.choices(POD_SHAPES, POD_WEIGHTS)
        self._requests = {"cpu": cores, "memory": f"{gibibytes}Gi"}
        self._base, self._swing = chance.randint(2, 14), chance.choice([0, 0.3, 0.6])
        self._phase = chance.gauss(0, 0.7)
        self._cluster, self._numbers = cluster, itertools.count()
        self._revisions = (f"app{number}-{revision}" for revision in itertools.count())
        self._owner = next(self._revisions)
        self.pods: set[str] = set()

    def scale(self, hour: int) -> list[Pod]:
        """Sheds pods, or returns the new ones."""
        wave = math.sin(2 * math.pi * hour / 24 + self._phase)
        wanted = max(2, round(self._base * (1 + self._swing * wave)))
        if wanted != len(self.pods):
            self._publish(self._owner, wanted)
        while len(self.pods) > wanted:
            self._shed(self.pods)
        return [self._new_pod() for _ in range(wanted - len(self.pods))]

    def roll_out(self, autoscaler: Autoscaler) -> None:
        old, old_owner = self.pods, self._owner
        self.pods, self._owner = set(), next(self._revisions)
        self._publish(self._owner, len(old))
        while old:
            autoscaler.offer([self._new_pod()])
            self._shed(old)
        self._cluster.send(events.ObjectSeen(catalog.REPLICA_SETS, f"default/{old_owner}", None))

    def _publish(self, owner: str, replicas: int) -> None:
        manifest = replica_set(owner, replica(owner, owner, self._requests), replicas)
        key, value = kinds.of(catalog.REPLICA_SETS).read(manifest)
        self._cluster.send(events.ObjectSeen(catalog.REPLICA_SETS, key, value))

    def _new_pod(self) -> Pod:
        self.pods.add(name := f"{self._owner}-{next(self._numbers)}")
        return ready_pod(replica(name, self._owner, self._requests))

    def _shed(self, pods: set[str]) -> None:
        """Deletes the newest pod of those on the nodes that have most."""
        newest_first = [name for name in reversed(self._cluster.uids) if name in pods]
        counts = Counter(map(self._cluster.node_of, pods))
        name = max(newest_first, key=lambda name: counts[self._cluster.node_of(name)])
        pods.remove(name)
        self._cluster.stop(name)


def play(
    cluster: RunningCluster, rule: Rule, seed: int, sets: int = SETS, hours: int = HOURS
) -> Figures:
    """Means of the measured hours. The cluster starts with no nodes."""
    chance = random.Random(seed)
    autoscaler, apps = Autoscaler(cluster), [App(number, chance, cluster) for number in range(sets)]
    measured = []
    for hour in range(hours):
        autoscaler.offer([pod for app in apps for pod in app.scale(hour)])
        for app in apps:
            if chance.random() < ROLLOUT_CHANCE:
                app.roll_out(autoscaler)
        freed, evictions = rule(autoscaler)
        if hour >= hours // 4:  # The first day settles the cluster.
            bought, used = (sum(map(price, e.values())) for e in (cluster.capacity, cluster.used))
            gathered = sum(len(set(map(cluster.node_of, app.pods))) == 1 for app in apps)
            measured.append(
                {
                    "cost": bought / used,
                    "evictions": 24 * evictions,
                    "freed": 24 * freed,
                    "one node": 100 * gathered / sets,
                }
            )
    return {name: statistics.fmean(each[name] for each in measured) for name in measured[0]}
