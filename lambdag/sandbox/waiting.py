"""Waits for programs, with no deadline that a slow or busy machine could run into."""

import contextlib
import math
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path

IDLE_SECONDS = 120.0
_CPU_SECONDS = 1800.0  # Far more than any start-up needs: a program that uses this much spins.
_CHECK_EVERY_SECONDS = 1.0  # A check reads a file for each thread.


def polls(pids: Collection[int], idle_seconds: float | None = None) -> Iterator[None]:
    """Yields ten times a second until the processes hang.

    Only time in which they are all asleep counts, and not time spent on or waiting for a CPU.
    """
    patience, checked_at = idle_seconds or IDLE_SECONDS, time.monotonic()
    cpu_limit = math.inf
    while patience > 0:
        yield
        time.sleep(0.1)
        if (elapsed := time.monotonic() - checked_at) < _CHECK_EVERY_SECONDS:
            continue
        is_busy, cpu = _activity(pids)
        if cpu > (cpu_limit := min(cpu_limit, cpu + _CPU_SECONDS)):
            break
        checked_at += elapsed
        patience -= 0 if is_busy else elapsed
    yield  # We may have been stopped ourselves, while they went on.


def _activity(pids: Collection[int]) -> tuple[bool, float]:
    """Whether a thread wants a CPU or the disk, and the CPU seconds so far."""
    threads = []  # The fields of proc_pid_stat(5), from the third on.
    for pid in pids:
        with contextlib.suppress(OSError):  # It has just ended.
            for path in Path(f"/proc/{pid}/task").glob("*/stat"):
                threads.append(path.read_bytes().rpartition(b")")[2].split())
    ticks = sum(int(fields[11]) + int(fields[12]) for fields in threads)
    return any(fields[0] in b"RD" for fields in threads), ticks / os.sysconf("SC_CLK_TCK")
