"""One node as another scheduler sees it, which is without the pods that we have only assumed."""

from collections.abc import Callable

from lambdag.cluster.state import Cluster
from lambdag.model.node import Node
from lambdag.model.pods.pod import NodeConstraints, Pod
from lambdag.model.values import taints
from lambdag.planner.binding.foreign_pods import Shape


class SharedNode:
    """A what-if: foreign pods land on the node of one of our assumed pods."""

    def __init__(
        self, cluster: Cluster, pod: Pod, node: Node, goes_first: Callable[[str], bool]
    ) -> None:
        """`goes_first` says, by uid, which of our other assumed pods keep their room."""
        row = cluster.table.rows[node.name]
        used = cluster.tensors.usage(row)
        self._node = node
        self._ports = frozenset(pod.ports.conflicts)
        self._holds_devices = pod.holds_devices
        self._backed = dict(cluster.extended.amounts_on(row)) if pod.holds_devices else {}
        self._admits: dict[NodeConstraints, bool] = {}
        capacity = cluster.allocatable(row).items()
        self._free = free = {name: amount - used.get(name, 0) for name, amount in capacity}
        self._spare = spare = {name: free.get(name, 0) for name, _ in pod.requests}
        for assumed in (each for each in cluster.placed.on(row) if not each.node_name):
            gives_way = assumed.uid != pod.uid and not goes_first(assumed.uid)
            for name, amount in assumed.requests:
                free[name] = free.get(name, 0) + amount
                if gives_way and name in spare:
                    spare[name] += amount

    def is_overfilled(self) -> bool:
        return min(self._spare.values(), default=0) < 0

    def could_take(self, shape: Shape) -> bool:
        """Whether its scheduler may choose the node. Constraints that we skip could only say no."""
        if (admits := self._admits.get(shape.constraints)) is None:
            admits = self._admits[shape.constraints] = _admits(self._node, shape.constraints)
        return admits and all(amount <= self._free.get(name, 0) for name, amount in shape.requests)

    def wants_our_devices(self, shape: Shape) -> bool:
        """However many are free, its scheduler may choose the very ones that we did."""
        return self._holds_devices and (
            shape.has_claims or any(name in self._backed for name, _ in shape.requests)
        )

    def wants_our_ports_or_devices(self, shape: Shape) -> bool:
        return self.wants_our_devices(shape) or not self._ports.isdisjoint(shape.ports.holds)

    def collides_with(self, shape: Shape) -> bool:
        """Whether one more such pod would leave ours without its requests, ports or devices."""
        return self.wants_our_ports_or_devices(shape) or any(
            amount > self._spare.get(name, amount) for name, amount in shape.requests
        )

    def land(self, shape: Shape) -> None:
        for name, amount in shape.requests:
            if name in self._spare:
                self._spare[name] -= amount


def _admits(node: Node, constraints: NodeConstraints) -> bool:
    # Not the cached masks: foreign constraints would push our own pods' out of the cache.
    is_kept_off = node.cordoned and taints.heeds_cordon(constraints.tolerations)
    return constraints.accepts(node) and not is_kept_off
