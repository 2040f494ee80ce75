"""Reserves room on a new node for the DaemonSet pods that it is about to get.

Their scheduler cannot see our bindings, and a full node would make it preempt or give up.
"""

import math
import operator
from collections import OrderedDict

import msgspec

from lambdag.claims.dra.allocator import Allocator
from lambdag.claims.dra.match import DeviceMatch
from lambdag.cluster.pods.reservations import Purpose, Reservation
from lambdag.model import catalog
from lambdag.model.choices import NO_CHOICES, Choices
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod
from lambdag.model.values import selectors

RESERVE_SECONDS = 60.0
_READ = operator.attrgetter("labels", "taints", "features")


class DaemonReservations:
    """One reservation for each DaemonSet and new node, until the pod comes or a minute passes."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._cluster = cluster = allocator.cluster
        self._daemons = cluster.objects.of(catalog.DAEMON_SETS)
        # By node: what it was before its unreviewed changes; None if it is new.
        self._unreviewed: dict[str, Node | None] = {}
        self._ends: OrderedDict[tuple[str, str], float] = OrderedDict()  # By DaemonSet and node.
        cluster.objects.follow(catalog.DAEMON_SETS, self._drop_if_gone)

    def note_node(self, before: Node | None, node: Node) -> None:
        """Note a node that a DaemonSet may newly run on, as after a label or a lifted taint."""
        if before is None:
            self._unreviewed[node.name] = None
        elif _READ(before) != _READ(node):
            self._unreviewed.setdefault(node.name, before)

    def note_node_gone(self, name: str) -> None:
        self._unreviewed[name] = None

    def note_pod(self, pod: Pod) -> None:
        """End the reservation for a pod that now has a node, a nomination or an attempt."""
        if self._ends and (key := _daemon_set_of(pod)):
            names = selectors.named_nodes(pod.constraints.affinity) or ()
            for name in (pod.node_name, *names):
                self._end(key, name)

    def next_deadline(self) -> float:
        return next(iter(self._ends.values()), math.inf)

    def review(self, now: float) -> None:
        while self.next_deadline() <= now:
            self._end(*next(iter(self._ends)))
        unreviewed, self._unreviewed = self._unreviewed, {}
        for name, before in unreviewed.items():
            node = self._cluster.node(name)
            for key, daemon in self._daemons.items():
                if node is None or not self._runs_on(daemon, node):
                    self._end(key, name)
                elif not (before is not None and self._runs_on(daemon, before)):
                    self._start(key, daemon, node, now)

    def _runs_on(self, daemon: Pod, node: Node) -> bool:
        is_wanted = not daemon.terminating and daemon.node_name in ("", node.name)
        constraints = self._cluster.selection.enforced(daemon.constraints)
        return is_wanted and constraints.accepts(node) and constraints.features <= node.features

    def _start(self, key: str, daemon: Pod, node: Node, now: float) -> None:
        row = self._cluster.table.rows[node.name]
        self._cluster.extended.of(daemon)  # No pod may have asked for its resources yet.
        capacity = self._cluster.allocatable(row)
        reserved = (each.pod for each in self._cluster.reservations.on(row))
        if any(_daemon_set_of(pod) == key for pod in (*self._cluster.placed.on(row), *reserved)):
            return
        if any(amount > capacity.get(name, 0) for name, amount in daemon.requests):
            return
        placeholder = msgspec.structs.replace(daemon, uid=_uid(key, node.name))
        self._cluster.set_reservation(
            Reservation(Purpose.DAEMON_SET, placeholder, row, self._devices(placeholder, row))
        )
        self._ends[key, node.name] = now + RESERVE_SECONDS
        self._ends.move_to_end((key, node.name))

    def _devices(self, pod: Pod, row: int) -> Choices:
        """Those behind its extended resources, which pods with claims would otherwise take."""
        if not (self._cluster.extended.backs(pod) and self._cluster.inventory.has_kernels):
            return NO_CHOICES
        match = DeviceMatch(self._allocator, msgspec.structs.replace(pod, resource_claims=()))
        return Choices((), match.choices(row) or ())

    def _end(self, key: str, node_name: str) -> None:
        if self._ends.pop((key, node_name), None) is not None:
            self._cluster.end_reservation(_uid(key, node_name))

    def _drop_if_gone(self, key: str, _: Pod | None, daemon: Pod | None) -> None:
        if daemon is None or daemon.terminating:
            for pair in [pair for pair in self._ends if pair[0] == key]:
                self._end(*pair)


def _daemon_set_of(pod: Pod) -> str | None:
    return pod.controller.key if pod.controller and pod.controller.kind == "DaemonSet" else None


def _uid(key: str, node_name: str) -> str:
    return f"DaemonSet {key} on {node_name}"
