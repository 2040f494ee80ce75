"""A stand-in for a node autoscaler, with reimplementations of two rules for removing nodes."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence

from benchmarks.quality.running import RunningCluster
from benchmarks.quality.simulation import make_node
from lambdag.model.node import ZONE
from lambdag.model.pods.pod import Pod
from lambdag.model.prices import DEFAULT_PRICES

RESOURCES = ("cpu", "memory")
ZONES = ("a", "b", "c")
_NODE_TYPES = [{"cpu": 16, "memory": f"{gibibytes}Gi"} for gibibytes in (32, 64, 128)]
Amounts = Mapping[str, int]


def price(amounts: Amounts) -> float:
    prices = DEFAULT_PRICES.resources
    return prices["cpu"] * amounts["cpu"] / 1000 + prices["memory"] * amounts["memory"] / 2**30


class Autoscaler:
    """Adds nodes for pending pods, and drains and removes nodes when told to."""

    def __init__(self, cluster: RunningCluster) -> None:
        self._cluster = cluster
        self._numbers = itertools.count()
        self._zones: dict[str, str] = {}  # By node.

    def offer(self, pods: Sequence[Pod]) -> None:
        """While some are pending, adds a node of the type that they would fill best."""
        while pods and not self._cluster.offer(*pods):
            pods = [pod for pod in pods if pod.uid not in self._cluster.placed]
            self._add_node(pods)

    def remove_empty_nodes(self) -> int:
        empty = [name for name, used in self._cluster.used.items() if not used["pods"]]
        for name in empty:
            self._remove(name)
        return len(empty)

    def drain(self, below: float) -> tuple[int, int]:
        """Drains each node under that share whose pods fit elsewhere. Returns nodes and pods."""
        cluster, nodes, evictions = self._cluster, 0, 0

        def share(name: str) -> float:
            return max(cluster.shares(name, RESOURCES).values())

        for name in sorted(cluster.used, key=share):
            if share(name) >= below:
                continue
            pods = [pod for pod, node in cluster.placed.values() if node == name]
            others = [
                {each: cluster.capacity[other][each] - used[each] for each in (*RESOURCES, "pods")}
                for other, used in cluster.used.items()
                if other != name
            ]
            if all(_first_fit(pod, others) for pod in _largest_first(pods)):
                replacements = [cluster.evict(pod.name) for pod in pods]
                self._remove(name)
                self.offer(replacements)
                nodes, evictions = nodes + 1, evictions + len(pods)
        return nodes, evictions

    def _add_node(self, pending: Sequence[Pod]) -> None:
        name, counts = f"n{next(self._numbers):05}", Counter(self._zones.values())
        self._zones[name] = zone = min(ZONES, key=counts.__getitem__)

        def filled(capacity: Amounts) -> float:
            free = [dict(capacity)]
            taken = [pod for pod in _largest_first(pending) if _first_fit(pod, free)]
            return sum(price(dict(pod.requests)) for pod in taken) / price(capacity)

        choices = (make_node(name, each, {ZONE: zone}) for each in _NODE_TYPES)
        self._cluster.add_node(max(choices, key=lambda node: filled(dict(node.allocatable))))

    def _remove(self, name: str) -> None:
        self._cluster.remove_node(name)
        del self._zones[name]


def _largest_first(pods: Sequence[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: [-dict(pod.requests)[each] for each in RESOURCES])


def _first_fit(pod: Pod, free: list[dict[str, int]]) -> bool:
    """Takes the pod's requests from the first node that has them."""
    for room in free:
        for name, amount in pod.requests:
            if room[name] < amount:
                break
        else:
            room.update({name: room[name] - amount for name, amount in pod.requests})
            return True
    return False
