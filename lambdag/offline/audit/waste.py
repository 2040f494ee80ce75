"""Each node's status, what it strands, and the price of that."""

from collections.abc import Iterable
from fractions import Fraction

from lambdag.config.config import Config
from lambdag.model.node import Node
from lambdag.model.prices import Prices, instance_type
from lambdag.model.values import units
from lambdag.offline.audit import report
from lambdag.offline.usage import NodeUsage


def assess(
    node: Node, usage: NodeUsage, config: Config, prices: Prices, limits: report.Thresholds
) -> report.Node:
    # Exact, so that a gap of just 30 points is not more than 30.
    shares = {n: Fraction(min(usage.used[n], size), size) for n, size in usage.capacity.items()}
    fullest = max(shares.values(), default=Fraction())
    gap = 100 * (fullest - min(shares.values(), default=fullest))
    status: report.Status = "balanced"
    if gap > limits.leaking:
        is_critical = gap > limits.critical and not _uses_all_accelerators(node, usage, config)
        status = "critical" if is_critical else "leaking"
    capacity = capacity_of(node, usage)
    unit_prices = prices.on(node, capacity, accelerators_of(node, usage, config).keys())
    resources = {}
    for name, share in shares.items():
        stranded = 0.0 if status == "balanced" else float(fullest - share) * capacity[name]
        waste = stranded * unit_prices[name] if name in unit_prices else None
        requested = units.in_units(name, usage.used[name])
        resources[name] = report.Resource(
            capacity[name], requested, usage.share(name), stranded, waste
        )
    return report.Node(
        node.name,
        status,
        float(gap),
        max(shares, key=shares.__getitem__) if fullest else None,
        usage.pod_count,
        instance_type(node),
        resources,
        sum(each.monthly_waste or 0.0 for each in resources.values()),
        [name for name in resources if name not in unit_prices],
    )


def capacity_of(node: Node, usage: NodeUsage) -> dict[str, float]:
    """The node's capacity, with resources that no pod requests: those are paid for too."""
    return units.all_in_units(dict(node.allocatable) | usage.capacity)


def cost_of(node: Node, usage: NodeUsage, config: Config, prices: Prices) -> float | None:
    """The node's monthly price. None if something on it has no price."""
    if (whole := prices.of_type(node)) is not None:
        return whole
    capacity = capacity_of(node, usage)
    accelerators = accelerators_of(node, usage, config).keys()
    unit_prices = prices.on(node, capacity, accelerators)
    if not accelerators | usage.capacity.keys() <= unit_prices.keys():
        return None
    return sum(capacity[name] * price for name, price in unit_prices.items())


def total(parts: Iterable[report.Resource]) -> report.Resource:
    parts = list(parts)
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
