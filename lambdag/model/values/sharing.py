"""Replicas share one copy of equal values, which saves memory and makes comparing them quick."""

import functools
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

import msgspec

Value = TypeVar("Value", bound=Hashable)
_MAX_KEY_BYTES = 8192


def _same(value: Value) -> Value:
    return value


shared = cast(Callable[[Value], Value], functools.lru_cache(maxsize=8192, typed=True)(_same))


def key_of(decoded: object) -> bytes:
    """A key for a value that has no hash. Empty if that is too large to keep, or is not JSON's."""
    try:
        key = msgspec.msgpack.encode(decoded)
    except (OverflowError, TypeError, UnicodeError):
        return b""
    return key if len(key) <= _MAX_KEY_BYTES else b""
