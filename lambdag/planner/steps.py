"""Long work as a generator, so that the cycle can stop it and go on with it later."""

from collections.abc import Callable, Generator
from typing import TypeVar

T = TypeVar("T")

# Yields the work done since the last yield, and returns the result. A unit of work is about what
# it takes to look at one pod in Python. It is counted and not timed, so that results repeat.
# Events may be handled at any yield, so whatever was read before it may be out of date.
Steps = Generator[int, None, T]


class Budget:
    """The work that one scheduling cycle, or one search, may still do."""

    def __init__(self, work: float) -> None:
        self.left = work

    @property
    def is_spent(self) -> bool:
        return self.left <= 0

    def spend_on(self, steps: Steps[None]) -> bool:
        """Go on with the work until it is done, or else the budget is spent. True if it is done."""
        for work in steps:
            self.left -= work
            if self.left <= 0:
                return False
        return True

    def limit(self, steps: Steps[T]) -> Steps[T | None]:
        """Pass the work on until it is done. If the budget is spent first, end it and give None."""
        try:
            while not self.is_spent:
                self.left -= (work := next(steps))
                yield work
        except StopIteration as done:
            result: T = done.value
            return result
        finally:
            steps.close()
        return None


def finish(steps: Steps[T]) -> T:
    """Do all the work at once."""
    try:
        while True:
            next(steps)
    except StopIteration as done:
        result: T = done.value
        return result


def in_larger_steps(steps: Steps[T], size: int, on_resume: Callable[[], object]) -> Steps[T]:
    """Yield only after `size` units, for work that must drop its caches whenever it does."""
    work = 0
    try:
        while True:
            if (work := work + next(steps)) >= size:
                yield work
                work = 0
                on_resume()
    except StopIteration as done:
        result: T = done.value
        return result
    finally:
        steps.close()
