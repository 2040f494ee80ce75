"""The record of a scorer, and the decorator with which a file in `plugins` registers one."""

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from lambdag.cluster.state import Cluster
from lambdag.config.scorers import Scorer
from lambdag.kernels.jit import Floats, Function, Ints
from lambdag.model.pods.inter_pod import Spread
from lambdag.model.pods.pod import Pod
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.packing import TermBuilder

# Given its settings, it adds weight x a score of 0-100 to the scores, for each of the rows.
# It returns False to skip the pod, which must not depend on the rows.
ScoreFunction = Callable[[Any, ScoreContext, Ints, float, Floats], bool]
# The fields behind `ScoreContext.load`. Annotations hold the amounts of declared dimensions.
LOAD = ("requests", "annotations", "resource_claims", "extended_requests")


class Scope(enum.Enum):
    """What a node's score depends on, and so which placements change it."""

    STATIC = enum.auto()  # The Node object alone, so the fast path can keep the score.
    NORMALIZED = enum.auto()  # The Node object, scaled against the other candidates.
    USAGE = enum.auto()  # The resources in use on the node.
    DOMAIN = enum.auto()  # The pods in the node's topology domains.
    DEVICES = enum.auto()  # The free DRA devices that the node can use.
    STORAGE = enum.auto()  # The free volumes and the capacity that the node can reach.


class ScorePlugin(NamedTuple):
    """All that the scheduler knows about one kind of scorer."""

    settings: type[Scorer]
    score: ScoreFunction
    scope: Scope
    reads: tuple[str, ...] = ()  # The fields of `Pod` that it reads of the pod being placed.
    reads_of_others: tuple[str, ...] = ()  # Those that it reads of pods already placed.
    # Its form as kernel arguments. Packing scorers need one, and the fast path runs some.
    term: TermBuilder | None = None
    # The constraints that it adds to a pod, which moves within a batch must respect.
    spreads: Callable[[Any, Cluster, Pod], tuple[Spread, ...]] | None = None
    criterion: int | None = None  # The cost by which it ranks the devices within a node.


PLUGINS: dict[type[Scorer], ScorePlugin] = {}


def scorer(settings: type[Scorer], scope: Scope, **fields: Any) -> Callable[[Function], Function]:
    """Registers a `ScoreFunction`. The keywords are the other fields of `ScorePlugin`."""

    def register(score: Function) -> Function:
        PLUGINS[settings] = ScorePlugin(settings, score, scope, **fields)
        return score

    return register
