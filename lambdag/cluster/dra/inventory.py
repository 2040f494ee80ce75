"""The cluster's devices: which node can use which, and how much of each is allocated."""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lambdag.cluster import changes
from lambdag.cluster.changes import Change
from lambdag.cluster.dra.pools import Pool, Pools
from lambdag.cluster.dra.tensors import DeviceTensors
from lambdag.cluster.nodes.selection import Selection
from lambdag.cluster.nodes.table import NodeTable, RowClock
from lambdag.cluster.objects import Objects
from lambdag.kernels.dra.tables import DeviceTable, FreeDevices
from lambdag.kernels.jit import Ints, Mask
from lambdag.model.dra.claims import Result
from lambdag.model.dra.devices import SKIP_FEATURE, Device, NodeSelection, PoolId

_SPARE_DEVICES = 1024  # Besides as many as are in use, this many may be out of date.


class Layout(NamedTuple):
    """Which devices each node can use. It is the same object until a device or a node changes."""

    table: DeviceTable
    is_unsettled: Mask  # By node: whether it can use a pool that is skipped.
    most_nearby: int
    lacks_feature: Mask  # By node: whether it reaches devices that need a feature which it lacks.
    despite_features: DeviceTable  # With those devices too.


class _Entry(NamedTuple):
    pool: Pool
    numbers: dict[str, int]  # By the device's name.
    runs: list[tuple[NodeSelection, int, int]]
    has_binding_conditions: bool
    skipping: list[int]  # The starts of the runs that skip node operations.


