"""Shows long work on stderr: a bar on a terminal, and elsewhere a line now and then."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from rich import progress
from rich.console import Console

from lambdag.cli import terminal
from lambdag.inputs.progress import Progress
from lambdag.kernels import compiling
from lambdag.kube.client import exec_plugin
from lambdag.model.values.text import printable

_STARTED_AT = time.monotonic()
_QUIET_SECONDS = 1.0
_SECONDS_BETWEEN_FRAMES = 0.1
_SECONDS_BETWEEN_LINES = 10.0
_COMPILING = "Compiling kernels on first use"


@contextlib.contextmanager
def shown() -> Iterator[Progress]:
    """Yields a function to report to. Kernels that compile meanwhile are reported too."""
    console = Console(stderr=True)
    is_drawn = sys.stderr.isatty() and not console.is_dumb_terminal
    next_at = _STARTED_AT + (_QUIET_SECONDS if is_drawn else _SECONDS_BETWEEN_LINES)
    columns = progress.TextColumn("{task.description}", markup=False), progress.BarColumn()
    bar = progress.Progress(*columns, console=console, transient=True, disable=not is_drawn)
    drawing = threading.Lock()  # A login plugin runs on another thread.

    def report(stage: str, done: int, total: int | None) -> None:
        nonlocal next_at
        if (now := time.monotonic()) >= next_at and drawing.acquire(blocking=False):
            next_at = now + (_SECONDS_BETWEEN_FRAMES if is_drawn else _SECONDS_BETWEEN_LINES)
            try:
                draw(stage, done, total)
            finally:
                drawing.release()

    def report_compiling(count: int) -> None:
        nonlocal next_at
        if count == 1:  # Nobody expects this wait, so even a pipe hears of it early.
            next_at = min(next_at, _STARTED_AT + _QUIET_SECONDS)
        report(_COMPILING, count, None)

    def draw(stage: str, done: int, total: int | None) -> None:
        of_total = f" of {total:,}" if total else ""
        text = f"{stage}: {done:,}{of_total}" if done else stage
        if not is_drawn:
            return terminal.say(text)
        for task in bar.task_ids:
            bar.remove_task(task)
        bar.add_task(printable(text), completed=done, total=total)
        return bar.start()

    def erase() -> None:
        if bar.live.is_started:
            bar.stop()

    @contextlib.contextmanager
    def hidden() -> Iterator[None]:
        with drawing:
            erase()
            yield

    lent = exec_plugin.lend_terminal.set(hidden)
    try:
        with compiling.observed(report_compiling):
            yield report
    finally:
        exec_plugin.lend_terminal.reset(lent)
        erase()
