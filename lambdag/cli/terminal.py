"""Pieces of terminal output. Names and messages pass through `plain`, so they stay text."""

import json
import os
import sys
from collections.abc import Iterable, Sequence

import msgspec
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from lambdag.model.values.text import printable

_BAR_CELLS = 10
_BESIDE_A_BAR = len(" 100%  ")
_WIDTH_OF_A_PIPE = 1000  # Whoever reads a pipe wants whole lines.


def console() -> Console:
    width = None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE
    if os.environ.get("NO_COLOR"):  # rich would keep bold and dim.
        return Console(width=width, highlight=False, color_system=None)
    return Console(width=width, highlight=False)


def print_json(value: object) -> None:
    """Prints ASCII, so that no character of a name can reach a terminal as a control."""
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def section(console: Console, title: str) -> None:
    console.print()
    console.print(plain(title, "bold"))


def print_items(console: Console, lines: Iterable[str], style: str = "") -> None:
    for line in lines:
        console.print(Padding(plain(line, style), (0, 0, 0, 2), expand=False))


def print_list(console: Console, title: str, lines: Iterable[str]) -> None:
    """Prints a section, unless it would be empty."""
    if items := list(lines):
        section(console, title)
        print_items(console, items)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def first_of(names: Sequence[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def table(*headers: str) -> Table:
    columns = (Column(plain(header), overflow="fold") for header in headers)
    return Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )


def bar_width(bars: int, other_columns: int) -> int:
    """The cells for each bar. Bars shrink in a narrow window, down to the bare figure."""
    cells = min((console().width - other_columns) // max(bars, 1) - _BESIDE_A_BAR, _BAR_CELLS)
    return cells if cells >= 4 else 0


def bar(share: float, *, stranded: bool = False, width: int = _BAR_CELLS) -> Text:
    full, empty = "█░" if sys.stdout.encoding.lower().startswith("utf") else "#."
    cells = round(min(share, 1.0) * width)
    return Text.assemble(
        (full * cells, "green"),
        (empty * (width - cells), "red" if stranded else "dim"),
        (f"{' ' * bool(width)}{share:4.0%}", "red" if stranded and not width else ""),
    )
