"""Nodes, the pods and reservations that take room on them, and the objects that filters read."""

from collections.abc import Iterable

import msgspec

from lambdag.cluster.changes import Change, Changes
from lambdag.cluster.dra.allocations import Allocations
from lambdag.cluster.dra.binding_failures import BindingFailures
from lambdag.cluster.dra.cards import Cards
from lambdag.cluster.dra.extended_resources import ExtendedResources
from lambdag.cluster.dra.inventory import Inventory
from lambdag.cluster.dra.matching import Matching
from lambdag.cluster.nodes.attributes import NodeAttributes
from lambdag.cluster.nodes.groups import NodeGroups
from lambdag.cluster.nodes.selection import Selection
from lambdag.cluster.nodes.table import NodeTable
from lambdag.cluster.nodes.tensors import ResourceTensors
from lambdag.cluster.objects import Objects
from lambdag.cluster.origin import Origin
from lambdag.cluster.pods.by_controller import PodsByController
from lambdag.cluster.pods.by_node import Placement, PodsByNode
from lambdag.cluster.pods.constraints import ExistingPodConstraints
from lambdag.cluster.pods.demand import Demand
from lambdag.cluster.pods.expected_gangs import ExpectedGangs
from lambdag.cluster.pods.gangs import GangIndex
from lambdag.cluster.pods.native_groups import NativeGroups
from lambdag.cluster.pods.owners import Owners
from lambdag.cluster.pods.pod_selectors import PodSelectors
from lambdag.cluster.pods.priorities import GangPriorities
from lambdag.cluster.pods.reservations import Reservation, Reservations
from lambdag.cluster.pods.selector_counts import SelectorCounts
from lambdag.cluster.pods.succeeded import SucceededMembers
from lambdag.cluster.storage.attachments import Attachments
from lambdag.cluster.storage.storage import Storage
from lambdag.cluster.topology.job_counts import JobCounts
from lambdag.cluster.topology.topology import Topology
from lambdag.config import dimensions
from lambdag.config.config import Config
from lambdag.model import catalog
from lambdag.model.api.server import Server
from lambdag.model.choices import NO_CHOICES, Choices
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod
from lambdag.model.pods.signature import Signature

# What the indexes of gangs, owners, priorities, claimants and rules read of a placed pod.
_INDEXED = {"member", "job", "group", "controller", "resource_claims", "constraints"}
_INDEXED |= {"may_preempt", "priority_class", "overridden"}


