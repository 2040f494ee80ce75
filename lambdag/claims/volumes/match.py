"""Finds, for every node at once, a volume for each claim that waits for its first consumer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lambdag.cluster.state import Cluster
from lambdag.cluster.storage.free_volumes import Candidates
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.model.storage.storage import Claim, Volume, VolumeChoice, in_bytes


class _Chosen(NamedTuple):
    """One claim's existing volume on each node."""

    claim: Claim
    ids: Ints  # By row, as in `Candidates`. 0 where it has none.
    positions: Ints  # By row.
    volumes: NDArray[np.object_]
    sizes: Floats  # Of `volumes`, in bytes.

    def on(self, row: int) -> Volume | None:
        return self.volumes[self.positions[row]] if self.ids[row] else None


class StorageUse(NamedTuple):
    """By row, what a pod's claims of one class request, and the size of what would hold them."""

    requested: Floats  # In bytes.
    capacity: Floats
    is_known: Mask


class VolumeMatch:
    """Each claim's volume on each node: an existing one if one will do, or else a new one."""

    def __init__(self, cluster: Cluster, claims: Sequence[Claim]) -> None:
        self._cluster = cluster
        size = len(cluster.table)
        self.no_volume = np.zeros(size, np.bool_)
        self.no_capacity = np.zeros(size, np.bool_)
        self._chosen: list[_Chosen] = []
        self._claim_count = len(claims)

        selected = [(claim, cluster.storage.selected_node(claim)) for claim in claims]
        for claim, node_name in selected:
            if node_name is not None:
                self.no_volume |= np.arange(size) != cluster.table.rows.get(node_name, -1)
                self._chosen.append(self._no_volumes(claim))
        for claim in sorted((c for c, name in selected if name is None), key=lambda c: c.size):
            self._chosen.append(self._smallest_volumes(claim))
        for chosen in self._chosen:
            self._check_provisioning(chosen.claim, chosen.ids == 0)

    def choices(self, row: int) -> tuple[VolumeChoice, ...]:
        node_name = self._cluster.table.names[row]
        return tuple(VolumeChoice(c.claim, node_name, c.on(row)) for c in self._chosen)

    def has_existing(self) -> Mask:
        """The nodes on which some claim gets an existing volume."""
        found: Mask = np.any([each.ids for each in self._chosen], axis=0)
        return found

    def use_by_class(self) -> list[StorageUse]:
        """It counts a node's existing volumes if it has any, or else the room for new ones."""
        storage, size = self._cluster.storage, len(self._cluster.table)
        all_new, uses = ~self.has_existing(), dict[str, StorageUse]()
        for claim, ids, positions, _, sizes in self._chosen:
            name, counts = claim.grade.class_name, ids != 0
            blank = StorageUse(np.zeros(size), np.zeros(size), np.zeros(size, np.bool_))
            requested, capacity, is_known = uses.setdefault(name, blank)
            capacity[counts] += sizes[positions[counts]]
            if self._reports_capacity(claim):  # New volumes all draw on the same room.
                available = storage.capacities[name].available_for(claim.size, size)
                capacity[all_new] = available[all_new]
                counts |= all_new
            requested[counts] += in_bytes(claim.size)
            is_known |= counts
        return list(uses.values())

    def _reports_capacity(self, claim: Claim) -> bool:
        storage = self._cluster.storage
        driver = storage.drivers.get(storage.classes[claim.grade.class_name].provisioner)
        return driver is not None and driver.reports_capacity

    def _no_volumes(self, claim: Claim) -> _Chosen:
        zeros = np.zeros(len(self._cluster.table), np.int64)
        return _Chosen(claim, zeros, zeros, np.zeros(0, np.object_), np.zeros(0))

    def _smallest_volumes(self, claim: Claim) -> _Chosen:
        rows, ids, positions, volumes, sizes = self._candidates(claim)
        for taken in self._chosen:
            is_free = taken.ids[rows] != ids
            rows, ids, positions = rows[is_free], ids[is_free], positions[is_free]
        first = np.full(len(self._cluster.table), len(rows))  # Past the end, where there is none.
        np.minimum.at(first, rows, np.arange(len(rows)))
        ids, positions = np.append(ids, 0)[first], np.append(positions, 0)[first]
        return _Chosen(claim, ids, positions, volumes, sizes)

    def _candidates(self, claim: Claim) -> Candidates:
        storage = self._cluster.storage
        for volume in storage.reserved_for(claim):
            if volume.can_hold(claim):
                rows = self._cluster.selection.reach(volume.affinity)
                ids, only = np.full(len(rows), id(volume)), np.array([volume], np.object_)
                sizes = np.array([in_bytes(volume.size)])
                return Candidates(rows, ids, np.zeros_like(rows), only, sizes)
        # Of volumes that reach the same nodes, the pod can use only one for each of its claims.
        return storage.free_volumes.smallest(claim, self._claim_count)

    def _check_provisioning(self, claim: Claim, needs_new: Mask) -> None:
        """Mark where no new volume can be made. A node reports only the first claim to fail."""
        storage, selection = self._cluster.storage, self._cluster.selection
        storage_class = storage.classes[claim.grade.class_name]
        undecided = needs_new & ~self.no_volume & ~self.no_capacity
        allowed = selection.reach_mask(storage_class.provisions_on)
        self.no_volume |= undecided & ~allowed
        if self._reports_capacity(claim):
            undecided &= allowed
            capacities = storage.capacities[claim.grade.class_name]
            undecided[capacities.rows_with_room(claim.size)] = False
            self.no_capacity |= undecided
