"""Everything that the planner can be told. Times are seconds on the caller's monotonic clock.

`...Seen` and `...Gone` come from a watch, and `...Listed` replaces all that was known of a kind.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec

from lambdag.config.config import Config
from lambdag.kernels.jit import Mask
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.server import Server
from lambdag.model.dra.claims import ResourceClaim
from lambdag.model.moves.history import MoveHistory
from lambdag.model.moves.plan import MovePlan
from lambdag.model.moves.progress import Progress
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod
from lambdag.planner.actions import (
    ClaimDevices,
    ClaimVolumes,
    Evict,
    Nominate,
    ReleaseDevices,
    WriteHistory,
    WriteProgress,
)


class NodeSeen(msgspec.Struct, frozen=True):
    node: Node


class NodeGone(msgspec.Struct, frozen=True):
    name: str


class NodesListed(msgspec.Struct, frozen=True):
    nodes: Sequence[Node]
    # Of the nodes that we did not know, those created from then on are new. It is
    # `daemons.RESERVE_SECONDS` before the list was read, so it also tells the time.
    new_since: str = ""


class NodesClosed(msgspec.Struct, frozen=True):
    """For a fixed set of nodes: these rows take no pod, and the others are open again."""

    rows: Mask


class ServerSeen(msgspec.Struct, frozen=True):
    """What the API server has. It is the first event, and comes again after an upgrade."""

    server: Server


class ObjectSeen(msgspec.Struct, frozen=True):
    kind: ObjectKind[Any]
    key: str
    value: Any  # None if the object is gone.


class ObjectsListed(msgspec.Struct, frozen=True):
    kind: ObjectKind[Any]
    values: Mapping[str, Any]
    is_forbidden: bool = False  # Then there may be objects, though `values` has none.


class BoundPodSeen(msgspec.Struct, frozen=True):
    pod: Pod


class BoundPodGone(msgspec.Struct, frozen=True):
    """The informer saw a pod deleted or finished, whether or not it had a node."""

    uid: str


class BoundPodsListed(msgspec.Struct, frozen=True):
    pods: Sequence[Pod]
    begun_at: float


class UnboundPodSeen(msgspec.Struct, frozen=True):
    """A pod of any scheduler has no node. It may have a nomination, or be about to land."""

    pod: Pod


class UnboundPodsListed(msgspec.Struct, frozen=True):
    pods: Sequence[Pod]


class PendingPodSeen(msgspec.Struct, frozen=True):
    """A pod of ours waits for a node."""

    pod: Pod


class PendingPodGone(msgspec.Struct, frozen=True):
    """A pod of ours was deleted or bound; the watch cannot tell which."""

    uid: str


class PendingPodsListed(msgspec.Struct, frozen=True):
    pods: Sequence[Pod]
    begun_at: float


class BindSucceeded(msgspec.Struct, frozen=True):
    """The API server has the pod on this node, by our write or by another's."""

    uid: str
    node_name: str


class BindFailed(msgspec.Struct, frozen=True):
    """A Binding was not written, and never can be. `pod` is the newest version known."""

    pod: Pod
    error: str | None = None


class AssumedPodGone(msgspec.Struct, frozen=True):
    """The API server no longer has the pod, or it has finished."""

    uid: str


class NominationWritten(msgspec.Struct, frozen=True):
    """A `Nominate` is over, whether or not it succeeded."""

    nominate: Nominate


class VolumesClaimed(msgspec.Struct, frozen=True):
    claim: ClaimVolumes
    versions: Mapping[str, str]  # By claim: that of the claim or volume as we left it.


class VolumesNotClaimed(msgspec.Struct, frozen=True):
    claim: ClaimVolumes
    error: str | None  # None if the plan was merely out of date.


class DevicesWritten(msgspec.Struct, frozen=True):
    """A `ClaimDevices` is over. If a claim has no version and there is no error, it was stale."""

    claim: ClaimDevices
    versions: Mapping[str, str]  # By claim that is now reserved for the pod: as we left it.
    error: str | None = None
    lacks_status: bool = False  # The pod's status does not name its claim for extended resources.

    @property
    def is_complete(self) -> bool:
        return len(self.versions) == len(self.claim.choices) and not self.lacks_status


class DevicesKept(msgspec.Struct, frozen=True):
    """A `ReleaseDevices` failed for these claims, and no write to them is in flight."""

    uid: str
    claims: Sequence[ResourceClaim]


class LeftoversCleared(msgspec.Struct, frozen=True):
    """The writes for the `leftovers` of a `ReleaseDevices` are over."""

    release: ReleaseDevices
    error: str | None = None
    needs_retry: bool = False  # The pod or a claim had changed, or the server was busy.


class VictimsSpared(msgspec.Struct, frozen=True):
    """Some victims could not be evicted, or no longer should be."""

    preemptor_uid: str  # Empty after a `FinishEviction`.
    victim_uids: frozenset[str]
    error: str | None = None


