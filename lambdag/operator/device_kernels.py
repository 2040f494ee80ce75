"""Gets the kernels for devices ready, without holding up the scheduling loop.

numba compiles in Python, so a thread that compiled would compete with the loop for the interpreter
for half a minute. A child process fills the cache on disk instead, and a thread only loads it.
"""

import asyncio
import os
import subprocess
import sys
from typing import NoReturn

import structlog

from lambdag.kernels import compiling
from lambdag.kernels.dra import search
from lambdag.planner import warmup

log = structlog.get_logger()
_CHILD = f"from {warmup.__name__} import warm_up; warm_up()"


async def load_if_cached() -> bool:
    """Loads the kernels if none of them needs compiling, and says whether it did."""

    def load() -> bool:
        try:
            with compiling.observed(_refuse):
                warmup.warm_up()
        except _NotCached:
            return False
        return True

    return await asyncio.to_thread(load)


async def compile_and_load() -> None:
    log.info("compiling the kernels for devices")
    if search.search_nodes.stats.cache_path is not None:  # type: ignore[attr-defined]
        await _fill_cache()
    await asyncio.to_thread(warmup.warm_up)  # It compiles whatever the cache still lacks.
    log.info("compiled the kernels for devices")


async def _fill_cache() -> None:
    # It must import the very package that we run. asyncio's own subprocesses would fork our memory.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        child = subprocess.Popen(  # noqa: ASYNC220
            [sys.executable, "-P", "-c", _CHILD],
            env=environment,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
    except OSError as error:
        log.warning("cannot compile in a child process", error=error)
        return
    try:
        _, errors = await asyncio.to_thread(child.communicate)
    finally:
        child.kill()
    if child.returncode:
        last_line = errors.strip().rpartition("\n")[2]
        log.warning("cannot compile in a child process", code=child.returncode, error=last_line)


class _NotCached(Exception):
    """A kernel is not in the cache."""


def _refuse(_: int) -> NoReturn:
    raise _NotCached
