"""Writes to ResourceClaims. Each carries the claim's version, so none is applied twice."""

import uuid
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

import msgspec

from lambdag.kube import clock
from lambdag.kube.client.api import PROTOBUF, Api, ApiError, decode_reply
from lambdag.kube.writes import claim_protobuf
from lambdag.model import catalog
from lambdag.model.api import device_wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.server import Server
from lambdag.model.api.wire import Json
from lambdag.model.dra.claims import (
    EXTENDED_ANNOTATION,
    FINALIZER,
    Consumer,
    PlannedAllocation,
    ResourceClaim,
    Result,
    claim_from_wire,
)
from lambdag.model.pods.pod import Pod
from lambdag.model.values import quantity, selectors

_TIMESTAMP_FROM = 34  # The first release that knows `allocationTimestamp`.


class ClaimWrites:
    """The requests about ResourceClaims, in the API version that the server has."""

    def __init__(self, api: Api, server: Callable[[], Server]) -> None:
        self._api = api
        self._server = server

    async def read_back(self, claim: ResourceClaim) -> ResourceClaim | None:
        """The claim as it is now. None if it is gone, or if another has taken its name."""
        if (reply := await self._api.get_if_present(self._path_of(claim))) is None:
            return None
        current = _claim_from(reply)
        return current if current.uid == claim.uid else None

    async def create(self, claim: ResourceClaim, pod: Pod) -> ResourceClaim | None:
        """Creates the pod's claim for extended resources, or finds it made by an earlier send.

        None if it is an earlier attempt's.
        """
        if (created := await self._post(claim, pod)) is not None:
            return _claim_from(created)
        if (reply := await self._api.get_if_present(self._path_of(claim))) is None:
            return None
        found = _claim_from(reply)
        if not found.is_extended or found.controller_uid != pod.uid:
            message = f'resourceclaim "{claim.name}" exists, and was not created for this pod'
            raise ApiError(message, HTTPStatus.FORBIDDEN)
        return found if found.spec == claim.spec and not found.finalizers else None

    async def rehearse(self, claim: ResourceClaim, pod: Pod) -> None:
        """Raises if a quota or other admission would refuse `create`."""
        await self._post(claim, pod, {"dryRun": "All"})

    async def delete(self, claim: ResourceClaim) -> None:
        """Deletes it at once, which frees its devices. It must have no consumer that has a node."""
        if FINALIZER in claim.finalizers:
            others = tuple(each for each in claim.finalizers if each != FINALIZER)
            claim = await self._set_finalizers(claim, others)
        if not claim.terminating:
            options = {"preconditions": {"uid": claim.uid, "resourceVersion": claim.version}}
            await self._api.request("DELETE", self._path_of(claim), options)

    async def protect(self, claim: ResourceClaim) -> ResourceClaim:
        """Adds the finalizer that an allocated claim must have."""
        return await self._set_finalizers(claim, (*claim.finalizers, FINALIZER))

    async def reserve(
        self, claim: ResourceClaim, pod: Pod, planned: PlannedAllocation | None
    ) -> ResourceClaim:
        """Adds the pod as a consumer, in one write with a new allocation, which must have one."""
        consumers = (*claim.consumers, pod.consumer_of(claim.key))
        if planned is None:
            return await self._set_consumers(claim, consumers)
        allocation = _allocation(planned)
        if self._server().release >= _TIMESTAMP_FROM:
            allocation["allocationTimestamp"] = clock.timestamp()
        fields = {"/status/reservedFor": _consumers(consumers), "/status/allocation": allocation}
        return await self._set(claim, "/status", fields)

    async def release(self, claim: ResourceClaim, pod: Pod) -> None:
        """Drop the pod's reservation and, if it is the last, the allocation.

        The finalizer stays. kube-controller-manager removes it when the claim is deleted.
        """
        if (released := pod.releasing(claim)).allocation:
            await self._set_consumers(claim, released.consumers)
        else:
            await self._set(claim, "/status", {"/status": {}})

    async def _post(
        self, claim: ResourceClaim, pod: Pod, params: dict[str, str] | None = None
    ) -> bytes | None:
        """None if the name is taken."""
        manifest = {"apiVersion": self._kind().api_version, **_extended_claim(claim, pod)}
        collection = self._path_of(claim).rpartition("/")[0]
        try:
            return await self._api.request("POST", collection, manifest, params=params)
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
            return None

    async def _set_finalizers(self, claim: ResourceClaim, names: tuple[str, ...]) -> ResourceClaim:
        edit = partial(claim_protobuf.with_finalizers, finalizers=names)
        return await self._set_beside_parameters(claim, "", {"/metadata/finalizers": names}, edit)

    async def _set_consumers(
        self, claim: ResourceClaim, consumers: tuple[Consumer, ...]
    ) -> ResourceClaim:
        fields = {"/status/reservedFor": _consumers(consumers)}
        edit = partial(claim_protobuf.with_consumers, consumers=consumers)
        return await self._set_beside_parameters(claim, "/status", fields, edit)

    async def _set_beside_parameters(
        self, claim: ResourceClaim, part: str, fields: Json, edit: Callable[[bytes, str], bytes]
    ) -> ResourceClaim:
        """A write that must leave the text of a driver's parameters as it is.

        JSON does not show whether a patch would: only the server's refusal does.
        """
        try:
            return await self._set(claim, part, fields)
        except ApiError as error:
            if error.status != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
        stored = await self._api.request("GET", path := self._path_of(claim), accept=PROTOBUF)
        return _claim_from(await self._api.request("PUT", path + part, edit(stored, claim.version)))

    async def _set(self, claim: ResourceClaim, part: str, fields: Json) -> ResourceClaim:
        """A JSON Patch: a merge patch would drop the nulls in a driver's parameters."""
        fields = {"/metadata/resourceVersion": claim.version, **fields}
        patch = [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
        path = self._path_of(claim) + part
        return _claim_from(await self._api.request("PATCH", path, patch))

    def _path_of(self, claim: ResourceClaim) -> str:
        return self._kind().path_of(claim.key)

    def _kind(self) -> ObjectKind[ResourceClaim]:
        return self._server().as_served(catalog.RESOURCE_CLAIMS)


def _claim_from(reply: bytes) -> ResourceClaim:
    if not (claim := claim_from_wire(decode_reply(reply, device_wire.Claim))).uid:
        raise ApiError("the server's reply is not a claim")
    return claim


def _extended_claim(claim: ResourceClaim, pod: Pod) -> Json:
    """Its owner has no `blockOwnerDeletion`, which some clusters ask another right for."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    metadata = {
        "name": claim.name,
        "annotations": {EXTENDED_ANNOTATION: "true"},
        "ownerReferences": [owner | {"controller": True}],
    }
    requests = [
        {
            "name": each.name,
            "exactly": {
                "deviceClassName": each.device_filter.class_name,
                "allocationMode": "ExactCount",
                "count": each.count,
            },
        }
        for (each,) in claim.spec.requests
    ]
    spec = {"devices": {"requests": requests}}
    return {"kind": "ResourceClaim", "metadata": metadata, "spec": spec}


def _consumers(consumers: tuple[Consumer, ...]) -> list[Json]:
    return [
        {"apiGroup": each.api_group, "resource": each.resource, "name": each.name, "uid": each.uid}
        for each in consumers
    ]


def _allocation(planned: PlannedAllocation) -> Json:
    results = list(map(_result, planned.allocation.results, planned.tolerations))
    allocation: Json = {"devices": {"results": results, "config": planned.config}}
    if (terms := planned.allocation.nodes) is not None:
        allocation["nodeSelector"] = {"nodeSelectorTerms": list(map(_term, terms))}
    return allocation


def _result(result: Result, tolerations: bytes) -> Json:
    written: Json = {
        "request": result.request,
        "driver": result.pool.driver,
        "pool": result.pool.name,
        "device": result.device,
        "tolerations": msgspec.Raw(tolerations),
    }
    if result.binding_conditions:
        written["bindingConditions"] = result.binding_conditions
        written["bindingFailureConditions"] = result.failure_conditions
    if result.skipped_operations:
        written["skipNodeOperations"] = result.skipped_operations
    if result.is_admin:
        written["adminAccess"] = True
    if result.consumed is not None:
        written["shareID"] = str(uuid.uuid4())
        written["consumedCapacity"] = {name: quantity.spelled(n) for name, n in result.consumed}
    return written


def _term(term: selectors.NodeTerm) -> Json:
    return {"matchExpressions": term.labels, "matchFields": term.name}
