"""The checks of a whole plan, before anything is evicted. Each raises `PlanRefused`."""

import math
from collections import deque

from msgspec.structs import replace

from lambdag.model.moves.plan import API_VERSION, KIND, Clearing, Move, MovePlan, PlannedPlacement
from lambdag.model.pods.pod import Pod
from lambdag.model.values import times
from lambdag.planner import actions, events
from lambdag.planner.moves.replay import PlanRefused, evicted_together, replay
from lambdag.planner.moves.running.parts import Parts
from lambdag.planner.steps import finish

EXPIRY_SECONDS = 3600
_CLOCK_SKEW_SECONDS = 600
_DRY_RUNS_AT_ONCE = 16
_DRY_RUN_RETRY_SECONDS = 2.0
_DRY_RUN_SECONDS = 15.0  # A budget's status can lag behind its spec for a moment.


def check_origin(plan: MovePlan, cluster_uid: str, unix_time: float) -> None:
    if (plan.api_version, plan.kind) != (API_VERSION, KIND):
        raise PlanRefused(f"it is a {plan.api_version} {plan.kind}, not a {API_VERSION} {KIND}")
    if plan.cluster and cluster_uid and plan.cluster != cluster_uid:
        raise PlanRefused("it was made for another cluster")
    if (created_at := times.unix_time(plan.created_at)) is None:
        raise PlanRefused(f"its createdAt is not a time: {plan.created_at[:40]!r}")
    if created_at > unix_time + _CLOCK_SKEW_SECONDS:
        raise PlanRefused(f"its createdAt, {plan.created_at}, is in the future")
    if (age := unix_time - created_at) > EXPIRY_SECONDS:
        raise PlanRefused(f"it is {age // 60:.0f} minutes old, and a plan expires after an hour")


def check_shape(plan: MovePlan) -> None:
    """What needs no cluster, and so holds for a plan that is resumed too."""
    if not plan.clearings:
        raise PlanRefused("it has no clearings")
    uids = set[str]()
    for clearing in plan.clearings:
        _check_goal(plan, clearing)
        named: list[Move | PlannedPlacement] = [*clearing.moves, *clearing.placements]
        for each in named:
            if each.uid in uids:
                raise PlanRefused(f"pod {each.pod} is in the plan twice")
            uids.add(each.uid)


def check_against_cluster(parts: Parts, plan: MovePlan) -> None:
    waiting = dict[str, Pod]()
    for clearing in plan.clearings:
        for each in clearing.placements:
            if parts.nominator.awaits_room(each.uid):
                raise PlanRefused(f"preemption is already making room for pod {each.pod}")
            if (queued := parts.queue.entries.get(each.uid)) is not None:
                if queued.pod.gates:
                    raise PlanRefused(f"pod {each.pod} has a scheduling gate")
                waiting[each.uid] = queued.pod
    _replay(parts, plan, waiting)
    for clearing in plan.clearings:
        _check_priorities(parts, clearing, waiting)
    _check_each_move_serves(parts, plan, waiting)


def _replay(parts: Parts, plan: MovePlan, waiting: dict[str, Pod]) -> None:
    with parts.trial() as trial:
        finish(replay(trial, plan, waiting))


def _check_goal(plan: MovePlan, clearing: Clearing) -> None:
    is_for_pods = plan.goal == "pending"
    if (bool(clearing.placements), bool(clearing.frees)) == (is_for_pods, not is_for_pods):
        return
    if clearing.placements and not (clearing.moves or clearing.frees):  # A later one counts on it.
        return
    which = f"the clearing that moves {clearing.moves[0].pod}" if clearing.moves else "a clearing"
    what = "waiting pods, and free no node" if is_for_pods else "a node to free, and place no pod"
    raise PlanRefused(f"for the goal {plan.goal}, {which} must name {what}")


def _check_priorities(parts: Parts, clearing: Clearing, waiting: dict[str, Pod]) -> None:
    for move in clearing.moves if clearing.placements else ():
        pod = waiting[clearing.placements[0].uid]
        if parts.cluster.placements[move.uid].pod.priority > pod.priority:
            raise PlanRefused(f"pod {move.pod} has a higher priority than pod {pod.key}")


def _check_each_move_serves(parts: Parts, plan: MovePlan, waiting: dict[str, Pod]) -> None:
    """A move from an unrelated node may still lift a rule between pods, so it is tried without."""
    if not (unrelated := {m.uid: m for each in plan.clearings for m in _unrelated_moves(each)}):
        return
    clearings = tuple(
        replace(each, moves=tuple(move for move in each.moves if move.uid not in unrelated))
        for each in plan.clearings
    )
    try:
        _replay(parts, replace(plan, clearings=clearings), waiting)
    except PlanRefused:
        return
    first = next(iter(unrelated.values()))
    raise PlanRefused(f"moving pod {first.pod} serves no pod or node that its clearing names")


def _unrelated_moves(clearing: Clearing) -> list[Move]:
    """Those that leave neither a node that is cleared, nor one that a later move needs."""
    needed = {clearing.frees, *(each.node for each in clearing.placements)}
    unrelated = []
    for together in reversed(list(evicted_together(clearing.moves))):
        if any(move.source in needed for move in together):
            needed.update(move.destination for move in together)
        else:
            unrelated += together
    return unrelated


class DryRuns:
    """Asks the API server whether it would evict each pod."""

    def __init__(self, parts: Parts, plan_id: str, pods: list[Pod]) -> None:
        self._parts = parts
        self._unasked = deque(actions.Evict(plan_id, pod, is_dry_run=True) for pod in pods)
        self._unanswered = 0
        self._retry_at = -math.inf
        self._put_off_at: dict[str, float] = {}
        self._refusal = ""

    def have_passed(self) -> bool:
        """Asks for more of them, unless all have."""
        if self._refusal:
            raise PlanRefused(self._refusal)
        is_due = self._parts.now >= self._retry_at
        while is_due and self._unasked and self._unanswered < _DRY_RUNS_AT_ONCE:
            self._parts.planned.append(self._unasked.popleft())
            self._unanswered += 1
        return not (self._unasked or self._unanswered)

    def note_answer(self, answer: events.EvictionAnswered) -> None:
        pod, now = answer.evict.pod, self._parts.now
        self._unanswered -= 1
        if answer.outcome == "evicted":
            return
        is_overdue = now >= self._put_off_at.setdefault(pod.uid, now) + _DRY_RUN_SECONDS
        if answer.outcome == "gone":
            self._refusal = f"pod {pod.key} is gone, or its name is now another pod's"
        elif answer.outcome == "refused" or is_overdue:
            self._refusal = f"the API server would not evict pod {pod.key}: {answer.error}"
        else:
            self._unasked.appendleft(answer.evict)
            self._retry_at = now + _DRY_RUN_RETRY_SECONDS
