"""What one way of scheduling did with a cluster's waiting pods."""

from dataclasses import dataclass

from lambdag.config.config import Config
from lambdag.inputs.snapshot import Snapshot
from lambdag.offline.simulate.simulate import Simulation
from lambdag.offline.usage import Usage, measure


@dataclass(frozen=True)
class Outcome:
    placed: int
    pending: int
    preempted: int
    usage: Usage


def outcome_of(snapshot: Snapshot, config: Config, result: Simulation) -> Outcome:
    evicted = {victim: "" for victims in result.preemptions.values() for victim in victims}
    usage = measure(snapshot, config, evicted | result.placements, result.cards)
    return Outcome(len(result.placements), len(result.unschedulable), len(evicted), usage)
