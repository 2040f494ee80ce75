"""The claims to expect next, more of those of the pods that run or wait now, as arrays."""

import numpy as np

from lambdag.claims.dra.allocator import NO_FORECAST, Allocator
from lambdag.cluster.dra.inventory import Layout
from lambdag.cluster.nodes.tensors import MAX_AMOUNT
from lambdag.cluster.pods.demand import Shape
from lambdag.config import scorers
from lambdag.kernels.dra import fragments
from lambdag.kernels.dra.fragments import Forecast
from lambdag.kernels.dra.tables import MATCH
from lambdag.kernels.jit import MIXER, Floats, Ints, Mask
from lambdag.model.dra import devices
from lambdag.model.dra.requests import DeviceFilter, FirstAvailable
from lambdag.model.pods.pod import NodeConstraints
from lambdag.model.values import quantity
from lambdag.scoring.demand.resources import sample

MAX_SHAPES = 512
_NOTHING_TAKEN = 1e30  # The inverse of an amount of zero.


class DeviceDemand:
    """It also keeps the cluster's column of cards, which packing scorers count like a resource."""

    def __init__(self, allocator: Allocator) -> None:
        self._cluster = allocator.cluster
        self._matching = allocator.matching
        self._counts: dict[Shape, int] | None = None
        self._listed: list[Shape] = []
        self._layout: Layout | None = None
        self._generation = -1
        self._counted_at = 0
        self._forecast = NO_FORECAST
        self.expects_claims = False  # For accelerators that some node has.
        self.resources: list[str] = []
        self.device_kinds = np.zeros(0, np.int64)  # Equal for devices that serve the same needs.
        self._need_of: dict[FirstAvailable, int] = {}
        self._loads: dict[FirstAvailable, int] = {}

    def refresh(self) -> None:
        counts, inventory = self._cluster.demand.device_shapes(), self._cluster.inventory
        if not counts:
            self._counts, self._listed, self.expects_claims = counts, [], False
            return
        layout, generation = inventory.layout(), self._matching.generation()
        is_stale = layout is not self._layout or generation != self._generation
        if is_stale or counts is not self._counts:
            listed, self._numbers = sample(counts, MAX_SHAPES)
            if is_stale or listed != self._listed:
                requests = [each.options for each in listed if each.options]
                if is_stale or not self._listed or self._need_of.keys() != set(requests):
                    self._describe_needs(requests, layout)
                self._describe_shapes(listed, requests)
            self._counts, self._listed = counts, listed
            self._layout, self._generation = layout, generation
        if self._counted_at != inventory.clock.generation:
            self._count_cards(layout)

    def forecast(self, settings: scorers.DeviceFragmentation) -> Forecast:
        if not self.expects_claims:
            return NO_FORECAST
        weights = self._numbers * (
            self._sizes if settings.weighting == "demand" else self._sizes > 0
        )
        return self._forecast._replace(weights=weights / weights.sum(), fill=float(settings.fill))

    def load(self, options: FirstAvailable) -> int:
        """About how many thousandths of a card such a request takes."""
        return self._loads.get(options, 0)

    def _describe_needs(self, requests: list[FirstAvailable], layout: Layout) -> None:
        cluster, table, accelerators = self._cluster, layout.table, self._accelerators()
        need_of = {each: self._likely(each) for each in dict.fromkeys(requests)}
        index_of = {need: index for index, need in enumerate(dict.fromkeys(need_of.values()))}
        matches = [self._matching.matches(device_filter) for device_filter, _ in index_of]
        serves = (np.array([each.codes for each in matches]) == MATCH) & accelerators
        takes = np.array([each.takes for each in matches], np.float64)  # [need, form, capacity]
        units = self._units(takes)
        self._loads = {}
        for options, need in need_of.items():
            if len(found := np.flatnonzero(serves[index_of[need]])):
                unit = units[index_of[need], table.types[found[0]]] * table.card_shares[found[0]]
                self._loads[options] = round(1000 * need[1] * unit)
        self._need_of = {options: index_of[need] for options, need in need_of.items()}
        drivers = cluster.inventory.tensors().local_drivers
        is_counted = np.isin(drivers, np.unique(drivers[serves.any(axis=0)]))
        self.device_kinds = _digests(serves) + is_counted
        self._forecast = NO_FORECAST._replace(
            is_counted=is_counted,
            serves=np.ascontiguousarray(serves.T),
            inverse_takes=np.ascontiguousarray(_inverse(takes).transpose(1, 2, 0)),
            units=np.ascontiguousarray(units.T),
            counts=np.array([count for _, count in index_of], np.float64),
        )
        self._nearby, self._counted_at = np.zeros(layout.most_nearby, np.int64), -1

    def _describe_shapes(self, listed: list[Shape], requests: list[FirstAvailable]) -> None:
        self._sizes = np.array([self.load(each) for each in requests])
        self.expects_claims = bool(self._sizes.any())
        kinds: dict[NodeConstraints, int] = {}
        kind_of = [kinds.setdefault(each.constraints, len(kinds)) for each in listed]
        admits = np.array([self._cluster.selection.admitting(each) for each in kinds])
        self._forecast = self._forecast._replace(
            needs=np.array([self._need_of[each] for each in requests]),
            inverse_requests=_inverse(self._requests(listed)),
            admits=np.ascontiguousarray(admits.T),
            constraints=np.array(kind_of),
            admits_kinds=_digests(admits),
        )

    def _likely(self, options: FirstAvailable) -> tuple[DeviceFilter, int]:
        """The first alternative for which the cluster has any device."""
        *earlier, last = options.in_order
        codes = ((each, self._matching.matches(each[0]).codes) for each in earlier)
        return next((each for each, own in codes if (own == MATCH).any()), last)

    def _accelerators(self) -> Mask:
        """By device: whether it is one, and belongs to one node."""
        tensors, config = self._cluster.inventory.tensors(), self._cluster.config
        is_listed = [config.is_accelerator(devices.accelerator_name(d)) for d in tensors.drivers]
        return np.array([False, *is_listed])[tensors.local_drivers]

    def _units(self, takes: Floats) -> Floats:
        """[need, form]: the mean share of a device's capacities that one copy takes."""
        units = np.ones(takes.shape[:2])
        for kind, number in self._cluster.inventory.tensors().types.items():
            if kind.is_shared:
                limits = np.array([max(each.value, 1) for each in kind.capacities], np.float64)
                shares = takes[:, number, : len(limits)] / limits
                units[:, number] = shares.sum(axis=1) / max(len(limits), 1)
        return units

    def _requests(self, listed: list[Shape]) -> Floats:
        """Pod slots are left out, or no two nodes would look alike."""
        names = {name for shape in listed for name, _ in shape.requests} - {quantity.PODS}
        self.resources = sorted(names)
        amounts = [dict(shape.requests) for shape in listed]
        lines = [
            [min(each.get(name, 0), MAX_AMOUNT) for each in amounts] for name in self.resources
        ]
        return np.array(lines, np.float64).reshape(len(names), len(listed))

    def _count_cards(self, layout: Layout) -> None:
        inventory, tensors = self._cluster.inventory, self._cluster.tensors
        rows = np.arange(len(self._cluster.table))
        if self._counted_at >= 0:
            rows = inventory.clock.changed_since(self._counted_at)
        column, free_devices = tensors.column(quantity.DEVICES), inventory.tensors().free_devices
        lines = tensors.allocatable[column], tensors.used[column]
        fragments.count_cards(
            layout.table, free_devices, self._forecast.is_counted, rows, self._nearby, *lines
        )
        self._counted_at = inventory.clock.generation


def _inverse(amounts: Floats) -> Floats:
    return np.where(amounts > 0, 1 / np.maximum(amounts, 1), _NOTHING_TAKEN)


def _digests(lines: Mask) -> Ints:
    """One even number for each column."""
    digests = np.zeros(lines.shape[1], np.int64)
    for line in np.packbits(lines, axis=0):
        digests = digests * MIXER + line
    return 2 * digests
