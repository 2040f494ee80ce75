"""Takes plans in, and runs one at a time."""

from collections.abc import Callable

from lambdag.model.moves.plan import MovePlan
from lambdag.model.moves.progress import Progress
from lambdag.planner import actions, events

MoveEvent = (
    events.MovesAllowed
    | events.PlanSubmitted
    | events.PlanCancelled
    | events.EvictionAnswered
    | events.ProgressWritten
)


class PlanRunner:
    """The plans of users and of automatic moves take the same path through here."""

    def __init__(self) -> None:
        # Each is told once of every plan that has ended, also under an earlier leader.
        self.on_end: list[Callable[[MovePlan, Progress], None]] = []
        self.allowed: events.MovesAllowed | None = None
        self._unix_offset = 0.0

    @property
    def is_idle(self) -> bool:
        """Whether `start` may be called: moves are allowed, and no plan runs."""
        return False

    def unix_time(self, now: float) -> float:
        """It is known once moves are allowed."""
        return now + self._unix_offset

    def start(self, plan: MovePlan, now: float) -> str:
        """Take on an automatic plan, and return its id. Its `created_at` may be empty.

        Its waiting pods must be in the queue, and not in an attempt. From this call on they are
        neither attempted nor do they preempt. If the plan is refused or stops, they are retried.
        """
        return f"auto-{int(self.unix_time(now) * 1000)}"

    def handle(self, event: MoveEvent, now: float) -> None:
        if isinstance(event, events.MovesAllowed):
            self.allowed, self._unix_offset = event, event.unix_time - now

    def eviction_holds(self, evict: actions.Evict) -> bool:
        """Whether an eviction is still wanted, allowed and enough."""
        return False
