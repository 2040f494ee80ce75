"""Sums up the trial that won."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from lambdag.offline.capacity.manifests import NewNode
from lambdag.offline.capacity.network import Level
from lambdag.offline.capacity.pricing import Cost
from lambdag.offline.capacity.problem import Problem
from lambdag.offline.capacity.program import Packing
from lambdag.offline.capacity.report import Addition, NewDomains
from lambdag.offline.capacity.search import Trial
from lambdag.offline.capacity.templates import Template


def monthly_cost(nodes: Sequence[NewNode], costs: Mapping[Template, Cost]) -> float | None:
    """Of what has a price. None if there are nodes, and nothing of theirs has."""
    prices = [price for each in nodes if (price := costs[each.template].monthly) is not None]
    return round(sum(prices), 2) if prices or not nodes else None


def lower_bound(
    problem: Problem, tightest: Packing, costs: Mapping[Template, Cost]
) -> float | None:
    """The cost of the tightest packing. None unless it is proven, and has all its prices."""
    counts = zip(problem.for_sale, tightest.counts.tolist(), strict=True)
    bought = [(costs[each.templates[0]], count) for each, count in counts if count]
    if not tightest.is_best or any(cost.unpriced for cost, _ in bought):
        return None
    return round(sum((cost.monthly or 0) * count for cost, count in bought), 2)


def additions(trial: Trial, costs: Mapping[Template, Cost]) -> list[Addition]:
    names, pods = (
        defaultdict[Template, list[str]](list),
        Counter(trial.simulation.placements.values()),
    )
    for node in trial.nodes:
        names[node.template].append(node.name)
    return [
        Addition(
            each.type_name,
            each.zone or None,
            each.node.name or None,
            len(own),
            None if (price := costs[each].monthly) is None else round(price, 4),
            sum(pods[name] for name in own),
            own,
        )
        for each, own in sorted(names.items(), key=lambda each: (each[0].type_name, each[0].zone))
    ]


def by_type(nodes: Sequence[NewNode]) -> dict[str, int]:
    return dict(Counter(sorted(each.template.type_name for each in nodes)))


def by_zone(nodes: Sequence[NewNode]) -> dict[str, dict[str, int]]:
    zones = sorted({each.template.zone for each in nodes} - {""})
    return {zone: by_type([each for each in nodes if each.template.zone == zone]) for zone in zones}


def new_domains(nodes: Sequence[NewNode]) -> list[NewDomains]:
    sizes = defaultdict[Level, Counter[str]](Counter)
    for level, name in (each for node in nodes for each in node.domains):
        sizes[level][name] += 1
    return [
        NewDomains(level.name or f"tier {level.tier}", len(each), max(each.values()))
        for level, each in sizes.items()
    ]
