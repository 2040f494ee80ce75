"""Makes other people's text safe to show, and orders it as people do."""

import functools
import re


def printable(text: str) -> str:
    """Spell out control characters, so that none reaches a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


@functools.lru_cache(maxsize=65536)
def natural_order(name: str) -> tuple[tuple[int, str], ...]:
    """A sort key under which worker-2 comes before worker-10."""
    pieces = re.split("([0-9]+)", name)
    return tuple((len(piece) * (position % 2), piece) for position, piece in enumerate(pieces))
