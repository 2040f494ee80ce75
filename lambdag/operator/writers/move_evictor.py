"""Evicts the pods of a rebalance plan, and says what each answer of the Eviction API means."""

import contextlib
from collections.abc import Callable
from http import HTTPStatus

import structlog

from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import event_writes, move_writes, writes
from lambdag.model.pods.pod import Pod
from lambdag.operator.writers.guard import WriteGuard
from lambdag.operator.writers.turns import FairSlots, Tenants
from lambdag.planner import actions, events

log = structlog.get_logger()
_CONCURRENT_REQUESTS = 16


class MoveEvictor:
    """Sends each eviction once. The planner decides whether to try again."""

    def __init__(
        self,
        api: Api,
        guard: WriteGuard,
        tenants: Tenants,
        record: Callable[[event_writes.Event], None],
    ) -> None:
        self._api = api
        self._guard = guard
        self._slots = FairSlots(_CONCURRENT_REQUESTS, tenants)
        self._record = record

    async def evict(self, evict: actions.Evict) -> events.EvictionAnswered:
        pod = evict.pod
        outcome, error = await self._send(evict)
        if outcome == "evicted" and not evict.is_dry_run:
            log.info("evicted for a move", pod=pod.key, plan=evict.plan_id, message=evict.message)
            name = self._guard.scheduler.cluster.config.scheduler_name
            self._record(event_writes.moved_event(pod, name, evict.message))
        return events.EvictionAnswered(evict, outcome, error)

    async def _send(self, evict: actions.Evict) -> tuple[events.EvictionOutcome, str]:
        try:
            async with self._slots.one_for(evict.is_dry_run):
                await self._guard.until_open()
                if not (evict.is_dry_run or self._guard.allows(evict)):
                    return "unsent", ""
                await move_writes.evict(self._api, evict.pod, dry_run=evict.is_dry_run)
        except ApiError as error:
            return await self._outcome_of(error, evict), str(error)
        return "evicted", ""

    async def _outcome_of(self, error: ApiError, evict: actions.Evict) -> events.EvictionOutcome:
        if "more than one PodDisruptionBudget" in str(error):
            return "refused"
        if error.status == HTTPStatus.TOO_MANY_REQUESTS or "failed calling webhook" in str(error):
            return "later"
        if not (error.stale or error.unclear):
            return "refused"
        with contextlib.suppress(ApiError):
            # A conflict can also be about the pod's version or its budget's, with the pod in place.
            if await self._is_leaving(evict.pod):
                return "gone" if error.stale or evict.is_dry_run else "evicted"
            if error.stale:
                return "later"
        return "unknown"

    async def _is_leaving(self, pod: Pod) -> bool:
        current = await writes.read_back(self._api, pod)
        return current is None or current.terminating
