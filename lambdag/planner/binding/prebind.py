"""The pre-bind stage: what an assumed pod waits for before its Binding."""

import math
from collections.abc import Iterator

from lambdag.cluster.changes import ChangeKey
from lambdag.cluster.state import Cluster
from lambdag.model.choices import Choices
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions
from lambdag.planner.binding.collision_waits import CollisionWaits
from lambdag.planner.binding.condition_waits import ConditionWaits
from lambdag.planner.binding.device_waits import DeviceWaits
from lambdag.planner.binding.nomination_waits import NominationWaits
from lambdag.planner.binding.volume_waits import Ended, VolumeWaits


class PreBind:
    """The pods that wait for volumes or devices, and after that for other schedulers' pods."""

    def __init__(self, cluster: Cluster) -> None:
        self.nominations = NominationWaits(cluster)
        self.volumes = VolumeWaits(cluster)
        self.devices = DeviceWaits(cluster)
        self.conditions = ConditionWaits(cluster)
        self.collisions = CollisionWaits(cluster)
        self._stages = (
            self.nominations,
            self.volumes,
            self.devices,
            self.conditions,
            self.collisions,
        )

    def __contains__(self, uid: str) -> bool:
        return any(uid in stage for stage in self._stages)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(uid for stage in self._stages for uid in stage))

    def start(self, pod: Pod, node_name: str, choices: Choices, now: float) -> list[actions.Action]:
        """Take over the choices that a transaction has assumed. Returns the writes to make."""
        writes: list[actions.Action] = []
        if choices.volumes:
            self.volumes.start(pod.uid, choices.volumes, now)
            writes.append(actions.ClaimVolumes(pod, node_name, choices.volumes))
        if choices.devices:
            writes.append(self.devices.start(pod, node_name, choices.devices))
        return writes

    def end(self, uid: str) -> None:
        for stage in self._stages:
            stage.end(uid)

    def next_deadline(self) -> float:
        if self.nominations.has_unreviewed or self.devices.has_unreviewed:
            return -math.inf
        return min(
            each.next_deadline() for each in (self.volumes, self.conditions, self.collisions)
        )

    def review(self, change_keys: set[ChangeKey], now: float) -> Iterator[Ended]:
        """The pods that wait for nothing more, or have met an error."""
        for ended in self._review_stages(change_keys, now):
            if ended.error is not None or ended.uid not in self:
                yield ended

    def _review_stages(self, change_keys: set[ChangeKey], now: float) -> Iterator[Ended]:
        for uid in self.nominations.review():
            self.nominations.end(uid)
            yield Ended(uid, None)
        for ended in self.volumes.review(change_keys, now):
            self.volumes.end(ended.uid)
            yield ended
        for uid in self.devices.review(change_keys):
            self.conditions.start(uid, self.devices.choices_of(uid), now)
            self.devices.end(uid)
            yield Ended(uid, None)
        yield from self.conditions.review(change_keys, now)
        for uid in self.collisions.review():
            yield Ended(uid, None)
