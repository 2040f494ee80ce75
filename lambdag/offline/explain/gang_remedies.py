"""What would let a gang in, by the count of its members that each domain has room for."""

from collections.abc import Iterator

import numpy as np

from lambdag.filters.pod_filters import Filters
from lambdag.model.pods.pod import Pod
from lambdag.model.values.text import counted
from lambdag.planner.gangs.capacity import CapacityBound
from lambdag.planner.gangs.sub_gangs import SubGang


def gang_remedies(rules: Filters, unit: SubGang, member: Pod) -> Iterator[str]:
    tree, most = rules.cluster.topology.tree, CapacityBound(rules).most_placed(unit)
    domains = unit.domains(tree)
    best = int(domains[np.argmax(most[domains])]) if len(domains) else None
    if best is not None and most[best] < unit.needed:
        room, missing = int(most[best]), counted(unit.needed - int(most[best]), "more pod")
        holds = f"{tree.domains[best].name} has room for {counted(room, 'member')}"
        yield f"Make room for {missing} like {member.name}: {holds}."
    if unit.highest_tier is not None and (best is None or most[best] < unit.needed):
        wider = [each for each in range(1, len(tree)) if most[each] >= unit.needed]
        if wider := [each for each in wider if tree.tiers[each] > unit.highest_tier]:
            domain = min(wider, key=lambda each: tree.tiers[each])
            yield f"Allow tier {tree.tiers[domain]}: {tree.domains[domain].name} has the room."
        elif most[0] >= unit.needed:
            yield "Make its topology soft: the cluster as a whole has the room."
