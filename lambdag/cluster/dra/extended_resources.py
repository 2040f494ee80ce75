"""Extended resources that devices back, on the nodes where no device plugin offers them.

Such a node has the resource in the tensors like any other, so every count of room holds for it.
The amount is an upper bound, since other claims take the same devices: only a search is exact.
"""

from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from lambdag.cluster.changes import Changes
from lambdag.cluster.dra.allocations import Allocations
from lambdag.cluster.dra.cards import Cards, Needs
from lambdag.cluster.dra.inventory import Inventory, Layout
from lambdag.cluster.dra.matching import Matching
from lambdag.cluster.nodes.table import NodeTable, PerRow, widened
from lambdag.cluster.nodes.tensors import ResourceTensors
from lambdag.cluster.objects import Objects
from lambdag.cluster.pods.by_node import PodsByNode
from lambdag.cluster.pods.demand import Demand
from lambdag.cluster.topology.topology import Topology
from lambdag.kernels.dra.tables import FAULT, MATCH
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.model import catalog
from lambdag.model.dra import extended
from lambdag.model.dra.claims import ResourceClaim
from lambdag.model.dra.requests import ClaimSpec, DeviceFilter
from lambdag.model.pods.pod import Pod
from lambdag.model.values.quantity import DEVICES, Resources

_MOST_COPIES = 2**20  # Of a shared device that nothing limits.
_MOST_STRAYS = 2**31  # A pod that was bound by hand can ask for any amount.


class Backing:
    """One resource name, and the devices of the class that it maps to."""

    def __init__(self, table: NodeTable, name: str, class_name: str) -> None:
        self.name = name
        self.class_name = class_name
        nodes = table.nodes
        self._offered = PerRow(
            table,
            np.bool_,
            lambda rows: [
                (node := nodes[row]) is not None and node.counts_itself(name)
                for row in rows.tolist()
            ],
        )
        self.serves: Mask = np.zeros(0, np.bool_)  # By device.
        self.supply: Ints = np.zeros(0, np.int64)  # By node, with nothing allocated.
        self.digests: Ints = np.zeros(0, np.int64)  # By node: it changes with those devices.
        self.is_splittable: Mask = np.zeros(0, np.bool_)  # By node: a card of those has partitions.
        self.is_anywhere = False
        self.is_countable = True  # Each device belongs to one node, and serves one request.
        self.is_plain = True  # Nor is any a partition, or behind another name too.

    def offered(self) -> Mask:
        """The nodes that list the resource as allocatable. No device backs it there."""
        return self._offered.current()


