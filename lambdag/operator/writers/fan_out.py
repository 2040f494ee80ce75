"""One job's requests about many pods: several at a time, with retries, in turn with other jobs'."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from lambdag.kube.client.api import ApiError, Backoff
from lambdag.operator.writers.turns import FairSlots

T = TypeVar("T")
REQUESTS_PER_JOB = 16
_TRIES = 6


async def for_each(items: Sequence[T], work: Callable[[T], Awaitable[object]], width: int) -> None:
    """Works on `width` items at a time. After an `ApiError` it begins no more, and raises that."""
    waiting, failures = iter(items), list[ApiError]()

    async def keep_working() -> None:
        for item in waiting:
            try:
                await work(item)
            except ApiError as error:
                failures.append(error)
            if failures:
                return

    async with asyncio.TaskGroup() as tasks:
        for _ in range(min(width, len(items))):
            tasks.create_task(keep_working())
    if failures:
        raise failures[0]


class FanOut:
    """Sends one job's requests. It waits for few of the shared slots, so no job waits behind it."""

    def __init__(self, shared_slots: FairSlots) -> None:
        self._shared_slots = shared_slots
        self._own_slots = asyncio.Semaphore(REQUESTS_PER_JOB)

    async def send(self, request: Callable[[], Awaitable[T]]) -> T:
        """Tries again, for about five seconds, while the failure is transient."""
        backoff = Backoff(0.2, 5)
        for _ in range(_TRIES - 1):
            try:
                return await self._send(request)
            except ApiError as error:
                if not error.transient:
                    raise
                await backoff.wait(error)
        return await self._send(request)

    async def send_each(self, items: Sequence[T], request: Callable[[T], Awaitable[None]]) -> None:
        await for_each(items, lambda item: self.send(lambda: request(item)), REQUESTS_PER_JOB)

    async def _send(self, request: Callable[[], Awaitable[T]]) -> T:
        async with self._own_slots, self._shared_slots.one_for(self):
            return await request()
