"""Everything that the planner can be told. Times are seconds on the caller's monotonic clock."""

from collections.abc import Sequence

import msgspec

from lambdag.model.node import Node
from lambdag.model.pod import Pod


class NodeSeen(msgspec.Struct, frozen=True):
    node: Node


class NodeGone(msgspec.Struct, frozen=True):
    name: str


class NodesListed(msgspec.Struct, frozen=True):
    nodes: Sequence[Node]


class BoundPodSeen(msgspec.Struct, frozen=True):
    pod: Pod


class BoundPodGone(msgspec.Struct, frozen=True):
    """It was deleted, or it finished."""

    uid: str


class BoundPodsListed(msgspec.Struct, frozen=True):
    pods: Sequence[Pod]
    begun_at: float


class PendingPodSeen(msgspec.Struct, frozen=True):
    pod: Pod


class PendingPodGone(msgspec.Struct, frozen=True):
    """It was deleted or bound; its source cannot tell which."""

    uid: str


class PendingPodsListed(msgspec.Struct, frozen=True):
    pods: Sequence[Pod]
    begun_at: float


class BindLanded(msgspec.Struct, frozen=True):
    """The API server has the pod on this node, by our write or by another's."""

    uid: str
    node_name: str


class BindAbandoned(msgspec.Struct, frozen=True):
    """The write did not land and never can. `pod` is the newest version known."""

    pod: Pod
    error: str | None = None


class BookedPodGone(msgspec.Struct, frozen=True):
    """The API server no longer has the pod, or it has finished."""

    uid: str


class ConditionNotWritten(msgspec.Struct, frozen=True):
    uid: str
    pod_changed: bool  # Then the write was merely out of date, which is no error.


class Plan(msgspec.Struct, frozen=True):
    """Place up to `limit` of the pods whose turn has come."""

    limit: int


Event = (
    NodeSeen
    | NodeGone
    | NodesListed
    | BoundPodSeen
    | BoundPodGone
    | BoundPodsListed
    | PendingPodSeen
    | PendingPodGone
    | PendingPodsListed
    | BindLanded
    | BindAbandoned
    | BookedPodGone
    | ConditionNotWritten
    | Plan
)
