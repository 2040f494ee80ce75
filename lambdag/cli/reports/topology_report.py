"""The output of `lambdag topology`."""

from collections.abc import Iterator

from lambdag.cli import terminal
from lambdag.cli.reports.skipped_report import print_skipped
from lambdag.offline.network import Domain, Network


def print_text(network: Network) -> None:
    console, root = terminal.console(), network.cluster
    table = terminal.table("domain", "tier", "nodes", "idle", *root.capacity)
    for guide, domain in _with_guides(root, console.options.ascii_only):
        bars = (
            terminal.bar(domain.used[name] / capacity) if capacity else ""
            for name, capacity in domain.capacity.items()
        )
        tier = "" if domain is root else f"{domain.tier} {domain.tier_name}"
        counts = str(domain.node_count), str(domain.idle_node_count)
        table.add_row(terminal.plain(guide + domain.name), terminal.plain(tier), *counts, *bars)
    console.print(table)
    print_skipped(network.skipped)
    if not root.children:
        terminal.say(
            "No topology: there is no HyperNode, or no node has a label of the config's `topology`."
        )
    elif root.nodes:
        terminal.say(f"In no domain: {terminal.first_of(root.nodes)}")
    for name, problems in network.problems.items():
        for problem in problems:
            terminal.say(f"Warning: HyperNode {name}: {problem}")


def _with_guides(root: Domain, is_ascii: bool) -> Iterator[tuple[str, Domain]]:
    """The domains depth first, each with the lines that are drawn before its name."""
    fork, end, trunk = ("|- ", "`- ", "|  ") if is_ascii else ("├─ ", "└─ ", "│  ")
    stack = [("", "", root)]
    while stack:
        guide, indent, domain = stack.pop()
        yield guide, domain
        for child in reversed(domain.children):
            own, below = (end, "   ") if child is domain.children[-1] else (fork, trunk)
            stack.append((indent + own, indent + below, child))
