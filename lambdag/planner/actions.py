"""Everything that the planner can ask for."""

import msgspec

from lambdag.model.dra.claims import DeviceChoice, DeviceClaim
from lambdag.model.pods.membership import GangId
from lambdag.model.pods.pod import Pod, Refusal
from lambdag.model.storage.storage import VolumeChoice
from lambdag.planner.queue.queue import Entry

# kube-scheduler's reasons. Autoscalers add nodes for the first, and only for it.
UNSCHEDULABLE = "Unschedulable"
SCHEDULER_ERROR = "SchedulerError"
WAITING_FOR_GANG = "WaitingForGang"
INVALID_GANG = "InvalidGang"
# The reasons of warnings.
INVALID_PROFILE = "InvalidProfile"
INVALID_DIMENSION = "InvalidDimension"


class Bind(msgspec.Struct, frozen=True):
    """The room is already booked. The outcome must come back as an event."""

    pod: Pod
    node_name: str
    attempts: int
    queued_at: float
    planned_at: float
    reason: str

    @classmethod
    def of(cls, entry: Entry, node_name: str, now: float) -> "Bind":
        return cls(entry.pod, node_name, entry.attempts, entry.queued_at, now, entry.reason)


class ClaimVolumes(msgspec.Struct, frozen=True):
    """The room is booked. Once these are written and the claims are bound, a `Bind` follows."""

    pod: Pod
    node_name: str
    choices: tuple[VolumeChoice, ...]


class ClaimDevices(msgspec.Struct, frozen=True):
    """Likewise. The devices stay held, under the ticket, until the outcome comes back."""

    pod: Pod
    node_name: str
    choices: tuple[DeviceChoice, ...]
    ticket: int


class ReleaseDevices(msgspec.Struct, frozen=True):
    """It follows a `Refuse`, whose status must be written first, to prove that the pod waits."""

    pod: Pod
    refusal: Refusal
    claims: tuple[DeviceClaim, ...]


class Withdraw(msgspec.Struct, frozen=True):
    """A more important pod needs this booking's room: do not write it."""

    pod: Pod


class Refuse(msgspec.Struct, frozen=True):
    """An attempt failed."""

    pod: Pod
    refusal: Refusal
    announce: bool  # False while a recent event says the same.
    tried_preemption: bool = False
    # To evict from the nominated node, once the nomination is written.
    victims: tuple[Pod, ...] = ()

    @property
    def changes_condition(self) -> bool:
        return self.refusal != self.pod.refusal


class Verify(msgspec.Struct, frozen=True):
    """The mirror has not shown a bind that landed: ask whether the pod still exists."""

    pod: Pod


class Warn(msgspec.Struct, frozen=True):
    """An annotation of the pod is ignored. That keeps it from no node."""

    pod: Pod
    reason: str
    message: str


class WarnOfNode(msgspec.Struct, frozen=True):
    """A label or annotation of the node is ignored."""

    node_name: str
    message: str


class WarnOfHyperNode(msgspec.Struct, frozen=True):
    name: str
    uid: str
    message: str


class WarnOfPool(msgspec.Struct, frozen=True):
    """Its devices are skipped."""

    name: str
    message: str


class Release(msgspec.Struct, frozen=True):
    """Delete these members of a gang that cannot be completed."""

    gang: GangId
    pods: tuple[Pod, ...]
    message: str


Action = (
    Bind
    | ClaimVolumes
    | ClaimDevices
    | ReleaseDevices
    | WarnOfPool
    | Withdraw
    | Refuse
    | Verify
    | Warn
    | WarnOfNode
    | WarnOfHyperNode
    | Release
)
