"""Finds the domain in which evicting pods of lower priority lets a whole gang in most cheaply."""

from typing import NamedTuple

from lambdag.cluster.topology.tree import ROOT
from lambdag.cluster.transaction import Assignment
from lambdag.model.choices import Choices
from lambdag.model.pods.pod import Pod
from lambdag.planner.gangs.placer import GangPlacer
from lambdag.planner.gangs.search import DomainSearch
from lambdag.planner.gangs.sub_gangs import SubGang
from lambdag.planner.preemption.victims import VictimSearch
from lambdag.planner.steps import Steps

# In each tier, the choice is among this many domains in which eviction works.
_OPTIONS_PER_TIER = 3


class Eviction(NamedTuple):
    """Where a gang's pods would go, and who must leave for that."""

    assignments: list[Assignment]
    victims: list[Pod]
    leaving: list[Pod]  # Preempted earlier, and not yet gone.


def cheapest(
    placer: GangPlacer, victims: VictimSearch, sub_gang: SubGang
) -> Steps[Eviction | None]:
    """The least harmful option; of equal harms, that of the lower tier. Every trial is undone."""
    search, transaction = DomainSearch(placer, len(sub_gang.pods)), placer.transaction
    options, checkpoint = list[Eviction](), transaction.checkpoint()
    for domains in search.candidates(sub_gang, ROOT, sub_gang.needed):
        enough = len(options) + _OPTIONS_PER_TIER
        for domain in domains:
            if len(options) < enough and (
                yield from search.fill(sub_gang, domain, sub_gang.needed)
            ):
                # Volumes are chosen afresh once the victims have gone.
                option = Eviction([], [], [])
                for pod, row, choices in transaction.assignments.values():
                    option.assignments.append(Assignment(pod, row, Choices((), choices.devices)))
                for pod, _ in transaction.removed.values():
                    (option.leaving if victims.is_leaving(pod) else option.victims).append(pod)
                options.append(option)
                transaction.rollback(checkpoint)
    return min(options, key=lambda each: victims.harm(each.victims), default=None)
