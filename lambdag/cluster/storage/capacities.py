"""Where the CSI driver of one storage class has room for a new volume."""

from collections.abc import Callable

import numpy as np

from lambdag.cluster.nodes.groups import NodeGroups
from lambdag.cluster.nodes.table import widened
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.storage.storage import Capacity, in_bytes

_SPARE_GROUPS = 1024  # Besides as many as there are capacities, this many may be empty.


class Capacities:
    """A class's CSIStorageCapacities. A driver of local disks publishes one for each node."""

    def __init__(self, new_groups: Callable[[], NodeGroups]) -> None:
        self._new_groups = new_groups
        self._by_key: dict[str, Capacity] = {}
        self._regroup()

    def put(self, key: str, capacity: Capacity | None) -> None:
        if (before := self._by_key.pop(key, None)) is not None:
            self._file(key, before, is_gone=True)
        if capacity is not None:
            self._by_key[key] = capacity
            self._file(key, capacity)
        if len(self._groups) > 2 * len(self._by_key) + _SPARE_GROUPS:
            self._regroup()

    def rows_with_room(self, size: int) -> Ints:
        rows, groups, *_ = self._groups.members()
        return rows[(self._largest >= size)[groups]]

    def available_for(self, size: int, row_count: int) -> Floats:
        """By row: the most bytes that are free where a volume of this size can be made, or 0."""
        rows, groups, *_ = self._groups.members()
        fits, available = (self._largest >= size)[groups], np.zeros(row_count)
        np.maximum.at(available, rows[fits], self._available[groups[fits]])
        return available

    def _regroup(self) -> None:
        self._groups = self._new_groups()
        self._sizes: dict[int, dict[str, tuple[int, int]]] = {}  # By group, then by key.
        self._largest = np.zeros(0, np.object_)  # By group. Thousandths of a byte overflow int64.
        self._available = np.zeros(0)  # By group, in bytes, beside that largest volume.
        for key, capacity in self._by_key.items():
            self._file(key, capacity)

    def _file(self, key: str, capacity: Capacity, *, is_gone: bool = False) -> None:
        group = self._groups.number(capacity.nodes)
        sizes = self._sizes.setdefault(group, {})
        if is_gone:
            del sizes[key]
        else:
            sizes[key] = capacity.largest_volume, capacity.available
        self._largest = widened(self._largest, group + 1)
        self._available = widened(self._available, group + 1)
        self._largest[group], available = max(sizes.values(), default=(-1, 0))
        self._available[group] = in_bytes(available)
