"""Replicas share one copy of equal values, which saves memory and makes comparing them quick."""

import functools
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

Value = TypeVar("Value", bound=Hashable)


def _same(value: Value) -> Value:
    return value


shared = cast(Callable[[Value], Value], functools.lru_cache(maxsize=8192, typed=True)(_same))
