"""Records on its pods that a gang which another scheduler bound has had its minimum."""

import asyncio

import structlog

from lambdag.kube.client.api import Api, ApiError, Backoff
from lambdag.kube.writes import writes
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions

log = structlog.get_logger()
_CONCURRENT_GANGS = 2
_TRIES = 3


class StartMarker:
    """Writes the marks. Any one that survives protects the gang."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._slots = asyncio.Semaphore(_CONCURRENT_GANGS)

    async def mark(self, started: actions.MarkStarted) -> None:
        async with self._slots:
            for pod in started.pods:
                await self._mark(pod)

    async def _mark(self, pod: Pod) -> None:
        backoff = Backoff(0.2, 2)
        for tries_left in reversed(range(_TRIES)):
            try:
                return await writes.mark_as_started(self._api, pod)
            except ApiError as error:
                if not (error.transient and tries_left):
                    log.warning("cannot mark a gang as started", pod=pod.key, error=error)
                    break
                await backoff.wait(error)
        return None
