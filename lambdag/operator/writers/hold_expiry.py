"""Has Kubernetes delete the stand-ins if no replica is left to do it.

Nothing makes an unscheduled pod expire, but a Job has a deadline. So a Job owns the stand-ins,
and the leader keeps putting its deadline off.
"""

import asyncio
import math
import time
from http import HTTPStatus

import structlog

from lambdag.kube.client.api import ApiError
from lambdag.kube.writes.stand_ins import Job, StandInWriter

log = structlog.get_logger()
_RENEW_EVERY_SECONDS = 3.0
_MARGIN_SECONDS = 2.0  # A Job's start time is rounded down, and a write takes a while.


class HoldExpiry:
    """The Job that owns this leader's stand-ins, for as long as there are any."""

    def __init__(self, writer: StandInWriter, name_prefix: str, seconds: int) -> None:
        self._writer = writer
        self._name_prefix = name_prefix
        self._seconds = seconds
        self._lock = asyncio.Lock()
        self._job: Job | None = None
        self._started_at = self._ends_at = self._tried_at = -math.inf
        self._is_failing = False

    async def renew(self) -> Job | None:
        """The owner for a stand-in. Without one, holding room is still better than evicting."""
        async with self._lock:
            if (now := time.monotonic()) > self._ends_at - _MARGIN_SECONDS:
                self._job = None  # A Job that has failed cannot be revived.
            if now >= self._tried_at + _RENEW_EVERY_SECONDS:
                self._tried_at = now
                await self.end_in(self._seconds)
                await self._create_if_missing()
            return self._job

    async def end_in(self, seconds: int) -> None:
        if self._job is None:
            return
        deadline = math.ceil(time.monotonic() - self._started_at) + seconds
        try:
            await self._writer.set_deadline(self._job, deadline)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                self._job = None
            else:
                log.warning("cannot move the stand-ins' expiry", error=error)
        else:
            self._ends_at = self._started_at + deadline

    async def end(self) -> None:
        """Deletes the Job. If that fails, it ends at its deadline."""
        async with self._lock:
            job, self._job, self._tried_at = self._job, None, -math.inf
            if job is not None:
                try:
                    await self._writer.delete_job(job)
                except ApiError as error:
                    log.warning("cannot delete the stand-ins' Job", error=error)

    async def _create_if_missing(self) -> None:
        if self._job is not None:
            return
        self._started_at = time.monotonic()
        self._ends_at = self._started_at + self._seconds
        try:
            self._job = await self._writer.create_job(self._name_prefix, self._seconds)
        except ApiError as error:
            if not self._is_failing:
                log.warning("stand-ins will not expire if lambdag dies", error=error)
        self._is_failing = self._job is None
