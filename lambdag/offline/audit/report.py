"""What `lambdag audit` finds. In JSON it is a contract: add to it, and change nothing.

Amounts are in cores, GiB and devices, as prices are. Shares go from 0 to 1.
"""

from typing import Literal

import msgspec

from lambdag.inputs.blind_spots import BlindSpot
from lambdag.inputs.skipped import Skipped

Status = Literal["balanced", "leaking", "critical"]
Amounts = dict[str, float]
BASIS = "It measures what pods request, not what they use."


class _Part(msgspec.Struct, rename="camel"):
    pass


class Thresholds(_Part):
    """The gaps, in points between a node's fullest and emptiest resource, that set its status."""

    leaking: int = 30
    critical: int = 60


class Resource(_Part):
    """One resource of a node, or of the whole cluster."""

    capacity: float
    requested: float
    usage: float
    stranded: float
    monthly_waste: float | None  # None if it has no price.


class Node(_Part):
    """A node, and what it strands."""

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
    """The monthly prices that apply to this cluster."""

    source: str
    currency: str
    resources: Amounts
    instance_types: Amounts


class UnusableGpus(_Part):
    """Free accelerators that no pod can take, for one reason."""

    resource: str
    amount: float
    reason: str
    nodes: list[str]


class LargestPod(_Part):
    """The pod with the most of one resource that would still fit."""

    resource: str
    node: str
    requests: Amounts


class GangRoom(_Part):
    """The domain of a topology tier that has room for the most members."""

    tier: int
    domain: str
    members: int


class LargestGang(_Part):
    """How many more pods like one of the cluster's would fit."""

    like: str
    requests: Amounts
    members: int
    by_tier: list[GangRoom]


class Domain(_Part):
    """A network domain, and whether its free room is in pieces."""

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
    """The nodes that one way of placing the pods takes."""

    nodes_needed: int
    accelerator_nodes: int  # Of those.
    monthly_cost: float | None  # Of those nodes. None if one has something with no price.
    unplaced: int
    room_left: Amounts | None


class Comparison(_Part):
    """The same pods as they are today, under each profile, and repacked."""

    helps: bool
    headline: str
    monthly_saving: float | None
    pods: int
    pods_kept_in_place: int
    today: NodeCost
    profiles: dict[str, NodeCost]
    repack: NodeCost


class Audit(_Part):
    """The whole report on a cluster."""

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
    skipped: list[Skipped]
    domains: list[Domain]
    nodes: list[Node]
