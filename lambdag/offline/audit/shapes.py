"""Advice on instance types: the room that the pods leave over because of their proportions."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping

from lambdag.model.values import units
from lambdag.offline.audit import report
from lambdag.offline.audit.today import Today
from lambdag.offline.usage import may_idle

UnitPrices = Mapping[str, Mapping[str, float]]  # By node, and then by resource.


def mismatches(
    in_use: Iterable[report.Node], prices: UnitPrices, today: Today, limits: report.Thresholds
) -> list[report.ShapeMismatch]:
    """One for each type of node whose pods, taken together, leave a gap. The costliest first."""
    by_type = defaultdict[Hashable, list[report.Node]](list)
    for node in in_use:
        # Nodes of one type differ by a few MiB.
        size = tuple((name, round(each.capacity)) for name, each in node.resources.items())
        by_type[node.instance_type or size, tuple(node.resources)].append(node)
    found = (_of_type(nodes, prices[nodes[0].name], today, limits) for nodes in by_type.values())
    return sorted(filter(None, found), key=lambda each: -each.monthly_value)


def _of_type(
    nodes: list[report.Node], prices: Mapping[str, float], today: Today, limits: report.Thresholds
) -> report.ShapeMismatch | None:
    parts = {name: [node.resources[name] for node in nodes] for name in nodes[0].resources}
    capacity = {name: sum(each.capacity for each in own) for name, own in parts.items()}
    shares = {n: min(sum(each.requested for each in parts[n]) / capacity[n], 1) for n in parts}
    if not any(shares.values()):
        return None
    fullest, largest = max(shares, key=shares.__getitem__), _largest_requests(nodes, today)
    size = {name: total / len(nodes) for name, total in capacity.items()}
    left_over, better = {}, dict(size)
    for name in (name for name in parts if may_idle(name, today.config)):
        enough = max(size[name] * shares[name] / shares[fullest], largest.get(name, 0))
        # What is stranded has been counted as waste.
        free = (1 - shares[name]) * capacity[name] - sum(each.stranded for each in parts[name])
        spare = min((size[name] - enough) * len(nodes), free)
        is_wide = round(100 * (shares[fullest] - shares[name]), 6) > limits.leaking
        if is_wide and round(spare, 6) > 0:
            left_over[name], better[name] = spare, enough
    if not left_over:
        return None
    value = round(sum(amount * prices.get(name, 0) for name, amount in left_over.items()), 2)
    kind = nodes[0].instance_type
    return report.ShapeMismatch(kind, len(nodes), size, fullest, left_over, value, better)


def _largest_requests(nodes: list[report.Node], today: Today) -> dict[str, float]:
    cluster, largest = today.scheduler.cluster, Counter[str]()
    rows = (cluster.table.rows[node.name] for node in nodes)
    for requests in {pod.requests for row in rows for pod in cluster.placed.on(row)}:
        largest |= Counter(dict(requests))
    return units.all_in_units(largest)
