"""The devices that a reservation keeps for a gang: free ones, or those of jobs that will end."""

import functools
from collections.abc import Container

from msgspec.structs import replace

from lambdag.claims.dra import resource_claims
from lambdag.claims.dra.allocator import Allocator
from lambdag.claims.dra.match import DeviceMatch
from lambdag.kernels.dra.tables import FreeDevices
from lambdag.kernels.jit import Ints
from lambdag.model.dra.claims import DeviceChoice, Result
from lambdag.model.pods.pod import Pod


class DeviceRoom:
    """Chooses devices in one pass over a gang's pod sets. Its `placeholders`' own count as free."""

    def __init__(self, allocator: Allocator, placeholders: Container[str]) -> None:
        self._allocator = allocator
        self._cluster = allocator.cluster
        self._placeholders = placeholders
        self._kept: list[Result] = []
        self._match: DeviceMatch | None = None
        self._now_and_later: tuple[FreeDevices, ...] = ()

    def limit(self, pod: Pod, now: Ints, later: Ints) -> None:
        """Lower the pod's slots to what the devices allow. `keep` is then for such pods."""
        self._match = None
        if not self._cluster.needs_devices(pod) or resource_claims.find_problem(self._cluster, pod):
            return
        match = DeviceMatch(self._allocator, pod, ignoring=self._placeholders)
        if match.has_own_claims:
            self._match = match
            self._now_and_later = (
                FreeDevices(*(each.copy() for each in match.free_devices)),
                match.idle_devices(),
            )
            self._cluster.inventory.apply(self._now_and_later[1], self._long_running, +1)
            for slots, free_devices in zip((now, later), self._now_and_later, strict=True):
                self._cluster.inventory.apply(free_devices, self._kept, +1)
                match.limit_slots(slots, free_devices)

    def keep(self, uid: str, row: int) -> tuple[DeviceChoice, ...]:
        if (match := self._match) is None:
            return ()
        found = next(
            filter(None, (match.choices(row, free_devices=each) for each in self._now_and_later)),
            (),
        )
        results = [r for each in found if each.planned for r in each.planned.allocation.results]
        self._kept += results
        for free_devices in self._now_and_later:
            self._cluster.inventory.apply(free_devices, results, +1)
        # Each placeholder needs claims of its own.
        return tuple(
            DeviceChoice(replace(c.claim, key=f"{uid} {c.claim.key}"), c.planned) for c in found
        )

    @functools.cached_property
    def _long_running(self) -> list[Result]:
        placements = self._cluster.placements
        return [
            result
            for claim in self._cluster.allocations.claims.values()
            if claim.allocation is not None
            and any(
                c.uid in placements and placements[c.uid].pod.is_long_running
                for c in claim.consumers
            )
            for result in claim.allocation.results
        ]
