"""The check that bindings, claims and evictions pass just before they are sent."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from lambdag.model.pods.pod import Pod
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler


@dataclass
class WriteGuard:
    """Stops a write that the cluster has overtaken, and every write once we are stopping."""

    scheduler: Scheduler
    until_open: Callable[[], Awaitable[None]]  # We lead, and the informers are connected.
    until_held: Callable[[Pod], Awaitable[None]]  # kube-scheduler will leave its room alone.
    is_stopping: bool = False

    def allows(self, write: queries.Write) -> bool:
        return not self.is_stopping and queries.write_holds(self.scheduler, write)

    def allows_eviction(self, preemptor: Pod, victim: Pod) -> bool:
        return not self.is_stopping and queries.eviction_holds(self.scheduler, preemptor, victim)
