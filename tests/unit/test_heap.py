"""The operator's return of free memory to the system."""

import asyncio
import platform

import psutil
import pytest

from lambdag.operator import heap


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc can trim its heap")
def test_the_holes_between_live_objects_stop_being_resident(monkeypatch):
    async def one_round():
        trimming = asyncio.create_task(heap.keep_trimmed())
        for _ in range(3):
            await asyncio.sleep(0)
        trimming.cancel()

    monkeypatch.setattr(heap, "_EVERY_SECONDS", 0)
    blocks = [b"x" * 64_000 for _ in range(1000)]
    del blocks[::2]
    before = psutil.Process().memory_info().rss
    asyncio.run(one_round())
    assert before - psutil.Process().memory_info().rss > 64_000 * len(blocks) / 2
