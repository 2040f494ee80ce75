"""Hands the journal's plan to the planner, and stores the planner's progress in the journal."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus

import msgspec
import structlog

from lambdag.kube import journal
from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.writes import event_writes
from lambdag.model.errors import BadInput
from lambdag.model.moves.plan import Goal
from lambdag.model.moves.progress import Phase, Progress
from lambdag.operator.moves import stored_plan
from lambdag.operator.moves.offers import Offer
from lambdag.operator.status.move_metrics import MoveMetrics
from lambdag.planner import actions, events

log = structlog.get_logger()
HEARTBEAT_SECONDS = 3.0
_RESUMES_FOR_SECONDS = 600  # After that, nobody expects the plan to go on.
_KEPT_FOR_SECONDS = 3600
_UNCLAIMED = "no leader took the plan up while it was offered, and it must not start by surprise"
_UNREADABLE = "its journal cannot be read"
# Gets ready for a plan. Returns why none can be carried out, if there is a reason.
Prepare = Callable[[], Awaitable[str]]


class PlanKeeper:
    """The leader's reads and writes of the journal. They go one at a time, and read it afresh."""

    def __init__(
        self,
        api: Api,
        address: journal.Address,
        metrics: MoveMetrics,
        report: Callable[[events.Event], None],
        record: Callable[[event_writes.Event], None],
    ) -> None:
        self._api = api
        self._address = address
        self._metrics = metrics
        self._report = report
        self._record = record
        self._lock = asyncio.Lock()
        self.running_id = ""  # Of the plan that the planner has, until its end is stored.
        # The planner gives up on a write after a while, but no plan can follow until it is done.
        self._unstored_end: actions.WriteProgress | None = None
        self._submitted: set[str] = set()
        self._has_offer = False
        self._beat_at = 0.0

    @property
    def is_busy(self) -> bool:
        return bool(self.running_id) or self._has_offer

    def cancel_running_plan(self) -> None:
        if self.running_id:
            self._report(events.PlanCancelled(self.running_id))

    async def resume(self) -> None:
        """Tells the planner of the plan that an earlier leader has answered."""
        async with self._lock:
            found = await journal.read(self._api, self._address)
            if found is not None and (progress := _progress_of(found)) is not None:
                await self._resume(found, progress)

    async def review(self, offer: Offer, prepare: Prepare) -> None:
        """Acts on what others have written."""
        async with self._lock:
            if (end := self._unstored_end) is not None:
                await self._store(end.progress, end.plan.goal)
                self._note_end()
            found = await journal.read(self._api, self._address)
            self._has_offer = False
            if self.running_id:
                await self._watch_over(found)
            elif found is not None and found.plan_id:
                await self._review_plan(found, offer, prepare)

    async def write_progress(self, write: actions.WriteProgress) -> None:
        progress, failure, is_lost = write.progress, None, False
        try:
            async with self._lock:
                is_lost = not await self._write(write)
        except (ApiError, BadInput) as error:
            # Without the right to the journal, the plan could never record its end.
            is_lost = not (isinstance(error, ApiError) and (error.transient or error.stale))
            failure = None if is_lost else str(error)
            log.warning("cannot write a plan's progress", plan=progress.id, error=error)
        if is_lost:
            self._report(events.PlanCancelled(progress.id))
        if progress.has_ended and self.running_id == progress.id:
            if failure is None:
                self._note_end()
            else:
                self._unstored_end = write
        self._report(events.ProgressWritten(write, failure))

    def _note_end(self) -> None:
        self.running_id, self._unstored_end = "", None
        self._metrics.show(None)

    async def _write(self, write: actions.WriteProgress) -> bool:
        plan_id = write.progress.id
        if not write.is_new:
            return await self._store(write.progress, write.plan.goal)
        if self.running_id not in ("", plan_id):
            raise ApiError("another plan is being answered", HTTPStatus.CONFLICT)
        packed = await asyncio.to_thread(stored_plan.pack, write.plan)
        is_stored = await self._store(write.progress, write.plan.goal, packed)
        if is_stored:
            self.running_id = plan_id
            self._submitted.add(plan_id)
        return is_stored

    async def _watch_over(self, found: journal.Journal | None) -> None:
        if found is None or found.plan_id != self.running_id:  # It was deleted, or overwritten.
            self.cancel_running_plan()
            return
        if found.text(journal.CANCEL) == self.running_id:
            self.cancel_running_plan()
        if time.monotonic() >= self._beat_at + HEARTBEAT_SECONDS:
            await self._update(self.running_id, self._heartbeat())

    async def _review_plan(self, found: journal.Journal, offer: Offer, prepare: Prepare) -> None:
        try:
            progress = found.progress
        except BadInput as error:
            await self._end(found, "Stopped", f"{_UNREADABLE}: {error}")
            return
        if progress is None:
            await self._take_up(found, offer, prepare)
        elif progress.has_ended:
            if time.time() > progress.ended_at + _KEPT_FOR_SECONDS:
                await self._update(found.plan_id, journal.NO_PLAN)
        elif cause := await prepare():
            await self._end(found, "Stopped", cause)
        else:
            await self._resume(found, progress)

    async def _take_up(self, found: journal.Journal, offer: Offer, prepare: Prepare) -> None:
        plan_id, now = found.plan_id, time.monotonic()
        if found.text(journal.CANCEL) == plan_id or offer.is_abandoned(plan_id, now):
            await self._end(found, "Refused", _UNCLAIMED)
        elif plan_id in self._submitted:
            await self._end(found, "Refused", "the plan has been handed in before")
        elif not offer.is_fresh(plan_id, now):
            self._has_offer = (
                True  # If someone is still waiting on it, the offer is about to be renewed.
            )
        elif cause := await prepare():
            await self._end(found, "Stopped", cause)
        elif await self._update(plan_id, self._heartbeat()):
            try:
                plan = await asyncio.to_thread(stored_plan.unpack, found)
            except BadInput as error:
                await self._end(found, "Refused", str(error))
            else:
                log.info("took up a plan", plan=plan_id, goal=plan.goal, moves=len(plan.moves))
                self._submit(events.PlanSubmitted(plan_id, plan))

    async def _resume(self, found: journal.Journal, progress: Progress) -> None:
        try:
            plan = await asyncio.to_thread(stored_plan.unpack, found)
            if not progress.has_ended and len(progress.moves) != len(plan.moves):
                raise BadInput("it does not have one entry for each move")
            if not progress.has_ended and progress.id in self._submitted:
                raise BadInput("it says that a plan runs which has ended")
        except BadInput as error:
            if not progress.has_ended:
                await self._end(found, "Stopped", f"{_UNREADABLE}: {error}")
            return
        if not progress.has_ended:
            beat = found.text(journal.HEARTBEAT)
            if not beat.isdecimal() or time.time() > float(beat) + _RESUMES_FOR_SECONDS:
                cause = f"no leader has worked on it for {_RESUMES_FOR_SECONDS // 60} minutes"
                progress = msgspec.structs.replace(progress, cause=progress.cause or cause)
            log.info("resuming a plan", plan=progress.id)
            self._metrics.show(progress)
        self._submit(events.PlanSubmitted(progress.id, plan, progress))
        if found.text(journal.CANCEL) == progress.id:
            self._report(events.PlanCancelled(progress.id))

    def _submit(self, submitted: events.PlanSubmitted) -> None:
        self._submitted.add(submitted.id)
        if not (submitted.progress and submitted.progress.has_ended):
            self.running_id = submitted.id
        self._report(submitted)

    async def _end(self, found: journal.Journal, phase: Phase, cause: str) -> None:
        """Ends a plan that the planner does not have."""
        await self._store(
            Progress(id=found.plan_id, phase=phase, cause=cause, ended_at=time.time())
        )

    async def _store(self, progress: Progress, goal: Goal | None = None, plan: bytes = b"") -> bool:
        """False if the journal has another plan. A new `plan` takes the place of one that ended."""
        packed = await asyncio.to_thread(lambda: journal.packed(msgspec.json.encode(progress)))
        seen: list[journal.Journal] = []

        def decide(found: journal.Journal) -> journal.Changes:
            seen.append(found)
            own = {journal.PROGRESS: packed, **self._heartbeat()}
            if found.plan_id == progress.id:
                return own
            return {**journal.new_plan(progress.id, plan), **own} if plan and found.is_free else {}

        if not await journal.update(self._api, self._address, decide):
            return False
        before = _progress_of(seen[-1]) if seen[-1].plan_id == progress.id else None
        self._metrics.count_progress(goal, before, progress)
        if progress.has_ended and not (before and before.has_ended):
            self._announce_end(seen[-1], progress)
        return True

    async def _update(self, plan_id: str, changes: journal.Changes) -> bool:
        return await journal.update_plan(self._api, self._address, plan_id, changes)

    def _heartbeat(self) -> journal.Changes:
        self._beat_at = time.monotonic()
        return {journal.HEARTBEAT: b"%d" % time.time()}

    def _announce_end(self, found: journal.Journal, progress: Progress) -> None:
        is_fault = not (
            progress.phase == "Succeeded" or progress.cancelled or progress.goal_is_gone
        )
        done = sum(move.state == "Done" for move in progress.moves)
        details = {"phase": progress.phase, "moved": done, "cause": progress.cause or None}
        (log.warning if is_fault else log.info)("a plan has ended", plan=progress.id, **details)
        note = f"Plan {progress.id} made {done} of its moves" if progress.moves else "No pod moved"
        self._record(
            event_writes.plan_event(
                {
                    "namespace": self._address.namespace,
                    "name": self._address.name,
                    "uid": found.uid,
                },
                self._address.scheduler_name,
                f"Rebalance{progress.phase}",
                f"{note}: {progress.cause}" if progress.cause else note,
                is_fault=is_fault,
            )
        )


def _progress_of(found: journal.Journal) -> Progress | None:
    try:
        return found.progress
    except BadInput:
        return None
