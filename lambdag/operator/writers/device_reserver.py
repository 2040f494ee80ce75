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
from lambdag.model.pods.pod import Pod
from lambdag.operator.writers.assumed_status import AssumedStatus
from lambdag.operator.writers.guard import WriteGuard
from lambdag.operator.writers.turns import FairSlots, Tenants
from lambdag.planner import actions, events, queries

T = TypeVar("T")
log = structlog.get_logger()
_CONCURRENT_REQUESTS = 32
_MAX_REREADS = 5
_SECONDS_FOR_OTHERS = 5  # After that the pod backs off, so that it holds no room meanwhile.
_SECONDS_IN_FLIGHT = 60  # The API server's own limit on a request.


class DeviceReserver:
    """Carries out `ClaimDevices` and `ReleaseDevices`."""

    def __init__(
        self,
        api: Api,
        claims: ClaimWrites,
        status: AssumedStatus,
        guard: WriteGuard,
        tenants: Tenants,
        report: Callable[[events.Event], None],
    ) -> None:
        self._api = api
        self._claims = claims
        self._status = status
        self._guard = guard
        self._report = report
        self._slots = FairSlots(_CONCURRENT_REQUESTS, tenants)  # By namespace.
        # Pods that share a claim write one at a time, or most of their writes would conflict.
        self._claim_locks = weakref.WeakValueDictionary[str, asyncio.Lock]()

    async def reserve(self, action: actions.ClaimDevices) -> events.DevicesWritten:
        """Reserves the claims in order. It undoes nothing: the planner asks for that if needed."""
        versions: dict[str, str] = {}
        # One that is to be created goes first, since a quota may refuse it.
        choices = sorted(action.choices, key=lambda each: each.claim.exists)
        try:
            for choice in choices:
                async with self._claim_locks.setdefault(choice.claim.key, asyncio.Lock()):
                    if (claim := await self._reserve_one(action, choice)) is None:
                        return events.DevicesWritten(action, versions)
                versions[claim.key] = claim.version
            is_named = choices[0].claim.exists or await self._name_in_status(action, choices[0])
        except ApiError as error:
            return events.DevicesWritten(action, versions, str(error), lacks_status=True)
        return events.DevicesWritten(action, versions, lacks_status=not is_named)

    async def release(self, action: actions.ReleaseDevices) -> None:
        """Reports the claims that stay as they were. The informer will show the others."""
        failure: ApiError | None
        try:
            await self._prove_waiting(action)
        except ApiError as error:
            kept, failure = list(action.claims), error
        else:
            kept = [each for each in action.claims if not await self._release_one(action, each)]
            failure = await self._delete_leftovers(action)
        if kept:
            self._report(events.DevicesKept(action.pod.uid, kept))
        if action.leftovers is not None:
            needs_retry = failure is not None and (failure.stale or failure.transient)
            message = None if failure is None or needs_retry else str(failure)
            self._report(events.LeftoversCleared(action, message, needs_retry))

    async def _name_in_status(self, action: actions.ClaimDevices, choice: DeviceChoice) -> bool:
        fields = writes.extended_claim_fields(choice.claim)
        return await self._status.write(
            action, lambda pod: writes.patch_status(self._api, pod, fields)
        )

    async def _prove_waiting(self, action: actions.ReleaseDevices) -> None:
        """A write that fails if the pod has a node, and shuts out a Binding that is in flight."""
        pod = action.pod
        fields = writes.failure_fields(pod, action.failure) if action.failure else {}
        if action.leftovers is not None:
            fields |= writes.extended_claim_fields(None)
        async with self._slots.one_for(pod.namespace):
            await self._guard.until_open()
            written = await writes.patch_status(self._api, pod, fields)
        if written.version != pod.version:
            self._report(events.PendingPodSeen(written))

    async def _release_one(self, action: actions.ReleaseDevices, claim: ResourceClaim) -> bool:
        """False if the claim stays as it was."""
        try:
            await self._insist(partial(self._claims.release, claim, action.pod), claim.key)
        except ApiError as error:
            if not error.stale:
                log.warning("cannot release a claim", claim=claim.key, error=error)
            return error.stale
        log.info("released a claim", claim=claim.key, pod=action.pod.key)
        return True

    async def _delete_leftovers(self, action: actions.ReleaseDevices) -> ApiError | None:
        for claim in action.leftovers or ():
            try:
                await self._insist(partial(self._claims.delete, claim), claim.key)
            except ApiError as error:
                if not error.stale:
                    log.warning("cannot delete a claim", claim=claim.key, error=error)
                return error
            log.info("deleted the claim of an earlier attempt", claim=claim.key, pod=action.pod.key)
        return None

    async def _reserve_one(
        self, action: actions.ClaimDevices, choice: DeviceChoice
    ) -> ResourceClaim | None:
        """The claim, reserved for the pod. None if the plan is out of date."""
        pod = action.pod
        if (known := await self._create_if_new(action, choice.claim)) is None:
            return None
        claim: ResourceClaim | None = known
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
                if planned:
                    await self._yield_to_others(pod)
                write = partial(self._claims.reserve, claim, pod, planned)
                claim = await self._insist(write, claim.key, action)
            except _OutOfDate:
                return None
            except ApiError as error:
                if not error.stale:
                    raise
                read = partial(self._claims.read_back, known)
                claim = await self._insist(read, known.key, patience=_SECONDS_IN_FLIGHT)
        return claim if claim is not None and pod.has_reserved(claim) else None

    async def _create_if_new(
        self, action: actions.ClaimDevices, claim: ResourceClaim
    ) -> ResourceClaim | None:
        if claim.exists:
            return claim
        try:
            await self._yield_to_others(action.pod)  # Or the claim might be made in vain.
            return await self._insist(
                partial(self._claims.create, claim, action.pod), claim.key, action
            )
        except _OutOfDate:
            return None

    async def _yield_to_others(self, pod: Pod) -> None:
        """Waits until no other scheduler may be allocating the pod's devices.

        To take a second allocation back is too late: kube-scheduler then counts the device as free.
        """
        backoff, end = Backoff(0.005, 0.1), time.monotonic() + _SECONDS_FOR_OTHERS
        while queries.are_devices_contested(self._guard.scheduler, pod, now := time.monotonic()):
            if now >= end:
                raise _OutOfDate
            await backoff.wait()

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
