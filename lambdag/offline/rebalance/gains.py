"""What a plan gains in pods, nodes, GPUs and money, and how it changes each node."""

from collections.abc import Iterator, Mapping

import numpy as np

from lambdag.cluster.state import Cluster
from lambdag.model.moves.plan import MovePlan
from lambdag.model.pods.pod import Pod
from lambdag.model.prices import Prices
from lambdag.model.values import quantity, units
from lambdag.model.values.quantity import DEVICES
from lambdag.offline.rebalance import report
from lambdag.offline.rebalance.preview import Preview
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler


def changed_nodes(cluster: Cluster, seen: Preview) -> Iterator[report.Node]:
    """Clearing by clearing: the nodes that it clears, and then those that it fills."""
    names: list[str] = []
    for each in seen.to_apply.clearings:
        names += [placed.node for placed in each.placements]
        names += [*(m.source for m in each.moves), *(m.destination for m in each.moves)]
    counted = [quantity.PODS, *_counted(cluster)]
    for name in dict.fromkeys(names):
        capacity = _capacity(cluster, row := cluster.table.rows[name])
        capacity = {each: capacity[each] for each in counted if each in capacity}
        before, after = (
            {each: units.in_units(each, int(state.used[each][row])) for each in capacity}
            for state in (seen.today, seen.after)
        )
        yield report.Node(name, capacity, before, after)


def of_pods(
    scheduler: Scheduler,
    seen: Preview,
    plans: tuple[MovePlan, MovePlan],
    waiting: Mapping[str, Pod],
    prices: Prices,
) -> report.Gain:
    """What the first plan places beyond the second, which has no moves."""
    cluster, value, unpriced = scheduler.cluster, 0.0, set[str]()
    placed, anyway = (
        {p.uid: p.node for c in each.clearings for p in c.placements} for each in plans
    )
    for sign, own, other in ((+1, placed, anyway), (-1, anyway, placed)):
        for uid in (each for each in own if each not in other):
            unit_prices = _unit_prices(cluster, row := cluster.table.rows[own[uid]], prices)
            requests = _requests(scheduler, waiting[uid], row)
            value += sign * sum(n * unit_prices.get(name, 0) for name, n in requests.items())
            unpriced |= requests.keys() - unit_prices.keys()
    gpus = seen.after.gpus - seen.unmoved.gpus
    return _gain(len(placed) - len(anyway), 0, gpus, value, unpriced, prices)


def of_nodes(scheduler: Scheduler, seen: Preview, prices: Prices) -> report.Gain:
    """The nodes that the plan frees, less the empty and cheaper ones that take their pods."""
    cluster, plan = scheduler.cluster, seen.to_apply
    signs = np.zeros(len(cluster.table), np.int64)
    signs[[cluster.table.rows[each.frees] for each in plan.clearings if each.frees]] = 1
    if plan.goal == "empty-nodes":
        signs[[cluster.table.rows[name] for name in seen.unmoved.empty - seen.after.empty]] = -1
    unpriced, lacking = set[str](), {n for n in _counted(cluster) if prices.of(n) is None}
    for row in np.flatnonzero(signs).tolist():
        if (node := cluster.table.nodes[row]) and prices.of_type(node) is None:
            unpriced |= _capacity(cluster, row).keys() & lacking
    gpus, value = queries.gpus_by_node(scheduler)[0], queries.monthly_prices(scheduler, prices)
    return _gain(0, int(signs.sum()), float(gpus @ signs), float(value @ signs), unpriced, prices)


def _gain(
    pods: int, nodes: int, gpus: float, value: float, unpriced: set[str], prices: Prices
) -> report.Gain:
    worth = round(value, 2), sorted(unpriced), prices.currency, prices.source
    return report.Gain(pods, nodes, round(gpus, 3), *worth)


def _counted(cluster: Cluster) -> list[str]:
    return [*cluster.demand.packed_resources(), *[DEVICES] * cluster.cards.are_claimed]


def _capacity(cluster: Cluster, row: int) -> report.Amounts:
    line = cluster.extended.reported_capacity()[:, row].tolist()
    columns = cluster.tensors.columns.items()
    return {name: units.in_units(name, line[column]) for name, column in columns if line[column]}


def _unit_prices(cluster: Cluster, row: int, prices: Prices) -> dict[str, float]:
    node, capacity = cluster.table.nodes[row], _capacity(cluster, row)
    assert node is not None
    return prices.on(node, capacity, set(filter(cluster.config.is_accelerator, capacity)))


def _requests(scheduler: Scheduler, pod: Pod, row: int) -> report.Amounts:
    """What the pod takes of the node, with each device counted once."""
    cluster, requests = scheduler.cluster, dict(pod.requests)
    cards = queries.load_of(scheduler, pod).get(DEVICES, 0) if cluster.needs_devices(pod) else 0
    if as_cards := cluster.extended.in_cards() & dict(cluster.extended.amounts_on(row)).keys():
        requests = {name: amount for name, amount in requests.items() if name not in as_cards}
    else:
        cards -= cluster.extended.cards_for(pod)
    return units.all_in_units(requests | ({DEVICES: cards} if cards > 0 else {}))
