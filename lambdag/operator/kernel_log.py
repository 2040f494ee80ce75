"""Logs where the kernels come from, and the progress of compiling them."""

import contextlib
import math
import time
from collections.abc import Iterator

import structlog

from lambdag.kernels import compiling, prebuilt

log = structlog.get_logger()
_SECONDS_BETWEEN_LINES = 10.0


def log_prebuilt() -> None:
    if (baseline := prebuilt.installed()) is None:
        return
    if baseline.is_targeted():
        log.info("using the prebuilt kernels", baseline=baseline.name)
    elif lacks := baseline.lacking():
        text = "the prebuilt kernels do not suit this processor"
        log.warning(text, baseline=baseline.name, lacks=", ".join(lacks))


@contextlib.contextmanager
def progress_logged() -> Iterator[None]:
    next_at = -math.inf

    def report(count: int) -> None:
        nonlocal next_at
        if (now := time.monotonic()) >= next_at:
            next_at = now + _SECONDS_BETWEEN_LINES
            log.info("compiling the kernels", function=count)

    with compiling.observed(report):
        yield
