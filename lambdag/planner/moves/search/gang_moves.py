"""Moves a whole gang, or a member that it can spare, within the gang's topology."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from lambdag.cluster.pods.by_node import Placement
from lambdag.cluster.transaction import Assignment
from lambdag.kernels.jit import Mask
from lambdag.model.pods.pod import Pod
from lambdag.planner.moves import replay
from lambdag.planner.moves.replay import PlanRefused
from lambdag.planner.moves.search.placing import placements_of_gang
from lambdag.planner.moves.search.state import SearchState, Unit


def ways(state: SearchState, unit: Unit, allowed: Mask) -> Iterator[str | None]:
    """For each try, None while the trial holds its moves, or else what was in the way.

    Members that are in no one's way first try to come back to their own nodes.
    """
    trial, before = state.trial, state.trial.checkpoint()
    victims = {pod.uid: state.cluster.placements[pod.uid] for pod in unit.pods}
    # The plan may have moved or added a member since the unit was made.
    if any(uid in trial.transaction.assignments for uid in victims) or state.protections.why_stays(
        unit.pods[0]
    ):
        yield f"gang {unit.pods[0].gang} has a member that gets its node in this plan"
        return
    pods = trial.evict([each.pod for each in victims.values()])
    if unit.shunned is not None:
        allowed = allowed & ~unit.shunned
    may_stay = allowed & (state.penalties == 0)
    homes = (Assignment(pod, victims[pod.uid].row) for pod in pods)
    returning = [each for each in homes if may_stay[each.row]]
    elsewhere = allowed & ~np.isin(np.arange(len(allowed)), [each.row for each in returning])
    tries = [(returning, allowed), (returning, elsewhere)] if returning else []
    for back, mask in (*tries, ([], allowed)):
        evicted = trial.checkpoint()
        try:
            found = _without_swaps(_assign(state, pods, victims, back, mask.copy()), victims)
            in_order = [victims[each.pod.uid] for each in found]
            replay.add_all(
                trial, [each.pod for each in found], [each.row for each in found], in_order
            )
        except PlanRefused as refusal:
            yield str(refusal)
        else:
            yield None
        trial.rollback(evicted)
    trial.rollback(before)


def _assign(
    state: SearchState,
    pods: list[Pod],
    victims: Mapping[str, Placement],
    back: list[Assignment],
    allowed: Mask,
) -> list[Assignment]:
    """With those that come `back`, ask the gang's own search where the others would go."""
    trial, evicted = state.trial, state.trial.checkpoint()
    for each in back:
        trial.transaction.place(each)
    others = [pod for pod in pods if pod.uid not in trial.transaction.assignments]
    for pod in others:
        state.keep_unreserved(pod, allowed)
    if len(others) == 1:
        state.protections.keep_harmless(others[0], victims[others[0].uid].row, allowed)
    found = back + placements_of_gang(state, others, allowed)
    trial.rollback(evicted)
    if len(found) < len(pods):
        raise PlanRefused(f"gang {pods[0].gang} fits nowhere else")
    return found


def _without_swaps(found: list[Assignment], victims: Mapping[str, Placement]) -> list[Assignment]:
    """Equal members keep the nodes that the gang gets again. Each follows those in its way."""
    by_kind: dict[Hashable, list[Assignment]] = {}
    for each in found:
        by_kind.setdefault(
            (each.pod.requests, each.pod.constraints, each.pod.pvcs, each.pod.role), []
        ).append(each)
    ordered, moving = list[Assignment](), list[Assignment]()
    for alike in by_kind.values():
        rows, others = Counter(each.row for each in alike), []
        for pod, _, _ in alike:
            if rows[own := victims[pod.uid].row] > 0:
                rows[own] -= 1
                ordered.append(Assignment(pod, own))
            else:
                others.append(pod)
        moving += map(Assignment, others, rows.elements())
    while moving:
        sources = {victims[each.pod.uid].row for each in moving}
        ordered += [each for each in moving if each.row not in sources] or moving
        moving = [each for each in moving if each.row in sources and each not in ordered]
    return ordered
