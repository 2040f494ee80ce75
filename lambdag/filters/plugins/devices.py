"""Where a pod's ResourceClaims are allocated, or can be."""

from collections.abc import Iterator, Mapping

import numpy as np

from lambdag.claims.dra import resource_claims
from lambdag.claims.dra.match import DeviceMatch
from lambdag.filters.filter import Filter, FixedFilter, NodeWhatIf
from lambdag.filters.inputs import FilterInput
from lambdag.filters.registry import filter_plugin
from lambdag.kernels.dra import search, state
from lambdag.kernels.jit import Mask
from lambdag.model import catalog
from lambdag.model.dra.claims import MAX_CONSUMERS
from lambdag.model.dra.devices import SKIP_FEATURE
from lambdag.model.pods.pod import Pod

_ELSEWHERE = "resourceclaim not available on the node"
_IN_USE = "resourceclaim in use"
_CONTESTED = "resourceclaim has a device that is also given to another claim"
_FEATURES = frozenset([SKIP_FEATURE])
_LACKS_FEATURE = f"node(s) didn't declare {SKIP_FEATURE}, which a device's skipNodeOperations needs"
NO_DEVICES = "cannot allocate all claims"
_GAVE_UP = f"node(s) reached the limit of the search for devices ({search.STEPS_PER_NODE:,} steps)"


@filter_plugin(140, ("resource_claims", "priority"), only_with="resource_claims")
def allocated_claims(given: FilterInput) -> Iterator[Filter]:
    if (match := given.devices) is None:
        return
    cluster, uid, size = given.cluster, given.pod.uid, len(given.cluster.table)
    for choice in match.settled:
        if (allocation := choice.allocation) is None:
            continue
        others = cluster.allocations.users(choice.claim) - {uid}
        consumer = given.pod.consumer_of(choice.claim.key).uid
        if is_shared := consumer != uid:  # Its PodGroup takes one entry, however many pods it has.
            others = {each.uid for each in choice.claim.consumers} - {consumer}
        # Another scheduler can write the same device at the same time. The API server allows it.
        is_contested = cluster.inventory.is_overdrawn(
            match.free_devices, allocation.results
        ) and not (
            any(u in cluster.placements and choice.claim.is_reserved_for(u) for u in others)
            or (is_shared and resource_claims.has_bound_user(cluster, choice.claim))
        )
        failures = {_ELSEWHERE: ~cluster.selection.reach_mask(allocation.nodes)}
        if any(each.skipped_operations for each in allocation.results):
            failures[_LACKS_FEATURE] = ~cluster.selection.declaring(_FEATURES, np.arange(size))
        if len(others) >= MAX_CONSUMERS or is_contested:
            failures = {_CONTESTED if is_contested else _IN_USE: np.ones(size, np.bool_)}
        yield FixedFilter(failures, [catalog.RESOURCE_CLAIMS] if is_contested else ())
        devices = filter(None, map(cluster.inventory.device, allocation.results))
        if field := max((each.unsupported for each in devices), default=""):
            reason = f"resourceclaim has a device for which lambdag does not support {field}"
            yield FixedFilter({reason: np.ones(size, np.bool_)}, resource_claims.CHANGE_KEYS)


_ASKED = ("resource_claims", "extended_requests", "requests", "priority")
_HELD = ("resource_claims", "extended_claim")


@filter_plugin(130, _ASKED, _HELD, only_with="resource_claims")
def free_devices(given: FilterInput) -> Iterator[Filter]:
    if given.devices is not None and given.devices.unallocated:
        yield DeviceFit(given.devices)


@filter_plugin(130, _ASKED, _HELD, allows_moves=True, only_with="extended_requests")
def extended_resources(given: FilterInput) -> Iterator[Filter]:
    """The batch optimizer goes by the counts in the tensors, and then allocates again."""
    if given.devices is not None and not given.pod.resource_claims:
        yield DeviceFit(given.devices)


class DeviceFit(Filter):
    """Free devices for the pod's claims. It runs late, so that only feasible nodes give errors."""

    change_keys = resource_claims.CHANGE_KEYS
    counts_reserved = False  # The free devices already lack the reserved ones.

    def __init__(self, match: DeviceMatch) -> None:
        self._match = match
        self._outcomes = np.full(len(match.cluster.table), state.UNKNOWN)

    def keep_passing(self, mask: Mask) -> None:
        if self.failing_row(mask) is None:
            mask &= self._outcomes == state.FOUND
        else:
            mask[:] = False

    def failing_row(self, mask: Mask) -> int | None:
        """One of these nodes on which the search meets an error."""
        if len(rows := np.flatnonzero(mask & (self._outcomes == state.UNKNOWN))):
            self._outcomes[rows] = self._match.outcomes(rows)
        failing = mask & (self._outcomes >= state.SELECTOR_FAILED)
        return int(failing.argmax()) if failing.any() else None

    def feels_evictions(self, row: int) -> bool:
        return bool(self._match.unallocated_on(row))

    def is_only_a_count(self, row: int) -> bool:
        """Whether the fit of the pod's requests says the same, whichever pods leave the node."""
        cluster = self._match.cluster
        return cluster.extended.are_plain(self._match.pod) and not any(
            each.resource_claims for each in cluster.placed.on(row)
        )

    def keep_resolvable(self, mask: Mask) -> None:
        match, rows = self._match, np.flatnonzero(mask)
        mask[rows] = (
            match.search(rows, free_devices=match.idle_devices()).outcomes != state.NOT_FOUND
        )

    def reasons(self, failed: Mask) -> Mapping[str, int]:
        gave_up = int(np.count_nonzero(failed & (self._outcomes == state.GAVE_UP)))
        return {NO_DEVICES: int(np.count_nonzero(failed)) - gave_up, _GAVE_UP: gave_up}

    def what_if(self, row: int) -> NodeWhatIf:
        return _DeviceWhatIf(self._match, row)


class _DeviceWhatIf:
    def __init__(self, match: DeviceMatch, row: int) -> None:
        self._match = match
        self._row = row
        self._leaving: dict[str, Pod] = {}
        self._passes: bool | None = None

    def shift(self, other: Pod, sign: int) -> None:
        if other.holds_devices:
            self._passes = None
            if sign < 0:
                self._leaving[other.uid] = other
            else:
                self._leaving.pop(other.uid, None)

    def passes(self) -> bool:
        if self._passes is None:
            match = self._match
            freed = resource_claims.freed_for(match.cluster, match.pod, self._leaving.values())
            self._passes = self._match.fits(self._row, freed=freed)
        return self._passes
