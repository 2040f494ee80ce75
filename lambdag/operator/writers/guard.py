"""What bindings, claims and evictions ask just before they are sent."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from lambdag.model.pods.membership import GangId
from lambdag.model.pods.pod import Pod
from lambdag.planner.actions import ClaimDevices, ClaimVolumes


class WriteGuard(NamedTuple):
    until_open: Callable[[], Awaitable[None]]  # We lead, and the mirrors are connected.
    assumption_holds: Callable[[str], bool]
    volumes_hold: Callable[[ClaimVolumes], bool]
    devices_hold: Callable[[ClaimDevices], bool]
    eviction_holds: Callable[[Pod, Pod], bool]  # Of the preemptor and one victim.
    release_holds: Callable[[GangId], bool]
