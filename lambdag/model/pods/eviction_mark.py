"""The condition on members of a gang that are evicted together, by which a successor knows them.

Each gets it before any is deleted. It is in the status, which a pod's author cannot write, and it
condemns only the pod that has it. `DisruptionTarget` would not do: a controller clears that.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lambdag.model.api import wire
from lambdag.model.values.sharing import shared

CONDITION = "lambdag.io/Evicting"
_MESSAGE = "{} evicts this pod once pod {} is deleted. The gang's newest member dates from {}."
_PATTERN = re.compile(re.escape(_MESSAGE).replace(r"\{\}", r"(\S{0,253})"))


class EvictionMark(NamedTuple):
    """What the condition says. It is the same on all pods of one eviction."""

    reason: str  # For their `DisruptionTarget`.
    scheduler_name: str
    first_uid: str  # The member that is deleted first. While it is there, nothing has been lost.
    newest: str  # A member that was created after this time is a replacement.

    @property
    def message(self) -> str:
        return _MESSAGE.format(self.scheduler_name, self.first_uid, self.newest)


def find(conditions: Iterable[wire.Condition]) -> EvictionMark | None:
    for each in conditions:
        if each.type == CONDITION and (found := _PATTERN.fullmatch(each.message)):
            return shared(EvictionMark(each.reason[:128], *found.groups()))
    return None
