"""Deletes pods: a preemption's victims, a stale gang's members, or the rest of either."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial

import structlog

from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import event_writes, writes
from lambdag.kube.writes.device_writes import ClaimWrites
from lambdag.model.pods.pod import PREEMPTION_REASON, Pod
from lambdag.operator.writers.eviction import Eviction
from lambdag.operator.writers.fan_out import REQUESTS_PER_JOB, FanOut, for_each
from lambdag.operator.writers.guard import WriteGuard
from lambdag.operator.writers.turns import FairSlots, Tenants
from lambdag.planner import actions, events, queries
from lambdag.planner.evictions import VictimGroup

log = structlog.get_logger()
_CONCURRENT_REQUESTS = 2 * REQUESTS_PER_JOB
_RELEASED = "GangReleased"
_FINISHING = "This pod's gang has lost members to an eviction, and cannot go on."


class Evictor:
    """Carries out the planner's evictions. No two jobs work on one pod at a time."""

    def __init__(
        self,
        api: Api,
        guard: WriteGuard,
        tenants: Tenants,
        report: Callable[[events.Event], None],
        record: Callable[[event_writes.Event], None],
        on_preempted: Callable[[Pod], None],
    ) -> None:
        self._api = api
        self._claims = ClaimWrites(api, lambda: guard.scheduler.cluster.server)
        self._guard = guard
        self._report = report
        self._record = record
        self._on_preempted = on_preempted
        self._slots = FairSlots(_CONCURRENT_REQUESTS, tenants)
        self._job_ends: dict[str, asyncio.Event] = {}  # By the uid of each pod that has a job.

    async def preempt(self, mark: actions.MarkUnschedulable) -> None:
        """Writes the nomination, and then evicts the victims, the least important first."""
        pod, victims = mark.pod, [each for each in reversed(mark.victims) if not each.terminating]

        def note(victim: Pod) -> None:
            node_name = victim.node_name or mark.failure.nominated_node
            log.info("preempted", pod=victim.key, node=node_name, preemptor=pod.key)
            self._record(event_writes.preempted_event(victim, pod, node_name))
            self._on_preempted(victim)

        message = f"{pod.scheduler_name}: preempting to accommodate a higher priority pod"
        eviction, failure = self._eviction(PREEMPTION_REASON, message, note), None
        is_nominated = False
        try:
            if is_nominated := await eviction.requests.send(partial(self._nominate, mark)):
                async with self._working_on(victims):
                    await self._evict_for(pod, victims, eviction)
        except ApiError as error:
            failure = str(error)
            log.warning("cannot preempt", pod=pod.key, error=error)
        left = [victim for victim in victims if victim.uid not in eviction.done]
        if left or not is_nominated:
            spared = frozenset(victim.uid for victim in left or mark.victims)
            self._report(events.VictimsSpared(pod.uid, spared, failure))

    async def evict_gang(self, stale: actions.EvictStaleGang) -> None:
        """Deletes a stale gang's members. If none goes, the planner asks again after a timeout."""

        def note(pod: Pod) -> None:
            log.info("released", pod=pod.key, node=pod.node_name, message=stale.message)
            self._record(event_writes.warning_event(pod, _RELEASED, stale.message))

        eviction = self._eviction(_RELEASED, stale.message, note)
        is_needed = partial(self._guard.allows, stale)
        async with self._working_on(stale.pods):
            try:
                for pods, mark in self._groups(stale.pods, _RELEASED):
                    await eviction.evict(pods, mark, is_needed)
            except ApiError as error:
                log.warning("cannot release a gang", gang=str(stale.gang), error=error)

    async def finish(self, rest: actions.FinishEviction) -> None:
        """Deletes what is left of a gang. The planner asks again for as long as anything is."""
        reason = rest.mark.reason

        def note(pod: Pod) -> None:
            log.info("finished evicting", pod=pod.key, node=pod.node_name, reason=reason)
            event = _RELEASED if reason == _RELEASED else "Preempted"
            self._record(event_writes.warning_event(pod, event, _FINISHING))
            if reason == PREEMPTION_REASON:
                self._on_preempted(pod)

        if self._is_working_on(rest.pods):
            return
        eviction = self._eviction(reason, _FINISHING, note)
        async with self._working_on(rest.pods):
            try:
                await eviction.finish(rest.pods)
            except ApiError as error:
                log.warning("cannot finish an eviction", gang=str(rest.pods[0].gang), error=error)
                left = frozenset(pod.uid for pod in rest.pods) - eviction.done
                self._report(events.VictimsSpared("", left, str(error)))

    async def cancel(self, unneeded: actions.CancelEviction) -> None:
        """Takes the marks off. The planner asks again for as long as any is left."""
        pods, requests, lost = unneeded.pods, FanOut(self._slots), list[Pod]()

        async def look_at(pod: Pod) -> None:
            if (current := await writes.read_back(self._api, pod)) is None or current.terminating:
                lost.append(pod)

        if self._is_working_on(pods):
            return
        async with self._working_on(pods):
            try:
                # The informer may lag behind deletions, of which the marks are the only record.
                await requests.send_each(pods, look_at)
                if not lost:
                    await requests.send_each(pods, partial(writes.clear_eviction_mark, self._api))
                    log.info("called off an eviction", gang=str(pods[0].gang))
            except ApiError as error:
                log.warning("cannot call off an eviction", gang=str(pods[0].gang), error=error)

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

    async def _evict_for(self, pod: Pod, victims: list[Pod], eviction: Eviction) -> None:
        is_overtaken = False

        async def evict(group: VictimGroup) -> None:
            nonlocal is_overtaken
            is_needed = partial(self._guard.allows_eviction, pod, group.pods[0])
            if is_overtaken or not await eviction.evict(group.pods, group.mark, is_needed):
                is_overtaken = True

        # A victim of the same namespace may free the very quota that would refuse the claim.
        if not any(each.holds_devices and each.namespace == pod.namespace for each in victims):
            await self._rehearse_claim(pod, eviction.requests)
        await eviction.rehearse(victims)
        await self._guard.until_held(pod)
        while queries.check_ahead(self._guard.scheduler, pod):  # noqa: ASYNC110 (it only yields)
            await asyncio.sleep(0)
        # A lone pod has few victims, and each may turn out to be the last that it needs.
        width = 1 if pod.gang is None else REQUESTS_PER_JOB
        await for_each(self._groups(victims, PREEMPTION_REASON), evict, width)

    async def _rehearse_claim(self, pod: Pod, requests: FanOut) -> None:
        """Raises if the claim for its extended resources would be refused after the evictions."""
        if (found := queries.claim_to_create(self._guard.scheduler, pod)) is not None:
            await requests.send(partial(self._claims.rehearse, *found))

    def _groups(self, victims: Iterable[Pod], reason: str) -> list[VictimGroup]:
        return queries.victim_groups(self._guard.scheduler, list(victims), reason)

    def _eviction(self, reason: str, message: str, note: Callable[[Pod], None]) -> Eviction:
        return Eviction(self._api, self._guard, FanOut(self._slots), reason, message, note)

    def _is_working_on(self, pods: Iterable[Pod]) -> bool:
        return any(pod.uid in self._job_ends for pod in pods)

    @contextlib.asynccontextmanager
    async def _working_on(self, pods: Iterable[Pod]) -> AsyncIterator[None]:
        """Waits for other jobs with any of these pods, or one could undo the other's marks."""
        uids, ends = {pod.uid for pod in pods}, self._job_ends
        while earlier := next((ends[uid] for uid in uids if uid in ends), None):
            await earlier.wait()
        ends.update(dict.fromkeys(uids, ended := asyncio.Event()))
        try:
            yield
        finally:
            for uid in uids:
                del ends[uid]
            ended.set()
