"""How full each node is, by requests, and what is stranded on it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from lambdag.cluster.pods.demand import Demand
from lambdag.config import dimensions
from lambdag.config.config import Config
from lambdag.config.scorers import FULL_SHARE, IDLE_SHARE
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.node import Node
from lambdag.model.pods.pod import LOWEST_PRIORITY
from lambdag.model.values import quantity
from lambdag.model.values.quantity import DEVICES
from lambdag.planner.scheduler import Scheduler

_MAX_SHARE = 9  # A pod given its node by hand can ask for more than a float holds.


def may_idle(resource: str, config: Config) -> bool:
    """Whether it is a loss if the resource is left over. A spare network device is none."""
    is_basic = resource in (quantity.CPU, quantity.MEMORY)
    return is_basic or config.is_accelerator(resource) or quantity.is_declared(resource)


def _share(used: int, capacity: int) -> float:
    return min(used, _MAX_SHARE * capacity) / capacity


@dataclass(frozen=True)
class NodeUsage:
    """What one node has, and what its pods request."""

    name: str
    pod_count: int
    capacity: dict[str, int]  # Only the counted resources that the node has.
    used: dict[str, int]
    never_stranded: frozenset[str]  # The resources that are no loss if they are left over.

    def share(self, resource: str) -> float:
        return _share(self.used[resource], self.capacity[resource])

    @property
    def stranded(self) -> dict[str, int]:
        """The free amount of each idle resource. Empty unless the node is stranded.

        This is the Lambda-G proposal's measure. The audit has its own, by the gap between shares.
        """
        if not any(self.share(name) > FULL_SHARE for name in self.capacity):
            return {}
        return {
            name: capacity - self.used[name]
            for name, capacity in self.capacity.items()
            if name not in self.never_stranded and self.share(name) < IDLE_SHARE
        }


@dataclass(frozen=True)
class Usage:
    """The usage of every node."""

    resources: list[str]
    nodes: list[NodeUsage]

    def share(self, resource: str) -> float:
        having = [node for node in self.nodes if resource in node.capacity]
        used = sum(node.used[resource] for node in having)
        return _share(used, sum(node.capacity[resource] for node in having))

    @property
    def occupied_nodes(self) -> int:
        return sum(node.pod_count > 0 for node in self.nodes)

    @property
    def stranded_nodes(self) -> int:
        return sum(bool(node.stranded) for node in self.nodes)


class NodeDevices(NamedTuple):
    """What a node's DRA devices add to its resources."""

    capacity: quantity.Resources = ()  # Extended resources, or else thousandths of a card.
    allocated_cards: int = 0


def count_devices(scheduler: Scheduler) -> dict[str, NodeDevices]:
    """By node. From here on, waiting pods of every priority count in the demand."""
    cluster = scheduler.cluster
    cluster.demand.ignore_waiting_below(LOWEST_PRIORITY)
    capacity, columns = cluster.extended.reported_capacity(), cluster.tensors.columns
    found = {}
    for node_name, row in cluster.table.rows.items() if cluster.matching.classes else ():
        names = [*dict(cluster.extended.amounts_on(row)), *[DEVICES] * (DEVICES in columns)]
        amounts = {name: n for name in names if (n := capacity.item(columns[name], row))}
        cards = cluster.tensors.used.item(columns[DEVICES], row) if DEVICES in amounts else 0
        found[node_name] = NodeDevices(tuple(amounts.items()), cards)
    return found


def measure(
    snapshot: Snapshot,
    config: Config,
    placements: Mapping[str, str],
    devices: Mapping[str, NodeDevices] | None = None,
) -> Usage:
    """The usage once `placements` are applied to the snapshot. There, "" stands for no node."""
    demand = Demand(config)
    used: dict[str, Counter[str]] = {node.name: Counter() for node in snapshot.nodes}
    for pod in snapshot.pods:
        demand.add(pod, +1)
        if (node_name := placements.get(pod.key, pod.node_name)) in used:
            used[node_name].update(dict(demand.load(pod)))
    counted, devices = [*demand.packed_resources(), DEVICES], devices or {}
    for name in used.keys() & devices.keys():
        if cards := devices[name].allocated_cards:
            used[name][DEVICES] = cards
    never_stranded = frozenset(name for name in counted if not may_idle(name, config))
    nodes = [
        NodeUsage(
            node.name,
            pod_count=used[node.name][quantity.PODS],
            capacity={
                name: amount
                for name, amount in _capacity(node, config, devices.get(node.name, NodeDevices()))
                if name in counted
            },
            used=used[node.name],
            never_stranded=never_stranded,
        )
        for node in snapshot.nodes
    ]
    return Usage([name for name in counted if any(name in n.capacity for n in nodes)], nodes)


def _capacity(node: Node, config: Config, devices: NodeDevices) -> quantity.Resources:
    declared = dimensions.offered(config.dimensions, node.labels, node.annotations)
    return node.allocatable + declared.amounts + devices.capacity
