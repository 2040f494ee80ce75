"""Finds, for every node at once, a volume for each claim that waits for its first consumer."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.storage.storage import Claim, Volume, VolumeChoice
from lambdag.model.values import selectors

_NONE = -1


class VolumeMatch:
    """Each claim's volume on each node: an existing one if one will do, or else a new one."""

    def __init__(self, cluster: Cluster, claims: Sequence[Claim]) -> None:
        self._cluster = cluster
        size = len(cluster.table)
        self.no_volume = np.zeros(size, np.bool_)
        self.no_capacity = np.zeros(size, np.bool_)
        self._volumes: list[Volume] = []
        self._numbers: dict[str, int] = {}  # Positions in `_volumes`, by name.
        self._chosen: list[tuple[Claim, Ints]] = []  # Per node, a position in `_volumes`.
        self._claim_count = len(claims)

        selected = [(claim, cluster.storage.selected_node(claim)) for claim in claims]
        for claim, node_name in selected:
            if node_name is not None:
                self.no_volume |= np.arange(size) != cluster.table.rows.get(node_name, _NONE)
                self._chosen.append((claim, np.full(size, _NONE)))
        for claim in sorted((c for c, name in selected if name is None), key=lambda c: c.size):
            self._chosen.append((claim, self._smallest_volumes(claim)))
        for claim, chosen in self._chosen:
            self._check_provisioning(claim, chosen == _NONE)

    def choices(self, row: int) -> tuple[VolumeChoice, ...]:
        node_name = self._cluster.table.names[row]
        return tuple(
            VolumeChoice(claim, node_name, None if at[row] == _NONE else self._volumes[at[row]])
            for claim, at in self._chosen
        )

    def _smallest_volumes(self, claim: Claim) -> Ints:
        chosen = np.full(len(self._cluster.table), _NONE)
        if not (volumes := self._suitable(claim)):
            return chosen
        reaches = [self._cluster.selection.reach(volume.affinity) for volume in volumes]
        rows = np.concatenate(reaches)
        numbers = np.repeat([self._number(v) for v in volumes], [len(each) for each in reaches])
        for _, taken in self._chosen:
            is_free = taken[rows] != numbers
            rows, numbers = rows[is_free], numbers[is_free]
        reached, first = np.unique(rows, return_index=True)
        chosen[reached] = numbers[first]
        return chosen

    def _suitable(self, claim: Claim) -> list[Volume]:
        """The volumes that could serve the claim, smallest first."""
        storage = self._cluster.storage
        if reserved := [v for v in storage.reserved_for(claim) if v.can_hold(claim)]:
            return reserved[:1]
        volumes = [
            volume
            for volume in storage.free_volumes(claim.grade.class_name)
            if volume.can_hold(claim) and volume.suits(claim)
        ]
        # Of volumes that reach the same nodes, the pod can use only one for each of its claims.
        seen: Counter[selectors.NodeTerms] = Counter()
        useful = []
        for volume in sorted(volumes, key=lambda volume: (volume.size, volume.name)):
            seen[volume.affinity] += 1
            if seen[volume.affinity] <= self._claim_count:
                useful.append(volume)
        return useful

    def _number(self, volume: Volume) -> int:
        if volume.name not in self._numbers:
            self._numbers[volume.name] = len(self._volumes)
            self._volumes.append(volume)
        return self._numbers[volume.name]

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
            for capacity in storage.capacities[claim.grade.class_name].values():
                if capacity.largest_volume >= claim.size:
                    undecided[selection.reach(capacity.nodes)] = False
            self.no_capacity |= undecided
