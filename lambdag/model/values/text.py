"""Makes other people's text safe to show, and orders it as people do."""

import difflib
import functools
import re
from collections.abc import Iterable


def printable(text: str) -> str:
    """Spell out control characters, so that none reaches a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name. Empty if no known one is like it."""
    alike = [each for each in known if each[:2] == name[:2]][:5000]
    return "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(name, alike, 1))


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


@functools.lru_cache(maxsize=65536)
def natural_order(name: str) -> str:
    """A sort key under which worker-2 comes before worker-10."""
    # Each number follows its length, so a longer one sorts later. NUL sorts before any letter.
    return re.sub("[0-9]+", lambda number: f"\0{chr(len(number[0]))}{number[0]}", name)