class Inventory:
    """The published devices and their allocations.

    A pool that changes is added again under new numbers, when a pod next needs devices.
    """

    def __init__(
        self, table: NodeTable, selection: Selection, objects: Objects, feed: changes.Changes
    ) -> None:
        self._nodes = table
        self._selection = selection
        self._changes = feed
        self._pools = Pools(objects)
        self._tensors = DeviceTensors()
        self._entries: dict[PoolId, _Entry] = {}
        self._problems: dict[PoolId, str] = {}
        self._results: dict[PoolId, Counter[Result]] = {}
        self._live_count = 0
        self._layout: Layout | None = None
        self._laid_out_at = -1
        self.clock = RowClock()  # Of the nodes whose own devices were allocated or freed.
        self.remote_changes = 0  # How often that has happened to any other device.
        self.has_kernels = True  # If not, a call to a kernel for devices would first compile it.

    def tensors(self) -> DeviceTensors:
        if self._pools.changed:
            self._update()
        return self._tensors

    def problems(self) -> dict[PoolId, str]:
        """Why each skipped pool is skipped."""
        self.tensors()
        return self._problems

    def layout(self) -> Layout:
        tensors = self.tensors()
        if self._layout is None or self._laid_out_at != self._nodes.clock.generation:
            self._layout, self._laid_out_at = self._lay_out(tensors), self._nodes.clock.generation
        return self._layout

    def are_published(self) -> Mask:
        """By device: False if a later version of its pool has taken its place."""
        spans, size = self.layout().table.spans, len(self._tensors.devices) + 1
        edges = np.bincount(spans[:, 0], minlength=size) - np.bincount(spans[:, 1], minlength=size)
        return np.cumsum(edges[:-1]) > 0

    def device(self, result: Result) -> Device | None:
        devices = self.tensors().devices
        return None if (number := self.number(result)) is None else devices[number]

    def numbers(self, devices: Iterable[tuple[PoolId, str]]) -> list[int]:
        """Of those that are published."""
        self.tensors()
        known = ((self._entries[pool], name) for pool, name in devices if pool in self._entries)
        return [entry.numbers[name] for entry, name in known if name in entry.numbers]

    def count(self, results: Iterable[Result], sign: int) -> None:
        """Count allocation results. One for an unpublished device counts once it is published."""
        for result in (each for each in results if not each.is_admin):
            counted = self._results.setdefault(result.pool, Counter())
            counted[result] += sign
            if not counted[result]:
                del counted[result]
                if not counted:
                    del self._results[result.pool]
            if (number := self.number(result)) is not None:
                self._tensors.apply(self._tensors.free_devices, number, result, sign)
                self._note(number, is_freed=sign < 0)

    def open(self, results: Iterable[Result]) -> None:
        """Wake the pods that may want these devices, whose reservation has ended."""
        for number in (self.number(each) for each in results):
            if number is not None:
                self._note(number, is_freed=True)

    def apply(self, free_devices: FreeDevices, results: Iterable[Result], sign: int) -> None:
        """Count the results in `free_devices` alone, and wake no pod."""
        for result in results:
            if not result.is_admin and (number := self.number(result)) is not None:
                self._tensors.apply(free_devices, number, result, sign)

    def is_overdrawn(self, free_devices: FreeDevices, results: Iterable[Result]) -> bool:
        numbers = (self.number(each) for each in results if not each.is_admin)
        return any(n is not None and self._tensors.is_overdrawn(free_devices, n) for n in numbers)

    def number(self, result: Result) -> int | None:
        entry = self._entries.get(result.pool)
        return None if entry is None else entry.numbers.get(result.device)

    def _note(self, number: int, *, is_freed: bool) -> None:
        if (row := self._nodes.rows.get(self._tensors.local_nodes[number])) is not None:
            self.clock.touch(row)
        else:
            self.remote_changes += 1
        if is_freed and row is not None:
            self._changes.opened_rows.append(row)
        elif is_freed:
            self._changes.keys.append(Change.REMOTE_DEVICES)

    def _update(self) -> None:
        changed, self._pools.changed = self._pools.changed, set()
        if len(self._tensors.devices) > 2 * self._live_count + _SPARE_DEVICES:
            self._tensors, changed = DeviceTensors(), changed | self._pools.all_ids()
        pools: dict[PoolId, Pool] = {}
        for key in sorted(changed):
            self._problems.pop(key, None)
            if (old := self._entries.pop(key, None)) is not None:
                self._live_count -= len(old.numbers)
            if (pool := self._pools.assemble(key)) is not None:
                pools[key] = pool
        tensors, first = self._tensors, len(self._tensors.devices)
        tensors.extend(pools.values())
        for key, pool in pools.items():
            self._entries[key] = _entry(pool, first)
            first += len(pool.devices)
            self._live_count += len(pool.devices)
            if pool.problem is not None:
                self._problems[key] = pool.problem
            self.apply(tensors.free_devices, self._results.get(key, Counter()).elements(), +1)
        self._layout = None

    def _lay_out(self, tensors: DeviceTensors) -> Layout:
        size, known = len(self._nodes), self._nodes.rows
        is_unsettled = np.zeros(size, np.bool_)
        own, parts = list[tuple[int, int, int]](), list[Ints]()  # Of a row, a start and an end.
        late: list[int] = []  # The starts of the pools with binding conditions, which come last.
        skipping: list[int] = []
        for key in sorted(self._entries):
            pool, _, runs, is_late, own_skipping = self._entries[key]
            skipping += own_skipping
            late += [start for _, start, _ in runs] if is_late else ()
            for nodes in pool.selections if pool.problem else ():
                is_unsettled[self._rows(nodes)] = True
            for nodes, start, end in runs:
                if nodes.node_name in known:
                    own.append((known[nodes.node_name], start, end))
                elif len(rows := self._rows(nodes)):
                    parts.append(np.column_stack([rows, np.tile((start, end), (len(rows), 1))]))
        runs_by_row = np.concatenate([np.array(own, np.int64).reshape(-1, 3), *parts])
        rows, starts, ends = runs_by_row.T
        order = np.lexsort((starts, np.isin(starts, late), rows))
        rows, starts, ends = (runs_by_row := runs_by_row[order]).T
        usable = reached = _with_spans(tensors.table, runs_by_row, size)
        lacks_feature = np.zeros(size, np.bool_)
        if skipping:
            is_cut = np.isin(starts, skipping)
            is_cut &= ~self._selection.declaring(frozenset([SKIP_FEATURE]), rows)
            lacks_feature[rows[is_cut]] = True
            usable = _with_spans(tensors.table, runs_by_row[~is_cut], size)
        most_nearby = int(np.bincount(rows, ends - starts).max(initial=0))
        return Layout(usable, is_unsettled, most_nearby, lacks_feature, reached)

    def _rows(self, nodes: NodeSelection) -> Ints:
        if not nodes.node_name:
            return self._selection.reach(None if nodes.term is None else (nodes.term,))
        row = self._nodes.rows.get(nodes.node_name)
        return np.array([] if row is None else [row], np.int64)


def _with_spans(table: DeviceTable, runs_by_row: Ints, size: int) -> DeviceTable:
    rows, starts, ends = runs_by_row.T
    return table._replace(
        span_starts=np.searchsorted(rows, np.arange(size + 1)),
        spans=np.column_stack([starts, ends]),
    )


def _entry(pool: Pool, first: int) -> _Entry:
    runs, skipping, start = [], list[int](), first
    alike = itertools.groupby(pool.devices, lambda each: (each.nodes, each.skipped_operations))
    for (nodes, skipped), devices in alike:
        skipping += [start] if skipped else ()
        runs.append((nodes, start, start := start + len(list(devices))))
    numbers = {device.name: first + at for at, device in enumerate(pool.devices)}
    is_late = any(device.binding_conditions for device in pool.devices)
    return _Entry(pool, numbers, runs, is_late, skipping)
