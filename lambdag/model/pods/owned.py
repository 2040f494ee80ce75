"""The gangs that only a pod's controller can name."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs import sources
from lambdag.model.pods.pod import Pod


class OwnerSources:
    """The gang sources that read owners, by the API group and kind of the owner."""

    def __init__(self) -> None:
        readers = (each for each in sources.BY_NAME.values() if each.reads_owner)
        self.by_kind = {(s.kind.group, s.kind.name): (s, s.kind) for s in readers if s.kind}

    def resolve(self, pod: Pod, objects: Callable[[ObjectKind[Any]], Mapping[str, Any]]) -> Pod:
        """The pod, in the gang that its owner gives it now. A gang that it names itself wins."""
        owner = pod.controller
        if owner is None or (owner.group, owner.kind) not in self.by_kind:
            return pod
        source, kind = self.by_kind[owner.group, owner.kind]
        if pod.gang is not None and pod.gang.source != source.name:
            return pod
        member = source.member_of_owner(owner, objects(kind).get(owner.key), pod.labels)
        return pod if member == pod.member else replace(pod, member=member)
