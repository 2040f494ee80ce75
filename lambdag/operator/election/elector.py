"""Keeps one replica's part in the election going.

It has a thread and a connection of its own, so that neither a long plan nor a burst of writes can
cost a working leader its Lease.
"""

import asyncio
import contextlib
import math
import time
from http import HTTPStatus

import structlog

from lambdag.kube import clock, lease
from lambdag.kube.client import credentials
from lambdag.kube.client.api import Api, ApiError, open_api
from lambdag.model.errors import BadInput
from lambdag.operator import threads, waiting
from lambdag.operator.election.candidate import LeaseCandidate
from lambdag.operator.election.term import LeaderTerm
from lambdag.operator.election.timing import Timing
from lambdag.operator.status.health import Health

log = structlog.get_logger()


class LeaderElector:
    """Reads and writes the Lease as its `LeaseCandidate` decides."""

    def __init__(
        self, target: credentials.KubeConfig, address: lease.Address, timing: Timing, health: Health
    ) -> None:
        self._target = target
        self._address = address
        self._timing = timing
        self._health = health
        self._candidate = LeaseCandidate(timing)
        self._read_at = -math.inf
        self._unready_since = math.inf
        self._was_stuck = False
        self._last_error = ""
        self.releases_at_end = False

    @property
    def term(self) -> LeaderTerm | None:
        return self._candidate.term

    @property
    def identity(self) -> str:
        return self._candidate.identity

    def standby_leads(self) -> bool:
        return self._candidate.standby_holds

    def is_ours_or_free(self) -> bool:
        """Whether a fit replica can count on lambdag to place a new pod."""
        is_current = time.monotonic() < self._read_at + self._timing.deadline
        return is_current and not self.standby_leads()

    async def run(self) -> None:
        """Takes part in the election until cancelled."""
        await threads.run_apart("election", self._keep_electing)

    async def _keep_electing(self, stop: asyncio.Event) -> None:
        timing = self._timing
        async with open_api(self._target, request_seconds=2 * timing.renewal) as api:
            while not stop.is_set():
                before = self._candidate.holder, self.term
                try:
                    await self._acquire_or_renew(api)
                except ApiError as error:
                    self._note_failure(error)
                    pause = max(timing.poll, min(error.retry_after, timing.renewal))
                else:
                    self._last_error, pause = "", timing.renewal if self.term else timing.poll
                self._log_change(*before)
                await waiting.pause(stop, pause)
            if self.releases_at_end and self.term is not None:
                await self._release(api)

    async def _acquire_or_renew(self, api: Api) -> None:
        candidate = self._candidate
        self._resign_if_unfit()
        candidate.observe(await lease.read(api, self._address), now := time.monotonic())
        self._read_at = now
        if proposal := candidate.propose(
            now, clock.micro_timestamp(), is_fit=self._health.is_fit()
        ):
            candidate.confirm(await self._write(api, proposal), now, time.monotonic())

    async def _write(self, api: Api, proposal: lease.Lease) -> lease.Lease:
        try:
            return await lease.write(api, self._address, proposal)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND and not proposal.exists:
                raise BadInput(f"cannot create the Lease {self._address}: {error}") from None
            raise

    def _resign_if_unfit(self) -> None:
        health, now = self._health, time.monotonic()
        # Twice in a row, since the loop of a process that was merely paused looks stuck at first.
        was_stuck, self._was_stuck = self._was_stuck, health.is_stuck()
        is_unready = self.term is not None and health.not_ready_because() is not None
        self._unready_since = min(self._unready_since, now) if is_unready else math.inf
        if self.term is None:
            return
        if was_stuck and self._was_stuck:
            log.error("giving up the Lease: the scheduling loop is stuck")
            health.sit_out()
            self._candidate.resign()
        elif now > self._unready_since + self._timing.patience:
            log.error("giving up the Lease", because=health.not_ready_because())
            self._candidate.resign()

    def _note_failure(self, error: ApiError) -> None:
        if error.status == HTTPStatus.CONFLICT:
            return
        self._unready_since = math.inf  # Nobody else could do better.
        if str(error) != self._last_error:
            log.warning("cannot reach the Lease", lease=str(self._address), error=error)
        self._last_error = str(error)

    def _log_change(self, holder: str, term: LeaderTerm | None) -> None:
        if self.term is not None and self.term is not term:
            quiet = round(max(self.term.writes_from - time.monotonic(), 0), 1)
            log.info("leading", identity=self._candidate.identity, seconds_until_writes=quiet)
        elif self._candidate.holder != holder:
            (log.warning if term else log.info)("following", holder=self._candidate.holder)

    async def _release(self, api: Api) -> None:
        with contextlib.suppress(ApiError):  # Then it lapses.
            self._candidate.observe(await lease.read(api, self._address), time.monotonic())
            if released := self._candidate.release(clock.micro_timestamp()):
                await lease.write(api, self._address, released)
                log.info("released the Lease")
