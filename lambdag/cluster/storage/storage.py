"""Storage objects by class, and the volumes that are assumed for pods."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from lambdag.cluster.changes import ChangeKey, Changes
from lambdag.cluster.nodes.groups import NodeGroups
from lambdag.cluster.objects import Objects
from lambdag.cluster.storage.capacities import Capacities
from lambdag.cluster.storage.free_volumes import FreeVolumes
from lambdag.model import catalog
from lambdag.model.storage.storage import Capacity, Claim, Volume, VolumeChoice
from lambdag.model.values.indexes import unfile


def supply(class_name: str) -> ChangeKey:
    """The free volumes of a class, and its capacity for new ones."""
    return "supply", class_name


class Storage:
    """Claims, volumes and capacities, indexed for the volume filters."""

    def __init__(
        self, objects: Objects, changes: Changes, new_groups: Callable[[], NodeGroups]
    ) -> None:
        self._changes = changes
        self.claims = objects.of(catalog.PVCS)
        self.volumes = objects.of(catalog.VOLUMES)
        self.classes = objects.of(catalog.STORAGE_CLASSES)
        self.drivers = objects.of(catalog.CSI_DRIVERS)
        self.capacities = defaultdict[str, Capacities](lambda: Capacities(new_groups))  # By class.
        self.free_volumes = FreeVolumes(new_groups)
        self._reserved: dict[str, dict[str, Volume]] = {}  # By claim.
        self._assumed: dict[str, dict[str, VolumeChoice]] = {}  # By claim, then by pod.
        self._assumed_volumes: dict[str, int] = {}
        objects.follow(catalog.VOLUMES, self._file_volume)
        objects.follow(catalog.CAPACITIES, self._file_capacity)

    def assume(self, uid: str, choices: Iterable[VolumeChoice]) -> None:
        """Count these volumes as the pod's, until the informer shows the writes."""
        for choice in choices:
            self._assumed.setdefault(choice.claim.key, {})[uid] = choice
            self._count_assumed(choice, +1)

    def forget(self, uid: str, choices: Iterable[VolumeChoice]) -> None:
        for choice in choices:
            key = choice.claim.key
            unfile(self._assumed, key, uid)
            self._count_assumed(choice, -1)
            self._changes.keys.append((catalog.PVCS, key))
            if choice.volume is not None:
                self._changes.keys.append(supply(choice.volume.grade.class_name))

    def selected_node(self, claim: Claim) -> str | None:
        """The node that the claim's new volume is being made for."""
        if claim.selected_node is not None:
            return claim.selected_node
        return next(
            (each.node_name for each in self._assumed_for(claim) if each.volume is None), None
        )

    def reserved_for(self, claim: Claim) -> list[Volume]:
        volumes = [
            v for v in self._reserved.get(claim.key, {}).values() if v.is_reserved_for(claim)
        ]
        assumed = {each.volume.name for each in self._assumed_for(claim) if each.volume is not None}
        current = filter(None, map(self.volumes.get, sorted(assumed)))
        return volumes + [volume for volume in current if not volume.claim_key]

    def _assumed_for(self, claim: Claim) -> list[VolumeChoice]:
        choices = self._assumed.get(claim.key, {}).values()
        return [choice for choice in choices if choice.claim.uid == claim.uid]

    def _count_assumed(self, choice: VolumeChoice, sign: int) -> None:
        if choice.volume is not None:
            name = choice.volume.name
            self._assumed_volumes[name] = self._assumed_volumes.get(name, 0) + sign
            if not self._assumed_volumes[name]:
                del self._assumed_volumes[name]
            self._file_if_free(name)

    def _file_if_free(self, name: str) -> None:
        volume = self.volumes.get(name)
        is_free = volume is not None and volume.is_free and name not in self._assumed_volumes
        self.free_volumes.put(name, volume if is_free else None)

    def _file_volume(self, name: str, before: Volume | None, after: Volume | None) -> None:
        for each in filter(None, (before, after)):
            concerned = (
                (catalog.PVCS, each.claim_key) if each.claim_key else supply(each.grade.class_name)
            )
            self._changes.keys.append(concerned)
        if before is not None and before.claim_key:
            unfile(self._reserved, before.claim_key, name)
        if after is not None and after.claim_key:
            self._reserved.setdefault(after.claim_key, {})[name] = after
        self._file_if_free(name)

    def _file_capacity(self, key: str, before: Capacity | None, after: Capacity | None) -> None:
        if before is not None:
            self.capacities[before.class_name].put(key, None)
        if after is not None:
            self.capacities[after.class_name].put(key, after)
            self._changes.keys.append(supply(after.class_name))
