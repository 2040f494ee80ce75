"""Users' regular expressions over node names. RE2 takes linear time, so none can stall us."""

import bisect
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

import re2

# The time of a search grows with this too.
_MAX_PROGRAM_SIZE = 1000
# These would see the ends of the joined text, and not those of one name.
_NEEDS_EACH_NAME_ALONE = re.compile(r"\\[AzC]|\(\?[a-zA-Z]*-")


def problem(pattern: str) -> str | None:
    try:
        if _compiled(pattern).programsize > _MAX_PROGRAM_SIZE:
            return "is too complex"
    except (re2.error, UnicodeError) as error:
        cause = error.args[0]
        return (
            f"is invalid: {cause.decode(errors='replace') if isinstance(cause, bytes) else cause}"
        )
    return None


class Names:
    """Joined into one text, so that a pattern costs a call per match and not one per name."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = [name.encode(errors="replace") for name in names]
        self._text = b"\n".join(self._names)
        self._starts = [0, *itertools.accumulate(len(name) + 1 for name in self._names)]

    def matching(self, pattern: str) -> list[int]:
        """The positions of the names in which it is found. It must have no `problem`."""
        search = _compiled(pattern).search
        if _NEEDS_EACH_NAME_ALONE.search(pattern):
            return [position for position, name in enumerate(self._names) if search(name)]
        found: list[int] = []
        position = 0
        while position < len(self._names) and (match := search(self._text, self._starts[position])):
            found.append(bisect.bisect_right(self._starts, match.start()) - 1)
            position = found[-1] + 1
        return found


@functools.lru_cache(maxsize=4096)
def _compiled(pattern: str) -> Any:
    options = re2.Options()
    options.never_nl = options.never_capture = True
    options.log_errors = False
    options.max_mem = 2**20
    re2.compile(pattern.encode(), options)  # Alone first, so that an error quotes it as written.
    return re2.compile(b"(?m)" + pattern.encode(), options)
