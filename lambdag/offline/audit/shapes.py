"""Advice on instance types: the room that the pods leave over because of their proportions."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from lambdag.config.config import Config
from lambdag.offline.audit import report
from lambdag.offline.audit.nodes import may_idle

UnitPrices = Mapping[str, Mapping[str, float]]  # By node, and then by resource.


def mismatches(
    in_use: Iterable[report.Node], prices: UnitPrices, config: Config, limits: report.Thresholds
) -> list[report.ShapeMismatch]:
    """One for each type of node whose pods, taken together, leave a gap. The costliest first."""
    by_type = defaultdict[Hashable, list[report.Node]](list)
    for node in in_use:
        # Nodes of one type differ by a few MiB.
        size = tuple((name, round(each.capacity)) for name, each in node.resources.items())
        by_type[node.instance_type or size, tuple(node.resources)].append(node)
    found = (_of_type(nodes, prices[nodes[0].name], config, limits) for nodes in by_type.values())
    return sorted(filter(None, found), key=lambda each: -each.monthly_value)


def _of_type(
    nodes: list[report.Node], prices: Mapping[str, float], config: Config, limits: report.Thresholds
) -> report.ShapeMismatch | None:
    parts = {name: [node.resources[name] for node in nodes] for name in nodes[0].resources}
    capacity = {name: sum(each.capacity for each in own) for name, own in parts.items()}
    shares = {n: min(sum(each.requested for each in parts[n]) / capacity[n], 1) for n in parts}
    if not any(shares.values()):
        return None
    fullest = max(shares, key=shares.__getitem__)
    left_over = {}
    for name in (name for name in parts if may_idle(name, config)):
        gap = shares[fullest] - shares[name]
        # What is stranded has been counted as waste.
        rest = (1 - shares[name]) * capacity[name] - sum(each.stranded for each in parts[name])
        if round(100 * gap, 6) > limits.leaking and round(rest, 6) > 0:
            left_over[name] = min(gap * capacity[name], rest)
    if not left_over:
        return None
    size = {name: total / len(nodes) for name, total in capacity.items()}
    return report.ShapeMismatch(
        nodes[0].instance_type,
        len(nodes),
        size,
        fullest,
        left_over,
        round(sum(amount * prices.get(name, 0) for name, amount in left_over.items()), 2),
        size | {name: size[name] * shares[name] / shares[fullest] for name in left_over},
    )
