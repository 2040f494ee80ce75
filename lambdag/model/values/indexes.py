"""Indexes that hold several entries under each key, and no key without one."""

from collections import Counter
from collections.abc import Hashable
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Entry = TypeVar("Entry", bound=Hashable)
Value = TypeVar("Value")


def unfile(index: dict[Key, dict[Entry, Value]], key: Key, entry: Entry) -> Value:
    """Take an entry out of the index, and with the last one its key."""
    value = index[key].pop(entry)
    if not index[key]:
        del index[key]
    return value


def tally(counts: Counter[Key], key: Key, change: int) -> None:
    """Change a count, and drop its key at zero."""
    counts[key] += change
    if not counts[key]:
        del counts[key]
