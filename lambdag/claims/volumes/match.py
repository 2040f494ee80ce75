"""Finds, for every node at once, a volume for each claim that waits for its first consumer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lambdag.cluster.state import Cluster
from lambdag.cluster.storage.free_volumes import Candidates
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.storage.storage import Claim, Volume, VolumeChoice


class _Chosen(NamedTuple):
    """One claim's existing volume on each node."""

    claim: Claim
    ids: Ints  # By row, as in `Candidates`. 0 where it has none.
    positions: Ints  # By row.
    volumes: NDArray[np.object_]

    def on(self, row: int) -> Volume | None:
        return self.volumes[self.positions[row]] if self.ids[row] else None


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

    def _no_volumes(self, claim: Claim) -> _Chosen:
        zeros = np.zeros(len(self._cluster.table), np.int64)
        return _Chosen(claim, zeros, zeros, np.zeros(0, np.object_))

    def _smallest_volumes(self, claim: Claim) -> _Chosen:
        rows, ids, positions, volumes = self._candidates(claim)
        for taken in self._chosen:
            is_free = taken.ids[rows] != ids
            rows, ids, positions = rows[is_free], ids[is_free], positions[is_free]
        first = np.full(len(self._cluster.table), len(rows))  # Past the end, where there is none.
        np.minimum.at(first, rows, np.arange(len(rows)))
        return _Chosen(claim, np.append(ids, 0)[first], np.append(positions, 0)[first], volumes)

    def _candidates(self, claim: Claim) -> Candidates:
        storage = self._cluster.storage
        for volume in storage.reserved_for(claim):
            if volume.can_hold(claim):
                rows = self._cluster.selection.reach(volume.affinity)
                ids, only = np.full(len(rows), id(volume)), np.array([volume], np.object_)
                return Candidates(rows, ids, np.zeros_like(rows), only)
        # Of volumes that reach the same nodes, the pod can use only one for each of its claims.
        return storage.free_volumes.smallest(claim, self._claim_count)

    def _check_provisioning(self, claim: Claim, needs_new: Mask) -> None:
        """Mark where no new volume can be made. A node reports only the first claim to fail."""
        storage, selection = self._cluster.storage, self._cluster.selection
        storage_class = storage.classes[claim.grade.class_name]
        undecided = needs_new & ~self.no_volume & ~self.no_capacity
        allowed = selection.reach_mask(storage_class.provisions_on)
        self.no_volume |= undecided & ~allowed
        driver = storage.drivers.get(storage_class.provisioner)
        if driver is not None and driver.reports_capacity:
            undecided &= allowed
            capacities = storage.capacities[claim.grade.class_name]
            undecided[capacities.rows_with_room(claim.size)] = False
            self.no_capacity |= undecided
