"""What `lambdag audit` finds. In JSON it is a contract: add to it, and change nothing.

Amounts are in cores, GiB and devices, as prices are. Shares go from 0 to 1.
"""

from typing import Literal

import msgspec

from lambdag.inputs.blind_spots import BlindSpot

Status = Literal["balanced", "leaking", "critical"]
Amounts = dict[str, float]
BASIS = "It measures what pods request, not what they use."


class _Part(msgspec.Struct, rename="camel"):
    pass


class Thresholds(_Part):
    """In points between a node's fullest and emptiest resource."""

    leaking: int = 30
    critical: int = 60


class Resource(_Part):
    capacity: float
    requested: float
    usage: float
    stranded: float
    monthly_waste: float | None  # None if it has no price.


class Node(_Part):
    name: str
    status: Status
    gap: float
    fullest: str | None
    pods: int
    instance_type: str | None
    resources: dict[str, Resource]
    monthly_waste: float
    unpriced: list[str]


class PricesUsed(_Part):
    source: str
    currency: str
    resources: Amounts
    instance_types: Amounts


class UnusableGpus(_Part):
    resource: str
    amount: float
    reason: str
    nodes: list[str]


class LargestPod(_Part):
    resource: str
    node: str
    requests: Amounts


class GangRoom(_Part):
    tier: int
    domain: str
    members: int


class LargestGang(_Part):
    like: str
    requests: Amounts
    members: int
    by_tier: list[GangRoom]


class Domain(_Part):
    name: str
    tier: int
    tier_name: str
    parent: str | None
    nodes: int
    resource: str
    usage: float
    parts: int  # Its children, or its nodes if it has none.
    part_kind: Literal["node", "domain"]
    free_parts: int  # How many of them its free room adds up to.
    whole_parts: int  # How many are really free.
    fragmented: bool


class NodeCost(_Part):
    nodes_needed: int
    accelerator_nodes: int  # Of those.
    monthly_cost: float | None  # Of those nodes. None if one has something with no price.
    unplaced: int
    room_left: Amounts | None


class Comparison(_Part):
    helps: bool
    headline: str
    monthly_saving: float | None
    pods: int
    pods_kept_in_place: int
    today: NodeCost
    profiles: dict[str, NodeCost]
    repack: NodeCost


class Audit(_Part):
    basis: str
    monthly_waste: float
    unpriced: list[str]
    thresholds: Thresholds
    statuses: dict[Status, int]
    pods: int
    pending_pods: int
    resources: dict[str, Resource]
    unusable_gpus: list[UnusableGpus]
    largest_pods: list[LargestPod]
    largest_gang: LargestGang | None
    comparison: Comparison | None
    prices: PricesUsed
    unseen: list[BlindSpot]
    domains: list[Domain]
    nodes: list[Node]
