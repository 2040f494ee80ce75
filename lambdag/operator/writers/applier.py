"""Carries out the planner's actions concurrently, and reports their results as events."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import Protocol, assert_never

import structlog

from lambdag.kube.client.api import Api
from lambdag.kube.writes import event_writes
from lambdag.kube.writes.device_writes import ClaimWrites
from lambdag.model.pods.pod import Pod
from lambdag.model.values.indexes import tally
from lambdag.operator.status.metrics import Metrics
from lambdag.operator.writers.assumed_status import AssumedStatus
from lambdag.operator.writers.binder import CONCURRENT_REQUESTS, Binder, InDoubt
from lambdag.operator.writers.conditions import ConditionWriter
from lambdag.operator.writers.device_reserver import DeviceReserver
from lambdag.operator.writers.evictor import Evictor
from lambdag.operator.writers.guard import WriteGuard
from lambdag.operator.writers.move_evictor import MoveEvictor
from lambdag.operator.writers.move_tainter import MoveTainter
from lambdag.operator.writers.native_status import NativeStatus
from lambdag.operator.writers.nomination_writer import NominationWriter
from lambdag.operator.writers.recorder import Recorder
from lambdag.operator.writers.start_marker import StartMarker
from lambdag.operator.writers.turns import FairQueue, Flow, Tenants, flow_of
from lambdag.operator.writers.volume_claimer import VolumeClaimer
from lambdag.planner import actions, events

log = structlog.get_logger()
_FINISH_BINDS_SECONDS = 10
_FLUSH_EVENTS_SECONDS = 5
_SLOW_CLAIM_SECONDS = 10
_JOBS_AT_ONCE = 64  # Starting all of a large gang's would hold up the loop.
_POD_WARNINGS = {
    actions.INVALID_PRIORITY_CLASS: "ignoring a class",
    actions.GANG_NOT_RELEASED: "keeping a partly bound gang",
    actions.GANG_NOT_INFERRED: "scheduling a job's pods singly",
    actions.NO_ROOM_FOR_FOLLOWERS: "binding a first stage with no room for its followers",
    actions.ROOM_LOST: "a preemptor lost its room",
}
_Job = Callable[[], Coroutine[None, None, None]]


class JournalWriter(Protocol):
    """What a plan's actions need of the part that keeps its journal."""

    async def write_progress(self, write: actions.WriteProgress) -> None: ...

    async def write_history(self, write: actions.WriteHistory) -> None: ...

    async def check_webhook(self) -> None: ...


