"""A ResourceClaim: the devices that it holds, and the pods that it is reserved for."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from lambdag.model.api import device_wire, wire
from lambdag.model.dra.devices import Amounts, Device, PoolId
from lambdag.model.dra.requests import ClaimSpec, spec_from_wire
from lambdag.model.errors import BadInput
from lambdag.model.values import selectors, times
from lambdag.model.values.quantity import parse_resource_list

# With it, kube-controller-manager frees the devices when the last consumer has gone.
FINALIZER = "resource.kubernetes.io/delete-protection"
EXTENDED_ANNOTATION = "resource.kubernetes.io/extended-resource-claim"
MAX_CONSUMERS = 256


class Result(msgspec.Struct, frozen=True, gc=False):
    """One allocated device, or one share of it."""

    request: str
    pool: PoolId
    device: str
    is_admin: bool = False
    consumed: Amounts | None = None  # None for the whole device.
    binding_conditions: tuple[str, ...] = ()
    failure_conditions: tuple[str, ...] = ()
    skipped_operations: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.pool}/{self.device}"


class TrueCondition(NamedTuple):
    """A binding condition or a failure condition that a driver has set."""

    result: Result
    type: str
    text: str = ""  # Its reason and message.


class Allocation(msgspec.Struct, frozen=True, gc=False):
    """A claim's `status.allocation`, with what `status.devices` says of its binding conditions."""

    results: tuple[Result, ...]
    nodes: selectors.NodeTerms
    allocated_at: int | None = None  # Unix time. It is read only beside binding conditions.
    true_conditions: tuple[TrueCondition, ...] = ()

    @property
    def has_binding_conditions(self) -> bool:
        return any(each.binding_conditions for each in self.results)

    @property
    def is_ready(self) -> bool:
        """Whether a pod that uses it may be bound."""
        return not (self.failures() or self.unmet())

    def failures(self) -> list[TrueCondition]:
        return [
            each for each in self.true_conditions if each.type in each.result.failure_conditions
        ]

    def unmet(self) -> list[tuple[Result, str]]:
        """The binding conditions that are not true yet."""
        wanted = Counter((each, name) for each in self.results for name in each.binding_conditions)
        # Counted, since two shares of one device can be equal results.
        return list(wanted - Counter((each.result, each.type) for each in self.true_conditions))


class Consumer(NamedTuple):
    """An entry of a claim's `status.reservedFor`."""

    uid: str
    name: str
    resource: str = "pods"
    api_group: str = ""

    @classmethod
    def of_group(cls, uid: str, name: str) -> "Consumer":
        return cls(uid, name, "podgroups", "scheduling.k8s.io")


class RequestMapping(NamedTuple):
    """An entry of a pod's `status.extendedResourceClaimStatus.requestMappings`."""

    container: str
    resource: str
    request: str


class ResourceClaim(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A ResourceClaim, reduced to what scheduling reads."""

    key: str
    uid: str
    version: str = ""
    controller_uid: str = ""
    terminating: bool = False
    finalizers: tuple[str, ...] = ()
    spec: ClaimSpec
    allocation: Allocation | None = None
    consumers: tuple[Consumer, ...] = ()
    is_extended: bool = False  # A scheduler's, for the extended resources of its controller.
    exists: bool = True  # False for such a claim that we are to create. It has no uid yet.
    mappings: tuple[RequestMapping, ...] = ()  # Known only of one that we are to create.

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    def is_reserved_for(self, uid: str) -> bool:
        return any(each.uid == uid for each in self.consumers)

    def released_by(self, uid: str) -> "ResourceClaim":
        """The claim once that pod has let go. Without the finalizer, its allocation stays."""
        others = tuple(each for each in self.consumers if each.uid != uid)
        allocation = self.allocation if others or FINALIZER not in self.finalizers else None
        return msgspec.structs.replace(self, consumers=others, allocation=allocation)


class PlannedAllocation(msgspec.Struct, frozen=True, gc=False):
    """An allocation that we have chosen, with all that it takes to write it."""

    allocation: Allocation
    devices: tuple[Device, ...]  # One for each result, as it was when it was chosen.
    tolerations: tuple[bytes, ...]  # One list for each result, as JSON.
    config: tuple[wire.Json, ...]


class DeviceChoice(msgspec.Struct, frozen=True, gc=False):
    """A claim to reserve for a pod. If nothing is `planned`, it is allocated already."""

    claim: ResourceClaim
    planned: PlannedAllocation | None

    @property
    def allocation(self) -> Allocation | None:
        return self.planned.allocation if self.planned else self.claim.allocation


def claim_from_wire(claim: device_wire.Claim) -> ResourceClaim:
    metadata, status = claim.metadata, claim.status
    return ResourceClaim(
        key=metadata.key,
        uid=metadata.uid,
        version=metadata.resource_version,
        controller_uid=owner.uid if (owner := metadata.controller) else "",
        terminating=metadata.deletion_timestamp is not None,
        finalizers=tuple(metadata.finalizers),
        spec=spec_from_wire(claim.spec),
        allocation=_allocation(status.allocation, status.devices or [])
        if status.allocation
        else None,
        consumers=tuple(
            Consumer(c.uid, c.name, c.resource, c.api_group) for c in status.reserved_for
        ),
        is_extended=metadata.annotations.get(EXTENDED_ANNOTATION) == "true",
    )


def _allocation(
    written: device_wire.Allocation, statuses: list[device_wire.DeviceStatus]
) -> Allocation:
    results, nodes = (
        written.devices.results or [],
        selectors.from_node_selector(written.node_selector),
    )
    if not any(each.binding_conditions for each in results):
        return Allocation(tuple(map(_result, results)), nodes)
    return Allocation(
        tuple(map(_result, results)),
        nodes,
        times.unix_time(written.allocation_timestamp or ""),
        tuple(found for each in results for found in _true_conditions(each, statuses)),
    )


def _result(written: device_wire.Result) -> Result:
    return Result(
        written.request,
        PoolId(written.driver, written.pool),
        written.device,
        bool(written.admin_access),
        _consumed(written),
        tuple(written.binding_conditions),
        tuple(written.binding_failure_conditions),
        tuple(written.skip_node_operations),
    )


def _true_conditions(
    written: device_wire.Result, statuses: list[device_wire.DeviceStatus]
) -> Iterator[TrueCondition]:
    """From the entry for its share, or else from the one for the whole device."""
    device = written.driver, written.pool, written.device
    by_share = {s.share_id: s for s in statuses if (s.driver, s.pool, s.device) == device}
    status = by_share.get(written.share_id, by_share.get(None))
    if status is None or not written.binding_conditions:
        return
    true = {each.type: each for each in status.conditions or () if each.status == "True"}
    for name in (*written.binding_failure_conditions, *written.binding_conditions):
        if (found := true.get(name)) is not None:
            text = ": ".join(filter(None, (found.reason, found.message)))
            yield TrueCondition(_result(written), name, text)


def _consumed(result: device_wire.Result) -> Amounts | None:
    if result.share_id is None:
        return None
    try:
        return tuple(sorted(parse_resource_list(result.consumed_capacity, "").items()))
    except BadInput:
        return None  # A share of unknown size takes the whole device.
