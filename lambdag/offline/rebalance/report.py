"""What `lambdag rebalance` finds. In JSON it is a contract: add to it, and change nothing."""

import msgspec

from lambdag.config.choice import ConfigSource
from lambdag.inputs.blind_spots import BlindSpot
from lambdag.inputs.skipped import Skipped
from lambdag.model.moves.plan import Clearing, Goal

Amounts = dict[str, float]  # By resource, in cores, GiB, devices and pods.


class _Part(msgspec.Struct, rename="camel", kw_only=True):
    pass


class Move(_Part):
    """A running pod, and the node for its replacement."""

    pod: str
    source: str = msgspec.field(name="from")
    destination: str = msgspec.field(name="to")
    purpose: str = msgspec.field(name="for")  # The first pod that gets room, or the freed node.
    cost: float
    budget: str | None
    gang: str | None  # If all its members are evicted at once.


class Node(_Part):
    """A node that the plan changes, and what its pods request."""

    name: str
    capacity: Amounts
    before: Amounts
    after: Amounts


class Gain(_Part):
    """What the moves bring, beyond what the cluster has or could place without them."""

    pods: int
    nodes: int  # That are emptied, or whose GPUs all become free.
    gpus: float  # Those of the freed nodes. For the goal `pending`, those that the pods get.
    monthly_value: float  # The price of the freed nodes, or else of what the pods request.
    unpriced: list[str]  # Resources that are not in that sum.
    currency: str
    prices: str  # "default" or "file".


class Gpus(_Part):
    """The accelerators of the whole cluster, and how many are allocated."""

    total: float
    before: float
    without_moves: float  # Once the waiting pods that fit as things are have been placed.
    after: float


class Rebalance(_Part, kw_only=True):
    """The whole report."""

    goal: Goal
    moves: list[Move]
    placements: dict[str, str]
    emptied_nodes: list[str]
    spare_nodes: list[str]
    blocked: dict[str, str]
    needs_opt_in: list[str]
    other_schedulers: dict[str, str]  # By pod that gets room: its scheduler, if it is not ours.
    waiting_pods: int
    fit_without_moves: int
    cost: float
    lower_bound: int
    cut_short: bool
    gain: Gain
    gpus: Gpus
    node_count: int
    nodes: list[Node]
    unseen: list[BlindSpot]
    skipped: list[Skipped]
    config: ConfigSource | None = None  # The command sets it.


def moves_of(clearing: Clearing) -> list[Move]:
    purpose = clearing.frees or clearing.placements[0].pod
    return [
        Move(m.pod, m.source, m.destination, purpose, m.cost, m.budget or None, m.gang or None)
        for m in clearing.moves
    ]
