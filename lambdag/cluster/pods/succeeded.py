"""Counts the pods that have succeeded towards their gangs."""

from lambdag.cluster.objects import Objects
from lambdag.cluster.pods.gangs import GangIndex
from lambdag.cluster.pods.owners import Owners
from lambdag.model import catalog
from lambdag.model.pods.pod import Pod


class SucceededMembers:
    """The succeeded pods, each in the gang that follows from its owner."""

    def __init__(self, objects: Objects, owners: Owners, gangs: GangIndex) -> None:
        self._owners = owners
        self._gangs = gangs
        self._by_key: dict[str, Pod] = {}
        self._keys: dict[str, str] = {}  # By uid.
        objects.follow(catalog.SUCCEEDED_MEMBERS, lambda key, _, pod: self._put(key, pod))

    def resolve_again(self, uid: str) -> None:
        if (key := self._keys.get(uid)) is not None:
            self._put(key, self._by_key[key])

    def _put(self, key: str, pod: Pod | None) -> None:
        if (before := self._by_key.pop(key, None)) is not None:
            self._keys.pop(before.uid, None)
            self._record(key, before, -1)
        if pod is not None:
            self._by_key[key] = pod = self._owners.resolve(pod)
            self._keys[pod.uid] = key
            self._record(key, pod, +1)

    def _record(self, key: str, pod: Pod, sign: int) -> None:
        self._owners.record(pod, sign)
        if pod.member is not None:
            self._gangs.record_succeeded(pod.member, key, pod, sign)
