"""Keeps pods in the gangs that their owners give them, whichever of the two arrives first."""

from collections import Counter
from functools import partial
from typing import Any

from lambdag.cluster.objects import Objects
from lambdag.model.api.kind import ObjectKind
from lambdag.model.pods.owned import OwnerSources
from lambdag.model.pods.pod import Pod
from lambdag.model.values.indexes import unfile


class Owners:
    """The pods of each controller that a gang source reads."""

    def __init__(self, objects: Objects) -> None:
        readers = OwnerSources()
        self.resolve = partial(readers.resolve, objects=objects.of)
        self._sources = readers.by_kind
        self._uids: dict[tuple[str, str, str], dict[str, int]] = {}  # By group, kind and key.
        self._outdated: list[str] = []
        for _, kind in self._sources.values():
            objects.follow(kind, partial(self._see_owner, kind))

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
