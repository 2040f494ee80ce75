"""The moves of running pods that would let a pod or a gang in."""

from lambdag.filters.static import StaticFilterResult
from lambdag.model.values import units
from lambdag.model.values.text import counted
from lambdag.offline.explain import report
from lambdag.offline.explain.attempt import Attempt
from lambdag.offline.rebalance.report import moves_of
from lambdag.planner import queries

_MOST_NAMED = 6


def moves_for(attempt: Attempt, now: float) -> report.Moves | None:
    """Ask before the attempt runs, and picks victims. None if no move could matter."""
    scheduler, pod = attempt.scheduler, attempt.pod
    if StaticFilterResult.ELIGIBLE not in queries.static_results(scheduler, pod.constraints):
        return None
    waiting = [scheduler.cluster.resolve(each) for each in attempt.members if each.needs_node]
    found = queries.find_moves(scheduler, queries.MoveRequest(goal="pending", waiting=waiting), now)
    if (why := found.blocked.get(pod.key)) is not None:
        return report.Moves([], {}, [], f"It moves nobody: {why.rstrip('.')}.")
    if not (moves := [move for each in found.plan.clearings for move in moves_of(each)]):
        return None
    named = [f"{each.pod} from {each.source} to {each.destination}" for each in moves[:_MOST_NAMED]]
    if rest := len(moves) - len(named):
        named.append(counted(rest, "more pod"))
    placements = found.plan.placements
    then = "its gang fits" if pod.gang else f"it fits on {placements[pod.key]}"
    message = f"Move {', '.join(named)}, and {then}. `lambdag rebalance` plans such moves."
    if lost := round(sum(each.cost - 1 for each in moves), 1):
        message += f" They lose {units.number(lost)} GPU-hours of work."
    if found.needs_opt_in:
        message += f" They need these namespaces to opt in: {', '.join(found.needs_opt_in)}."
    return report.Moves(moves, placements, found.needs_opt_in, message)
