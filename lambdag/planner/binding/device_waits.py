"""Assumed pods whose ResourceClaims are being written."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from lambdag.cluster.changes import ChangeKey
from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.dra.claims import DeviceChoice
from lambdag.model.pods.pod import Pod
from lambdag.planner.actions import ClaimDevices


@dataclass(slots=True)
class _Wait:
    action: ClaimDevices
    written: Mapping[str, str] | None = None  # By claim: the version that our write gave it.


class DeviceWaits:
    """The writes to ResourceClaims. Each assumes its devices too, since it can outlast its pod."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._allocations = cluster.allocations
        self._waits: dict[str, _Wait] = {}
        self._written: dict[str, _Wait] = {}
        self._tickets = itertools.count()
        self.has_unreviewed = False

    def __contains__(self, uid: str) -> bool:
        return uid in self._waits

    def __iter__(self) -> Iterator[str]:
        return iter(self._waits)

    def start(self, pod: Pod, node_name: str, choices: tuple[DeviceChoice, ...]) -> ClaimDevices:
        action = ClaimDevices(pod, node_name, choices, next(self._tickets))
        self._waits[pod.uid] = _Wait(action)
        self._allocations.assume(action.ticket, choices)
        self._allocations.expect(each.claim.key for each in choices if not each.claim.exists)
        return action

    def choices_of(self, uid: str) -> tuple[DeviceChoice, ...]:
        return self._waits[uid].action.choices

    def is_for(self, action: ClaimDevices) -> bool:
        wait = self._waits.get(action.pod.uid)
        return wait is not None and wait.action is action

    def still_holds(self, action: ClaimDevices) -> bool:
        """Whether each claim and each device that we chose is as it was."""
        if not self.is_for(action):
            return False
        for claim, planned in ((each.claim, each.planned) for each in action.choices):
            current = self._allocations.claims.get(claim.key)
            if claim.exists and (current is None or current.uid != claim.uid):
                return False
            if planned is not None and (current is None or current.allocation is None):
                devices = map(self._cluster.inventory.device, planned.allocation.results)
                if tuple(devices) != planned.devices:
                    return False
        return True

    def note_outcome(
        self, action: ClaimDevices, versions: Mapping[str, str], *, is_complete: bool
    ) -> None:
        """Note that no write is in flight any more. Those in `versions` have succeeded."""
        for key in (choice.claim.key for choice in action.choices):
            if key in versions:
                self._allocations.forget_once_seen(action.ticket, key, versions[key])
            else:
                self._allocations.forget(action.ticket, [key])
        if self.is_for(action) and is_complete:
            wait = self._written[action.pod.uid] = self._waits[action.pod.uid]
            wait.written, self.has_unreviewed = versions, True

    def end(self, uid: str) -> None:
        self._written.pop(uid, None)
        if (wait := self._waits.pop(uid, None)) is not None:
            self._allocations.forget(uid, [each.claim.key for each in wait.action.choices])

    def review(self, change_keys: set[ChangeKey]) -> list[str]:
        """The pods whose writes the informer has shown. The caller must end their waits."""
        if not (self.has_unreviewed or catalog.RESOURCE_CLAIMS in change_keys):
            return []
        self.has_unreviewed, has_shown = False, self._allocations.has_shown
        return [
            uid
            for uid, wait in self._written.items()
            if all(has_shown(key, version) for key, version in (wait.written or {}).items())
        ]
