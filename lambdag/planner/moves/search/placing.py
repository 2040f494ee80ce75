"""Places waiting pods where they fit with no move."""

import contextlib
import itertools
from collections.abc import Iterator

from lambdag.cluster.transaction import Assignment
from lambdag.kernels.jit import Mask
from lambdag.model.gangs.spec import GangNotReady
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.followers.placeholders import Placeholders
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.moves.search.ranking import Ranking
from lambdag.planner.moves.search.state import SearchState
from lambdag.planner.moves.trial import WORK_PER_CHANGE, Change
from lambdag.planner.placement.place_pod import assign
from lambdag.planner.queue.queue import QueuedPod
from lambdag.planner.steps import finish

# Backtracking for one gang may then take about a twentieth of the work that is left.
_WORK_PER_SPARE_TRY = 1000


def placements_of_gang(
    state: SearchState, members: list[Pod], allowed: Mask | None = None
) -> list[Assignment]:
    """Enough of the members, in the order of their placing, or none. It changes nothing."""
    with followers_of(state, members) as followers:
        return _placements(state, members, followers, allowed)


@contextlib.contextmanager
def followers_of(state: SearchState, members: list[Pod]) -> Iterator[list[Pod]]:
    """Placeholders for the pods that must fit too before these members may go first."""
    assert members[0].gang is not None
    gang, maker = state.cluster.gangs[members[0].gang], Placeholders(state.trial.filters)
    followers: list[Pod] = []
    if state.request.counts_followers and gang.stages.has_followers and not gang.placed_uids:
        with contextlib.suppress(GangNotReady):
            followers = finish(maker.make(gang.id, gang.spec(members), members))
    try:
        yield followers
    finally:
        maker.forget(gang.id)


def _placements(
    state: SearchState, members: list[Pod], followers: list[Pod], allowed: Mask | None
) -> list[Assignment]:
    trial, transaction, pods = state.trial, state.trial.transaction, members + followers
    try:
        gang_tree = trial.gang_tree(members, followers)
    except GangNotReady:
        return []
    entries = {pod.uid: QueuedPod(pod, 0, 0.0, 0.0) for pod in pods}
    placer = GangPlacer(trial.filters, trial.profiles, transaction, entries)
    placer.allowed_nodes, checkpoint = allowed, trial.checkpoint()
    placer.spare_tries = max(state.work_limit - state.work, 0) // _WORK_PER_SPARE_TRY
    search = DomainSearch(placer, len(pods))
    for sub_gang in dict.fromkeys([gang_tree.whole, gang_tree.min_members]):
        state.work += WORK_PER_CHANGE + len(pods) + sum(search.place(sub_gang))
        if not transaction.assignments.keys().isdisjoint(entries):
            break
    newest = itertools.islice(reversed(transaction.assignments.values()), len(pods))
    found = [each for each in newest if each.pod.uid in entries and not each.pod.is_follower][::-1]
    trial.rollback(checkpoint)
    return found


def place_as_is(state: SearchState, members: list[Pod]) -> bool:
    """Place enough members with no move, if they fit."""
    for assignment in (found := placements_of_gang(state, members)):
        state.mark()
        state.trial.add(Change(assignment))
    return bool(found)


def place_tightly(
    state: SearchState, ranking: Ranking, pod: Pod, within: Mask | None = None
) -> bool:
    """Place a waiting pod with no move, where it leaves the most use of the other nodes."""
    pod_filters = state.trial.filters.for_pod(pod)
    feasible = pod_filters.feasible() if within is None else pod_filters.feasible() & within
    state.work += WORK_PER_CHANGE
    for row in (rows := ranking.best(pod, feasible, 1)):
        state.trial.add(Change(state.trial.assign(pod_filters, row)))
    return bool(rows)


def place_as_scheduler(state: SearchState, pods: list[Pod]) -> bool:
    """Place a lone pod, or enough of a gang, where its profile would."""
    trial, mark = state.trial, state.mark()
    trial.lift_reservations(pods)
    if pods[0].gang is not None:
        if place_as_is(state, pods):
            return True
    elif (feasible := (pod_filters := trial.filters.for_pod(pods[0])).feasible()).any():
        context = trial.profiles.context(pods[0], pod_filters.devices)
        row = trial.profiles.pipeline(pods[0]).best(context, feasible).row
        trial.add(Change(assign(pod_filters, context, row)))
        state.work += WORK_PER_CHANGE
        return True
    state.work += WORK_PER_CHANGE // 4
    state.back_to(mark)
    return False
