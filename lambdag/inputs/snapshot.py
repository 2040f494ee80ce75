"""The objects of a cluster at one moment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod
from lambdag.model.workloads import inference

Values = dict[ObjectKind[Any], dict[str, Any]]


@dataclass(frozen=True)
class Snapshot:
    """What the offline commands work on, whether it came from files or from a live cluster."""

    nodes: list[Node]
    pods: list[Pod]
    objects: Values = field(default_factory=dict)
    nodes_new_since: str = wire.NOT_YET  # A node with no time of creation is new in any case.
    skipped_kinds: Mapping[str, int] = field(default_factory=dict)
    unknown_fields: Sequence[str] = ()
    unseen: Sequence[str] = ()  # What the account that read the cluster could not list.
    cluster_uid: str = ""  # That of the namespace kube-system, which tells clusters apart.
    # By key. A pod from a file has its key for a uid, and this is the uid that the file gave it.
    stated_uids: Mapping[str, str] = field(default_factory=dict)
    is_live: bool = False  # It was read from a cluster, now or by `lambdag snapshot`.

    def __post_init__(self) -> None:
        """Drop stand-ins, and put pods in their owners' gangs, which the commands group by."""
        self.pods[:] = [pod for pod in self.pods if not pod.is_stand_in]
        self.pods[:] = inference.resolve_all(self.pods, lambda kind: self.objects.get(kind, {}))
