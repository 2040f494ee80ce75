"""Everything that the planner can ask for."""

from typing import Literal, NamedTuple

import msgspec

from lambdag.model.dra.claims import DeviceChoice, ResourceClaim
from lambdag.model.gangs import spec
from lambdag.model.gangs.spec import GangId
from lambdag.model.moves.history import MoveHistory
from lambdag.model.moves.plan import MovePlan
from lambdag.model.moves.progress import Progress
from lambdag.model.pods.eviction_mark import EvictionMark
from lambdag.model.pods.pod import Pod, SchedulingFailure
from lambdag.model.storage.storage import VolumeChoice

# kube-scheduler's reasons. Autoscalers add nodes for the first, and only for it.
UNSCHEDULABLE = "Unschedulable"
SCHEDULER_ERROR = spec.SCHEDULER_ERROR
# Ours, for a pod that has not been attempted.
WAITING_FOR_KERNELS = "WaitingForKernels"
# Ours, for an assumed pod whose devices, or whose gang's, have binding conditions.
WAITING_FOR_DEVICES = "WaitingForDevices"
# The reasons of warnings.
INVALID_PROFILE = "InvalidProfile"
INVALID_DIMENSION = "InvalidDimension"
INVALID_HYPERNODE = "InvalidHyperNode"
ROOM_LOST = "PreemptionRoomLost"
INVALID_DEVICE_POOL = "InvalidDevicePool"
GANG_NOT_RELEASED = "GangNotReleased"
NO_ROOM_FOR_FOLLOWERS = "NoRoomForFollowers"
GANG_NOT_INFERRED = "GangNotInferred"
INVALID_PRIORITY_CLASS = "InvalidPriorityClass"


class Bind(msgspec.Struct, frozen=True):
    """Write an assumed pod's Binding. The outcome must come back as an event."""

    pod: Pod
    node_name: str
    attempts: int
    queued_at: float
    planned_at: float
    reason: str
    gang_start: str = ""  # For the annotation `START_KEY`, if the pod is among its gang's first.
    collision_wait: float = 0.0  # Seconds for which it let other schedulers' pods go first.


class Nominate(msgspec.Struct, frozen=True):
    """Name an assumed pod's node in its status, before any write to its claims that follows.

    Send the pod's new version as `PendingPodSeen`, and then `NominationWritten` whatever happens.
    """

    pod: Pod
    node_name: str
    message: str = ""  # For its condition and an Event, if it waits for binding conditions.


class ClaimVolumes(msgspec.Struct, frozen=True):
    """Bind or provision an assumed pod's volumes. Once its claims are bound, a `Bind` follows."""

    pod: Pod
    node_name: str
    choices: tuple[VolumeChoice, ...]


class ClaimDevices(msgspec.Struct, frozen=True):
    """Allocate an assumed pod's devices. They stay assumed, under the ticket, until the outcome."""

    pod: Pod
    node_name: str
    choices: tuple[DeviceChoice, ...]
    ticket: int


class ReleaseDevices(msgspec.Struct, frozen=True):
    """Frees the devices of a pod that waits. The status that proves this is written first."""

    pod: Pod
    failure: SchedulingFailure | None  # None leaves its condition as it is.
    claims: tuple[ResourceClaim, ...]
    # Its old claims for extended resources, to delete and to clear from its status. Unless this is
    # None, `LeftoversCleared` must come back.
    leftovers: tuple[ResourceClaim, ...] | None = None


class Withdraw(msgspec.Struct, frozen=True):
    """Do not write this pod's Binding: a more important pod needs the room."""

    pod: Pod


class MarkUnschedulable(msgspec.Struct, frozen=True):
    """Record in a pod's status that an attempt failed, and evict its victims, if it has any."""

    pod: Pod
    failure: SchedulingFailure
    announce: bool  # False while a recent event says the same.
    tried_preemption: bool = False
    # To evict from the nominated node, once the nomination is written.
    victims: tuple[Pod, ...] = ()

    @property
    def changes_condition(self) -> bool:
        return self.failure != self.pod.failure


class Verify(msgspec.Struct, frozen=True):
    """Ask whether a pod still exists, since the informer has not shown its Binding."""

    pod: Pod


class ObjectRef(NamedTuple):
    """Names the subject of a warning, if that is not a pod."""

    kind: Literal["Node", "HyperNode", "DevicePool"]
    name: str
    uid: str = ""


class Warn(msgspec.Struct, frozen=True):
    """Tell the user that an object, or one of its labels or annotations, is ignored or stuck."""

    subject: Pod | ObjectRef
    reason: str
    message: str


class EvictStaleGang(msgspec.Struct, frozen=True):
    """Delete these members of a gang that cannot be completed."""

    gang: GangId
    pods: tuple[Pod, ...]
    message: str


class MarkStarted(msgspec.Struct, frozen=True):
    """Record on these members, which another scheduler bound, that their gang had its minimum."""

    pods: tuple[Pod, ...]


class FinishEviction(msgspec.Struct, frozen=True):
    """Delete these marked pods: their eviction has begun, and their gang cannot go on."""

    mark: EvictionMark
    pods: tuple[Pod, ...]


class CancelEviction(msgspec.Struct, frozen=True):
    """Take the mark off these pods: their gang has lost nothing that it needs."""

    mark: EvictionMark
    pods: tuple[Pod, ...]


class Evict(msgspec.Struct, frozen=True):
    """Evict a plan's pod through the Eviction API, with its uid as a precondition.

    Unless it is a dry run, first wait until the room of each pod in `held_for` is held, and send
    it only if `queries.write_holds` then agrees. Send it once, and answer with `EvictionAnswered`
    whatever happens. If it was evicted, record an Event with the message on the pod.
    """

    plan_id: str
    pod: Pod
    is_dry_run: bool = False
    message: str = ""  # Whom it makes room for, and from which node to which.
    held_for: tuple[Pod, ...] = ()  # Some are placeholders, which exist only in the planner.


class WriteProgress(msgspec.Struct, frozen=True):
    """Store a plan's journal, and answer with `ProgressWritten`. A plan has one write in flight.

    With `is_new`, nothing is stored yet of this automatic plan: store the plan too.
    """

    plan: MovePlan
    progress: Progress
    is_new: bool = False


class WriteHistory(msgspec.Struct, frozen=True):
    """Store the history of moves, and answer with `HistoryWritten`. One write is in flight."""

    history: MoveHistory
    warning: str = ""  # For an Event on the journal, once this is stored.


class SetMoveTaint(msgspec.Struct, frozen=True):
    """Give a node the NoSchedule taint `taints.MOVE_KEY` with this value, or with None remove it.

    There is no answer. The planner watches the node, and asks again after a few seconds.
    """

    node_name: str
    value: str | None


Action = (
    Bind
    | Nominate
    | ClaimVolumes
    | ClaimDevices
    | ReleaseDevices
    | Withdraw
    | MarkUnschedulable
    | Verify
    | Warn
    | EvictStaleGang
    | MarkStarted
    | FinishEviction
    | CancelEviction
    | Evict
    | WriteProgress
    | WriteHistory
    | SetMoveTaint
)
