"""The metrics of rebalancing. They follow the journal, so they count what it records."""

import itertools
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge

from lambdag.model.moves.plan import Goal
from lambdag.model.moves.progress import MoveProgress, Progress
from lambdag.planner import events

_ENDED = ("Done", "Skipped", "Failed")
_IN_FLIGHT = ("Evicting", "Evicted", "Bound")


class MoveMetrics:
    """The series about plans, their moves and their evictions."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, **labels: tuple[str, ...]) -> Counter:
            made = Counter(f"lambdag_{name}", meaning, list(labels), registry=registry)
            # A rate or an alert needs the series to exist before the first plan.
            for values in itertools.product(*labels.values()):
                made.labels(*values)
            return made

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"lambdag_{name}", meaning, registry=registry)

        self._moves = counter(
            "moves",
            "Moves of running pods that have ended.",
            goal=get_args(Goal),
            result=tuple(map(str.lower, _ENDED)),
        )
        self._plans = counter(
            "rebalance_plans",
            "Rebalance plans that have ended.",
            origin=("applied", "automatic"),
            result=("succeeded", "stopped", "cancelled", "unneeded", "refused"),
        )
        self._evictions = counter(
            "move_evictions",
            "Evictions that plans asked for, without dry runs.",
            result=get_args(events.EvictionOutcome),
        )
        self._in_flight = gauge("moves_in_flight", "Moves whose replacement is not Ready yet.")
        self._is_running = gauge("rebalance_plan_running", "1 while a plan is carried out.")
        self.automatic_is_off = gauge(
            "automatic_moves_off", "1 while the config asks for automatic moves, and they are off."
        )

    def count_eviction(self, answer: events.EvictionAnswered) -> None:
        if not answer.evict.is_dry_run:
            self._evictions.labels(answer.outcome).inc()

    def count_progress(self, goal: Goal | None, before: Progress | None, after: Progress) -> None:
        """`goal` is None for a plan that cannot be read, which has no moves."""
        earlier = itertools.chain(before.moves if before else (), itertools.repeat(MoveProgress()))
        for old, new in zip(earlier, after.moves, strict=False):
            if new.state in _ENDED and old.state not in _ENDED:
                self._moves.labels(goal, new.state.lower()).inc()
        if after.has_ended and not (before and before.has_ended):
            result = "unneeded" if after.goal_is_gone else after.phase.lower()
            result = "cancelled" if after.cancelled else result
            self._plans.labels("automatic" if after.automatic else "applied", result).inc()
        self.show(after)

    def show(self, progress: Progress | None) -> None:
        """None says that this replica carries out no plan."""
        running = progress if progress and not progress.has_ended else None
        self._is_running.set(running is not None)
        self._in_flight.set(sum(m.state in _IN_FLIGHT for m in running.moves) if running else 0)