class ConditionNotWritten(msgspec.Struct, frozen=True):
    uid: str
    pod_changed: bool  # Then the write was merely out of date, which is no error.


class HoldRefused(msgspec.Struct, frozen=True):
    """The stand-in for an assumed pod could not be made, so no pod should wait for one."""


class MovesAllowed(msgspec.Struct, frozen=True):
    """We lead, and may carry out plans. Until this comes, no plan runs and no taint is swept.

    Send it after the first list of pending pods and a `PlanSubmitted` for each stored plan, and
    before the first `Plan`, or a replacement that waits could be placed as any other pod.
    Send it again from time to time, and when a field changes.
    """

    unix_time: float  # At this event's `now`. It is how the planner tells the time.
    cluster_uid: str = ""  # That of the namespace kube-system, if it is known.
    webhook_is_serving: bool = False  # While not, no pod is evicted whose replacement needs it.


class PlanSubmitted(msgspec.Struct, frozen=True):
    """A stored plan, with its journal if it has one. An id that is known already is ignored.

    A new leader sends all that are stored, oldest first: one that runs is resumed, and those that
    have ended count towards the budgets of automatic moves. One plan runs at a time, and any other
    is refused. A plan or a journal that cannot be decoded is the sender's to refuse.
    """

    id: str
    plan: MovePlan
    progress: Progress | None = None


class PlanCancelled(msgspec.Struct, frozen=True):
    """The user has cancelled a plan, or deleted it. Unless that plan runs, nothing happens."""

    id: str


EvictionOutcome = Literal[
    "evicted",  # 201. For a dry run: it would be.
    "gone",  # 404 or 409.
    "later",  # 429.
    "unknown",  # No answer, or a 5xx that a retry may cure. It may have been evicted.
    "refused",  # 403 and other 4xx, or the 500 for more than one PodDisruptionBudget.
    "unsent",  # The check before the write failed.
]


class EvictionAnswered(msgspec.Struct, frozen=True):
    """The outcome of an `Evict`. The planner does any waiting, and asks again."""

    evict: Evict
    outcome: EvictionOutcome
    error: str = ""  # The API server's words.


class ProgressWritten(msgspec.Struct, frozen=True):
    """The outcome of a `WriteProgress`. After an error the planner asks again, in a while.

    If the stored plan has been deleted, send `PlanCancelled`, and then this with no error.
    """

    write: WriteProgress
    error: str | None = None


class HistoryRead(msgspec.Struct, frozen=True):
    """The stored history of moves. Send it once, before any `PlanSubmitted` or `MovesAllowed`."""

    history: MoveHistory


class HistoryWritten(msgspec.Struct, frozen=True):
    """The outcome of a `WriteHistory`. After an error the planner asks again, in a while."""

    write: WriteHistory
    error: str | None = None


class Reconfigured(msgspec.Struct, frozen=True):
    """A new config, for the pods not yet assumed. The scheduler's name must be the same."""

    config: Config


class DeviceKernels(msgspec.Struct, frozen=True):
    """Whether the kernels for devices may be called. While not, pods with claims wait."""

    are_ready: bool


class ClaimRightsSeen(msgspec.Struct, frozen=True):
    """The missing rights, of those that it takes to create claims for extended resources."""

    missing: str  # Empty if none is.


class Sync(msgspec.Struct, frozen=True):
    """Catch up with the changes so far, in place of a `Plan`, and place no pod."""

    holds_for_followers: bool = False  # As a `Plan` would. A replica that does not lead need not.


class Plan(msgspec.Struct, frozen=True):
    """Run a scheduling cycle for up to `limit` pods. A gang comes whole, even past that."""

    limit: int
    # For callers whose clock stands still. Nothing waits for them, so no work is suspended either.
    skips_backoff: bool = False
    work: int = 4000  # Its budget, in the units of `steps.py`: a few tens of milliseconds.


Event = (
    NodeSeen
    | NodeGone
    | NodesListed
    | NodesClosed
    | ObjectSeen
    | ObjectsListed
    | ServerSeen
    | UnboundPodSeen
    | UnboundPodsListed
    | NominationWritten
    | VolumesClaimed
    | VolumesNotClaimed
    | DevicesWritten
    | DevicesKept
    | LeftoversCleared
    | VictimsSpared
    | BoundPodSeen
    | BoundPodGone
    | BoundPodsListed
    | PendingPodSeen
    | PendingPodGone
    | PendingPodsListed
    | BindSucceeded
    | BindFailed
    | AssumedPodGone
    | ConditionNotWritten
    | HoldRefused
    | MovesAllowed
    | PlanSubmitted
    | PlanCancelled
    | EvictionAnswered
    | ProgressWritten
    | HistoryRead
    | HistoryWritten
    | Reconfigured
    | DeviceKernels
    | ClaimRightsSeen
    | Sync
    | Plan
)
