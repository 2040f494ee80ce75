"""Nodes, the pods that hold room on them, and the other objects that rules read."""

from collections.abc import Iterable

import msgspec

from lambdag.cluster import changes
from lambdag.cluster.dra.allocations import Allocations
from lambdag.cluster.dra.inventory import Inventory
from lambdag.cluster.nodes.attributes import NodeAttributes
from lambdag.cluster.nodes.selection import Selection
from lambdag.cluster.nodes.table import NodeTable
from lambdag.cluster.nodes.tensors import ResourceTensors
from lambdag.cluster.objects import Objects
from lambdag.cluster.pods.by_node import PodsByNode
from lambdag.cluster.pods.constraints import ExistingPodConstraints
from lambdag.cluster.pods.demand import Demand
from lambdag.cluster.pods.gangs import GangIndex
from lambdag.cluster.pods.pod_selectors import PodSelectors
from lambdag.cluster.pods.reservations import Reservations
from lambdag.cluster.pods.selector_counts import SelectorCounts
from lambdag.cluster.storage.attachments import Attachments
from lambdag.cluster.storage.storage import Storage
from lambdag.cluster.topology.job_counts import JobCounts
from lambdag.cluster.topology.topology import Topology
from lambdag.config import dimensions
from lambdag.config.config import Config
from lambdag.model import catalog
from lambdag.model.choices import Choices
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod


