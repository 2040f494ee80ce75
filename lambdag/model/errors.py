"""Failures that a user can act on. Commands print them as one line, without a traceback."""


class LambdagError(Exception):
    """The message names the cause."""


class BadInput(LambdagError):
    """A file, object, flag or config is wrong."""
