"""Hands a plan to the leader, asks for it to stop, and follows it to its end."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from lambdag.kube import clock, journal
from lambdag.kube.client.api import Api, ApiError
from lambdag.kube.watch.informer import Informer
from lambdag.model.errors import BadInput, LambdagError
from lambdag.model.moves.progress import Progress

_TICK_SECONDS = 1.0
# Once a plan runs, a successor may need several periods of the Lease to take over.
_TIMEOUTS_WHILE_RUNNING = 3
_LEAST_SILENCE_SECONDS = 15
_NO_LEADER = "check that lambdag runs, leads, and has the rights to rebalance"


@dataclass
class Follower:
    """Follows one plan in the journal. `timeout` is how long a leader may take to answer."""

    api: Api
    address: journal.Address
    timeout: float
    show: Callable[[Progress | None], None]
    plan_id: str = ""
    _is_ours: bool = False  # Then we keep offering it, and take it back if nobody answers.
    _wants_cancel: bool = False
    _seen: asyncio.Queue[journal.Journal | None] = field(default_factory=asyncio.Queue)

    async def offer(self, packed_plan: bytes) -> None:
        self.plan_id, self._is_ours = f"plan-{secrets.token_hex(4)}", True

        def decide(found: journal.Journal) -> journal.Changes:
            with self._reading():
                if not found.is_free:
                    state = "running" if found.progress else "waiting for a leader"
                    raise LambdagError(
                        f"another plan is {state}: {found.plan_id};"
                        " see it with `lambdag apply --follow`, or stop it with --cancel"
                    )
            return {**journal.new_plan(self.plan_id, packed_plan), **_offered_now()}

        try:
            is_stored = await journal.update(self.api, self.address, decide)
        except ApiError as error:
            if not error.unclear:
                raise
            raise LambdagError(
                f"{error}; if the plan got through, `lambdag apply --follow` shows it"
            ) from None
        if not is_stored:
            raise LambdagError(f"ConfigMap {self.address} has been deleted")

    def cancel(self) -> None:
        self._wants_cancel = True

    async def follow(self) -> Progress:
        """Returns once the plan has ended, and so has released all that it held."""
        see = self._seen.put_nowait
        informer = Informer(
            self.api,
            self.address.kind,
            on_list=lambda found, _: see(found[0] if found else None),
            on_change=see,
            on_delete=lambda _: see(None),
        )
        watching = asyncio.create_task(informer.run())
        try:
            return await self._until_ended()
        finally:
            watching.cancel()

    async def _until_ended(self) -> Progress:
        progress: Progress | None = None
        heartbeat, is_cancelled = "", False
        heard_at = offered_at = time.monotonic()
        while True:
            with contextlib.suppress(TimeoutError):
                found = await asyncio.wait_for(self._seen.get(), _TICK_SECONDS / 4)
                before, (progress, heartbeat) = (progress, heartbeat), self._state_in(found)
                if heartbeat and (progress, heartbeat) != before:
                    heard_at = time.monotonic()
            self.show(progress)
            if progress is not None and progress.has_ended:
                return progress
            if not self._seen.empty():
                continue
            now = time.monotonic()
            if now > heard_at + self._patience(is_taken_up=bool(heartbeat)):
                await self._give_up(progress, now - heard_at, is_cancelled)
                heard_at = now  # A leader has answered at the last moment.
            with _unless_transient():
                if self._wants_cancel and not is_cancelled:
                    if progress is None and await self._withdraw():
                        return Progress(id=self.plan_id, phase="Stopped", cancelled=True)
                    await self._update({journal.CANCEL: self.plan_id.encode()})
                    is_cancelled = True
                elif self._is_ours and progress is None and now >= offered_at + _TICK_SECONDS:
                    offered_at = now
                    await self._update(_offered_now())

    def _state_in(self, found: journal.Journal | None) -> tuple[Progress | None, str]:
        if found is None or found.plan_id != self.plan_id:
            what = "deleted" if found is None else "overwritten, or the plan taken back"
            raise LambdagError(f"ConfigMap {self.address} was {what}, which stops the plan")
        with self._reading():
            return found.progress, found.text(journal.HEARTBEAT)

    def _patience(self, *, is_taken_up: bool) -> float:
        if not is_taken_up:
            return self.timeout
        return max(_TIMEOUTS_WHILE_RUNNING * self.timeout, _LEAST_SILENCE_SECONDS)

    async def _give_up(self, progress: Progress | None, seconds: float, is_cancelled: bool) -> None:
        """Raises, unless the plan turns out to have begun."""
        silence = f"no leader has answered for {seconds:.0f} s"
        if progress is not None:
            fate = "stops" if is_cancelled else "resumes"
            raise LambdagError(
                f"{silence}; the next one {fate} the plan, and `lambdag apply --follow` shows it"
            )
        if not self._is_ours:
            raise LambdagError(f"{silence}; {_NO_LEADER}")
        if await self._withdraw():
            raise LambdagError(f"{silence}, so the plan was taken back; {_NO_LEADER}")

    async def _withdraw(self) -> bool:
        """False if a leader has begun it. A leader records that before it evicts anything."""

        def decide(found: journal.Journal) -> journal.Changes:
            with self._reading():
                is_untouched = found.plan_id == self.plan_id and found.progress is None
            return journal.NO_PLAN if is_untouched else {}

        return await journal.update(self.api, self.address, decide)

    async def _update(self, changes: journal.Changes) -> None:
        await journal.update_plan(self.api, self.address, self.plan_id, changes)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BadInput as error:  # It is not the user's input.
            raise LambdagError(f"cannot read ConfigMap {self.address}: {error}") from None


def _offered_now() -> journal.Changes:
    return {journal.OFFERED_AT: clock.micro_timestamp().encode()}


@contextlib.contextmanager
def _unless_transient() -> Iterator[None]:
    """The next round tries again."""
    try:
        yield
    except ApiError as error:
        if not (error.transient or error.stale):
            raise
