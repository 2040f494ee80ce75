"""Finds the domain in which evicting pods of lower priority lets a whole gang in most cheaply."""

from typing import NamedTuple

from lambdag.cluster.topology.tree import ROOT
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.journal import TrialSeat
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.preemption.victims import VictimSearch

# In each tier, the choice is among this many domains in which eviction works.
_OPTIONS_PER_TIER = 3


class Eviction(NamedTuple):
    seats: list[TrialSeat]
    victims: list[Pod]
    leaving: list[Pod]  # Preempted earlier, and not yet gone.


def cheapest(placer: GangPlacer, victims: VictimSearch, sub_gang: SubGang) -> Eviction | None:
    """Of equal harms, that of the lower tier. The state is left as it was."""
    search, journal = DomainSearch(placer, len(sub_gang.pods)), placer.journal
    options: list[Eviction] = []
    for domains in search.candidates(sub_gang, ROOT, sub_gang.needed):
        enough = len(options) + _OPTIONS_PER_TIER
        for domain in domains:
            mark = journal.mark()
            if len(options) < enough and search.fill(sub_gang, domain, sub_gang.needed):
                seats, removed = list(journal.seats.values()), list(journal.removed.values())
                journal.undo_to(mark)
                leaving = [pod for pod in removed if victims.is_leaving(pod)]
                options.append(
                    Eviction(seats, [p for p in removed if not victims.is_leaving(p)], leaving)
                )
    return min(options, key=lambda each: victims.harm(each.victims), default=None)
