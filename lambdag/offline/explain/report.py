"""What `lambdag explain` finds. In JSON it is a contract: add to it, and change nothing."""

import msgspec

from lambdag.inputs.blind_spots import BlindSpot


class _Part(msgspec.Struct, rename="camel", kw_only=True):
    pass


class Filter(_Part):
    reason: str
    nodes: int


class Miss(_Part):
    node: str
    lacks: list[str]


class Score(_Part):
    tier: int
    score: float
    scorers: dict[str, float]


class Contender(_Part):
    node: str
    scores: list[Score]
    out_at_tier: int | None  # None if it was among the best to the end.


class Tier(_Part):
    tier: int
    scorers: list[str]
    tolerance: float
    nodes_in: int
    nodes_left: int


class Ranking(_Part):
    profile: str
    decided_by: Tier | None
    equals: int
    tiers: list[Tier]
    contenders: list[Contender]  # The winner first.


class Gang(_Part):
    name: str
    members: int
    bound: int
    domain: str | None
    tier: int | None
    placements: dict[str, str]


class Preemption(_Part):
    node: str | None
    victims: list[str]
    message: str


class Device(_Part):
    claim: str
    request: str
    driver: str
    pool: str
    device: str


class Asked(_Part):
    node: str
    fits: bool
    lacks: list[str]
    message: str


class Explanation(_Part, kw_only=True):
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
    preemption: Preemption | None = None
    asked: Asked | None = None
    notes: list[str] = []
    unseen: list[BlindSpot] = []
