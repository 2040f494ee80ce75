"""How full each node is, as bars."""

from rich.table import Table

from lambdag.cli.terminal import bar, bar_width, plain, table
from lambdag.config.scorers import FULL_SHARE, IDLE_SHARE
from lambdag.offline.usage import Usage

STRANDED_MEANS = (
    f"Stranded: a node has one resource over {FULL_SHARE:.0%} requested"
    f" and another under {IDLE_SHARE:.0%}."
)


def usage_table(usage: Usage) -> Table:
    rows = table("node", "pods", *usage.resources, "")
    longest = max((len(node.name) for node in usage.nodes), default=0)
    width = bar_width(len(usage.resources), longest + len(" pods  stranded"))
    for node in usage.nodes:
        bars = (
            bar(node.share(name), stranded=name in node.stranded, width=width)
            if name in node.capacity
            else ""
            for name in usage.resources
        )
        note = plain("stranded" if node.stranded else "", "red")
        rows.add_row(plain(node.name), str(node.pod_count), *bars, note)
    return rows
