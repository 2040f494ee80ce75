"""Deletes pods: a preemption's victims once the nomination is written, or a stalled gang's."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from lambdag.kube.client.api import Api, ApiError, Backoff
from lambdag.kube.writes import event_writes, writes
from lambdag.model.pods.pod import Pod
from lambdag.operator.writers.guard import WriteGuard
from lambdag.planner import actions, events

log = structlog.get_logger()
_CONCURRENT_PREEMPTIONS = 8
_TRIES_FOR_A_BROKEN_GANG = 6
_RELEASED = "GangReleased"


class Evictor:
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

    async def preempt(self, marking: actions.MarkUnschedulable) -> None:
        left = [victim for victim in marking.victims if not victim.terminating]
        failure = None
        async with self._slots:
            try:
                if await self._nominate(marking):
                    await self._evict(marking, left)
                    if not left:
                        return
            except ApiError as error:
                failure = str(error)
                log.warning("cannot preempt", pod=marking.pod.key, error=error)
        spared = frozenset(victim.uid for victim in left or marking.victims)
        self._report(events.VictimsSpared(marking.pod.uid, spared, failure))

    async def release(self, release: actions.EvictStaleGang) -> None:
        """The planner asks again if the gang is still short after another timeout."""
        async with self._slots:
            await self._guard.until_open()
            for pod in release.pods if self._guard.allows(release) else ():
                try:
                    await writes.mark_as_disrupted(self._api, pod, _RELEASED, release.message)
                    await writes.delete(self._api, pod, dry_run=False)
                except ApiError as error:
                    log.warning("cannot release a gang's member", pod=pod.key, error=error)
                else:
                    log.info("released", pod=pod.key, node=pod.node_name, message=release.message)
                    self._record(event_writes.warning_event(pod, _RELEASED, release.message))

    async def _nominate(self, marking: actions.MarkUnschedulable) -> bool:
        """Also proves that the pod still waits, just as it was planned."""
        pod = marking.pod
        if not marking.changes_condition:
            current = await writes.read_back(self._api, pod)
            return current is not None and current.version == pod.version
        try:
            self._report(
                events.PendingPodSeen(await writes.set_failure(self._api, pod, marking.failure))
            )
        except ApiError as error:
            if not error.stale:
                raise
            return False
        return True

    async def _evict(self, marking: actions.MarkUnschedulable, left: list[Pod]) -> None:
        """Takes each victim off `left` once it is on its way out."""
        pod = marking.pod
        # If admission protects one victim, the others would be evicted for nothing.
        for victim in left:
            await self._unless_gone(victim, writes.delete(self._api, victim, dry_run=True))
        while left:
            victim = left[-1]  # The least important first.
            await self._guard.until_open()
            if not self._guard.allows_eviction(pod, victim):
                return
            await self._delete(victim, marking)
            left.pop()
            if victim.gang is not None:
                await self._finish_off(
                    [each for each in left if each.gang == victim.gang], marking, left
                )

    async def _finish_off(
        self, members: list[Pod], marking: actions.MarkUnschedulable, left: list[Pod]
    ) -> None:
        """A gang that has lost one victim must lose the others, whatever has changed since."""
        backoff, failure = Backoff(0.2, 5), None
        for _ in range(_TRIES_FOR_A_BROKEN_GANG):
            if failure is not None:
                await backoff.wait(failure)
            failure = None
            for victim in list(members):
                try:
                    await self._delete(victim, marking)
                except ApiError as error:
                    failure = error
                else:
                    members.remove(victim)
                    left.remove(victim)
        if failure is not None:
            raise failure

    async def _delete(self, victim: Pod, marking: actions.MarkUnschedulable) -> None:
        pod, node_name = marking.pod, victim.node_name or marking.failure.nominated_node
        is_marked = await self._unless_gone(victim, writes.mark_as_victim(self._api, victim, pod))
        if is_marked and await self._unless_gone(
            victim, writes.delete(self._api, victim, dry_run=False)
        ):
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
