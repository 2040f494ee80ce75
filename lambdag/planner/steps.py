"""Long work as a generator, so that the cycle can stop it and go on with it later."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

# Yields the work done since the last yield, and returns the result. A unit of work is about what
# it takes to look at one pod in Python. It is counted and not timed, so that results repeat.
# Events may be handled at any yield, so whatever was read before it may be out of date.
Steps = Generator[int, None, T]


def finish(steps: Steps[T]) -> T:
    """Do all the work at once."""
    try:
        while True:
            next(steps)
    except StopIteration as done:
        result: T = done.value
        return result
