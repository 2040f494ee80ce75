"""Failures that a user can act on. Commands print them as one line, without a traceback."""

import contextlib
from collections.abc import Iterator


class LambdagError(Exception):
    """The message names the cause."""


class BadInput(LambdagError):
    """A file, object, flag or config is wrong."""


@contextlib.contextmanager
def errors_at(place: object) -> Iterator[None]:
    """Prefix bad input's message with where it was found."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None
