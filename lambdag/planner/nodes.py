"""Applies what is heard of nodes, and says what is wrong with them."""

from collections.abc import Sequence

from lambdag.cluster.state import Cluster
from lambdag.model.node import Node
from lambdag.planner import actions
from lambdag.planner.daemons import DaemonReservations


class NodeEvents:
    """Passes nodes on to the cluster, and to the reservations for DaemonSets."""

    def __init__(self, cluster: Cluster, daemons: DaemonReservations) -> None:
        self._cluster = cluster
        self._daemons = daemons

    def warnings(self, before: Node | None, node: Node) -> list[actions.Action]:
        problem = self._cluster.declared_capacity(node).problem
        if problem is None or (
            before and problem == self._cluster.declared_capacity(before).problem
        ):
            return []
        return [
            actions.Warn(actions.ObjectRef("Node", node.name), actions.INVALID_DIMENSION, problem)
        ]

    def see(self, node: Node, *, is_new: bool) -> list[actions.Action]:
        before = self._cluster.node(node.name)
        if before is not None and before.created != node.created:
            before = None  # Another node has taken the name.
        if is_new or before is not None:
            self._daemons.note_node(before, node)
        self._cluster.set_node(node)
        return self.warnings(before, node)

    def remove(self, name: str) -> None:
        self._daemons.note_node_gone(name)
        self._cluster.remove_node(name)

    def list_all(self, nodes: Sequence[Node], new_since: str) -> list[actions.Action]:
        for name in sorted(self._cluster.table.rows.keys() - {node.name for node in nodes}):
            self.remove(name)
        warnings = []
        for node in nodes:
            warnings += self.see(node, is_new=not node.created or node.created >= new_since)
        return warnings
