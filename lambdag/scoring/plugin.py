"""The record of a scorer, and the decorator with which a file in `plugins` registers one."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lambdag.cluster.state import Cluster
from lambdag.config.scorers import Scorer
from lambdag.kernels.jit import Floats, Function, Ints
from lambdag.kernels.scores import normalizers
from lambdag.model.pods.inter_pod import Spread
from lambdag.model.pods.pod import Pod
from lambdag.scoring.context import ScoreContext
from lambdag.scoring.packing import PackingTerm, TermBuilder

# The fields behind `ScoreContext.load`. Annotations hold the amounts of declared dimensions.
LOAD = ("requests", "annotations", "resource_claims", "extended_requests")


class Scope(enum.Enum):
    """What a node's raw score depends on, and so how long it is kept."""

    STATIC = enum.auto()  # The Node object and the pod's signature.
    USAGE = enum.auto()  # Also the pod's amounts, and the pods on that node.
    CANDIDATES = enum.auto()  # Anything else, such as the other candidates. It is never kept.


class ByNode(NamedTuple):
    """A score that is asked for the candidates that do not have it yet."""

    # One raw score for each of the rows. None skips this pod, and must not depend on the rows.
    score: Callable[[ScoreContext, Ints], Floats | Ints | None]
    scope: Scope
    normalizer: int = normalizers.AS_IS


class ByDomain(NamedTuple):
    """A score of what the node's domains hold. One placement can change it for many nodes."""

    # For each pod, it writes the lines that the normalizer reads. False skips this pod.
    write: Callable[[ScoreContext, Floats], bool]
    normalizer: int = normalizers.AS_IS
    line_count: int = 1
    parameters: Sequence[float] = ()


Score = ByNode | ByDomain | PackingTerm
# Like kube-scheduler's PreScore. Given its settings, it says how to score the context's pod, or
# returns None to skip it. The answer also serves the batch's later pods of that signature, so it
# must not rest on amounts. It is asked again once a placed pod has brought a new affinity term.
Prepare = Callable[[Any, ScoreContext], Score | None]


class ScorePlugin(NamedTuple):
    """All that the scheduler knows about one kind of scorer."""

    settings: type[Scorer]
    prepare: Prepare
    reads: tuple[str, ...] = ()  # The fields of `Pod` that it reads of the pod being placed.
    reads_of_others: tuple[str, ...] = ()  # Those that it reads of pods already placed.
    term: TermBuilder | None = None  # A packing scorer needs one, to judge moves within a batch.
    # The constraints that it adds to a pod, which moves within a batch must respect.
    spreads: Callable[[Any, Cluster, Pod], tuple[Spread, ...]] | None = None
    criterion: int | None = None  # The cost by which it ranks the devices within a node.


PLUGINS: dict[type[Scorer], ScorePlugin] = {}


def scorer(settings: type[Scorer], **fields: Any) -> Callable[[Function], Function]:
    """Registers a `Prepare` function. The keywords are the other fields of `ScorePlugin`."""

    def register(prepare: Function) -> Function:
        PLUGINS[settings] = ScorePlugin(settings, prepare, **fields)
        return prepare

    return register
