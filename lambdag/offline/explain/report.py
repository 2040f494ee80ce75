"""What `lambdag explain` finds. In JSON it is a contract: add to it, and change nothing."""

import msgspec

from lambdag.config.choice import ConfigSource
from lambdag.inputs.blind_spots import BlindSpot
from lambdag.inputs.skipped import Skipped
from lambdag.offline.rebalance.report import Move


class _Part(msgspec.Struct, rename="camel", kw_only=True):
    pass


class Filter(_Part):
    """A reason for which filters reject nodes, and how many they reject."""

    reason: str
    nodes: int


class Miss(_Part):
    """A node that nearly fits."""

    node: str
    lacks: list[str]


class Score(_Part):
    """A node's points in one score tier, in all and by scorer."""

    tier: int
    score: float
    scorers: dict[str, float]


class Contender(_Part):
    """The winning node, or one that came close."""

    node: str
    scores: list[Score]
    out_at_tier: int | None  # None if it was among the best to the end.


class Tier(_Part):
    """A score tier, and how far it narrowed the choice."""

    tier: int
    scorers: list[str]
    tolerance: float
    nodes_in: int
    nodes_left: int


class Ranking(_Part):
    """How scoring chose among the nodes that fit."""

    profile: str
    decided_by: Tier | None
    equals: int
    tiers: list[Tier]
    contenders: list[Contender]  # The winner first.


class Gang(_Part):
    """The pod's gang, and the lowest network domain that contains it."""

    name: str
    members: int
    bound: int
    domain: str | None
    tier: int | None
    placements: dict[str, str]
    # Of its limit and of NVLink: those that all its nodes have one value of.
    labels: dict[str, str]
    source: str  # What makes it a gang, such as "inferred" or "Volcano PodGroup".
    owner: str | None  # The kind and name of its job.
    role: str | None  # The pod's, as is the stage.
    stage: int
    stages: int


class Moves(_Part):
    """The moves that would let the pod in, or what is in their way."""

    moves: list[Move]
    placements: dict[str, str]  # Of the pod, or of its gang.
    needs_opt_in: list[str]
    message: str


class Preemption(_Part):
    """Whom the pod would evict, or why nobody."""

    node: str | None
    victims: list[str]
    message: str


class Device(_Part):
    """A DRA device that the pod has or would get."""

    claim: str
    request: str
    driver: str
    pool: str
    device: str


class Asked(_Part):
    """The answer for the node that `--node` names."""

    node: str
    fits: bool
    lacks: list[str]
    message: str


class Explanation(_Part, kw_only=True):
    """The whole report on one pod."""

    pod: str
    node: str | None = None
    message: str = ""
    bound: bool
    recorded: str | None
    choice_today: str | None = None
    node_count: int
    fitting_nodes: int = 0
    filters: list[Filter] = []
    nearest_misses: list[Miss] = []
    would_help: list[str] = []
    ranking: Ranking | None = None
    gang: Gang | None = None
    devices: list[Device] = []
    rebalance: Moves | None = None
    preemption: Preemption | None = None
    asked: Asked | None = None
    notes: list[str] = []
    unseen: list[BlindSpot] = []
    skipped: list[Skipped] = []
    config: ConfigSource | None = None  # The command sets it.
