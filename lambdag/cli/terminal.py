"""Pieces of terminal output. Names and messages pass through `plain`, so they stay text."""

import sys

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from lambdag.model.scorers import FULL_SHARE, IDLE_SHARE
from lambdag.model.text import printable
from lambdag.offline.usage import Usage

STRANDED_MEANS = (
    f"Stranded: a node has one resource over {FULL_SHARE:.0%} requested"
    f" and another under {IDLE_SHARE:.0%}."
)
_BAR_CELLS = 10
_WIDTH_OF_A_PIPE = 1000  # Whoever reads a pipe wants whole lines.


def console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE, highlight=False)


def say(progress: str) -> None:
    print(printable(progress), file=sys.stderr, flush=True)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def table(*headers: str) -> Table:
    columns = (Column(plain(header), overflow="fold") for header in headers)
    return Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
    )


def usage_table(usage: Usage) -> Table:
    rows = table("node", "pods", *usage.resources, "")
    for node in usage.nodes:
        bars = (
            bar(node.share(name), stranded=name in node.stranded) if name in node.capacity else ""
            for name in usage.resources
        )
        verdict = plain("stranded" if node.stranded else "", "red")
        rows.add_row(plain(node.name), str(node.pod_count), *bars, verdict)
    return rows


def bar(share: float, *, stranded: bool = False) -> Text:
    full, empty = "█░" if sys.stdout.encoding.lower().startswith("utf") else "#."
    cells = round(min(share, 1.0) * _BAR_CELLS)
    return Text.assemble(
        (full * cells, "green"),
        (empty * (_BAR_CELLS - cells), "red" if stranded else "dim"),
        f" {share:4.0%}",
    )
