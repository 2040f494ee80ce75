"""Each node's status, and the price of what it strands."""

from collections.abc import Iterable, Mapping
from fractions import Fraction

from lambdag.config.config import Config
from lambdag.model.node import Node
from lambdag.model.prices import Prices, instance_type
from lambdag.model.values import units
from lambdag.offline.audit import report
from lambdag.offline.usage import NodeUsage, may_idle


def assess(
    node: Node,
    usage: NodeUsage,
    stranded: Mapping[str, float],
    by_unit: Mapping[str, float],
    config: Config,
    limits: report.Thresholds,
) -> report.Node:
    # Exact, so that a gap of just 30 points is not more than 30.
    shares = {n: Fraction(min(usage.used[n], size), size) for n, size in usage.capacity.items()}
    fullest = max(shares.values(), default=Fraction())
    gap = 100 * (fullest - min((shares[n] for n in shares if may_idle(n, config)), default=fullest))
    cards = filter(config.is_accelerator, stranded)
    points = max([gap, *(100 * Fraction(stranded[name]) / usage.capacity[name] for name in cards)])
    status: report.Status = "balanced"
    if points > limits.leaking and not _uses_all_accelerators(node, usage, config):
        status = "critical" if points > limits.critical else "leaking"
    resources = {}
    for name, capacity in units.all_in_units(usage.capacity).items():
        lost = units.in_units(name, stranded.get(name, 0))
        waste = lost * by_unit[name] if name in by_unit else None
        requested = units.in_units(name, usage.used[name])
        resources[name] = report.Resource(capacity, requested, usage.share(name), lost, waste)
    return report.Node(
        node.name,
        status,
        float(gap),
        max(shares, key=shares.__getitem__) if fullest else None,
        usage.pod_count,
        instance_type(node),
        resources,
        sum(each.monthly_waste or 0.0 for each in resources.values()),
        [name for name in resources if name not in by_unit],
    )


def unit_prices(node: Node, usage: NodeUsage, config: Config, prices: Prices) -> dict[str, float]:
    # Resources that no pod requests are paid for too.
    capacity = units.all_in_units(dict(node.allocatable) | usage.capacity)
    return prices.on(node, capacity, accelerators_of(node, usage, config).keys())


def total(nodes: Iterable[report.Node], resource: str) -> report.Resource:
    parts = [node.resources[resource] for node in nodes if resource in node.resources]
    capacity, requested = sum(p.capacity for p in parts), sum(p.requested for p in parts)
    priced = [each.monthly_waste for each in parts if each.monthly_waste is not None]
    stranded, waste = sum(each.stranded for each in parts), sum(priced) if priced else None
    return report.Resource(capacity, requested, requested / capacity, stranded, waste)


def accelerators_of(node: Node, usage: NodeUsage, config: Config) -> dict[str, int]:
    """The node's accelerators. If it offers them under two names, the one that pods use counts."""
    counted, offered = (
        {name: count for name, count in amounts if config.is_accelerator(name)}
        for amounts in (usage.capacity.items(), node.allocatable)
    )
    return counted or offered


def _uses_all_accelerators(node: Node, usage: NodeUsage, config: Config) -> bool:
    own = accelerators_of(node, usage, config)
    return bool(own) and all(usage.used.get(name, 0) >= count for name, count in own.items())
