"""The output of `lambdag topology`."""

from collections.abc import Iterator

from lambdag.cli import terminal
from lambdag.offline.network import Network


def print_json(network: Network) -> None:
    domains = [
        {
            "name": each.name,
            "tier": each.tier,
            "tierName": each.tier_name,
            "nodes": each.nodes,
            "nodeCount": each.node_count,
            "idleNodeCount": each.idle_count,
            "capacity": each.capacity,
            "used": each.used,
        }
        for each in network.domains
    ]
    children: list[list[object]] = [[] for _ in domains]
    for each, domain, own in zip(network.domains, domains, children, strict=True):
        domain["children"] = own
        if each.parent is not None:
            children[each.parent].append(domain)
    terminal.print_json({"cluster": domains[0], "problems": network.problems})


def print_text(network: Network) -> None:
    console, table = (
        terminal.console(),
        terminal.table("domain", "tier", "nodes", "idle", *network.resources),
    )
    for domain, guide in zip(
        network.domains, _guides(network, console.options.ascii_only), strict=True
    ):
        bars = (
            terminal.bar(domain.used[name] / domain.capacity[name]) if domain.capacity[name] else ""
            for name in network.resources
        )
        tier = "" if domain.parent is None else f"{domain.tier} {domain.tier_name}"
        counts = str(domain.node_count), str(domain.idle_count)
        table.add_row(terminal.plain(guide + domain.name), terminal.plain(tier), *counts, *bars)
    console.print(table)
    if len(network.domains) == 1:
        terminal.say(
            "No topology: there is no HyperNode, or no node has a label of the config's `topology`."
        )
    elif loose := network.domains[0].nodes:
        terminal.say(
            f"In no domain: {loose[0]}" + (f" and {len(loose) - 1} more" if loose[1:] else "")
        )
    for name, problems in network.problems.items():
        for problem in problems:
            terminal.say(f"Warning: HyperNode {name}: {problem}")


def _guides(network: Network, is_ascii: bool) -> Iterator[str]:
    fork, end, trunk = ("|- ", "`- ", "|  ") if is_ascii else ("├─ ", "└─ ", "│  ")
    last_child = {each.parent: index for index, each in enumerate(network.domains)}
    indents: list[str] = []
    for index, each in enumerate(network.domains):
        indent, is_last = (
            "" if each.parent is None else indents[each.parent],
            last_child[each.parent] == index,
        )
        indents.append("" if each.parent is None else indent + ("   " if is_last else trunk))
        yield "" if each.parent is None else indent + (end if is_last else fork)
