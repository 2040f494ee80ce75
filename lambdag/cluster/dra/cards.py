"""Counts each node's DRA accelerators as a resource, in thousandths of a card.

Only the drivers whose devices some running or waiting pod claims are counted.
"""

from typing import NamedTuple

import numpy as np

from lambdag.cluster.dra.inventory import Inventory, Layout
from lambdag.cluster.dra.matching import Matching
from lambdag.cluster.nodes.selection import Selection
from lambdag.cluster.nodes.tensors import ResourceTensors
from lambdag.cluster.pods.demand import Demand, Shape
from lambdag.cluster.pods.expected import ExpectedPods
from lambdag.kernels.dra import fragments
from lambdag.kernels.dra.tables import MATCH
from lambdag.kernels.jit import Floats, Ints, Mask
from lambdag.model.dra.devices import accelerator_name
from lambdag.model.dra.requests import DeviceFilter, FirstAvailable
from lambdag.model.pods.pod import Pod
from lambdag.model.values.quantity import DEVICES

MAX_SHAPES = 512


class Needs(NamedTuple):
    """What the expected pods' requests take. A need is a kind of device and a count."""

    of_request: dict[FirstAvailable, int]
    counts: Floats  # By need.
    serves: Mask  # [need, device]
    takes: Floats  # [need, device type, capacity]
    units: Floats  # [need, device type]: the mean share of its capacities that one copy takes.
    is_counted: Mask  # By device: on one node only, and of a driver that serves some need.


class Cards:
    """Keeps the tensors' column `DEVICES`. It lags behind changes until `refresh` is called."""

    def __init__(
        self,
        inventory: Inventory,
        matching: Matching,
        selection: Selection,
        tensors: ResourceTensors,
        demand: Demand,
    ) -> None:
        self._inventory = inventory
        self._matching = matching
        self._tensors = tensors
        self._demand = demand
        self._shapes: list[Shape] = []
        self._layout: Layout | None = None
        self._generation = self._counted_at = -1
        self.expected = ExpectedPods(selection, MAX_SHAPES)
        self.loads: dict[FirstAvailable, int] = {}  # About how much each request takes.
        self.are_claimed = False  # Whether an expected pod claims a card that some node has.

    def refresh(self) -> None:
        self.expected.update(self._demand.device_shapes())
        if not ((shapes := self.expected.shapes) and self._inventory.has_kernels):
            self._layout, self.are_claimed = None, False
            return
        layout, generation = self._inventory.layout(), self._matching.generation()
        is_stale = layout is not self._layout or generation != self._generation
        if is_stale or shapes is not self._shapes:
            self.requests = [each.options for each in shapes if each.options]  # By shape.
            if is_stale or self.needs.of_request.keys() != set(self.requests):
                self.needs: Needs = self._find_needs(layout)
                self._counted_at = -1
            self.are_claimed = any(self.loads.values())
            self._shapes, self._layout, self._generation = shapes, layout, generation
        if self._counted_at != self._inventory.clock.generation:
            self._count(layout)

    def by_node(self) -> tuple[Ints, Ints] | None:
        """Each node's cards as of now, all and allocated. None if no pod claims any."""
        self.refresh()
        if not (self.are_claimed and self._layout):
            return None
        column, size = self._tensors.columns[DEVICES], len(self._layout.is_unsettled)
        return self._tensors.allocatable[column, :size], self._tensors.used[column, :size]

    def may_take_any(self, pod: Pod) -> bool:
        """False if, as of the last refresh, it claims only other devices, such as NICs."""
        requests = self._demand.device_requests(pod)
        if self._layout is None:
            return bool(requests)
        return any(each in self.loads or each not in self.needs.of_request for each in requests)

    def _find_needs(self, layout: Layout) -> Needs:
        devices, table = self._inventory.tensors(), layout.table
        likely = {each: self._likely(each) for each in dict.fromkeys(self.requests)}
        index_of = {need: index for index, need in enumerate(dict.fromkeys(likely.values()))}
        matches = [self._matching.matches(wanted) for wanted, _ in index_of]
        names, drivers = map(accelerator_name, devices.drivers), devices.local_drivers
        is_listed = [False, *map(self._demand.has_accelerator, names)]
        serves = (np.array([m.codes for m in matches]) == MATCH) & np.array(is_listed)[drivers]
        # Cards that are kept out serve nobody, but they are there, and the audit must say so.
        selected = np.array([m.despite(frozenset(m.kept_out)) for m in matches]) == MATCH
        selected &= np.array(is_listed)[drivers]
        takes = np.array([each.takes for each in matches], np.float64)
        units = np.ones(takes.shape[:2])
        for kind, number in devices.types.items():
            if kind.is_shared:
                limits = np.array([max(each.value, 1) for each in kind.capacities], np.float64)
                shares = takes[:, number, : len(limits)] / limits
                units[:, number] = shares.sum(axis=1) / max(len(limits), 1)
        self.loads = {}
        for request, need in likely.items():
            if len(found := np.flatnonzero(selected[index_of[need]])):
                unit = units[index_of[need], table.types[found[0]]] * table.card_shares[found[0]]
                self.loads[request] = round(1000 * need[1] * unit)
        of_request = {request: index_of[need] for request, need in likely.items()}
        counts = np.array([count for _, count in index_of], np.float64)
        is_counted = np.isin(drivers, np.unique(drivers[selected.any(axis=0)]))
        return Needs(of_request, counts, serves, takes, units, is_counted)

    def _likely(self, request: FirstAvailable) -> tuple[DeviceFilter, int]:
        """The first alternative for which the cluster has any device."""
        *earlier, last = request.in_order
        return next((e for e in earlier if MATCH in self._matching.matches(e[0]).codes), last)

    def _count(self, layout: Layout) -> None:
        clock, free = self._inventory.clock, self._inventory.tensors().free_devices
        rows = np.arange(len(layout.is_unsettled))
        if self._counted_at >= 0:
            rows = clock.changed_since(self._counted_at)
        column, nearby = self._tensors.column(DEVICES), np.empty(layout.most_nearby, np.int64)
        lines = self._tensors.allocatable[column], self._tensors.used[column]
        fragments.count_cards(layout.table, free, self.needs.is_counted, rows, nearby, *lines)
        self._counted_at = clock.generation
