"""The collections that we read, and what becomes of an object that cannot be read."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec
import structlog

from lambdag.model.api import fields, wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.server import Server
from lambdag.model.errors import BadInput
from lambdag.model.node import Node, node_from_wire
from lambdag.model.pods.pod import Pod, pod_from_wire
from lambdag.model.values import quantity

T = TypeVar("T")
log = structlog.get_logger()


@dataclass(frozen=True)
class Kind(Generic[T]):
    name: str
    path: str
    read: Callable[[wire.Source], T]
    field_selector: str = ""
    is_custom: bool = False
    may_be_absent: bool = False
    other_versions: "tuple[Kind[T], ...]" = ()  # Best first.

    @property
    def versions(self) -> "tuple[Kind[T], ...]":
        return self, *self.other_versions

    def served_by(self, server: Server) -> "Kind[T] | None":
        """Its best version that the server has."""
        if not self.may_be_absent:
            return self
        return next((each for each in self.versions if server.serves(each.path)), None)


class _Identity(wire.Fields):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _Assignment(wire.Fields):
    node_name: str = ""
    scheduler_name: str = ""


class _Nomination(wire.Fields):
    nominated_node_name: str = ""


class AnyObject(wire.Fields):
    """All that is certain of an object: a custom kind may have any `spec` and `status`."""

    metadata: _Identity = msgspec.field(default_factory=_Identity)


class PartialObject(AnyObject):
    """The fields that the API server itself relies on, and so always gets right."""

    spec: _Assignment = msgspec.field(default_factory=_Assignment)
    status: _Nomination = msgspec.field(default_factory=_Nomination)


def read_node(source: wire.Source) -> Node:
    """An unreadable node has no room."""
    try:
        node = node_from_wire(wire.decode(source, wire.Node))
    except BadInput as error:
        name = wire.decode(source, PartialObject).metadata.name
        log.warning("cannot read a node; it gets no pods", node=name, error=str(error))
        return Node(name, labels={}, taints=(), cordoned=True, allocatable=())
    _log_unknown(fields.unknown_in("Node", source))
    return node


def read_pod(source: wire.Source) -> Pod:
    """An unreadable pod is never placed. If it is bound, it is taken to fill its node."""
    try:
        return _converted(wire.decode(source, wire.Pod), source)
    except BadInput as error:
        pod = msgspec.structs.replace(
            _identity_of(wire.decode(source, PartialObject)),
            evictable=False,  # Its priority is not known.
            requests=((quantity.PODS, 2**63),),
            unsupported=f"lambdag cannot read {error}",
        )
        log.warning("cannot read a pod", pod=pod.key, node=pod.node_name, error=str(error))
        return pod


def pods_beside(is_ours: Callable[[str], bool]) -> Kind[Pod]:
    """All unfinished pods. Of those that only wait for a name of ours, it keeps the identity.

    One watch serves them all: with two, a pod's room would look free as it is bound.
    """

    def only_waits(found: PartialObject | wire.Pod) -> bool:
        has_room = found.spec.node_name or found.status.nominated_node_name
        return not has_room and is_ours(found.spec.scheduler_name)

    def read(source: wire.Source) -> Pod:
        try:
            found = wire.decode(source, wire.Pod)
            return _identity_of(found) if only_waits(found) else _converted(found, source)
        except BadInput:
            partial = wire.decode(source, PartialObject)
            return _identity_of(partial) if only_waits(partial) else read_pod(source)

    return Kind("pods", "/api/v1/pods", read, _UNFINISHED)


def of(kind: ObjectKind[T]) -> Kind[tuple[str, T | None]]:
    """Yields each object's key and value. One that cannot be read is `unreadable`, or absent."""
    decode = wire.decode if kind.is_custom else wire.decode_despite_nulls

    def read(source: wire.Source) -> tuple[str, T | None]:
        try:
            found = decode(source := kind.reshaped(source), kind.wire_type)
            _log_unknown(() if kind.is_custom else fields.unknown_in(kind.name, source))
            for field in fields.mark_unsupported(kind.name, found, source):
                _log_once("not allocating devices or claims with an unsupported field", field)
            return found.metadata.key, kind.convert(found)
        except BadInput as error:
            identity = wire.decode(source, AnyObject).metadata
            key = f"{identity.namespace}/{identity.name}".removeprefix("/")
            log.warning("cannot read an object", kind=kind.name, name=key, error=str(error))
            if kind.read_in_part:
                with contextlib.suppress(BadInput):
                    return key, kind.read_in_part(source, str(error))
            return key, kind.unreadable(str(error)) if kind.unreadable else None

    return Kind(
        kind.plural,
        kind.path,
        read,
        kind.field_selector,
        kind.is_custom,
        kind.may_be_absent,
        tuple(map(of, kind.versions[1:])),
    )


def _converted(found: wire.Pod, source: wire.Source) -> Pod:
    found.spec.unknown_constraints, others = fields.unknown_in_pod(source)
    _log_unknown(others)
    return pod_from_wire(found)


def _identity_of(found: PartialObject | wire.Pod) -> Pod:
    return Pod(
        uid=found.metadata.uid,
        namespace=found.metadata.namespace,
        name=found.metadata.name,
        version=found.metadata.resource_version,
        scheduler_name=found.spec.scheduler_name,
        node_name=found.spec.node_name,
    )


def _log_unknown(paths: Iterable[str]) -> None:
    for field in paths:
        _log_once("ignoring an unknown field", field)


@functools.lru_cache(maxsize=4096)
def _log_once(event: str, field: str) -> None:
    log.warning(event, field=field)


_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"
NODES = Kind("nodes", "/api/v1/nodes", read_node)
# A cluster has no identity of its own, so by custom that of kube-system stands for it.
CLUSTER_UID = Kind(
    "namespaces",
    "/api/v1/namespaces",
    lambda source: wire.decode(source, PartialObject).metadata.uid,
    "metadata.name=kube-system",
)
UNFINISHED_PODS = Kind("pods", "/api/v1/pods", read_pod, _UNFINISHED)
# A field selector cannot name two schedulers, so readers of this kind filter again.
PENDING_PODS = Kind(
    "pending pods",
    "/api/v1/pods",
    read_pod,
    "spec.nodeName=,spec.schedulerName!=default-scheduler",
)
