"""Which domains of the network are kept whole for the expected gangs, and from which pods."""

from typing import NamedTuple

import numpy as np

from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.cluster.pods.expected_gangs import GangShape
from lambdag.cluster.state import Cluster
from lambdag.cluster.topology.tree import ROOT
from lambdag.config.network_settings import NVLINK_LABELS
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.gangs.spec import MAX_SIZE
from lambdag.model.pods.pod import Pod
from lambdag.model.values.quantity import DEVICES, Resources

# The gangs that there are and as many again would then fill all their nodes.
_KEEP_ALL_FROM = 0.5


class _Room(NamedTuple):
    """What the nodes could give a gang of one shape, if they were empty."""

    requests: Resources
    slots: Ints  # By node. 0 on one that holds the whole gang, which then needs no domain.
    on_one_node: int  # The slots of those nodes.
    # By node, from 1: the lowest domain that holds it, or if none does, the widest that it may use.
    domain_of: Ints


class _SpareRoom:
    """What a pod can take of each node at no cost to a kept domain. It follows the nodes' usage."""

    def __init__(self, cluster: Cluster, rooms: list[_Room], shares: list[float]) -> None:
        self._tensors, self._rooms, self._shares = cluster.tensors, rooms, shares
        self._resources = sorted({name for room in rooms for name, _ in room.requests})
        self._columns = self._tensors.request(self._of({})).columns
        amounts = [self._tensors.request(self._of(dict(room.requests))).amounts for room in rooms]
        self._amounts = np.array(amounts)[:, :, np.newaxis]  # [shape, resource, 1]
        self._slots = np.array([room.slots for room in rooms])  # [shape, node], as are the next.
        self._free_slots = np.where(self._slots > 0, -1, 0)  # Unknown until the first update.
        self._is_kept = self._slots > 0
        self.is_usable: Mask = np.asarray(self._is_kept.any(axis=0))
        self._used = np.full((len(self._columns), len(self.is_usable)), -1)
        self._spare_by_shape = np.zeros((len(rooms), *self._used.shape), np.int64)
        self._spare = np.full_like(self._used, MAX_AMOUNT)

    def exceeded_by(self, load: dict[str, int]) -> Mask:
        used = self._tensors.used[self._columns, : len(self.is_usable)]
        if len(rows := np.flatnonzero((used != self._used).any(axis=0) & self.is_usable)):
            self._used = used
            self._update(rows)
        amounts = self._tensors.request(self._of(load)).amounts
        return np.asarray((amounts[:, np.newaxis] > self._spare).any(axis=0))

    def _of(self, amounts: dict[str, int]) -> Resources:
        return tuple((name, amounts.get(name, 0)) for name in self._resources)

    def _update(self, rows: Ints) -> None:
        capacity = self._tensors.allocatable[np.ix_(self._columns, rows)]
        free, slots = np.maximum(capacity - self._used[:, rows], 0), self._slots[:, rows]
        free_slots = np.minimum(_slots(free, self._amounts), slots)
        # The pod may outlast the others, so it must also leave the empty node all its slots.
        self._spare_by_shape[:, :, rows] = np.minimum(
            free - free_slots[:, np.newaxis] * self._amounts,
            capacity - slots[:, np.newaxis] * self._amounts,
        )
        gain = free_slots - self._free_slots[:, rows]
        self._free_slots[:, rows] = free_slots
        # Only these changes can put another domain among the emptiest.
        may_differ = np.where(self._is_kept[:, rows], gain != 0, gain > 0).any(axis=1)
        for shape in np.flatnonzero(may_differ).tolist():
            if (share := self._shares[shape]) < _KEEP_ALL_FROM:
                is_kept = _emptiest(self._rooms[shape], self._free_slots[shape], share)
                rows = np.union1d(rows, np.flatnonzero(is_kept != self._is_kept[shape]))
                self._is_kept[shape] = is_kept
        self._spare[:, rows] = self._spare_by_shape[:, :, rows].min(
            axis=0, where=self._is_kept[:, np.newaxis, rows], initial=MAX_AMOUNT
        )


