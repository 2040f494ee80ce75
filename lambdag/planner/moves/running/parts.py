"""The parts of the scheduler that a running plan works with, and the time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from lambdag.cluster.state import Cluster
from lambdag.filters.pod_filters import Filters
from lambdag.planner import actions
from lambdag.planner.binding.cycle import BindingCycle
from lambdag.planner.binding.leftovers import Leftovers
from lambdag.planner.gangs.unschedulable import UnschedulableGangs
from lambdag.planner.moves.protections.protections import Protections
from lambdag.planner.moves.trial import MoveTrial
from lambdag.planner.preemption.nominator import Nominator
from lambdag.planner.queue.queue import Queue
from lambdag.scoring.profiles import Profiles


@dataclass
class Parts:
    """What the modules of this package share."""

    cluster: Cluster
    filters: Filters
    profiles: Profiles
    queue: Queue
    nominator: Nominator
    leftovers: Leftovers
    binding: BindingCycle
    unschedulable_gangs: UnschedulableGangs
    planned: list[actions.Action] = field(default_factory=list)  # For the cycle to take.
    now: float = -math.inf  # As of the last event. The check before a write has no clock.
    unix_offset: float = 0.0
    webhook_is_serving: bool = False
    source_of: Callable[[str], str] = lambda _: ""  # As `Protections` takes it.

    @property
    def unix_time(self) -> float:
        return self.now + self.unix_offset

    def protections(self) -> Protections:
        return Protections(
            self.cluster,
            self.unix_time,
            is_webhook_serving=self.webhook_is_serving,
            source_of=self.source_of,
        )

    def trial(self) -> MoveTrial:
        return MoveTrial(self.filters, self.profiles, self.protections())
