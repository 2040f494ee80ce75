"""The objects of a cluster at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lambdag.config.choice import ReleaseConfig
from lambdag.inputs.creation_order import Wait
from lambdag.inputs.skipped import Skipped
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.server import Server
from lambdag.model.gangs.layout import JobId
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod
from lambdag.model.workloads.adapter import Unreadable

Values = dict[ObjectKind[Any], dict[str, Any]]


@dataclass(frozen=True)
class Snapshot:
    """What the offline commands work on, whether it came from files or from a live cluster."""

    nodes: list[Node]
    pods: list[Pod]
    objects: Values = field(default_factory=dict)
    nodes_new_since: str = wire.NOT_YET  # A node with no time of creation is new in any case.
    unused_kinds: Mapping[str, int] = field(default_factory=dict)
    unknown_fields: Sequence[str] = ()
    unsupported_fields: Sequence[str] = ()  # Unknown, and they keep devices or claims out.
    unseen: Sequence[str] = ()  # What the account that read the cluster could not list.
    cluster_uid: str = ""  # That of the namespace kube-system, which tells clusters apart.
    # By key. A pod from a file has its key for a uid, and this is the uid that the file gave it.
    stated_uids: Mapping[str, str] = field(default_factory=dict)
    is_live: bool = False  # It was read from a cluster, now or by `lambdag snapshot`.
    not_expanded: Sequence[Skipped] = ()
    waits: Sequence[Wait] = ()  # Of the pods that were made for controllers in files.
    # The jobs that count as ours, whatever their scheduler. offline/gangs.py decides it.
    adopted: frozenset[JobId] | None = None
    server: Server = field(default_factory=Server)
    configs: Sequence[ReleaseConfig] | None = None  # None if nobody looked for any.

    def __post_init__(self) -> None:
        self.pods[:] = [pod for pod in self.pods if not pod.is_stand_in]

    @property
    def skipped(self) -> list[Skipped]:
        """What every command's result lists as left out."""
        unreadable = [
            Skipped(kind.api_version, kind.name, key, "Invalid", owner.cause)
            for kind in catalog.OWNER_KINDS
            for key, owner in self.objects.get(kind, {}).items()
            if isinstance(owner, Unreadable)
        ]
        return [*unreadable, *self.not_expanded]
