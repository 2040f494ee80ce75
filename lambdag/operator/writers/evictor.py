"""Deletes pods: a preemption's victims once the nomination is written, or a stale gang's."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from lambdag.kube.client.api import Api, ApiError, Backoff
from lambdag.kube.writes import event_writes, writes
from lambdag.model.gangs.spec import GangId
from lambdag.model.pods.pod import PREEMPTION_REASON, Pod
from lambdag.operator.writers.guard import WriteGuard
from lambdag.planner import actions, events

log = structlog.get_logger()
_CONCURRENT_PREEMPTIONS = 8
_TRIES_FOR_A_BROKEN_GANG = 6
_RELEASED = "GangReleased"


class Evictor:
    """Gives pods a `DisruptionTarget` condition, deletes them, and records an Event."""

    def __init__(
        self,
        api: Api,
        guard: WriteGuard,
        report: Callable[[events.Event], None],
        record: Callable[[event_writes.Event], None],
    ) -> None:
        self._api = api
        self._guard = guard
        self._report = report
        self._record = record
        self._slots = asyncio.Semaphore(_CONCURRENT_PREEMPTIONS)

    async def preempt(self, mark: actions.MarkUnschedulable) -> None:
        left = [victim for victim in mark.victims if not victim.terminating]
        failure = None
        async with self._slots:
            try:
                if await self._nominate(mark):
                    await self._evict(mark, left)
                    if not left:
                        return
            except ApiError as error:
                failure = str(error)
                log.warning("cannot preempt", pod=mark.pod.key, error=error)
        spared = frozenset(victim.uid for victim in left or mark.victims)
        self._report(events.VictimsSpared(mark.pod.uid, spared, failure))

    async def evict_gang(self, stale: actions.EvictStaleGang) -> None:
        """Deletes a stale gang's members. The planner asks again after another timeout."""
        async with self._slots:
            await self._guard.until_open()
            for pod in stale.pods if self._guard.allows(stale) else ():
                try:
                    await writes.mark_as_disrupted(self._api, pod, _RELEASED, stale.message)
                    await writes.delete(self._api, pod, dry_run=False)
                except ApiError as error:
                    log.warning("cannot release a gang's member", pod=pod.key, error=error)
                else:
                    log.info("released", pod=pod.key, node=pod.node_name, message=stale.message)
                    self._record(event_writes.warning_event(pod, _RELEASED, stale.message))

    async def _nominate(self, mark: actions.MarkUnschedulable) -> bool:
        """Writes the nomination. False unless the pod still waits, just as it was planned."""
        pod = mark.pod
        if not mark.changes_condition:
            current = await writes.read_back(self._api, pod)
            return current is not None and current.version == pod.version
        try:
            updated = await writes.set_failure(self._api, pod, mark.failure)
        except ApiError as error:
            if not error.stale:
                raise
            return False
        self._report(events.PendingPodSeen(updated))
        return True

    async def _evict(self, mark: actions.MarkUnschedulable, left: list[Pod]) -> None:
        """Evicts the victims in `left`, and takes each off that list once it is on its way out."""
        pod = mark.pod
        # If admission protects one victim, the others would be evicted for nothing.
        for victim in left:
            await self._unless_gone(victim, writes.delete(self._api, victim, dry_run=True))
        while left:
            victim = left[-1]  # The least important first.
            await self._guard.until_open()
            if not self._guard.allows_eviction(pod, victim):
                return
            await self._delete(victim, mark)
            left.pop()
            if victim.gang is not None:
                await self._evict_rest_of(victim.gang, mark, left)

    async def _evict_rest_of(
        self, gang: GangId, mark: actions.MarkUnschedulable, left: list[Pod]
    ) -> None:
        """A gang that has lost one victim must lose the others, whatever has changed since."""
        backoff, failure = Backoff(0.2, 5), None
        for _ in range(_TRIES_FOR_A_BROKEN_GANG):
            if failure is not None:
                await backoff.wait(failure)
            failure = None
            for victim in [each for each in left if each.gang == gang]:
                try:
                    await self._delete(victim, mark)
                except ApiError as error:
                    failure = error
                else:
                    left.remove(victim)
        if failure is not None:
            raise failure

    async def _delete(self, victim: Pod, mark: actions.MarkUnschedulable) -> None:
        pod, node_name = mark.pod, victim.node_name or mark.failure.nominated_node
        message = f"{pod.scheduler_name}: preempting to accommodate a higher priority pod"
        disrupt = writes.mark_as_disrupted(self._api, victim, PREEMPTION_REASON, message)
        if not await self._unless_gone(victim, disrupt):
            return
        if await self._unless_gone(victim, writes.delete(self._api, victim, dry_run=False)):
            log.info("preempted", pod=victim.key, node=node_name, preemptor=pod.key)
            self._record(event_writes.preempted_event(victim, pod, node_name))

    async def _unless_gone(self, victim: Pod, write: Awaitable[None]) -> bool:
        """False if the write failed because the victim has gone by itself."""
        try:
            await write
        except ApiError:
            if await writes.read_back(self._api, victim) is not None:
                raise
            return False
        return True
