"""Writes Events. One costs the API server nearly as much as a binding, so they trail behind."""

import asyncio
from collections.abc import Callable

import structlog

from lambdag.kube.client.api import Api, ApiError, Backoff
from lambdag.kube.writes import event_writes
from lambdag.operator import waiting
from lambdag.operator.writers.turns import FairSlots, Tenants

log = structlog.get_logger()
MAX_WAITING = 20_000
_WRITERS = 8
_TRIES = 5
_SECONDS_BETWEEN_EVENTS_IN_A_BURST = 0.5


class Recorder:
    """A bounded queue of Events. It slows down while many Bindings wait."""

    def __init__(
        self,
        api: Api,
        tenants: Tenants,
        binds_are_light: asyncio.Event,
        on_drop: Callable[[], None],
    ) -> None:
        self._api = api
        self._binds_are_light = binds_are_light
        self._on_drop = on_drop
        self._slots = FairSlots(_WRITERS, tenants)
        self._waiting: asyncio.Queue[event_writes.Event] = asyncio.Queue(MAX_WAITING)

    def record(self, event: event_writes.Event) -> None:
        try:
            self._waiting.put_nowait(event)
        except asyncio.QueueFull:
            self._on_drop()

    async def flush(self) -> None:
        await self._waiting.join()

    async def run(self) -> None:
        await asyncio.gather(*(self._work() for _ in range(_WRITERS)))

    async def _work(self) -> None:
        while True:
            event = await self._waiting.get()
            await waiting.pause(self._binds_are_light, _SECONDS_BETWEEN_EVENTS_IN_A_BURST)
            await self._write(event)
            self._waiting.task_done()

    async def _write(self, event: event_writes.Event) -> None:
        backoff = Backoff(1, 8)
        for tries_left in reversed(range(_TRIES)):
            try:
                async with self._slots.one_for(None):
                    return await event_writes.post_event(self._api, event)
            except ApiError as error:
                if not (tries_left and error.transient):
                    log.warning("dropped an event", name=event.regarding["name"], error=error)
                    return self._on_drop()
                await backoff.wait(error)
        return None
