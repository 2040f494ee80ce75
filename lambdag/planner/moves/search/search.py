"""The one search for moves. Start here: it picks the goal's search, and writes up the plan."""

from msgspec.structs import replace

from lambdag.filters.pod_filters import Filters
from lambdag.model.moves.plan import Clearing, MovePlan, PlannedPlacement
from lambdag.planner.moves import replay
from lambdag.planner.moves.protections.protections import Protections
from lambdag.planner.moves.replay import PlanRefused
from lambdag.planner.moves.search import lower_bounds
from lambdag.planner.moves.search.freeing import FreeingSearch
from lambdag.planner.moves.search.pending import PendingSearch
from lambdag.planner.moves.search.ranking import Ranking
from lambdag.planner.moves.search.request import FoundMoves, MoveRequest
from lambdag.planner.moves.search.shapes import ShapeIndex
from lambdag.planner.moves.search.state import Outdated, SearchState
from lambdag.planner.moves.trial import Change, MoveTrial
from lambdag.planner.steps import Steps, finish
from lambdag.scoring.profiles import Profiles

_RESTARTS = 3
_UNSETTLED = "the cluster kept changing during the search"


class MoveSearch:
    """Finds plans, on the real filters and in a transaction. One search runs at a time."""

    def __init__(self, filters: Filters, profiles: Profiles) -> None:
        self._filters = filters
        self._profiles = profiles
        self._index = ShapeIndex(filters.cluster)

    def run(self, request: MoveRequest, protections: Protections) -> Steps[FoundMoves]:
        """Unless the request `is_suspendable`, no event may be handled between the steps."""
        for _ in range(_RESTARTS):
            if request.is_suspendable:  # Otherwise only the nodes that matter are indexed.
                self._index.tidy()
                yield from self._index.catch_up()
            self._index.tidy()
            protections.forget()
            trial = MoveTrial(self._filters, self._profiles, protections)
            try:
                with SearchState(trial, self._index, request) as state:
                    return (yield from _search(state))
            except (Outdated, PlanRefused):
                continue
        blocked = dict.fromkeys((pod.key for pod in request.waiting), _UNSETTLED)
        plan = MovePlan(goal=request.goal, clearings=())
        return FoundMoves(
            plan=plan, blocked=blocked, needs_opt_in=[], lower_bound=0, is_cut_short=True
        )


def _search(state: SearchState) -> Steps[FoundMoves]:
    request, ranking, start = state.request, Ranking(state), state.mark()
    pending = PendingSearch(state, ranking)
    yield from pending.run(makes_moves=request.goal == "pending")
    parts, blocked = [("", changes) for changes in pending.clearings], pending.blocked
    if request.goal != "pending":
        yield from (freeing := FreeingSearch(state, ranking)).run()
        parts, blocked = [*parts, *freeing.clearings.items()], freeing.blocked
    changes = state.back_to(start)
    victims = [each.victim.pod for each in changes if each.victim]
    if not victims:
        lower_bound = 0
    elif request.goal == "pending":
        placed = [each.assignment.pod for each in changes if each.victim is None]
        lower_bound = lower_bounds.for_pods(state, placed)
    else:
        lower_bound = lower_bounds.for_nodes(freeing.survey.candidates, freeing.gain)
    plan = MovePlan(goal=request.goal, clearings=tuple(_clearing(state, *each) for each in parts))
    if state.was_suspended:
        finish(replay.replay(state.trial, plan, {pod.uid: pod for pod in request.waiting}))
    return FoundMoves(
        plan=plan,
        blocked=blocked,
        needs_opt_in=sorted(
            {pod.namespace for pod in victims if state.protections.needs_opt_in(pod)}
        ),
        lower_bound=lower_bound,
        is_cut_short=state.is_cut_short,
    )


def _clearing(state: SearchState, frees: str, changes: list[Change]) -> Clearing:
    names, moves, placements = state.cluster.table.names, [], []
    for (pod, row, _), victim, with_gang in changes:
        if victim is None:
            placements.append(PlannedPlacement(pod.key, names[row], pod.uid))
        else:
            move = state.protections.describe(victim.pod, names[victim.row], names[row])
            moves.append(replace(move, gang=str(pod.gang)) if with_gang else move)
    return Clearing(placements=tuple(placements), frees=frees, moves=tuple(moves))
