"""A plan's journal, which is stored beside the plan. Later releases must still read it.

Times are Unix seconds, and 0 until then. Unknown keys are ignored, so that keys can be added.
"""

from typing import Annotated, Literal

import msgspec

from lambdag.model.moves.plan import API_VERSION

KIND = "RebalanceProgress"
# Refused: it failed the checks before its first eviction. Stopped: all that it held is released.
Phase = Literal["Running", "Succeeded", "Stopped", "Refused"]
MoveState = Literal[
    "Waiting",  # Its turn has not come. If the plan has ended, its pod was not evicted.
    "Evicting",  # Written before the eviction is sent.
    "Evicted",  # The replacement has no node yet.
    "Bound",  # The replacement is on its node, and not Ready yet.
    "Done",  # The replacement is Ready, or else its workload wants none.
    "Skipped",  # The pod left by itself, or the move was no longer needed.
    "Failed",  # The pod was evicted, and its replacement did not become Ready where planned.
]
_Priority = Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)]
_Amount = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class MoveProgress(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """How far one move has come."""

    state: MoveState = "Waiting"
    note: str = ""  # What it waits for, or why it was skipped, failed or was not replaced.
    evicted_at: float = 0
    gone_at: float = 0  # When the evicted pod had ended.
    ready_at: float = 0
    replacement: str = ""  # namespace/name
    replacement_uid: str = ""
    # While it is in flight: what a successor must hold if the evicted pod is gone by then.
    priority: _Priority = 0
    requests: dict[str, _Amount] = {}
    has_devices: bool = False
    identity: str = ""  # What tells its replacement from the owner's other pods, if anything does.


class Progress(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """How far a plan has come."""

    api_version: str = API_VERSION
    kind: str = KIND
    id: str  # A DNS label, which is unique among plans.
    automatic: bool = False  # The leader made the plan itself.
    phase: Phase = "Running"
    # Why it was refused or stopped. While Running: it is stopping, and evicts nothing more.
    cause: str = ""
    cancelled: bool = False  # It stopped because the user asked, and not for a fault.
    goal_is_gone: bool = False  # It stopped because its pods no longer wait, which is no fault.
    started_at: float = 0
    ended_at: float = 0
    moves: tuple[MoveProgress, ...] = ()  # In the order of `MovePlan.moves`. Empty if refused.
    placed: tuple[str, ...] = ()  # The waiting pods that are bound, as namespace/name.
    freed: tuple[str, ...] = ()  # The nodes that are empty, or whose GPUs are all free.

    @property
    def has_ended(self) -> bool:
        return self.phase != "Running"
