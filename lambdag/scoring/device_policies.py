"""Turns a profile's device scorers into the order in which a node's devices are chosen."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lambdag.claims.dra.allocator import FIRST_FIT, NO_FORECAST, Allocator, DevicePolicy
from lambdag.config import scorers
from lambdag.kernels.candidates import ROUNDING
from lambdag.kernels.dra import costs
from lambdag.kernels.dra.costs import Criteria
from lambdag.kernels.dra.value_sets import LACKING
from lambdag.kernels.jit import MIXER, Ints
from lambdag.model.dra.requests import MAX_RESULTS
from lambdag.scoring.demand import DeviceDemand

POINTS_PER_CARD = 10.0


class DeviceCriteria:
    """How a profile ranks the devices within a node.

    Nothing is blended: the scorers of one tier count in the order listed.
    """

    def __init__(self, ranking: Sequence[tuple[int, Any, float]]) -> None:
        """For each device scorer of a profile: its criterion, settings and tier's tolerance."""
        self.fragmentation: scorers.DeviceFragmentation | None = None
        self.tolerances = np.full(costs.CRITERION_COUNT, ROUNDING)
        for criterion, settings, tolerance in ranking:
            if criterion == costs.FRAGMENTS and self.fragmentation is None:
                self.fragmentation = settings
                self.tolerances[criterion] += tolerance / POINTS_PER_CARD
        criteria = [criterion for criterion, _, _ in ranking]
        ranked = [costs.REPEATS, *dict.fromkeys(criteria), costs.SLACK] if criteria else []
        self.order = np.array(ranked, np.int64)
        self.heeds_rank, self.heeds_locality = costs.RANK in ranked, costs.SCATTER in ranked


class DevicePolicies:
    """Makes the `DevicePolicy` of each pod, and caches what it says of each device."""

    def __init__(self, allocator: Allocator) -> None:
        self.allocator = allocator
        self._cluster = allocator.cluster
        self._demand = DeviceDemand(self._cluster)
        self._settings = allocator.cluster.config.devices
        self._generation = -1
        self._kinds_from: Ints | None = None

    def policy(self, criteria: DeviceCriteria, load: dict[str, int]) -> DevicePolicy:
        """The policy for a pod with this load. The cluster's `cards` must be fresh."""
        if not len(criteria.order):
            return FIRST_FIT
        demand, forecast = self._demand, NO_FORECAST
        if criteria.fragmentation is not None:
            forecast = demand.forecast(criteria.fragmentation)
        self._refresh(demand.device_kinds if forecast is not NO_FORECAST else None)
        settings = self._settings
        searched = Criteria(
            criteria.order,
            criteria.tolerances,
            self._ranks,
            self._groups if criteria.heeds_locality else self._groups[:0],
            self._lists,
            self._kinds,
            criteria.heeds_rank and bool(settings.prefer) and settings.precedence == "admin",
            breaks_ties=False,
        )
        if forecast is NO_FORECAST:
            return DevicePolicy(searched)
        amounts = tuple((name, load.get(name, 0)) for name in demand.resources)
        return DevicePolicy(searched, forecast, *self._cluster.tensors.request(amounts))

    def with_ready_first(self, policy: DevicePolicy) -> DevicePolicy:
        """The policy with binding conditions last. Only the admin's list outranks that."""
        criteria, is_late = (
            policy.criteria,
            self._cluster.inventory.tensors().with_binding_conditions(),
        )
        if is_late is None or not len(criteria.order):  # First fit meets their pools last anyway.
            return policy
        order, ranks = criteria.order.tolist(), is_late.astype(np.int64)
        if self._settings.prefer and costs.RANK in order:
            ranks += criteria.ranks * (MAX_RESULTS + 1)
        else:
            order = list(dict.fromkeys([costs.REPEATS, costs.RANK, *order]))
        return policy._replace(criteria=criteria._replace(order=np.array(order), ranks=ranks))

    def _refresh(self, forecast_kinds: Ints | None) -> None:
        matching = self._cluster.matching
        if self._generation == matching.generation() and self._kinds_from is forecast_kinds:
            return
        self._generation, self._kinds_from = matching.generation(), forecast_kinds
        builds, prefer = (self._cluster.inventory.tensors().table.builds, self._settings.prefer)
        self._ranks = np.full(len(builds), len(prefer))
        for rank in reversed(range(len(prefer))):
            self._ranks[matching.accepted(prefer[rank])] = rank
        each_alone = {name: matching.attributes([name]) for name in self._settings.locality}
        known = [name for name, sets in each_alone.items() if (sets.codes != LACKING).any()]
        # A list of NUMA nodes has the nearest first, so that breaks ties.
        listed = [name for name in known if (each_alone[name].codes < 0).any()]
        self._groups, self._lists = matching.attributes(known, listed)
        self._kinds = (builds * 37 + self._ranks) * MIXER
        if forecast_kinds is not None:
            self._kinds += forecast_kinds
