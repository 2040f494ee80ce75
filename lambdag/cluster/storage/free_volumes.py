"""The free volumes, indexed so that a claim finds the smallest for every node without a search."""

import bisect
import operator
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lambdag.cluster.nodes.groups import NodeGroups
from lambdag.cluster.nodes.table import RowClock, widened
from lambdag.kernels.jit import Floats, Ints
from lambdag.model.storage.storage import Claim, Grade, Volume, in_bytes
from lambdag.model.values import selectors
from lambdag.model.values.indexes import unfile

_CACHED_SETS = 64
_CACHED_SIZES = 128  # For each set.
_SPARE_GROUPS = 1024  # Besides as many as there are volumes, this many may be empty.
_ORDER = operator.attrgetter("size", "name")


class Candidates(NamedTuple):
    """Volumes that could serve a claim, each with a row. Those of one row come smallest first."""

    rows: Ints
    ids: Ints  # Each volume's `id`, which is quick to compare.
    positions: Ints  # In `volumes`.
    volumes: NDArray[np.object_]
    sizes: Floats  # Of `volumes`, in bytes.


class _Wanted(NamedTuple):
    """What a claim asks of a free volume, but for its size."""

    grade: Grade
    access_modes: frozenset[str]
    selector: selectors.Selector = ()

    def accepts(self, volume: Volume) -> bool:
        is_usable = volume.grade == self.grade and not volume.terminating
        return is_usable and volume.suits(self.access_modes, self.selector)


class FreeVolumes:
    """The volumes that no claim has. Claims that differ only in size share a `_Suitable`."""

    def __init__(self, new_groups: Callable[[], NodeGroups]) -> None:
        self._new_groups = new_groups
        self._by_name: dict[str, Volume] = {}
        # By key and then value, only for the keys that some claim's selector has named.
        self._by_label: dict[str, dict[str, dict[str, Volume]]] = {}
        self._sets: OrderedDict[_Wanted, _Suitable] = OrderedDict()  # Least recent first.
        self._foreseen: set[_Wanted] = set()

    def put(self, name: str, volume: Volume | None) -> None:
        """None says that the volume is not free."""
        if (before := self._by_name.pop(name, None)) is not None:
            for key in self._by_label.keys() & before.labels.keys():
                unfile(self._by_label[key], before.labels[key], name)
            for suitable in self._sets.values():
                suitable.discard(before)
        if volume is not None:
            self._by_name[name] = volume
            for key in self._by_label.keys() & volume.labels.keys():
                self._by_label[key].setdefault(volume.labels[key], {})[name] = volume
            for suitable in self._sets.values():
                suitable.add(volume)
            # The usual claim's set grows with the volumes, so that no pod waits for it to be built.
            if (usual := _Wanted(volume.grade, volume.access_modes)) not in self._foreseen:
                self._foreseen.add(usual)
                self._suitable(usual)

    def smallest(self, claim: Claim, count: int) -> Candidates:
        """Of each set of volumes that reach the same nodes, the `count` smallest that will do."""
        wanted = _Wanted(claim.grade, claim.access_modes, claim.selector)
        return self._suitable(wanted).smallest(claim.size, count)

    def _suitable(self, wanted: _Wanted) -> "_Suitable":
        suitable = self._sets.pop(wanted, None)
        if suitable is None or suitable.is_mostly_empty():
            suitable = _Suitable(wanted, self._new_groups(), self._narrowed(wanted.selector))
        self._sets[wanted] = suitable
        if len(self._sets) > _CACHED_SETS:
            self._sets.popitem(last=False)
        return suitable

    def _narrowed(self, selector: selectors.Selector) -> Iterable[Volume]:
        """Every volume that the selector matches, and some that it does not."""
        choices = [self._having(r.key, set(r.values)) for r in selector if r.operator == "In"]
        fewest = min(choices, key=lambda sets: sum(map(len, sets)), default=[self._by_name])
        return (volume for each in fewest for volume in each.values())

    def _having(self, key: str, values: Collection[str]) -> list[dict[str, Volume]]:
        if key not in self._by_label:
            by_value = self._by_label[key] = {}
            for name, volume in self._by_name.items():
                if key in volume.labels:
                    by_value.setdefault(volume.labels[key], {})[name] = volume
        return [self._by_label[key].get(value, {}) for value in values]