class Cluster:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.changes = changes.Changes()
        self.table = NodeTable()
        self.attributes = NodeAttributes(self.table)
        self.selection = Selection(self.table, self.attributes)
        self.tensors = ResourceTensors()
        self.demand = Demand(config)
        self.objects = Objects(self.changes)
        self.groups = PodSelectors(self.objects)
        self.storage = Storage(self.objects, self.changes)
        self.inventory = Inventory(self.table, self.selection, self.objects, self.changes)
        self.allocations = Allocations(self.inventory, self.objects, self.changes)
        self.objects.follow(
            catalog.RESOURCE_CLAIMS,
            lambda key, _, claim: self.demand.set_ask(key, claim.spec if claim else None),
        )
        self.placed = PodsByNode(self.tensors)  # Booked and bound alike.
        self.placements = self.placed.by_uid
        self.reservations = Reservations(self.tensors)
        self.selector_counts = SelectorCounts(self.placed, self.objects, self.changes)
        self.existing_constraints = ExistingPodConstraints(self.selector_counts, self.changes)
        self.job_counts = JobCounts()
        self.gangs = GangIndex(self.table, self.placed, self.objects, self.changes)
        self.topology = Topology(self.table, self.selection, self.tensors, self.objects)
        self.topology.configure(config.topology)
        self.attachments = Attachments(
            self.table, self.placed, self.existing_constraints, self.objects, self.changes
        )

    def reconfigure(self, config: Config, waiting: Iterable[Pod]) -> None:
        before, self.config = self.config, config
        self.topology.configure(config.topology)
        if (before.dimensions, before.accelerators) == (config.dimensions, config.accelerators):
            return
        for pod, row in self.placements.values():
            self.tensors.add_usage(row, self.demand.load(pod), -1)
        self.demand.reset(config)
        for pod, row in self.placements.values():
            self.tensors.add_usage(row, self.demand.load(pod), +1)
            self.demand.add(pod, +1)
        for pod in waiting:
            self.demand.add_waiting(pod, +1)
        for row, node in enumerate(self.table.nodes):
            self._put_node(row, node)

    def declared_capacity(self, node: Node) -> dimensions.Reading:
        return dimensions.offered(self.config.dimensions, node.labels, node.annotations)

    def node(self, name: str) -> Node | None:
        return self.table.nodes[self.table.rows[name]] if name in self.table.rows else None

    def set_node(self, node: Node) -> None:
        row = self._row(node.name)
        before = self.table.nodes[row]
        # These change often, and matter to no rule.
        incidental = {"images": node.images, "annotations": node.annotations}
        if before is None or node != msgspec.structs.replace(before, **incidental):
            self._replace_node(row, node)
        elif node != before:
            self._put_node(row, node)

    def remove_node(self, name: str) -> None:
        """Its pods keep their usage, in case a node returns under the same name."""
        if (row := self.table.rows.get(name)) is not None:
            self._replace_node(row, None)
            self._vacate_if_unused(row)

    def place(self, pod: Pod, node_name: str) -> None:
        """Count `pod` on that node, in place of whatever was counted for its uid."""
        if not self._refresh(self.placed, pod, node_name):
            self.release(pod.uid)
            row = self._row(node_name)
            self.placed.add(pod, row)
            self._count(pod, row, +1)
            if pod.resource_claims:
                self.allocations.note_arrival(pod.uid)

    def move(self, uid: str, row: int) -> None:
        """For a pod without claims that this same plan has placed. Others gain no room by it."""
        pod, former_row = self.placed.move(uid, row)
        self._count_on_node(pod, former_row, -1)
        self._count_on_node(pod, row, +1)

    def release(self, uid: str) -> None:
        """Safe for a uid that holds nothing."""
        if (placement := self.placed.remove(uid)) is not None:
            self._count(*placement, -1)
            self._open(placement.row)

    def promise(self, uid: str, choices: Choices) -> None:
        self.storage.promise(uid, choices.volumes)
        self.allocations.promise(uid, choices.devices)

    def withdraw(self, uid: str, choices: Choices) -> None:
        self.storage.withdraw(uid, choices.volumes)
        self.allocations.withdraw(uid, [each.claim.key for each in choices.devices])

    def hold(self, pod: Pod, node_name: str, *, is_ours: bool = False) -> None:
        """Keep room for `pod` from every pod that it does not yield to."""
        was_ours = pod.uid in self.reservations.ours
        if was_ours != is_ours or not self._refresh(self.reservations, pod, node_name):
            self.end_hold(pod.uid)
            self.reservations.hold(pod, self._row(node_name), is_ours=is_ours)

    def end_hold(self, uid: str) -> None:
        if uid in self.reservations.ours:
            self.changes.change_keys.add(changes.NOMINEES)
        if (placement := self.reservations.remove(uid)) is not None:
            self._open(placement.row)

    def _refresh(self, residents: PodsByNode, pod: Pod, node_name: str) -> bool:
        """Whether the pod is already counted just like this."""
        before = residents.by_uid.get(pod.uid)
        if before is None or self.table.names[before.row] != node_name:
            return False
        if before.pod is not pod and not (
            (before.pod.footprint, before.pod.gang) == (pod.footprint, pod.gang)
            and before.pod.controller == pod.controller
            and self.demand.counts_alike(before.pod, pod)
        ):
            return False
        residents.refresh(pod, before.row)
        return True

    def _row(self, name: str) -> int:
        if (row := self.table.rows.get(name)) is None:
            row = self.table.claim_row(name)
            self.tensors.ensure_rows(len(self.table))
        return row

    def _put_node(self, row: int, node: Node | None) -> None:
        self.table.put(row, node)
        capacity = () if node is None else node.allocatable + self.declared_capacity(node).amounts
        self.tensors.set_allocatable(row, capacity)

    def _replace_node(self, row: int, node: Node | None) -> None:
        self._put_node(row, node)
        self.topology.forget_tree()
        self.changes.opened_rows.add(row)
        self.changes.change_keys.add(changes.NODES)

    def _count(self, pod: Pod, row: int, sign: int) -> None:
        self.demand.add(pod, sign)
        self.gangs.record(pod, sign)
        self._count_on_node(pod, row, sign)

    def _count_on_node(self, pod: Pod, row: int, sign: int) -> None:
        self.tensors.add_usage(row, self.demand.load(pod), sign)
        self.tensors.add_unstated(row, pod.unstated_requests, sign)
        self.topology.touch(row)
        self.job_counts.record(pod, row, sign)
        self.selector_counts.record(pod, row, sign)
        self.existing_constraints.record(pod, row, sign)

    def _open(self, row: int) -> None:
        self.changes.opened_rows.add(row)
        self._vacate_if_unused(row)

    def _vacate_if_unused(self, row: int) -> None:
        if not (
            self.table.nodes[row] or row in self.placed.by_row or row in self.reservations.by_row
        ):
            self.table.vacate(row)
