"""Asks the gang scheduler's own search where some members would go, with no moves."""

import itertools

from lambdag.cluster.transaction import Assignment
from lambdag.kernels.jit import Mask
from lambdag.model.gangs.spec import GangNotReady
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.moves.search.state import SearchState
from lambdag.planner.moves.trial import WORK_PER_CHANGE
from lambdag.planner.queue.queue import QueuedPod


def placements_of_gang(
    state: SearchState, members: list[Pod], allowed: Mask | None = None
) -> list[Assignment]:
    """Enough of the members, in the order of their placing, or none. It changes nothing."""
    trial, transaction = state.trial, state.trial.transaction
    try:
        gang_tree = trial.gang_tree(members)
    except GangNotReady:
        return []
    entries = {pod.uid: QueuedPod(pod, 0, 0.0, 0.0) for pod in members}
    placer = GangPlacer(trial.filters, trial.profiles, transaction, entries)
    placer.allowed_nodes, checkpoint = allowed, trial.checkpoint()
    search = DomainSearch(placer, len(members))
    for sub_gang in dict.fromkeys([gang_tree.whole, gang_tree.min_members]):
        state.work += WORK_PER_CHANGE + len(members) + sum(search.place(sub_gang))
        if not transaction.assignments.keys().isdisjoint(entries):
            break
    newest = itertools.islice(reversed(transaction.assignments.values()), len(members))
    found = [each for each in newest if each.pod.uid in entries][::-1]
    trial.rollback(checkpoint)
    return found
