"""Writes to ResourceClaims. Each carries the claim's version, so it lands once or not at all."""

import uuid
from http import HTTPStatus
from typing import Any

import msgspec

from lambdag.kube.api import Api, ApiError, decode_reply
from lambdag.model import catalog, device_wire, quantity, selectors
from lambdag.model.device_claims import (
    FINALIZER,
    Consumer,
    DeviceClaim,
    Grant,
    Result,
    claim_from_wire,
)
from lambdag.model.device_wire import Json
from lambdag.model.pod import Pod


async def read_back(api: Api, claim: DeviceClaim) -> DeviceClaim | None:
    """The claim as it is now. None if it is gone, or if another has taken its name."""
    try:
        current = _claim_from(await api.request("GET", catalog.DEVICE_CLAIMS.path_of(claim.key)))
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise
    return current if current.uid == claim.uid else None


async def protect(api: Api, claim: DeviceClaim) -> DeviceClaim:
    return await _patch(api, claim, "", finalizers=[*claim.finalizers, FINALIZER])


async def reserve(api: Api, claim: DeviceClaim, pod: Pod, grant: Grant | None) -> DeviceClaim:
    """The allocation comes in one write with its first consumer, so it never belongs to nobody."""
    status: Json = {"reservedFor": _consumers((*claim.consumers, Consumer(pod.uid, pod.name)))}
    if grant is not None:
        status["allocation"] = _allocation(grant)
    return await _patch(api, claim, "/status", status)


async def release(api: Api, claim: DeviceClaim, pod: Pod) -> None:
    """Drop the pod's reservation and, if it is the last, the allocation.

    The finalizer stays. kube-controller-manager removes it when the claim is deleted.
    """
    released = claim.released_by(pod.uid)
    status: Json = {"reservedFor": _consumers(released.consumers)}
    if released.allocation is None:
        status |= {"allocation": None, "devices": None}
    await _patch(api, claim, "/status", status)


async def _patch(
    api: Api, claim: DeviceClaim, part: str, status: Json | None = None, **metadata: Any
) -> DeviceClaim:
    patch: Json = {"metadata": {"resourceVersion": claim.version, **metadata}}
    if status is not None:
        patch["status"] = status
    path = catalog.DEVICE_CLAIMS.path_of(claim.key) + part
    return _claim_from(await api.request("PATCH", path, patch, replaces_lists=True))


def _claim_from(reply: bytes) -> DeviceClaim:
    if not (claim := claim_from_wire(decode_reply(reply, device_wire.Claim))).uid:
        raise ApiError("the server's reply is not a claim")
    return claim


def _consumers(consumers: tuple[Consumer, ...]) -> list[Json]:
    return [
        {"apiGroup": each.api_group, "resource": each.resource, "name": each.name, "uid": each.uid}
        for each in consumers
    ]


def _allocation(grant: Grant) -> Json:
    results = list(map(_result, grant.allocation.results, grant.tolerations))
    allocation: Json = {"devices": {"results": results, "config": grant.config}}
    if (terms := grant.allocation.nodes) is not None:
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
    if result.is_admin:
        written["adminAccess"] = True
    if result.consumed is not None:
        written["shareID"] = str(uuid.uuid4())
        written["consumedCapacity"] = {name: quantity.spelled(n) for name, n in result.consumed}
    return written


def _term(term: selectors.NodeTerm) -> Json:
    return {"matchExpressions": term.labels, "matchFields": term.name}
