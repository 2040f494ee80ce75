"""A reference to the controller of a pod."""

from typing import NamedTuple

from lambdag.model.api import wire
from lambdag.model.values.sharing import shared


class Owner(NamedTuple):
    """A pod's controller."""

    kind: str
    key: str  # namespace/name
    group: str = ""
    uid: str = ""


def owner_of(metadata: wire.Metadata) -> Owner | None:
    if (found := metadata.controller) is None:
        return None
    group = found.api_version.rpartition("/")[0]
    return shared(Owner(found.kind, f"{metadata.namespace}/{found.name}", group, found.uid))
