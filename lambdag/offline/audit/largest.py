"""The largest pod and the largest gang that still fit."""

import numpy as np

from lambdag.filters.static import StaticFilterResult
from lambdag.model.pods.pod import NodeConstraints
from lambdag.model.values import quantity, units
from lambdag.offline.audit import report
from lambdag.offline.audit.samples import SamplePod, free_of
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler


def largest_pods(
    scheduler: Scheduler, probes: list[SamplePod], resources: list[str]
) -> list[report.LargestPod]:
    """By each resource, on the nodes that a plain pod or one of the cluster's own may use."""
    is_open = free_of(scheduler, quantity.PODS) > 0
    kinds = {NodeConstraints(), *(each.pod.constraints for each in probes)}
    verdicts = np.array([queries.static_results(scheduler, each) for each in kinds])
    is_open &= (verdicts == StaticFilterResult.ELIGIBLE).any(axis=0)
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


def largest_gang(scheduler: Scheduler, probes: list[SamplePod]) -> report.LargestGang | None:
    """Of the kind of pod with the most accelerators, or else of a gang's, or the commonest."""
    is_accelerator = scheduler.cluster.config.is_accelerator

    def rank(probe: SamplePod) -> tuple[float, bool, int]:
        cards = sum(units.in_units(n, each) for n, each in probe.load.items() if is_accelerator(n))
        return cards, probe.pod.gang is not None, probe.alike

    if (model := max(probes, key=rank, default=None)) is None:
        return None
    tree = scheduler.cluster.topology.tree
    slots, by_tier = tree.totals(model.slots), []
    for tier in np.unique(tree.tiers[1:]).tolist():
        best = int(np.argmax(np.where(tree.tiers == tier, slots, -1)))
        by_tier.append(report.GangRoom(tier, tree.domains[best].name, int(slots[best])))
    return report.LargestGang(model.pod.key, units.all_in_units(model.load), int(slots[0]), by_tier)
