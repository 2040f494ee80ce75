"""What every trial of a gang starts with."""

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass

from lambdag.cluster.transaction import Transaction
from lambdag.filters.pod_filters import Filters
from lambdag.model.gangs.spec import GangId
from lambdag.planner.gangs.followers import placeholders
from lambdag.planner.gangs.followers.room import FollowerRoom
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.gangs.unschedulable import UnschedulableGangs
from lambdag.planner.queue.queue import Queue
from lambdag.planner.steps import Steps
from lambdag.scoring.profiles import Profiles

_WORK_PER_RESERVATION = 2


@dataclass
class GangTrials:
    """Gives a trial its placer, and the room that is reserved for its gang."""

    filters: Filters
    profiles: Profiles
    queue: Queue
    unschedulable: UnschedulableGangs
    followers: FollowerRoom

    def placer(self, transaction: Transaction, sub_gang: SubGang) -> GangPlacer:
        entries = ChainMap(self.queue.entries, placeholders.entries_for(sub_gang.pods))
        return GangPlacer(self.filters, self.profiles, transaction, entries)

    def lift(
        self, transaction: Transaction, gang: GangId, others: Iterable[str] = ()
    ) -> Steps[None]:
        """Let the trial use the room of the gang's placeholders, and of these uids."""
        held = self.followers.held.get(gang, ())
        for uid in [*others, *self.unschedulable.reserved_for(gang), *held]:
            transaction.unreserve([uid])
            yield _WORK_PER_RESERVATION
