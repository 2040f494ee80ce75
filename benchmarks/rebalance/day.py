"""Days of ReplicaSets that grow, shrink and roll out, on nodes that an autoscaler buys."""

import itertools
import math
import random
import statistics
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.rebalance.autoscaler import Autoscaler, price
from benchmarks.rebalance.cluster import MovingCluster, ready_pod, replica, replica_set
from benchmarks.rebalance.part import Run, means, print_table
from benchmarks.target import Target
from benchmarks.workloads import POD_SHAPES, POD_WEIGHTS
from lambdag.config.rebalance_settings import RebalanceSettings
from lambdag.kube.watch import kinds
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod
from lambdag.planner import events
from lambdag.planner.moves.search.request import MoveRequest

SETS, HOURS, ROLLOUT_CHANCE = 60, 96, 0.03
DEFAULTS = RebalanceSettings()


class Rule(NamedTuple):
    """How nodes are emptied once an hour: drained if under a share, or else by lambdag's moves."""

    title: str
    drains_below: float | None = None


UNDER_HALF = Rule("Nodes under 50%, as in cluster-autoscaler", 0.5)
ANY_NODE = Rule("Any node, as in Karpenter's deletions", math.inf)
MOVES = Rule("lambdag's `empty-nodes`, with the operator's default budgets")
ROWS = [
    *itertools.product([UNDER_HALF, ANY_NODE], ["most-allocated", "default"]),
    *itertools.product([MOVES], ["default", "pack"]),
]


class Outcome(NamedTuple):
    """Means of the measured hours, but for the seconds of all searches."""

    cost: float  # The nodes' price over that of the requests.
    evictions: float  # A day.
    freed: float  # Nodes a day.
    gathered: float  # Percent of sets with all their pods on one node.
    seconds: float


class App:
    """A Deployment. Each of its revisions is a ReplicaSet."""

    def __init__(self, number: int, chance: random.Random, cluster: MovingCluster) -> None:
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


def run(options: Run) -> Iterator[Target]:
    seeds = options.seeds(3)
    jobs = {row: [options.pool.submit(play, *row, seed) for seed in seeds] for row in ROWS}
    outcomes = {row: means([job.result() for job in each]) for row, each in jobs.items()}
    headers = ["Cost", "Evictions a day", "Nodes freed a day", "Sets on one node, %"]
    print_table(
        f"An autoscaled day, means of {len(seeds)} draws. The other rules are reimplementations.",
        ["Rule", "Profile", *headers, "Seconds of search"],
        (
            [rule.title, f"`{profile}`", f"{each.cost:.3f}", *(f"{x:.1f}" for x in each[1:])]
            for (rule, profile), each in outcomes.items()
        ),
    )
    rival = outcomes[ANY_NODE, "most-allocated"]
    for profile in ("default", "pack"):
        ours, title = outcomes[MOVES, profile], f"Day, `{profile}`"
        yield Target(f"{title}: cheaper, %", 100 - 100 * ours.cost / rival.cost, 8)
        yield Target(f"{title}: evictions a day", ours.evictions, rival.evictions, True)


def play(rule: Rule, profile: str, seed: int, sets: int = SETS, hours: int = HOURS) -> Outcome:
    chance, cluster = random.Random(seed), MovingCluster([], profile)
    autoscaler, apps = Autoscaler(cluster), [App(number, chance, cluster) for number in range(sets)]
    measured = []
    for hour in range(hours):
        autoscaler.offer([pod for app in apps for pod in app.scale(hour)])
        for app in apps:
            if chance.random() < ROLLOUT_CHANCE:
                app.roll_out(autoscaler)
        if rule.drains_below is not None:
            freed, evictions = autoscaler.drain(rule.drains_below)
        else:
            freed = autoscaler.remove_empty_nodes()
            plan = cluster.find_moves(
                MoveRequest(
                    goal="empty-nodes",
                    max_moves=DEFAULTS.max_moves_per_hour,
                    min_saving=DEFAULTS.min_saving,
                )
            ).plan
            cluster.carry_out(plan)
            freed, evictions = freed + autoscaler.remove_empty_nodes(), len(plan.moves)
        if hour >= hours // 4:  # The first day settles the cluster.
            cost = sum(map(price, cluster.capacity.values())) / sum(
                map(price, cluster.used.values())
            )
            gathered = sum(len(set(map(cluster.node_of, app.pods))) == 1 for app in apps)
            measured.append((cost, 24 * evictions, 24 * freed, 100 * gathered / sets))
    return Outcome(*map(statistics.fmean, zip(*measured, strict=True)), cluster.search_seconds)
