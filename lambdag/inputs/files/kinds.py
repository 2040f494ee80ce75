"""The kinds that files can hold, and the wire types of those that only files need."""

from typing import Any

import msgspec

from lambdag.model import catalog
from lambdag.model.api import device_wire, wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs import jobs
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.pods import groups
from lambdag.model.workloads import job_set
from lambdag.model.workloads.job_set import JOB_SETS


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


class WorkloadSpec(jobs.JobSpec, kw_only=True):
    """A Job's spec with its whole pod template, and the fields of the other controllers."""

    template: wire.Pod
    selector: wire.LabelSelector | None = None
    replicas: wire.Count = 1
    ordinals: groups.Ordinals = msgspec.field(default_factory=groups.Ordinals)
    volume_claim_templates: list[wire.Claim] = []
    pod_management_policy: str = groups.ORDERED


class _WorkloadStatus(jobs.JobStatus):
    update_revision: str = ""


class Workload(jobs.WireJob, kw_only=True):
    """A Job, Deployment, ReplicaSet or StatefulSet, with all that it takes to make its pods."""

    kind: str
    spec: WorkloadSpec
    status: _WorkloadStatus = msgspec.field(default_factory=_WorkloadStatus)


class _JobTemplate(job_set.JobTemplate, kw_only=True):
    spec: WorkloadSpec


class _ReplicatedJob(job_set.ReplicatedJob, kw_only=True):
    name: str
    template: _JobTemplate
    replicas: wire.Count = 1


class _JobSetSpec(job_set.JobSetSpec):
    replicated_jobs: list[_ReplicatedJob] = []
    suspend: bool | None = None


class JobSet(job_set.WireJobSet):
    """A JobSet, with all that it takes to make its Jobs."""

    spec: _JobSetSpec = msgspec.field(default_factory=_JobSetSpec)


class SnapshotHeader(wire.Object):
    """The first item of a file that `lambdag snapshot` wrote."""

    nodes_new_since: str = wire.NOT_YET
    unseen: list[str] = []
    has_local_volumes: bool = False  # Earlier releases kept only the names of such volumes.


def _kind(
    name: str, group: str, wire_type: type[wire.Object], *, namespaced: bool = True
) -> ObjectKind[Any]:
    return ObjectKind(name, group, wire_type, lambda found: found, namespaced, is_optional=True)


NODES, PODS = _kind("Node", "", wire.Node, namespaced=False), _kind("Pod", "", wire.Pod)
# Only pods from manifests need these: admission has applied them to a live cluster's.
FOR_NEW_PODS = (
    _kind("RuntimeClass", "node.k8s.io", RuntimeClass, namespaced=False),
    _kind("LimitRange", "", LimitRange),
    _kind("ResourceClaimTemplate", catalog.RESOURCE_CLAIMS.group, device_wire.ClaimTemplate),
)
# All that a snapshot holds. examples/rights/reader.yaml is generated from it.
ALL = (*catalog.ALL, NODES, PODS, *FOR_NEW_PODS)
# In a snapshot a controller stands for no pods, as in the live cluster.
WIRE_TYPES_IN_A_SNAPSHOT = {
    (kind.group, kind.name): kind.wire_type
    for kind in (catalog.REPLICA_SETS, catalog.STATEFUL_SETS, JOBS, JOB_SETS)
}
# By API group and kind: other projects have a Node or a Job too.
WIRE_TYPES: dict[tuple[str, str], type[wire.Object]] = {
    **{(kind.group, kind.name): kind.wire_type for kind in ALL},
    ("lambdag.io", "Snapshot"): SnapshotHeader,
    # A file's controllers also stand for the pods that they lack, so these replace the catalog's.
    ("apps", "Deployment"): Workload,
    ("apps", "ReplicaSet"): Workload,
    ("apps", "StatefulSet"): Workload,
    ("batch", "Job"): Workload,
    (JOB_SETS.group, "JobSet"): JobSet,
}
CLUSTER_SCOPED: tuple[type[wire.Object], ...] = (
    SnapshotHeader,
    *(kind.wire_type for kind in ALL if not kind.namespaced),
)
