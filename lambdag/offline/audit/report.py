"""What `lambdag audit` finds. In JSON it is a contract: add to it, and change nothing.

Amounts are in cores, GiB and devices, as prices are. Shares go from 0 to 1.
"""

from typing import Literal, NamedTuple

import msgspec

from lambdag.config.choice import ConfigSource
from lambdag.inputs.blind_spots import BlindSpot
from lambdag.inputs.skipped import Skipped
from lambdag.model.moves.plan import IS_GATED, NEEDS_NO_MOVE
from lambdag.offline.rebalance.report import Rebalance

Status = Literal["balanced", "leaking", "critical"]
Amounts = dict[str, float]
BASIS = "It measures what pods request, not what they use."


class _Part(msgspec.Struct, rename="camel"):
    pass


class Thresholds(_Part):
    """The points of a node's gap, or of its stranded share, that set its status."""

    leaking: int = 30
    critical: int = 60


class Resource(_Part):
    """One resource of a node, or of the whole cluster."""

    capacity: float
    requested: float
    usage: float
    stranded: float  # Free, but of no use to the cluster's pods because of where they sit.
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


class ShapeMismatch(_Part):
    """Nodes of one type, with room that their pods leave over wherever they sit."""

    instance_type: str | None
    nodes: int
    size: Amounts  # Of one node.
    fullest: str
    left_over: Amounts  # On all of them, beyond the better size.
    monthly_value: float
    better_size: Amounts  # Of a node with the pods' proportions, that holds the largest.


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
    monthly_cost: float | None  # Of what has a price on those nodes. None if nothing has.
    unplaced: int
    room_left: Amounts | None
    unpriced_nodes: int = 0  # Whose CPU, memory or accelerators are not in that cost.


class Comparison(_Part):
    """The same pods as they are today, under each profile, and repacked."""

    helps: bool
    headline: str
    monthly_saving: float | None
    baseline: str  # The one that did best, which the headline and the saving refer to.
    tuning_would_do: bool  # Whether MostAllocated in kube-scheduler gains as much.
    profile: str  # That is under test.
    unpriced: list[str]  # The resources that the costs leave out.
    replayed_share: float  # Of the nodes. Below 1, the profiles' figures are estimates.
    pods: int
    pods_kept_in_place: int
    today: NodeCost
    profiles: dict[str, NodeCost]
    repack: NodeCost


class Advice(NamedTuple):
    """The plans for the goals `pending` and `empty-nodes`. Each starts from today's cluster."""

    for_pods: Rebalance
    for_nodes: Rebalance

    @property
    def first(self) -> Rebalance | None:
        """The plan of the headline. Waiting pods come before empty nodes."""
        return next((each for each in self if each.moves), None)

    @property
    def lacking_room(self) -> dict[str, str]:
        """Why each pod would still wait, but for those that wait for a gate or for pods to end."""
        blocked = self.for_pods.blocked.items()
        return {pod: why for pod, why in blocked if not why.startswith((NEEDS_NO_MOVE, IS_GATED))}


class Audit(_Part):
    """The whole report on a cluster."""

    headline: str
    basis: str
    monthly_waste: float
    unpriced: list[str]
    thresholds: Thresholds
    statuses: dict[Status, int]
    pods: int
    pending_pods: int
    resources: dict[str, Resource]
    accelerators: list[str]  # Of those.
    unusable_gpus: list[UnusableGpus]
    shape_mismatch: list[ShapeMismatch]
    largest_pods: list[LargestPod]
    largest_gang: LargestGang | None
    comparison: Comparison | None
    prices: PricesUsed
    unseen: list[BlindSpot]
    skipped: list[Skipped]
    domains: list[Domain]
    nodes: list[Node]
    rebalance: Rebalance  # The plan for the goal `pending`.
    empty_nodes: Rebalance  # And for the goal `empty-nodes`.
    config: ConfigSource | None = None  # The command sets it.

    @property
    def advice(self) -> Advice:
        return Advice(self.rebalance, self.empty_nodes)
