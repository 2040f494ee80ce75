"""Tells the caller of a kernel when it has to be compiled. This module does not import numba."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_listener: ContextVar[Callable[[], None] | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def observed(on_compile: Callable[[int], None]) -> Iterator[None]:
    """Calls back with 1, 2, 3 and so on, just before each function is compiled.

    It covers this thread, and the tasks and `asyncio.to_thread` calls that begin within it. An
    exception from the callback prevents the compilation.
    """
    counts = itertools.count(1)
    token = _listener.set(lambda: on_compile(next(counts)))
    try:
        yield
    finally:
        _listener.reset(token)


def announce() -> None:
    if listener := _listener.get():
        listener()
