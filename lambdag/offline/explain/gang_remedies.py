"""What would let a gang in, by the count of its members that each domain has room for."""

from collections.abc import Iterator

import numpy as np

from lambdag.model.pods.pod import Pod
from lambdag.model.values.text import counted
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler


def gang_remedies(scheduler: Scheduler, member: Pod) -> Iterator[str]:
    if member.gang is None or (room := queries.gang_room(scheduler, member.gang)) is None:
        return
    tree, (needed, highest_tier, domains, most) = scheduler.cluster.topology.tree, room
    best = int(domains[np.argmax(most[domains])]) if len(domains) else None
    if best is not None and most[best] < needed:
        fitting, missing = int(most[best]), counted(needed - int(most[best]), "more pod")
        holds = f"{tree.domains[best].name} has room for {counted(fitting, 'member')}"
        yield f"Make room for {missing} like {member.name}: {holds}."
    if highest_tier is not None and (best is None or most[best] < needed):
        wider = [each for each in range(1, len(tree)) if most[each] >= needed]
        if wider := [each for each in wider if tree.tiers[each] > highest_tier]:
            domain = min(wider, key=lambda each: tree.tiers[each])
            yield f"Allow tier {tree.tiers[domain]}: {tree.domains[domain].name} has the room."
        elif most[0] >= needed:
            yield "Make its topology soft: the cluster as a whole has the room."