class Applier:
    """Hands each action to its writer. `unwritten` counts the bindings and claims not yet sent."""

    def __init__(
        self,
        api: Api,
        scheduler_name: str,
        guard: WriteGuard,
        tenants: Tenants,
        metrics: Metrics,
        report: Callable[[events.Event], None],
        on_sent: Callable[[], None],
        journal: JournalWriter,
    ) -> None:
        self._name = scheduler_name
        self._guard = guard
        self._tenants = tenants
        self._binder = Binder(api, guard, tenants)
        self._metrics = metrics
        self._report = report
        self._on_sent = on_sent
        self._binds_are_light = asyncio.Event()
        self._conditions = ConditionWriter(api, tenants, report)
        self._recorder = Recorder(api, tenants, self._binds_are_light, metrics.dropped_events.inc)
        status = AssumedStatus(api, guard, tenants, report)
        self._nominations = NominationWriter(api, status, report, self._recorder.record)
        self._claimer = VolumeClaimer(api, guard, tenants)
        claims = ClaimWrites(api, lambda: guard.scheduler.cluster.server)
        self._reserver = DeviceReserver(api, claims, status, guard, tenants, report)
        self._groups = NativeStatus(api, guard.scheduler, guard.until_open)
        self._evictor = Evictor(
            api, guard, tenants, report, self._recorder.record, self._groups.note_preempted
        )
        self._journal = journal
        self._move_evictor = MoveEvictor(api, guard, tenants, self._recorder.record)
        self._tainter = MoveTainter(api, guard)
        self._start_marker = StartMarker(api)
        self._jobs = FairQueue[_Job]()
        self.unwritten = 0
        self.unwritten_by_flow = Counter[Flow]()
        self._binds_are_light.set()

    def submit(self, planned: Sequence[actions.Action], planning_seconds: float) -> None:
        for action in planned:
            match action:
                case actions.Bind():
                    self._count_unwritten(action.pod, +1)
                    self._start_for(action.pod, partial(self._bind, action))
                case actions.Nominate():
                    self._start_for(action.pod, partial(self._nominations.nominate, action))
                case actions.ClaimVolumes():
                    self._start_for(action.pod, partial(self._claim_volumes, action))
                case actions.ClaimDevices():
                    self._count_unwritten(action.pod, +1)
                    self._start_for(action.pod, partial(self._claim_devices, action))
                case actions.ReleaseDevices():
                    release = partial(self._reserver.release, action)
                    replaces = action.failure is not None
                    self._start_for(action.pod, release, replaces_condition=replaces)
                case actions.Withdraw():
                    # The check before its write will now fail.
                    log.info("giving way to a more important pod", pod=action.pod.key)
                case actions.Verify():
                    self._start(partial(self._verify, action))
                case actions.MarkUnschedulable():
                    self._mark_unschedulable(action, planning_seconds / len(planned))
                case actions.Warn():
                    self._warn(action)
                case actions.EvictStaleGang():
                    self._start(partial(self._evictor.evict_gang, action))
                case actions.MarkStarted():
                    self._start(partial(self._start_marker.mark, action))
                case actions.FinishEviction():
                    self._start(partial(self._evictor.finish, action))
                case actions.CancelEviction():
                    self._start(partial(self._evictor.cancel, action))
                case actions.Evict():
                    self._start(partial(self._evict_for_move, action))
                case actions.WriteProgress():
                    self._start(partial(self._write_progress, action))
                case actions.WriteHistory():
                    self._start(partial(self._write_history, action))
                case actions.SetMoveTaint():
                    self._start(partial(self._tainter.set, action))
                case _:
                    assert_never(action)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._conditions.run())
            tasks.create_task(self._recorder.run())
            tasks.create_task(self._groups.run())
            for number in itertools.count(1):
                _, job = await self._jobs.get()
                tasks.create_task(job()).add_done_callback(lambda _: self._jobs.task_done())
                if number % _JOBS_AT_ONCE == 0:
                    await asyncio.sleep(0)

    def record(self, event: event_writes.Event) -> None:
        self._recorder.record(event)

    async def finish_writes(self) -> bool:
        """Gives the writes in flight a bounded time to end, and says whether they did."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._jobs.join(), _FINISH_BINDS_SECONDS)
            return True
        return False

    async def flush_events(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._recorder.flush(), _FLUSH_EVENTS_SECONDS)

    def _start(self, job: _Job) -> None:
        self._jobs.put_nowait((None, job))

    def _start_for(self, pod: Pod, job: _Job, *, replaces_condition: bool = True) -> None:
        """Starts a job for a pod, in place of any write of its condition that still waits."""
        self._tenants.note(pod.namespace)
        if replaces_condition:
            self._conditions.cancel(pod.uid)
        self._jobs.put_nowait((flow_of(pod), job))

    async def _bind(self, bind: actions.Bind) -> None:
        pod = bind.pod
        outcome = await self._binder.bind(bind)
        self._count_unwritten(pod, -1)
        self._on_sent()
        if isinstance(outcome, InDoubt):
            outcome = await self._binder.settle(pod, outcome.error)
        self._report(outcome)
        if outcome == events.BindSucceeded(pod.uid, bind.node_name):
            log.info("bound", pod=pod.key, node=bind.node_name, reason=bind.reason)
            self._metrics.count_bound(bind, time.monotonic())
            self._recorder.record(event_writes.scheduled_event(pod, bind.node_name))
        else:
            log.debug("not bound as planned", pod=pod.key, outcome=type(outcome).__name__)

    async def _claim_volumes(self, claim: actions.ClaimVolumes) -> None:
        await self._nominations.until_written(claim.pod)
        outcome = await self._claimer.claim(claim)
        if isinstance(outcome, events.VolumesClaimed):
            log.info("waiting for volumes", pod=claim.pod.key, node=claim.node_name)
        self._report(outcome)

    async def _claim_devices(self, claim: actions.ClaimDevices) -> None:
        await self._nominations.until_written(claim.pod)
        writing = asyncio.create_task(self._reserver.reserve(claim))
        try:
            # Pods whose outcome cannot be learned must hold up no other pod's planning.
            await asyncio.wait([writing], timeout=_SLOW_CLAIM_SECONDS)
            self._count_unwritten(claim.pod, -1)
            self._on_sent()
            self._report(await writing)
        finally:
            writing.cancel()

    async def _evict_for_move(self, evict: actions.Evict) -> None:
        if not evict.is_dry_run:
            await asyncio.gather(*map(self._guard.until_held, evict.held_for))
            await self._journal.check_webhook()
        answer = await self._move_evictor.evict(evict)
        self._metrics.moves.count_eviction(answer)
        self._report(answer)

    async def _write_progress(self, write: actions.WriteProgress) -> None:
        await self._journal.write_progress(write)

    async def _write_history(self, write: actions.WriteHistory) -> None:
        await self._journal.write_history(write)

    async def _verify(self, verify: actions.Verify) -> None:
        if await self._binder.is_gone(verify.pod):
            self._report(events.AssumedPodGone(verify.pod.uid))

    def _mark_unschedulable(self, mark: actions.MarkUnschedulable, seconds: float) -> None:
        self._metrics.count_failure(mark, seconds)
        if mark.victims:
            self._start_for(mark.pod, partial(self._evictor.preempt, mark))
        else:
            self._tenants.note(mark.pod.namespace)
            self._conditions.submit(mark)
        if mark.announce:
            pod, failure = mark.pod, mark.failure
            log.info("pending", pod=pod.key, reason=failure.reason, message=failure.message)
            event = event_writes.warning_event(pod, "FailedScheduling", failure.message)
            self._recorder.record(event)

    def _warn(self, warning: actions.Warn) -> None:
        subject, reason, message = warning.subject, warning.reason, warning.message
        if reason == actions.ROOM_LOST:
            self._metrics.lost_rooms.inc()
        if isinstance(subject, Pod):
            log.warning(
                _POD_WARNINGS.get(reason, "ignoring an annotation"),
                pod=subject.key,
                message=message,
            )
            self._recorder.record(event_writes.warning_event(subject, reason, message))
            return
        match subject.kind:
            case "Node":
                log.warning("ignoring a declared capacity", node=subject.name, message=message)
            case "DevicePool":
                log.warning("skipping a pool of devices", pool=subject.name, message=message)
            case "HyperNode":
                log.warning("a HyperNode is invalid", name=subject.name, message=message)
                details = subject.name, subject.uid, self._name, reason, message
                self._recorder.record(event_writes.hypernode_event(*details))
            case _:
                assert_never(subject.kind)

    def _count_unwritten(self, pod: Pod, change: int) -> None:
        self.unwritten += change
        tally(self.unwritten_by_flow, flow_of(pod), change)
        if self.unwritten < CONCURRENT_REQUESTS:
            self._binds_are_light.set()
        else:
            self._binds_are_light.clear()
