"""The collections that we read, and what becomes of an object that cannot be read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec
import structlog

from lambdag.model import quantity, wire
from lambdag.model.errors import BadInput
from lambdag.model.node import Node, node_from_wire
from lambdag.model.pod import Pod, pod_from_wire

T = TypeVar("T")
log = structlog.get_logger()


@dataclass(frozen=True)
class Kind(Generic[T]):
    name: str
    path: str
    read: Callable[[wire.Source], T]
    field_selector: str = ""


class _Identity(wire.Fields):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Assignment(wire.Fields):
    node_name: str = ""
    scheduler_name: str = ""


class Outline(wire.Fields):
    """The fields that the API server itself relies on, and so always gets right."""

    metadata: _Identity = msgspec.field(default_factory=_Identity)
    spec: _Assignment = msgspec.field(default_factory=_Assignment)


def read_node(source: wire.Source) -> Node:
    """An unreadable node has no room."""
    try:
        return node_from_wire(wire.decode(source, wire.Node))
    except BadInput as error:
        name = wire.decode(source, Outline).metadata.name
        log.warning("cannot read a node; it gets no pods", node=name, error=str(error))
        return Node(name, labels={}, taints=(), cordoned=True, allocatable=())


def read_pod(source: wire.Source) -> Pod:
    """An unreadable pod is never placed. If it is bound, it is taken to fill its node."""
    try:
        return pod_from_wire(wire.decode(source, wire.Pod))
    except BadInput as error:
        outline = wire.decode(source, Outline)
        pod = Pod(
            uid=outline.metadata.uid,
            namespace=outline.metadata.namespace,
            name=outline.metadata.name,
            version=outline.metadata.resource_version,
            scheduler_name=outline.spec.scheduler_name,
            node_name=outline.spec.node_name,
            requests=((quantity.PODS, 2**63),),
            blocker=f"lambdag cannot read {error}",
        )
        log.warning("cannot read a pod", pod=pod.key, node=pod.node_name, error=str(error))
        return pod


_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
NODES = Kind("nodes", "/api/v1/nodes", read_node)
UNFINISHED_PODS = Kind("pods", "/api/v1/pods", read_pod, _UNFINISHED)
BOUND_PODS = Kind("bound pods", "/api/v1/pods", read_pod, f"spec.nodeName!=,{_UNFINISHED}")
# A field selector cannot name two schedulers, so readers of this kind filter again.
PENDING_PODS = Kind(
    "pending pods",
    "/api/v1/pods",
    read_pod,
    "spec.nodeName=,spec.schedulerName!=default-scheduler",
)
