"""The same pods under the profile that the user would deploy, and under the baselines."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from lambdag.inputs.progress import Progress, silent
from lambdag.model.prices import Prices
from lambdag.model.values import units
from lambdag.offline.audit import report
from lambdag.offline.audit.comparison import sampling
from lambdag.offline.audit.comparison.conclusion import Replayed, conclude, rank
from lambdag.offline.audit.comparison.costs import NodeCosts
from lambdag.offline.audit.comparison.replays import replay_all
from lambdag.offline.audit.layouts import Layouts
from lambdag.offline.audit.replay.plan import movable
from lambdag.offline.audit.samples import nodes_in_use, usable_room
from lambdag.offline.audit.today import Today
from lambdag.offline.gangs import with_gangs
from lambdag.offline.rebalance.planning import load_with_waiting


class Comparer:
    """Replays a cluster's pods under each profile, and prices the nodes that each takes."""

    def __init__(self, today: Today, prices: Prices, progress: Progress) -> None:
        self._today, self._prices, self._progress = today, prices, progress
        self._costs = NodeCosts(today, prices)
        # All profiles get the same gangs, whichever scheduler has placed the pods until now.
        self._snapshot = with_gangs(today.snapshot, today.config, adopts_all=True)
        self._moving = movable(today.snapshot, today.scheduler)

    def compare(
        self,
        layouts: Layouts,
        advice: report.Advice,
        ours: str,
        baselines: Sequence[str],
        most_pods: int,
    ) -> report.Comparison | None:
        """None if there is no pod to place. With over `most_pods`, a part is replayed."""
        if not self._moving:
            return None
        today = self._today
        names, part = list(dict.fromkeys([ours, *baselines])), self._part(most_pods)
        plan, replayed = replay_all(
            part._snapshot, part._today, part._moving, names, part._costs, self._progress
        )
        waiting = self._moving - today.scheduler.cluster.placements.keys()
        room = usable_room(today.scheduler, layouts.samples, today.usage.resources)
        now, share = self._as_placed(len(waiting), room), len(part._today.nodes) / len(today.nodes)
        if part is not self:
            before = part._as_placed(0, None)
            for name, (cost, unplaced) in replayed.items():
                replayed[name] = Replayed(_scaled(cost, before, now, share), unplaced)
        profiles = {name: each.cost for name, each in replayed.items()}
        # A repack could copy any of the others, so it is no worse.
        repack = min([*self._bounds(layouts, advice), now, *profiles.values()], key=rank)
        totals = units.all_in_units(today.totals)
        conclusion = conclude(
            replayed, ours, baselines, now, totals, self._prices.currency, is_estimate=share < 1
        )
        return report.Comparison(
            *conclusion,
            profile=ours,
            unpriced=sorted(self._costs.unpriced),
            replayed_share=share,
            pods=len(plan.arrivals),
            pods_kept_in_place=plan.kept,
            today=now,
            profiles=profiles,
            repack=replace(repack, room_left=None),
        )

    def _bounds(self, layouts: Layouts, advice: report.Advice) -> Iterator[report.NodeCost]:
        """The repack, and the cluster after each of the two plans."""
        rows, emptying = self._today.scheduler.cluster.table.rows, layouts.unmoved.in_use.copy()
        emptying[[rows[move.destination] for move in advice.for_nodes.moves]] = True
        emptying[[rows[name] for name in advice.for_nodes.emptied_nodes]] = False
        for each in (layouts.repacked, layouts.planned, layouts.unmoved._replace(in_use=emptying)):
            yield self._costs.of(each.in_use, len(each.unplaced & self._moving), None)

    def _part(self, most_pods: int) -> "Comparer":
        step = min(math.ceil(len(self._moving) / most_pods), len(self._today.nodes))
        if step == 1:
            return self
        snapshot = sampling.one_in(step, self._snapshot, self._today)
        loaded = load_with_waiting(snapshot, self._today.config, silent)
        part = Comparer(Today(snapshot, loaded.scheduler), self._prices, self._progress)
        # A gang that reaches beyond the part could never be placed in it, so it stays.
        whole, own = (Counter(pod.gang for pod in e.pods) for e in (self._snapshot, snapshot))
        part._moving -= {p.uid for p in snapshot.pods if p.gang and own[p.gang] < whole[p.gang]}
        return part

    def _as_placed(self, unplaced: int, room: report.Amounts | None) -> report.NodeCost:
        return self._costs.of(nodes_in_use(self._today.scheduler), unplaced, room)


def _scaled(
    cost: report.NodeCost, part: report.NodeCost, whole: report.NodeCost, share: float
) -> report.NodeCost:
    """A part's replay, scaled up by the ratio of the whole to the part as they are today."""

    def scaled(field: str) -> float:
        own, before, now = (getattr(each, field) or 0 for each in (cost, part, whole))
        return own * now / before if before else own / share

    return report.NodeCost(
        round(scaled("nodes_needed")),
        round(scaled("accelerator_nodes")),
        cost.monthly_cost and round(scaled("monthly_cost"), 2),
        round(cost.unplaced / share),
        {name: amount / share for name, amount in (cost.room_left or {}).items()},
        round(scaled("unpriced_nodes")),
    )