class ExtendedResources:
    """Maps names to classes, and keeps the tensors' capacity. It lags until `refresh` is called."""

    def __init__(
        self,
        table: NodeTable,
        tensors: ResourceTensors,
        topology: Topology,
        placed: PodsByNode,
        demand: Demand,
        objects: Objects,
        changes: Changes,
        inventory: Inventory,
        matching: Matching,
        allocations: Allocations,
        cards: Cards,
    ) -> None:
        self._table = table
        self._tensors = tensors
        self._topology = topology
        self._placed = placed
        self._demand = demand
        self._changes = changes
        self._inventory = inventory
        self._matching = matching
        self._allocations = allocations
        self._cards = cards
        self._is_implicit_on: bool | None = None
        self._release = 0
        self.missing_rights = ""  # With any, no claim can be created.
        self._classes: dict[str, str] = {}  # By resource name.
        # An implicit name gets one only once a pod asks for it, since each costs a column.
        self.backings: dict[str, Backing] = {}
        self._basis: tuple[Layout | None, int] = None, -1
        self._nodes_seen = 0
        self._is_contested = False  # Whether some pod's own claim asks for an accelerator.
        self._outdated_rows: set[int] = set()
        self._in_cards: tuple[Needs | None, frozenset[str]] = None, frozenset()
        objects.follow(catalog.DEVICE_CLASSES, self._see_class)
        objects.follow(catalog.RESOURCE_CLAIMS, self._see_claim)

    def configure(self, is_implicit_on: bool | None, release: int) -> None:
        """With None, the release and the classes say whether the implicit names work."""
        self._is_implicit_on, self._release = is_implicit_on, release
        before = self._classes
        self._see_class()
        if self._classes != before:
            self._changes.keys.append(catalog.DEVICE_CLASSES)

    def of(self, pod: Pod) -> list[Backing]:
        """Those of the pod's resources that a class maps, as of now."""
        if not (pod.extended_requests and self._classes):
            return []
        names = dict.fromkeys(each.resource for each in pod.extended_requests)
        self._refresh(names)
        return [self.backings[name] for name in names if name in self._classes]

    def backs(self, pod: Pod) -> bool:
        """Whether some node would give the pod devices for an extended resource."""
        return any(each.is_anywhere for each in self.of(pod))

    def nodes_backing(self, pod: Pod) -> set[str]:
        """The names of those nodes."""
        rows = (row for each in self.of(pod) for row in np.flatnonzero(each.supply).tolist())
        return {self._table.names[row] for row in rows}

    def are_plain(self, pod: Pod) -> bool:
        """Whether any of a node's free devices does as well for the pod as any other."""
        return not pod.resource_claims and all(each.is_plain for each in self.of(pod))

    def claim_for(self, pod: Pod, backings: Iterable[Backing]) -> ResourceClaim | None:
        """The claim that the pod gets on a node where devices back these."""
        classes = {each.name: each.class_name for each in backings}
        claim = extended.claim_for(pod, classes, self._release) if classes else None
        if claim is None or not self.missing_rights:
            return claim
        problem = f"lambdag lacks the right to {self.missing_rights}"
        return replace(claim, spec=ClaimSpec(problem=problem))

    def claim_on(self, pod: Pod, row: int) -> ResourceClaim | None:
        return self.claim_for(pod, (each for each in self.of(pod) if not each.offered()[row]))

    def amounts_on(self, row: int) -> Resources:
        """What devices add to the node's allocatable resources."""
        self._refresh(())
        tensors = self._tensors
        return tuple(
            (name, tensors.allocatable.item(tensors.columns[name], row))
            for name, each in self.backings.items()
            if each.supply[row]
        )

    def cards_for(self, pod: Pod) -> int:
        """The thousandths of a card that it takes where devices back its resources."""
        if not (pod.extended_requests and self._cards.are_claimed and self.backings):
            return 0
        loads, total = self._cards.loads, 0
        for name, amount in (each for each in pod.requests if each[0] in self.in_cards()):
            request = extended.as_request(self._classes[name], amount)
            total += loads.get(request, 1000 * min(amount, _MOST_STRAYS))
        return total

    def splittable_cards(self, pod: Pod, rows: Ints) -> Floats:
        """By row: the cards that it takes there, if they could be partitioned another way."""
        is_splittable = np.zeros(len(rows), np.bool_)
        for each in self.of(pod):
            is_splittable |= each.is_splittable[rows]
        return np.where(is_splittable, self.cards_for(pod) / 1000, 0.0)

    def in_cards(self) -> frozenset[str]:
        """The names whose devices the column `DEVICES` counts too, as of its last refresh."""
        if not (self._cards.are_claimed and self.backings):
            return frozenset()
        self._refresh(())
        needs = self._cards.needs
        is_fresh = len(needs.is_counted) == len(self._inventory.tensors().devices)
        if is_fresh and needs is not self._in_cards[0]:
            names = (n for n, each in self.backings.items() if needs.is_counted[each.serves].any())
            self._in_cards = needs, frozenset(names)
        return self._in_cards[1]

    def scored_usage(self) -> Ints:
        """The tensors' usage, with what other claims hold of the devices behind each name."""
        names, used, columns = self.in_cards(), self._tensors.used, self._tensors.columns
        if names:
            used, inventory = used.copy(), self._inventory
            is_held = inventory.tensors().free_devices.owners > 0
            for backing in map(self.backings.__getitem__, names):
                if backing.is_anywhere and backing.is_countable:
                    held = _by_node(inventory.layout(), backing.serves & is_held)
                    line = used[columns[backing.name], : len(held)]
                    np.maximum(line, held * (backing.supply > 0), out=line)
        return used

    def reported_capacity(self) -> Ints:
        """The tensors' capacity, with each device counted once, and only for its own node.

        The caller must not change it.
        """
        self.refresh()
        self._cards.refresh()
        capacity, columns = self._tensors.allocatable, self._tensors.columns
        if self.backings or DEVICES in columns:
            capacity = capacity.copy()
        if DEVICES in columns and not self._cards.are_claimed:
            capacity[columns[DEVICES]] = 0
        for name, each in self.backings.items():
            if each.is_anywhere and (name in self.in_cards() or not each.is_countable):
                capacity[columns[name], np.flatnonzero(each.supply)] = 0
        return capacity

    def note_pods_changed(self, row: int) -> None:
        """Note that a pod with extended resources has really come to the node, or left it."""
        if self.backings:
            self._outdated_rows.add(row)

    def refresh(self) -> None:
        """Bring the tensors up to date, for every name that some pod asks for."""
        if self._classes:
            self._refresh(self._demand.resource_names())
        if self.backings:
            self._cards.refresh()
            loads = self._cards.loads if self._cards.are_claimed else {}
            self._is_contested = any(map(loads.get, self._demand.claimed_requests()))
            self._choose_cards()

    def _refresh(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._classes and name not in self.backings:
                self._add(name)
        if not self.backings:
            return
        layout, generation = self._inventory.layout(), self._matching.generation()
        if layout is not self._basis[0] or generation != self._basis[1]:
            self._count_supply(layout)
            self._basis, self._in_cards = (layout, generation), (None, frozenset())
        if self._outdated_rows:
            rows, self._outdated_rows = sorted(self._outdated_rows), set()
            for backing in self.backings.values():
                self._write(backing, rows)

    def _add(self, name: str) -> None:
        self.backings[name] = Backing(self._table, name, self._classes[name])
        self._basis = None, -1

    def _see_class(self, *_: object) -> None:
        self._classes = extended.classes_by_resource(
            self._matching.classes, self._is_implicit_on, self._release
        )
        for name, backing in list(self.backings.items()):
            if self._classes.get(name) != backing.class_name:
                rows = np.flatnonzero(backing.supply).tolist()
                backing.supply[:] = 0
                self._write(backing, rows)
                del self.backings[name]
        for name in self._classes.keys() - self.backings.keys():
            if not name.startswith(extended.IMPLICIT_PREFIX):
                self._add(name)
        self.backings = dict(sorted(self.backings.items()))
        self._basis = None, -1
        if not self.backings:
            self._demand.count_as_cards({})

    def _see_claim(self, _: str, *versions: ResourceClaim | None) -> None:
        for claim in filter(None, versions) if self.backings else ():
            placement = self._placed.by_uid.get(claim.controller_uid)
            if placement is not None and placement.pod.extended_claim == claim.key:
                self._outdated_rows.add(placement.row)

    def _count_supply(self, layout: Layout) -> None:
        table, size = self._table, len(self._table)
        devices, has_node = self._inventory.tensors(), np.array(list(map(bool, table.nodes)), bool)
        self._outdated_rows.update(table.clock.changed_since(self._nodes_seen).tolist())
        self._nodes_seen = table.clock.generation
        is_live, names_served = self._inventory.are_published(), np.zeros(len(devices.devices), int)
        has_siblings = np.diff(devices.table.member_starts)[devices.table.cards] > 1
        for backing in self.backings.values():
            copies = self._copies(backing.class_name) * is_live
            is_backed = has_node & ~backing.offered()
            digests = _by_node(layout, copies * np.arange(1, len(copies) + 1)) * is_backed
            changed = np.flatnonzero(digests != widened(backing.digests, size)[:size]).tolist()
            self._outdated_rows.update(changed)
            self._changes.opened_rows += changed
            backing.serves, backing.digests = copies > 0, digests
            backing.supply = _by_node(layout, copies) * is_backed
            backing.is_splittable = (_by_node(layout, copies * has_siblings) > 0) & is_backed
            backing.is_anywhere = bool(backing.supply.any())
            names_served += backing.serves
        is_own = (devices.local_drivers > 0) & ~devices.table.is_shared
        is_plain = is_own & (np.diff(devices.table.consumed_starts) == 0) & (names_served == 1)
        for backing in self.backings.values():
            backing.is_countable = bool(is_own[backing.serves].all())
            backing.is_plain = bool(is_plain[backing.serves].all())
        self._choose_cards()

    def _choose_cards(self) -> None:
        """An accelerator that has its devices to itself is packed by name, as a plugin's is."""
        is_contested, is_listed = self._is_contested, self._demand.has_accelerator
        self._demand.count_as_cards(
            {
                name: each.class_name
                for name, each in self.backings.items()
                if each.is_anywhere and (is_contested or not (each.is_plain and is_listed(name)))
            }
        )

    def _copies(self, class_name: str) -> Ints:
        """By device: how many requests for the class it could serve while idle."""
        devices = self._inventory.tensors()
        matches = self._matching.matches(DeviceFilter(class_name))
        by_type = np.ones(len(devices.types), np.int64)
        for kind, number in devices.types.items():
            if kind.is_shared:
                pairs = zip(kind.capacities, matches.takes[number].tolist(), strict=False)
                by_type[number] = min([_MOST_COPIES, *(c.value // n for c, n in pairs if n)])
        # A device on which the selector fails counts, so that the search reaches the error.
        may_serve = (matches.codes == MATCH) | (matches.codes == FAULT)
        is_usable = self._matching.classes[class_name].problem is None
        copies: Ints = by_type[devices.table.types] * may_serve * is_usable
        return copies

    def _write(self, backing: Backing, rows: list[int]) -> None:
        tensors, is_offered = self._tensors, backing.offered()
        if not (backing.is_anywhere or backing.name in tensors.columns):
            return
        column = tensors.column(backing.name)
        for row in (each for each in rows if not is_offered[each]):
            if amount := backing.supply.item(row):
                amount += self._strays(backing, row)
            if (before := tensors.allocatable.item(column, row)) != amount:
                tensors.allocatable[column, row] = amount
                self._placed.clock.touch(row)
                self._topology.forget_totals()
                self._changes.opened_rows += [row] * (amount > before)

    def _strays(self, backing: Backing, row: int) -> int:
        """What the node's pods request of it beyond the devices that they take from its supply.

        A device can be tainted or withdrawn under its pod, and the name can move to another class.
        """
        total = 0
        for pod in self._placed.on(row) if backing.name in self._tensors.usage(row) else ():
            if not (amount := dict(pod.requests).get(backing.name)) or not pod.node_name:
                continue
            claim = self._allocations.claims.get(pod.extended_claim)
            if pod.extended_claim and not (claim and claim.allocation):
                continue  # The informer of claims may be behind.
            results = claim.allocation.results if claim and claim.allocation else ()
            numbers = (self._inventory.number(each) for each in results)
            held = sum(number is not None and bool(backing.serves[number]) for number in numbers)
            total += max(amount - held, 0)
        return min(total, _MOST_STRAYS)


def _by_node(layout: Layout, by_device: Ints | Mask) -> Ints:
    """The sum over the devices that each node can use."""
    running = np.concatenate([[0], np.cumsum(by_device)])
    starts, ends = layout.table.spans.T
    by_span = np.concatenate([[0], np.cumsum(running[ends] - running[starts])])
    return np.diff(by_span[layout.table.span_starts])