class KeptDomains:
    """Keeps the emptiest domains that could hold the expected gangs."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._rooms: dict[tuple[GangShape, int], _Room] = {}  # By shape and a member's cards.
        self._allocatable = np.zeros((0, 0), np.int64)
        self._basis: tuple[object, ...] = ()
        self._spare: _SpareRoom | None = None

    def harmed_by(self, pod: Pod, load: dict[str, int]) -> Mask | None:
        """The nodes of kept domains on which the pod would leave a gang fewer slots.

        None if the pod can go on no node of an expected gang, whatever amounts it requests.
        """
        cluster = self._cluster
        if not (shapes := cluster.expected_gangs.shapes(pod.priority)):
            return None
        self._refresh(shapes)
        spare = self._spare
        if spare and (spare.is_usable & cluster.selection.admitting(pod.constraints)).any():
            return spare.exceeded_by(load)
        return None

    def _refresh(self, shapes: dict[GangShape, int]) -> None:
        cluster, loads = self._cluster, self._cluster.cards.loads
        counts = {
            (shape, sum(loads.get(each, 0) for each in shape.devices)): count
            for shape, count in shapes.items()
        }
        basis = cluster.topology.tree, cluster.table.clock.generation, counts
        allocatable = cluster.tensors.allocatable  # Devices change it while no node changes.
        if basis[:2] != self._basis[:2] or not np.array_equal(allocatable, self._allocatable):
            self._rooms, self._allocatable = {}, allocatable.copy()
        elif basis == self._basis:
            return
        self._basis = basis
        self._rooms = {key: self._rooms.get(key) or self._room(*key) for key in counts}
        # Gangs of different shapes that use the same nodes each need their share of them.
        rooms, by_node = [], np.zeros(len(cluster.table))
        for key, room in self._rooms.items():
            if counts[key] > room.on_one_node and room.slots.any():
                rooms.append(room)
                by_node[room.slots > 0] += (counts[key] - room.on_one_node) / room.slots.sum()
        shares = [float(by_node[room.slots > 0].mean()) for room in rooms]
        self._spare = _SpareRoom(cluster, rooms, shares) if rooms else None

    def _room(self, shape: GangShape, cards: int) -> _Room:
        cluster = self._cluster
        requests = tuple(each for each in (*shape.requests, (DEVICES, cards)) if each[1])
        columns, amounts = cluster.tensors.request(requests)
        capacity = cluster.tensors.allocatable[columns, : len(cluster.table)]
        slots = _slots(capacity, amounts[:, np.newaxis])
        slots *= cluster.selection.admitting(shape.constraints)
        on_one_node = int(slots[slots >= shape.size].sum())
        slots[slots >= shape.size] = 0
        domains = cluster.topology.domains()
        domains = domains.take(domains.enclosing != ROOT)
        if (tier := self._highest_tier(shape.limit)) is not None:
            domains = domains.take(domains.tiers <= tier)
            domains = domains.take(domains.totals(slots) >= shape.fewest)
        if len(holding := domains.take(domains.totals(slots) >= shape.size)):
            parents = holding.tree.parents[holding.enclosing]
            domains = holding.take(~np.isin(holding.enclosing, parents))
        domain_of = domains.codes() + 1
        return _Room(requests, slots * (domain_of > 0), on_one_node, domain_of)

    def _highest_tier(self, limit: int | str | None) -> int | None:
        """None for a label that is no tier, or whose values can span the tree's domains."""
        if isinstance(limit, str):
            limit = max(self._cluster.topology.tiers_named(limit), default=None)
        labels = self._cluster.config.topology.label_by_tier
        return None if limit is None or labels.get(limit) in NVLINK_LABELS else limit


def _emptiest(room: _Room, free_slots: Ints, share: float) -> Mask:
    """The gang's nodes in those domains with the most free slots that make up this share of all."""
    # Ties between nodes go to the first, so of equal domains the last are kept.
    order = np.argsort(np.bincount(room.domain_of, free_slots), kind="stable")[::-1]
    sizes = np.bincount(room.domain_of, room.slots)[order]
    is_kept = np.zeros(len(order), np.bool_)
    is_kept[order] = sizes.cumsum() - sizes < round(share * sizes.sum())
    return is_kept[room.domain_of] & (room.slots > 0)


def _slots(room: Ints, amounts: Ints) -> Ints:
    """By node, how many pods fit in this room, [resource, node]. `amounts` may be by shape too."""
    fitting = room // np.maximum(amounts, 1)
    slots: Ints = fitting.min(axis=-2, where=amounts > 0, initial=MAX_SIZE)
    return slots
