"""Puts an audit together."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import get_args

from lambdag.config.config import Config
from lambdag.inputs.blind_spots import blind_spots
from lambdag.inputs.progress import Progress, silent
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.prices import Prices, instance_type
from lambdag.model.values import units
from lambdag.offline.audit import largest, nodes, report, shapes
from lambdag.offline.audit.comparison.comparer import Comparer
from lambdag.offline.audit.domains import domains
from lambdag.offline.audit.headline import headline
from lambdag.offline.audit.layouts import lay_out
from lambdag.offline.audit.samples import nodes_in_use
from lambdag.offline.audit.today import Today
from lambdag.offline.audit.unusable import unusable_accelerators
from lambdag.offline.audit.waste import WasteMeter
from lambdag.offline.gangs import with_gangs
from lambdag.offline.rebalance import planning
from lambdag.offline.unbinding import unbound
from lambdag.planner import queries


class Auditor:
    """Audits one cluster in steps, so that each can be shown when it is ready."""

    def __init__(
        self,
        snapshot: Snapshot,
        config: Config,
        prices: Prices,
        now: float,
        progress: Progress = silent,
    ) -> None:
        """Searches for the moves of the headline. `now` is Unix time."""
        self._prices, self._now = prices, now
        loaded = planning.load_with_waiting(with_gangs(snapshot, config), config, progress)
        self._for_pods = planning.search(loaded, planning.Wish(prices=prices), now, progress)
        loaded, wish = self._for_pods.loaded, planning.Wish("empty-nodes", prices=prices)
        for_nodes = planning.search(loaded, wish, now, progress)
        self._today = Today(loaded.snapshot, loaded.scheduler)
        self.advice = report.Advice(self._for_pods.summary, for_nodes.summary)

    def findings(self, thresholds: report.Thresholds, progress: Progress = silent) -> report.Audit:
        """All but the comparison."""
        progress("Measuring the nodes", 0, None)
        today, prices, resources = self._today, self._prices, self._today.usage.resources
        settled, planned = self._settled(progress)
        self._measured = settled
        scheduler, cluster = settled.scheduler, settled.scheduler.cluster
        self._layouts = lay_out(settled, planned, self._now, progress)
        stranded = dict(WasteMeter(settled, self._layouts).stranded())
        assessed, unit_prices = [], {}
        for node, used in today.nodes:
            row = cluster.table.rows[node.name]
            own = {name: n for name, each in stranded.items() if (n := each.amounts.item(row))}
            unit_prices[node.name] = by_unit = nodes.unit_prices(node, used, today.config, prices)
            assessed.append(nodes.assess(node, used, own, by_unit, today.config, thresholds))
        is_in_use = nodes_in_use(scheduler)
        in_use = (each for each in assessed if is_in_use[cluster.table.rows[each.name]])
        statuses, samples = Counter(each.status for each in assessed), self._layouts.samples
        return report.Audit(
            headline=headline(self.advice),
            basis=report.BASIS,
            monthly_waste=round(sum(each.monthly_waste for each in assessed), 2),
            unpriced=sorted({name for each in assessed for name in each.unpriced}),
            thresholds=thresholds,
            statuses={status: statuses[status] for status in get_args(report.Status)},
            pods=sum(each.pods for each in assessed),
            pending_pods=self.advice.for_pods.waiting_pods,
            resources={name: nodes.total(assessed, name) for name in resources},
            accelerators=list(filter(today.config.is_accelerator, resources)),
            unusable_gpus=unusable_accelerators(scheduler, self._layouts, stranded),
            shape_mismatch=shapes.mismatches(in_use, unit_prices, today, thresholds),
            largest_pods=largest.largest_pods(scheduler, samples, resources) if assessed else [],
            largest_gang=largest.largest_gang(scheduler, samples) if assessed else None,
            comparison=None,
            prices=_prices_used(prices, today.snapshot, resources),
            unseen=blind_spots(today.snapshot.unseen),
            skipped=today.snapshot.skipped,
            domains=list(domains(cluster, resources)),
            nodes=assessed,
            rebalance=self.advice.for_pods,
            empty_nodes=self.advice.for_nodes,
        )

    def comparison(
        self, profile: str, baselines: Sequence[str], most_pods: int, progress: Progress = silent
    ) -> report.Comparison | None:
        """It follows `findings`. None if there is no pod to place."""
        if not self._today.nodes:
            return None
        comparer = Comparer(self._measured, self._prices, progress)
        found = comparer.compare(self._layouts, self.advice, profile, baselines, most_pods)
        if found and not found.helps and self.advice.first:
            found.headline = f"Without moves, {found.headline}"
        return found

    def _settled(self, progress: Progress) -> tuple[Today, planning.Planned]:
        """Without the terminating pods, if pods that wait could get their room."""
        snapshot, config = self._today.snapshot, self._today.config
        leaving = {pod.uid for pod in snapshot.pods if pod.terminating}
        if not (leaving and self.advice.for_pods.blocked):
            return self._today, self._for_pods
        snapshot = unbound(snapshot, leaving)
        snapshot = dataclasses.replace(
            snapshot, pods=[p for p in snapshot.pods if p.uid not in leaving]
        )
        loaded, wish = planning.load_with_waiting(snapshot, config, progress), planning.Wish()
        planned = planning.search(loaded, wish, self._now, progress)
        return Today(planned.loaded.snapshot, planned.loaded.scheduler), planned

    def requests_by_pod(self) -> dict[str, report.Amounts]:
        """Of the pods that the plan of the headline moves or places."""
        plan, scheduler = self.advice.first, self._today.scheduler
        keys = {*plan.placements, *(move.pod for move in plan.moves)} if plan else set()
        pods = (pod for pod in self._today.snapshot.pods if pod.key in keys)
        return {pod.key: units.all_in_units(queries.load_of(scheduler, pod)) for pod in pods}


def _prices_used(prices: Prices, snapshot: Snapshot, resources: list[str]) -> report.PricesUsed:
    by_type = ((instance_type(node) or "", prices.of_type(node)) for node in snapshot.nodes)
    return report.PricesUsed(
        prices.source,
        prices.currency,
        {name: price for name in resources if (price := prices.of(name)) is not None},
        {name: price for name, price in by_type if price is not None},
    )
