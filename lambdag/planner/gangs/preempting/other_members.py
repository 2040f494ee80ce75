"""Which members to preempt for, when those that come first do not fit together."""

import numpy as np

from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.cleared import ClearedNodes
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.steps import Steps


def that_fit(placer: GangPlacer, whole: SubGang) -> Steps[list[Pod]]:
    """Just enough members that would fit if every pod of lower priority left, or else none."""
    cluster, transaction = placer.filters.cluster, placer.transaction
    bound, priority = CapacityBound(placer.filters, evicts=True), whole.pods[0].priority
    has_choice = whole.parts or len(whole.pod_sets) > 1 or whole.pods[0].role != whole.pods[-1].role
    if not (has_choice and bound.may_fit(whole)):
        return []
    cleared = placer.cleared = ClearedNodes(cluster, lambda _: False)
    for row in np.flatnonzero(np.any(list(map(bound.slots, whole.pod_sets)), axis=0)).tolist():
        for pod in (lower := [p for p in cluster.placed.on(row) if p.is_preemptible_by(priority)]):
            cleared.shift(pod, row, -1)
        yield 1 + len(lower)
    placer.places_spares, checkpoint = False, transaction.checkpoint()
    search = DomainSearch(placer, len(whole.pods))
    for domain in search.candidates(whole, whole.domains(cluster), whole.needed):
        if (yield from search.fill(whole, domain, whole.needed)):
            pods = [pod for pod in whole.pods if pod.uid in transaction.assignments]
            yield from transaction.rollback_in_steps(checkpoint)
            return pods
    return []