class Cluster:
    """The scheduler's cache of the cluster. Trial changes go through a `Transaction`.

    `footprint` is what filters read of the pods on a node, and `scored` what scorers do.
    """

    def __init__(self, config: Config, footprint: Signature, scored: frozenset[str]) -> None:
        self.config = config
        self.server = Server()
        self.origin = Origin()
        self.changes = Changes()
        self.table = NodeTable()
        self.attributes = NodeAttributes(self.table)
        self.selection = Selection(self.table, self.attributes, lambda: self.server.release)
        self.tensors = ResourceTensors()
        self.demand = Demand(config)
        self.objects = Objects(self.changes)
        self.groups = PodSelectors(self.objects)
        self.storage = Storage(
            self.objects, self.changes, lambda: NodeGroups(self.table, self.selection)
        )
        self.inventory = Inventory(self.table, self.selection, self.objects, self.changes)
        self.matching = Matching(self.inventory, self.objects)
        self.cards = Cards(self.inventory, self.matching, self.selection, self.tensors, self.demand)
        self.binding_failures = BindingFailures(self.objects)
        self.allocations = Allocations(self.inventory, self.objects, self.changes)
        self.objects.follow(
            catalog.RESOURCE_CLAIMS,
            lambda key, _, claim: self.demand.set_claim_spec(key, claim.spec if claim else None),
        )
        self.placed = PodsByNode(self.tensors)  # Assumed and bound alike.
        self.placements = self.placed.by_uid
        self.controlled = PodsByController(self.objects)
        self.pending_victims: set[str] = set()  # The uids of those that we are preempting.
        self.reservations = Reservations(self.tensors, footprint)
        self.selector_counts = SelectorCounts(self.placed, self.objects, self.changes)
        self.existing_constraints = ExistingPodConstraints(self.selector_counts, self.changes)
        self.job_counts = JobCounts()
        self.gangs = GangIndex(self.table, self.placed, self.objects, self.job_counts, self.changes)
        self.expected_gangs = ExpectedGangs(self.gangs, self.demand, self.objects, config)
        self.native_groups = NativeGroups(self.objects, self.answers_to)
        self.owners = Owners(self.objects, self.gangs, self.native_groups, config)
        self.succeeded = SucceededMembers(self.objects, self.owners, self.gangs)
        self.priorities = GangPriorities(self.objects, self.gangs)
        self.topology = Topology(
            self.table, self.attributes, self.selection, self.tensors, self.objects
        )
        self.topology.configure(config.topology)
        self.attachments = Attachments(
            self.table, self.placed, self.existing_constraints, self.objects, self.changes
        )
        self.extended = ExtendedResources(
            self.table,
            self.tensors,
            self.topology,
            self.placed,
            self.demand,
            self.objects,
            self.changes,
            self.inventory,
            self.matching,
            self.allocations,
            self.cards,
        )
        self.configure_extended()
        self._counted_as = Signature(
            footprint.fields | scored | _INDEXED,
            member=lambda pod: pod.gang,
            annotations=self.demand.load,
        )

    def answers_to(self, scheduler_name: str) -> bool:
        """Whether the name is one of ours, by the config as it is now."""
        return scheduler_name in self.config.scheduler_names

    def configure_extended(self) -> None:
        """Follow a change of the config or of the server's release."""
        self.extended.configure(self.config.devices.implicit_resource_names, self.server.release)

    def needs_devices(self, pod: Pod) -> bool:
        """Whether it needs devices on some node: for its claims, or for extended resources."""
        return bool(pod.resource_claims or (pod.extended_requests and self.extended.backs(pod)))

    def takes_accelerators(self, pod: Pod) -> bool:
        """Whether it requests or claims any. A NIC or a ComputeDomain's channel is none."""
        if self.demand.has_accelerator(*dict(pod.requests)):
            return True
        return self.needs_devices(pod) and (
            self.cards.may_take_any(pod) or self.extended.cards_for(pod) > 0
        )

    def allocatable(self, row: int) -> dict[str, int]:
        """The node's allocatable resources, and at most what its devices add to them."""
        node = self.table.nodes[row]
        return {} if node is None else dict(node.allocatable + self.extended.amounts_on(row))

    def reconfigure(self, config: Config, waiting: Iterable[Pod]) -> None:
        before, self.config = self.config, config
        self.topology.configure(config.topology)
        self.owners.configure(config)
        self.expected_gangs.configure(config)
        self.configure_extended()
        if (before.dimensions, before.accelerators) == (config.dimensions, config.accelerators):
            return
        for pod, row in self.placements.values():
            self.tensors.add_usage(row, self.demand.load(pod), -1, pod.belongs_to_node)
        self.demand.reset(config)
        for pod, row in self.placements.values():
            self.tensors.add_usage(row, self.demand.load(pod), +1, pod.belongs_to_node)
            self.demand.add(pod, +1)
        for pod in waiting:
            self.demand.add_waiting(pod, +1)
        for row, node in enumerate(self.table.nodes):
            self._put_node(row, node)

    def set_server(self, server: Server) -> None:
        before, self.server = self.server, server
        if server.release != before.release:
            self._count_sizes_again(pod for pod, _ in self.placements.values())

    def declared_capacity(self, node: Node) -> dimensions.Reading:
        return dimensions.offered(self.config.dimensions, node.labels, node.annotations)

    def node(self, name: str) -> Node | None:
        return self.table.nodes[self.table.rows[name]] if name in self.table.rows else None

    def row_for(self, node_name: str) -> int:
        """The node's row. A name that is new gets one, since a pod can arrive before its node."""
        if (row := self.table.rows.get(node_name)) is None:
            row = self.table.claim_row(node_name)
            self.tensors.ensure_rows(len(self.table))
        return row

    def set_node(self, node: Node) -> None:
        row = self.row_for(node.name)
        before = self.table.nodes[row]
        # These change often, and matter to no filter.
        incidental = {"images": node.images, "annotations": node.annotations}
        if before is None or node != msgspec.structs.replace(before, **incidental):
            self._replace_node(row, node)
        elif node != before:
            self._put_node(row, node)
        if before is None or before.release != node.release:
            self._count_sizes_again(self.placed.on(row))

    def remove_node(self, name: str) -> None:
        """Remove a node. Its pods keep their usage, in case a node returns under the same name."""
        if (row := self.table.rows.get(name)) is not None:
            self._replace_node(row, None)
            self.vacate_if_unused(row)

    def resolve(self, pod: Pod) -> Pod:
        """The pod as the state keeps it: in its owner's gang, and with its gang's priority."""
        return self.priorities.resolve(self.owners.resolve(pod))

    def record_waiting(self, pod: Pod, sign: int) -> None:
        """Count a pod that enters or leaves the queue."""
        self.demand.add_waiting(pod, sign)
        self.owners.record(pod, sign)
        if pod.member is not None:
            self.gangs.record_waiting(pod.member.gang, pod, sign)
            (self.expected_gangs.add if sign > 0 else self.expected_gangs.remove)(pod, waits=True)
            self.priorities.record(pod.member.gang, pod, sign)

    def set_pod(self, pod: Pod, node_name: str) -> None:
        """Count the pod on that node, in place of whatever was counted for its uid."""
        if pod.sizes is not None:
            # A kubelet admits by its own release's sums, and rejects a pod that they leave no room.
            node, release = self.node(node_name), self.server.release
            pod = pod.with_size(pod.sizes.held(release, (node and node.release) or release))
        before = self.placements.get(pod.uid)
        if pod.extended_requests:
            self.extended.note_pods_changed(self.row_for(node_name))
            if before and not pod.node_name and pod.extended_claim != before.pod.extended_claim:
                # An assumed pod keeps the claim that was planned, whatever its status says yet.
                pod = msgspec.structs.replace(pod, extended_claim=before.pod.extended_claim)
        if (
            before is not None
            and self.table.names[before.row] == node_name
            and (before.pod is pod or self._counted_as(before.pod) == self._counted_as(pod))
        ):
            self.placed.refresh(pod, before.row)
            self.gangs.refresh(pod)
            return
        self.delete_pod(pod.uid)
        self.add_pod(pod, self.row_for(node_name))
        self.allocations.note_arrival(pod.uid)
        self.expected_gangs.add(pod, waits=False)

    def delete_pod(self, uid: str) -> None:
        """Free the pod's room, if it has any."""
        if uid in self.placements:
            pod, row = self.remove_pod(uid)
            self.expected_gangs.remove(pod, waits=False)
            if pod.extended_requests:
                self.extended.note_pods_changed(row)
            self.vacate_if_unused(row)

    def add_pod(self, pod: Pod, row: int) -> None:
        self.placed.add(pod, row)
        self._count(pod, row, +1)

    def remove_pod(self, uid: str) -> Placement:
        """The inverse of `add_pod`. The row stays, even if nothing else uses it."""
        placement = self.placed.remove(uid)
        self._count(*placement, -1)
        self.changes.opened_rows.append(placement.row)
        return placement

    def move_pod(self, uid: str, row: int) -> None:
        """Count the pod on another node, which is cheaper than to remove and add it."""
        pod, former_row = self.placed.move(uid, row)
        self._count_on_node(pod, former_row, -1)
        self._count_on_node(pod, row, +1)
        if pod.member is not None:
            self.gangs.refresh(pod)
            self.gangs.update(self.gangs[pod.member.gang])

    def touch_pods(self, uids: Iterable[str]) -> None:
        """Outdate what is cached about these pods' nodes and gangs: they are, or were, victims."""
        gangs = set()
        for pod, row in filter(None, map(self.placements.get, uids)):
            self.placed.clock.touch(row)
            gangs.add(pod.gang)
        for gang in filter(None, gangs):
            self.gangs.touch(gang)

    def set_reservation(self, reservation: Reservation) -> None:
        """Reserve room, in place of any that its pod had."""
        uid, reservations = reservation.pod.uid, self.reservations
        before = reservations.by_uid.get(uid)
        if (
            before is not None
            and before.row == reservation.row
            and reservations.group_of(before) == reservations.group_of(reservation)
        ):
            reservations.refresh(reservation)
        elif before is None:
            reservations.add(reservation)
        else:
            self._free_room(before)
            reservations.add(reservation)
            self.vacate_if_unused(before.row)
        self._reserve_claims(uid, before.choices if before else NO_CHOICES, reservation.choices)

    def remove_reservation(self, uid: str) -> Reservation:
        """The inverse of `set_reservation`. The row stays, even if nothing else uses it."""
        reservation = self.reservations.by_uid[uid]
        self._free_room(reservation)
        self._reserve_claims(uid, reservation.choices, NO_CHOICES)
        return reservation

    def end_reservation(self, uid: str) -> None:
        """Free the room that is reserved for the pod, if there is any."""
        if uid in self.reservations.by_uid:
            self.vacate_if_unused(self.remove_reservation(uid).row)
        if (lifted := self.reservations.end_lifted(uid)) is not None:
            self.vacate_if_unused(lifted.row)

    def vacate_if_unused(self, row: int) -> None:
        """Let another name have the row, if it has no node, pod or reservation."""
        reservations = self.reservations
        if self.table.nodes[row] or row in self.placed.by_row or row in reservations.by_row:
            return
        if all(each.row != row for each in reservations.lifted.values()):
            self.table.vacate(row)

    def _count_sizes_again(self, pods: Iterable[Pod]) -> None:
        for pod in [each for each in pods if each.sizes is not None]:
            self.set_pod(pod, pod.node_name)

    def _free_room(self, reservation: Reservation) -> None:
        self.reservations.remove(reservation.pod.uid)
        self.changes.opened_rows.append(reservation.row)
        if reservation.purpose.is_ours:
            self.changes.keys.append(Change.NOMINATIONS)

    def _reserve_claims(self, uid: str, before: Choices, choices: Choices) -> None:
        if before.volumes is not choices.volumes:
            self.storage.forget(uid, before.volumes)
            self.storage.assume(uid, choices.volumes)
        self.allocations.reserve(uid, choices.devices)

    def _put_node(self, row: int, node: Node | None) -> None:
        self.table.put(row, node)
        capacity = () if node is None else node.allocatable + self.declared_capacity(node).amounts
        self.tensors.set_allocatable(row, capacity)

    def _replace_node(self, row: int, node: Node | None) -> None:
        filtered = self.selection.heeds_features()
        self._put_node(row, node)
        if filtered and not self.selection.heeds_features():
            self.changes.opened_rows.extend(range(len(self.table)))
        for pod in self.placed.on(row):
            self.gangs.refresh(pod)
        self.topology.forget_tree()
        self.changes.opened_rows.append(row)
        self.changes.keys.append(Change.NODES)

    def _count(self, pod: Pod, row: int, sign: int) -> None:
        self.demand.add(pod, sign)
        self.owners.record(pod, sign)
        self.controlled.record(pod, sign)
        self._count_on_node(pod, row, sign)
        if pod.member is not None:
            self.gangs.record_placed(pod.member.gang, pod, sign)
            self.priorities.record(pod.member.gang, pod, sign)

    def _count_on_node(self, pod: Pod, row: int, sign: int) -> None:
        self.tensors.add_usage(row, self.demand.load(pod), sign, pod.belongs_to_node)
        if pod.unstated_requests != (0, 0):
            self.tensors.add_unstated(row, pod.unstated_requests, sign)
        self.topology.touch(row)
        self.job_counts.record(pod, row, sign)
        self.selector_counts.record(pod, row, sign)
        self.existing_constraints.record(pod, row, sign)
