"""The objects that a command left out, in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from lambdag.cli import terminal
from lambdag.inputs.skipped import Skipped

TITLE = "Skipped, so the result lacks these pods"
_MOST_OF_A_REASON = 10  # A dump can have thousands of finished Jobs.


def lines(skipped: Sequence[Skipped]) -> Iterator[str]:
    by_reason = defaultdict[str, list[Skipped]](list)
    for each in skipped:
        by_reason[each.reason].append(each)
    for reason, alike in by_reason.items():
        yield from map(str, alike[:_MOST_OF_A_REASON])
        if (rest := len(alike) - _MOST_OF_A_REASON) > 0:
            yield f"and {rest:,} more with the reason {reason}; -o json lists them"


def print_skipped(skipped: Sequence[Skipped]) -> None:
    terminal.print_list(terminal.console(), TITLE, lines(skipped))
