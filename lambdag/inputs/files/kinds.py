"""The kinds that files can hold, and the wire types of those that only files need."""

from dataclasses import replace
from typing import Any, Self

import msgspec

from lambdag.config.choice import ReleaseConfig
from lambdag.inputs.jobs.registry import JOB_KINDS
from lambdag.inputs.jobs.workload import Workload
from lambdag.model import catalog
from lambdag.model.api import device_v1beta1, device_wire, wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.server import UNSTATED_RELEASE, Server, release_of
from lambdag.model.errors import BadInput
from lambdag.model.gangs.sources.coscheduling import PLUGINS_GROUPS
from lambdag.model.gangs.sources.job import JOBS


class _Overhead(wire.Fields):
    pod_fixed: wire.Quantities = {}


class _RuntimeScheduling(wire.Fields):
    node_selector: dict[str, str] = {}
    tolerations: list[wire.Toleration] = []


class RuntimeClass(wire.Object):
    """Gives new pods an overhead, a node selector and tolerations."""

    overhead: _Overhead = msgspec.field(default_factory=_Overhead)
    scheduling: _RuntimeScheduling = msgspec.field(default_factory=_RuntimeScheduling)


class _Limit(wire.Fields):
    type: str = ""
    default_request: wire.Quantities = {}
    default: wire.Quantities = {}
    max: wire.Quantities = {}
    min: wire.Quantities = {}


class _LimitRangeSpec(wire.Fields):
    limits: list[_Limit] = []


class LimitRange(wire.Object):
    """Gives new pods their default requests."""

    spec: _LimitRangeSpec = msgspec.field(default_factory=_LimitRangeSpec)


class RecordedServer(wire.Fields):
    """A `Server`, as a snapshot holds it."""

    release: str = f"1.{UNSTATED_RELEASE}"
    served: list[str] | None = None

    @classmethod
    def of(cls, server: Server) -> Self:
        return cls(f"1.{server.release}", None if server.served is None else sorted(server.served))

    def read(self) -> Server:
        if (release := release_of(self.release)) is None:
            raise BadInput(f"server.release: expected one such as '1.36', not {self.release!r}")
        return Server(release, None if self.served is None else frozenset(self.served))


class SnapshotHeader(wire.Object):
    """The first item of a file that `lambdag snapshot` wrote."""

    nodes_new_since: str = wire.NOT_YET
    unseen: list[str] = []
    has_local_volumes: bool = False  # Earlier releases kept only the names of such volumes.
    server: RecordedServer = msgspec.field(default_factory=RecordedServer)
    configs: list[ReleaseConfig] | None = None  # Earlier releases recorded none.


def _kind(
    name: str, group: str, wire_type: type[wire.Object], *, namespaced: bool = True
) -> ObjectKind[Any]:
    return ObjectKind(name, group, wire_type, lambda found: found, namespaced)


NODES, PODS = _kind("Node", "", wire.Node, namespaced=False), _kind("Pod", "", wire.Pod)
# Only pods from manifests need these: admission has applied them to a live cluster's.
FOR_NEW_PODS = (
    replace(_kind("RuntimeClass", "node.k8s.io", RuntimeClass, namespaced=False), is_optional=True),
    _kind("LimitRange", "", LimitRange),
    replace(
        _kind("ResourceClaimTemplate", catalog.RESOURCE_CLAIMS.group, device_wire.ClaimTemplate),
        is_optional=True,
        other_versions={"v1beta2": None, "v1beta1": device_v1beta1.claim_template},
    ),
)
# All that a snapshot holds. examples/rights/reader.yaml is generated from it.
ALL = (*catalog.ALL, NODES, PODS, *FOR_NEW_PODS)
JOB_KIND_OF = {each.kind: each for each in JOB_KINDS}
_DEPLOYMENTS = _kind("Deployment", "apps", Workload)
# All that a file can hold. Of two with one name, the later is meant if there is no apiVersion.
IN_FILES = (
    *(kind for kind in JOB_KIND_OF if kind not in ALL),
    *(kind for kind in ALL if kind not in (JOBS, PLUGINS_GROUPS)),
    JOBS,
    PLUGINS_GROUPS,
    _DEPLOYMENTS,
    _kind("Snapshot", "lambdag.io", SnapshotHeader, namespaced=False),
)
# A controller also stands for the pods that it lacks, so these replace the catalog's wire types.
# In a snapshot they do not: there it stands for no pods, as in the live cluster.
MAKING_PODS: dict[ObjectKind[Any], type[wire.Object]] = {
    **dict.fromkeys((catalog.REPLICA_SETS, catalog.STATEFUL_SETS, JOBS), Workload),
    **{each.kind: each.wire_type for each in JOB_KINDS},
}
_BY_VERSION = {(kind.group, kind.name, kind.version): kind for kind in IN_FILES if kind.is_custom}
# By API group and kind: other projects have a Node or a Job too.
BY_NAME = {(kind.group, kind.name): kind for kind in IN_FILES}


def kind_of(group: str, name: str, version: str) -> ObjectKind[Any] | None:
    """The version matters only where two projects share a group, as those of MPIJob do."""
    return _BY_VERSION.get((group, name, version)) or BY_NAME.get((group, name))


def makes_pods(kind: ObjectKind[Any], found: wire.Object) -> bool:
    """Whether it is a job that stands for its pods."""
    return kind in JOB_KIND_OF and isinstance(found, JOB_KIND_OF[kind].wire_type)
