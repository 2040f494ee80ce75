"""Puts an audit together."""

from collections import Counter
from typing import get_args

from lambdag.config.config import Config
from lambdag.config.profiles import KUBE_DEFAULT
from lambdag.inputs.blind_spots import blind_spots
from lambdag.inputs.progress import Progress, silent
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.prices import Prices, instance_type
from lambdag.offline.api_server.server import load
from lambdag.offline.audit import largest, report, waste
from lambdag.offline.audit.domains import domains
from lambdag.offline.audit.replay.comparison import Comparer
from lambdag.offline.audit.samples import sample_pods
from lambdag.offline.audit.unusable import unusable_accelerators
from lambdag.offline.gangs import with_gangs
from lambdag.offline.usage import count_devices, measure


def audit(
    snapshot: Snapshot,
    config: Config,
    prices: Prices,
    thresholds: report.Thresholds,
    *,
    replays: bool = True,
    baseline: str = KUBE_DEFAULT,
    progress: Progress = silent,
) -> report.Audit:
    progress("Measuring the nodes", 0, None)
    snapshot = with_gangs(snapshot, config)
    scheduler, waiting = load(snapshot, config), [p for p in snapshot.pods if p.needs_node]
    for pod in waiting:
        scheduler.cluster.demand.add_waiting(pod, +1)
    usage = measure(snapshot, config, {}, count_devices(scheduler))
    pairs = list(zip(snapshot.nodes, usage.nodes, strict=True))
    nodes = [waste.assess(node, used, config, prices, thresholds) for node, used in pairs]
    samples = sample_pods(scheduler, snapshot.pods) if nodes else []
    statuses = Counter(each.status for each in nodes)
    found = report.Audit(
        basis=report.BASIS,
        monthly_waste=round(sum(each.monthly_waste for each in nodes), 2),
        unpriced=sorted({name for each in nodes for name in each.unpriced}),
        thresholds=thresholds,
        statuses={status: statuses[status] for status in get_args(report.Status)},
        pods=sum(each.pods for each in nodes),
        pending_pods=len(waiting),
        resources={
            name: waste.total(each.resources[name] for each in nodes if name in each.resources)
            for name in usage.resources
        },
        unusable_gpus=unusable_accelerators(scheduler, samples),
        largest_pods=largest.largest_pods(scheduler, samples, usage.resources) if nodes else [],
        largest_gang=largest.largest_gang(scheduler, samples),
        comparison=None,
        prices=_prices_used(prices, snapshot, usage.resources),
        unseen=blind_spots(snapshot.unseen),
        skipped=snapshot.skipped,
        domains=list(domains(scheduler.cluster, usage.resources)),
        nodes=nodes,
    )
    if replays and nodes:
        costs = {node.name: waste.cost_of(node, used, config, prices) for node, used in pairs}
        with_cards = {
            node.name for node, used in pairs if waste.accelerators_of(node, used, config)
        }
        comparer = Comparer(usage, costs, with_cards, baseline, progress)
        found.comparison = comparer.compare(snapshot, scheduler, samples, prices.currency)
    return found


def _prices_used(prices: Prices, snapshot: Snapshot, resources: list[str]) -> report.PricesUsed:
    by_type = ((instance_type(node) or "", prices.of_type(node)) for node in snapshot.nodes)
    return report.PricesUsed(
        prices.source,
        prices.currency,
        {name: price for name in resources if (price := prices.of(name)) is not None},
        {name: price for name, price in by_type if price is not None},
    )
