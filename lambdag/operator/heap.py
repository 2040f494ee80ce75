"""Returns the heap's free pages to the system.

Bursts and lists leave holes between long-lived objects. glibc keeps those resident, and they count
against the container's memory limit.
"""

import asyncio
import ctypes

_EVERY_SECONDS = 10


async def keep_trimmed() -> None:
    malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.
    while malloc_trim is not None:
        await asyncio.sleep(_EVERY_SECONDS)
        malloc_trim(0)
