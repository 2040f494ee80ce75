"""A rebalance plan, as `lambdag rebalance --save` stores it. Later releases must still read it."""

from typing import Literal

import msgspec

from lambdag.model.values.settings import Settings

API_VERSION = "lambdag.io/v1"
KIND = "RebalancePlan"
# The beginnings of the reasons why a search leaves a pod or a node, where room is not the cause.
NEEDS_NO_MOVE, IS_GATED = "it needs no move", "it has scheduling gates"
Goal = Literal["pending", "empty-nodes", "spare-gpu-nodes"]


class Move(Settings, frozen=True, kw_only=True, omit_defaults=True):
    """One eviction, and the node for the pod that replaces its victim."""

    pod: str  # namespace/name
    source: str = msgspec.field(name="from")
    destination: str = msgspec.field(name="to")
    uid: str
    owner: str  # Kind/name
    owner_uid: str = ""
    template: str = ""  # A digest. If the owner's template changes, the plan is stale.
    budget: str = ""  # The name of the PodDisruptionBudget that covers the pod.
    cost: float
    # Set if its whole gang moves. Those moves are adjacent, and are evicted together.
    gang: str = ""


class PlannedPlacement(Settings, frozen=True):
    """A waiting pod, and the node on which it gets room."""

    pod: str
    node: str
    uid: str


class Clearing(Settings, frozen=True, kw_only=True, omit_defaults=True):
    """The moves that clear room for one pod or gang, or that free one node.

    Each destination has room at its turn. The waiting pods have theirs after the last move.
    """

    placements: tuple[PlannedPlacement, ...] = ()
    frees: str = ""  # The node that is emptied, or whose GPUs all become free.
    moves: tuple[Move, ...] = ()


class MovePlan(Settings, frozen=True, kw_only=True):
    """Clearings, in the order in which they can be carried out."""

    api_version: str = API_VERSION
    kind: str = KIND
    goal: Goal
    cluster: str = ""  # The uid of the namespace kube-system. Empty if the input lacked it.
    created_at: str = ""
    clearings: tuple[Clearing, ...]

    @property
    def moves(self) -> list[Move]:
        return [move for each in self.clearings for move in each.moves]

    @property
    def placements(self) -> dict[str, str]:
        return {each.pod: each.node for part in self.clearings for each in part.placements}
