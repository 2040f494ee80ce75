"""The largest pod and the largest gang that still fit."""

import numpy as np

from lambdag.filters.static import StaticFilterResult
from lambdag.model.pods.pod import NodeConstraints
from lambdag.model.values import quantity, units
from lambdag.model.values.quantity import DEVICES
from lambdag.offline.audit import report
from lambdag.offline.audit.samples import SamplePod, free_of
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler


def largest_pods(
    scheduler: Scheduler, samples: list[SamplePod], resources: list[str]
) -> list[report.LargestPod]:
    """The largest pod by each resource, on a node that a plain pod or a sample pod may use."""
    is_open = free_of(scheduler, quantity.PODS) > 0
    constraints = {NodeConstraints(), *(each.pod.constraints for each in samples)}
    results = np.array([queries.static_results(scheduler, each) for each in constraints])
    is_open &= (results == StaticFilterResult.ELIGIBLE).any(axis=0)
    free = {name: free_of(scheduler, name) for name in resources}
    for name in free.keys() & {quantity.CPU, quantity.MEMORY}:
        is_open &= free[name] > 0
    found = []
    for name in resources:
        if len(rows := np.flatnonzero(is_open & (free[name] > 0))):
            row = rows[np.lexsort([-each[rows] for each in (*free.values(), free[name])])[0]]
            room = {each: int(free[each][row]) for each in resources if free[each][row]}
            node = scheduler.cluster.table.names[row]
            found.append(report.LargestPod(name, node, units.all_in_units(room)))
    return found


def largest_gang(scheduler: Scheduler, samples: list[SamplePod]) -> report.LargestGang | None:
    """A gang of the sample with most accelerators, or else of a gang's member, or the commonest."""
    is_accelerator = scheduler.cluster.config.is_accelerator

    def asked(sample: SamplePod) -> dict[str, int]:
        """Its load, without the cards that only stand for its extended resources."""
        cards = sample.load.get(DEVICES, 0) - scheduler.cluster.extended.cards_for(sample.pod)
        return {name: n for name, n in (sample.load | {DEVICES: cards}).items() if n > 0}

    def rank(sample: SamplePod) -> tuple[float, bool, int]:
        cards = sum(
            units.in_units(n, each) for n, each in asked(sample).items() if is_accelerator(n)
        )
        cards = max(cards, units.in_units(DEVICES, sample.load.get(DEVICES, 0)))
        return cards, sample.pod.gang is not None, sample.alike

    if (model := max(samples, key=rank, default=None)) is None:
        return None
    tree = scheduler.cluster.topology.tree
    slots, by_tier = tree.totals(model.slots), []
    for tier in np.unique(tree.tiers[1:]).tolist():
        best = int(np.argmax(np.where(tree.tiers == tier, slots, -1)))
        by_tier.append(report.GangRoom(tier, tree.domains[best].name, int(slots[best])))
    return report.LargestGang(
        model.pod.key, units.all_in_units(asked(model)), int(slots[0]), by_tier
    )
