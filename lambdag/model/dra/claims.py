"""A ResourceClaim: the devices that it holds, and the pods that it is reserved for."""

from typing import NamedTuple

import msgspec

from lambdag.model.api import device_wire, wire
from lambdag.model.dra.devices import Amounts, Device, PoolId
from lambdag.model.dra.requests import ClaimSpec, spec_from_wire
from lambdag.model.errors import BadInput
from lambdag.model.values import selectors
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


class Allocation(msgspec.Struct, frozen=True, gc=False):
    """A claim's `status.allocation`."""

    results: tuple[Result, ...]
    nodes: selectors.NodeTerms
    has_binding_conditions: bool = False


class Consumer(NamedTuple):
    """An entry of a claim's `status.reservedFor`."""

    uid: str
    name: str
    resource: str = "pods"
    api_group: str = ""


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
        allocation=_allocation(status.allocation) if status.allocation else None,
        consumers=tuple(
            Consumer(c.uid, c.name, c.resource, c.api_group) for c in status.reserved_for
        ),
        is_extended=metadata.annotations.get(EXTENDED_ANNOTATION) == "true",
    )


def _allocation(written: device_wire.Allocation) -> Allocation:
    results = written.devices.results or []
    return Allocation(
        tuple(
            Result(
                r.request, PoolId(r.driver, r.pool), r.device, bool(r.admin_access), _consumed(r)
            )
            for r in results
        ),
        selectors.from_node_selector(written.node_selector),
        any(each.binding_conditions for each in results),
    )


def _consumed(result: device_wire.Result) -> Amounts | None:
    if result.share_id is None:
        return None
    try:
        return tuple(sorted(parse_resource_list(result.consumed_capacity, "").items()))
    except BadInput:
        return None  # A share of unknown size takes the whole device.
