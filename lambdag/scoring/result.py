"""How a profile came to choose a node."""

from typing import NamedTuple

from lambdag.kernels.jit import Floats, Ints


class TierScores(NamedTuple):
    """One tier's scores, for the nodes that were still in the running."""

    rank: int
    tolerance: float
    rows: Ints
    scores: Floats
    by_scorer: dict[str, Floats]
    kept: Ints


class ScheduleResult(NamedTuple):
    """The chosen node. As text, it is the reason that a binding records."""

    row: int
    fitting: int  # How many nodes there were to choose from.
    equals: int  # How many of them were left at the end. The first won.
    decider: str  # The last tier that ruled any out.
    tiers: tuple[TierScores, ...] = ()  # Only for a pod that is watched.

    def __str__(self) -> str:
        if self.fitting == 1:
            return "the only node that fit"
        if not self.decider:
            return f"the first of {self.fitting} nodes that fit, which all scored alike"
        if self.equals == 1:
            return f"the best of {self.fitting} nodes that fit; {self.decider} decided"
        return (
            f"the first of {self.equals} equals among {self.fitting} nodes that fit;"
            f" {self.decider} ruled out the last of the others"
        )
