"""Sleeps that an event can cut short."""

import asyncio
import contextlib


async def pause(event: asyncio.Event, seconds: float) -> None:
    if event.is_set():
        return
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def pause_until_due(event: asyncio.Event, seconds: float) -> None:
    """Like `pause`, with a floor that keeps the loop's coarse clock from causing a spin."""
    await pause(event, min(max(seconds, 0.005), 60))
