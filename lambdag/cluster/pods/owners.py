"""Finds the gangs that only a pod's controller can name, whichever of the two arrives first."""

from collections import Counter
from functools import partial
from typing import Any

from msgspec.structs import replace

from lambdag.cluster.objects import Objects
from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs import sources
from lambdag.model.gangs.source import GangSource
from lambdag.model.pods.pod import Pod
from lambdag.model.values.indexes import unfile


class Owners:
    """The pods of each controller that a gang source reads."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._sources: dict[tuple[str, str], tuple[GangSource[Any], ObjectKind[Any]]] = {}
        self._uids: dict[tuple[str, str, str], dict[str, int]] = {}  # By group, kind and key.
        self._outdated: list[str] = []
        for source in sources.BY_NAME.values():
            if source.reads_owner and (kind := source.kind) is not None:
                self._sources[kind.group, kind.name] = source, kind
                objects.follow(kind, partial(self._see_owner, kind))

    def resolve(self, pod: Pod) -> Pod:
        """The pod, in the gang that its owner gives it now. A gang that it names itself wins."""
        owner = pod.controller
        if owner is None or (owner.group, owner.kind) not in self._sources:
            return pod
        source, kind = self._sources[owner.group, owner.kind]
        if pod.gang is not None and pod.gang.source != source.name:
            return pod
        found = self._objects.of(kind).get(owner.key)
        member = None if found is None else source.member_of_owner(owner, found, pod.labels)
        return pod if member == pod.member else replace(pod, member=member)

    def record(self, pod: Pod, sign: int) -> None:
        """Count a pod that starts or stops waiting, or being placed."""
        if (owner := pod.controller) is not None and (owner.group, owner.kind) in self._sources:
            key = owner.group, owner.kind, owner.key
            uids = self._uids.setdefault(key, Counter())
            uids[pod.uid] += sign  # During a gang's trial a pod does both.
            if not uids[pod.uid]:
                unfile(self._uids, key, pod.uid)

    def take_outdated(self) -> list[str]:
        """The uids of the pods whose owner has changed, and that must be resolved again."""
        outdated, self._outdated = self._outdated, []
        return outdated

    def _see_owner(self, kind: ObjectKind[Any], key: str, _before: Any, _after: Any) -> None:
        self._outdated += self._uids.get((kind.group, kind.name, key), ())