class _Smallest:
    """The smallest volumes of each group that hold some size, indexed [place, group]."""

    def __init__(self, count: int) -> None:
        self.volumes = np.zeros((count, 0), np.object_)
        self.ids = np.zeros((count, 0), np.int64)  # 0 where the group has no more.
        self.sizes = np.zeros((count, 0))
        self.generation = 0


class _Suitable:
    """The free volumes that suit a claim but for its size, grouped by the nodes that they reach."""

    def __init__(self, wanted: _Wanted, groups: NodeGroups, volumes: Iterable[Volume]) -> None:
        self._wanted = wanted
        self._groups = groups
        self._clock = RowClock()  # Of the groups.
        self._sorted: list[list[Volume]] = []  # By group.
        self._group_of: dict[str, int] = {}
        self._sizes: list[int] = []  # Each that a volume has had, in order.
        self._smallest: OrderedDict[tuple[int, int], _Smallest] = OrderedDict()
        for volume in volumes:
            self.add(volume)

    def is_mostly_empty(self) -> bool:
        return max(len(self._groups), len(self._sizes)) > 2 * len(self._group_of) + _SPARE_GROUPS

    def add(self, volume: Volume) -> None:
        if not self._wanted.accepts(volume):
            return
        group = self._group_of[volume.name] = self._groups.number(volume.affinity)
        if group == len(self._sorted):
            self._sorted.append([])
        bisect.insort(self._sorted[group], volume, key=_ORDER)
        self._clock.touch(group)
        at = bisect.bisect_left(self._sizes, volume.size)
        if self._sizes[at : at + 1] != [volume.size]:
            self._sizes.insert(at, volume.size)

    def discard(self, volume: Volume) -> None:
        if (group := self._group_of.pop(volume.name, None)) is not None:
            volumes = self._sorted[group]
            del volumes[bisect.bisect_left(volumes, _ORDER(volume), key=_ORDER)]
            self._clock.touch(group)

    def smallest(self, size: int, count: int) -> Candidates:
        # Claims whose sizes no volume lies between get the same answer.
        at = bisect.bisect_left(self._sizes, size)
        if at == len(self._sizes):
            nothing = np.zeros(0, np.int64)
            return Candidates(nothing, nothing, nothing, np.zeros(0, np.object_), np.zeros(0))
        found = self._current(self._sizes[at], count)
        rows, groups, overlap, *_ = self._groups.members()
        positions = (found.ids.shape[1] * np.arange(count)[:, np.newaxis] + groups).ravel()
        kept = np.flatnonzero(found.ids.take(positions) != 0)
        if overlap:
            kept = kept[np.argsort(_ranks(found).take(positions[kept]), kind="stable")]
        rows, positions = np.tile(rows, count)[kept], positions[kept]
        ids = found.ids.take(positions)
        return Candidates(rows, ids, positions, found.volumes.flatten(), found.sizes.flatten())

    def _current(self, size: int, count: int) -> _Smallest:
        found = self._smallest.pop((size, count), None) or _Smallest(count)
        self._smallest[size, count] = found
        if len(self._smallest) > _CACHED_SIZES:
            self._smallest.popitem(last=False)
        found.volumes = widened(found.volumes, len(self._groups))
        found.ids = widened(found.ids, len(self._groups))
        found.sizes = widened(found.sizes, len(self._groups))
        changed = self._clock.changed_since(found.generation)
        found.ids[:, changed], found.generation = 0, self._clock.generation
        for group in changed.tolist():
            volumes = self._sorted[group]
            first = bisect.bisect_left(volumes, (size, ""), key=_ORDER)
            for place, volume in enumerate(volumes[first : first + count]):
                found.volumes[place, group], found.ids[place, group] = volume, id(volume)
                found.sizes[place, group] = in_bytes(volume.size)
        return found


def _ranks(found: _Smallest) -> Ints:
    """The place of each volume among those of all groups."""
    at = np.flatnonzero(found.ids)
    keys = list(map(_ORDER, found.volumes.flat[at]))
    ranks = np.zeros_like(found.ids)
    ranks.flat[at[sorted(range(len(at)), key=keys.__getitem__)]] = np.arange(len(at))
    return ranks
