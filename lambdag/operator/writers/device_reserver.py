"""Writes a pod's devices into its claims, or takes them back, and learns what became of it."""

import asyncio
import time
import weakref
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import structlog

from lambdag.kube.client.api import Api, ApiError, Backoff
from lambdag.kube.writes import writes
from lambdag.kube.writes.device_writes import ClaimWrites
from lambdag.model.dra.claims import FINALIZER, DeviceChoice, ResourceClaim
from lambdag.operator.writers.guard import WriteGuard
from lambdag.operator.writers.turns import FairSlots, Tenants
from lambdag.planner import actions, events

T = TypeVar("T")
log = structlog.get_logger()
_CONCURRENT_REQUESTS = 32
_MAX_REREADS = 5
_SECONDS_IN_FLIGHT = 60  # The API server's own limit on a request.


class DeviceReserver:
    """Carries out `ClaimDevices` and `ReleaseDevices`."""

    def __init__(self, api: Api, claims: ClaimWrites, guard: WriteGuard, tenants: Tenants) -> None:
        self._api = api
        self._claims = claims
        self._guard = guard
        self._slots = FairSlots(_CONCURRENT_REQUESTS, tenants)  # By namespace.
        # Pods that share a claim write one at a time, or most of their writes would conflict.
        self._claim_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def reserve(self, action: actions.ClaimDevices) -> events.DevicesWritten:
        """Reserves the claims in order. It undoes nothing: the planner asks for that if needed."""
        versions: dict[str, str] = {}
        for choice in action.choices:
            try:
                async with self._claim_locks.setdefault(choice.claim.key, asyncio.Lock()):
                    claim = await self._reserve_one(action, choice)
            except ApiError as error:
                return events.DevicesWritten(action, versions, str(error))
            if claim is None:
                break
            versions[claim.key] = claim.version
        return events.DevicesWritten(action, versions)

    async def release(self, action: actions.ReleaseDevices) -> list[ResourceClaim]:
        """Returns the claims that stay as they were. The informer will show the others."""
        api, pod, kept = self._api, action.pod, []
        try:
            # This proves that the pod has no node, and shuts out a binding that is in flight.
            async with self._slots.one_for(pod.namespace):
                await writes.set_failure(api, pod, action.failure)
        except ApiError:
            return list(action.claims)
        for claim in action.claims:
            try:
                await self._insist(partial(self._claims.release, claim, pod), claim.key)
                log.info("released a claim", claim=claim.key, pod=pod.key)
            except ApiError as error:
                if not error.stale:
                    log.warning("cannot release a claim", claim=claim.key, error=error)
                    kept.append(claim)
        return kept

    async def _reserve_one(
        self, action: actions.ClaimDevices, choice: DeviceChoice
    ) -> ResourceClaim | None:
        """The claim, reserved for the pod. None if the plan is out of date."""
        pod = action.pod
        claim: ResourceClaim | None = choice.claim
        for _ in range(_MAX_REREADS):
            if claim is None or pod.has_reserved(claim):
                break
            planned = None if claim.allocation else choice.planned
            if claim.terminating or not (planned or _has_devices_of(choice, claim)):
                return None
            try:
                if planned and FINALIZER not in claim.finalizers:
                    protect = partial(self._claims.protect, claim)
                    claim = await self._insist(protect, claim.key, action)
                write = partial(self._claims.reserve, claim, pod, planned)
                claim = await self._insist(write, claim.key, action)
            except _OutOfDate:
                return None
            except ApiError as error:
                if not error.stale:
                    raise
                read = partial(self._claims.read_back, choice.claim)
                claim = await self._insist(read, choice.claim.key, patience=_SECONDS_IN_FLIGHT)
        return claim if claim is not None and pod.has_reserved(claim) else None

    async def _insist(
        self,
        request: Callable[[], Awaitable[T]],
        key: str,
        plan: actions.ClaimDevices | None = None,
        patience: float = 0,
    ) -> T:
        """Retries until the answer is clear. The devices stay assumed, as the write may succeed."""
        backoff, sure_at = Backoff(0.2, 10), time.monotonic() + patience
        while True:
            try:
                async with self._slots.one_for(key.partition("/")[0]):
                    await self._guard.until_open()
                    if plan is None or self._guard.allows(plan):
                        return await request()
                # By then the informer has shown the earlier write, if it succeeded.
                if time.monotonic() >= sure_at:
                    raise _OutOfDate
                await backoff.wait()
            except ApiError as error:
                now = time.monotonic()
                if error.stale or (not error.transient and now >= sure_at):
                    raise
                if error.unclear:
                    if now >= sure_at:
                        log.warning("a claim's state is not known yet", claim=key, error=error)
                    sure_at = now + _SECONDS_IN_FLIGHT
                await backoff.wait(error)


class _OutOfDate(Exception):
    pass


def _has_devices_of(choice: DeviceChoice, claim: ResourceClaim) -> bool:
    ours, theirs = (
        each and [(r.request, r.pool, r.device) for r in each.results]
        for each in (choice.allocation, claim.allocation)
    )
    return ours == theirs
