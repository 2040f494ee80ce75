"""The controller of a pod, and the pod's reference to it."""

from typing import NamedTuple

import msgspec

from lambdag.model.api import wire
from lambdag.model.values.sharing import shared


class Owner(NamedTuple):
    """A pod's controller."""

    kind: str
    key: str  # namespace/name
    group: str = ""
    uid: str = ""


class Controller(msgspec.Struct, frozen=True, kw_only=True):
    """What a Job, a ReplicaSet and their like say about the pods that they will make."""

    uid: str = ""
    wanted: int | None = 0  # How many pods it keeps at once. An old snapshot may not say.
    obstacle: str = ""  # Why it would not make a deleted pod again, such as "is suspended".
    may_have_shrunk: bool = False  # It may have lost a pod, and then wanted one fewer.
    template: bytes = b""  # Packed, since only moves read it. Empty if it is not known.


def packed(template: wire.Pod) -> bytes:
    """A pod template in JSON, with no metadata but its labels. Empty if it has no containers."""
    if not template.spec.containers:
        return b""
    return msgspec.json.encode(
        {"metadata": {"labels": template.metadata.labels}, "spec": template.spec}
    )


def owner_of(metadata: wire.Metadata) -> Owner | None:
    if (found := metadata.controller) is None:
        return None
    group = found.api_version.rpartition("/")[0]
    return shared(Owner(found.kind, f"{metadata.namespace}/{found.name}", group, found.uid))
