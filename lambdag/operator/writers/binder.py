"""Writes an assumed pod's Binding, and finds out for certain what became of it."""

import asyncio
from typing import NamedTuple

import structlog

from lambdag.kube.client.api import Api, ApiError, Backoff
from lambdag.kube.writes import writes
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.operator.writers.guard import WriteGuard
from lambdag.operator.writers.turns import FairSlots, Tenants, flow_of
from lambdag.planner import actions, events

log = structlog.get_logger()
CONCURRENT_REQUESTS = 32
_CONCURRENT_INQUIRIES = 8
_MAX_SENDS = 3

Outcome = events.BindSucceeded | events.BindFailed | events.AssumedPodGone


class InDoubt(NamedTuple):
    """The Binding may have succeeded, or may yet."""

    error: str


class Binder:
    """Sends Bindings, with a few retries and a bound on how many are in flight."""

    def __init__(self, api: Api, guard: WriteGuard, tenants: Tenants) -> None:
        self._api = api
        self._guard = guard
        self._slots = FairSlots(CONCURRENT_REQUESTS, tenants)
        # Apart, so that pods whose outcome cannot be learned hold up no other pod's binding.
        self._inquiries = asyncio.Semaphore(_CONCURRENT_INQUIRIES)

    async def bind(self, bind: actions.Bind) -> Outcome | InDoubt:
        pod, backoff = bind.pod, Backoff(0.2, 2)
        failure: ApiError | None = None
        in_doubt = False
        for _ in range(_MAX_SENDS):
            if failure is not None:
                await backoff.wait(failure)
            async with self._slots.one_for(flow_of(pod)):
                await self._guard.until_open()
                if not self._guard.allows(bind):
                    break
                try:
                    await writes.bind(self._api, pod, bind.node_name, bind.reason, bind.gang_start)
                    return events.BindSucceeded(pod.uid, bind.node_name)
                except ApiError as error:
                    failure = error
            # A pod that has changed may have been bound, by us or by another.
            in_doubt |= failure.unclear or failure.stale
            if not failure.transient:
                break
        if failure is None:
            return events.BindFailed(pod)
        message = f"Binding rejected: {failure}"
        return InDoubt(message) if in_doubt else events.BindFailed(pod, message)

    async def is_gone(self, pod: Pod) -> bool:
        """Whether the pod is deleted or finished. False if the API server does not say."""
        try:
            async with self._inquiries:
                return await writes.read_back(self._api, pod) is None
        except ApiError:
            return False

    async def settle(self, pod: Pod, message: str) -> Outcome:
        """Resolves a Binding in doubt: waits until the pod is gone, bound, or has changed."""
        backoff = Backoff(0.2, 10)
        failure: ApiError | None = None
        while True:
            try:
                async with self._inquiries:
                    current = await writes.read_back(self._api, pod)
                    if current is None:
                        return events.AssumedPodGone(pod.uid)
                    if current.node_name:
                        return events.BindSucceeded(pod.uid, current.node_name)
                    if current.version != pod.version:
                        return events.BindFailed(current)
                    # Reporting the error moves the version, which shuts out a binding in flight.
                    condition = SchedulingFailure(
                        actions.SCHEDULER_ERROR, message, pod.nominated_node
                    )
                    current = await writes.set_failure(self._api, pod, condition)
                    if current.version != pod.version:
                        return events.BindFailed(current, message)
            except ApiError as error:
                if failure is None:
                    log.warning("a binding's outcome is not known yet", pod=pod.key, error=error)
                failure = error
            await backoff.wait(failure)
