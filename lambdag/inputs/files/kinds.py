"""The kinds that files can hold, and the wire types of those that only files need."""

import msgspec

from lambdag.model import catalog
from lambdag.model.api import device_wire, wire
from lambdag.model.gangs import jobs
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.gangs.sources.job_set import JOB_SETS


class PriorityClass(wire.Object):
    value: wire.Int32 = 0
    global_default: bool = False
    preemption_policy: str | None = None


class Overhead(wire.Fields):
    pod_fixed: wire.Quantities = {}


class RuntimeScheduling(wire.Fields):
    node_selector: dict[str, str] = {}
    tolerations: list[wire.Toleration] = []


class RuntimeClass(wire.Object):
    overhead: Overhead = msgspec.field(default_factory=Overhead)
    scheduling: RuntimeScheduling = msgspec.field(default_factory=RuntimeScheduling)


class Limit(wire.Fields):
    type: str = ""
    default_request: wire.Quantities = {}
    default: wire.Quantities = {}
    max: wire.Quantities = {}
    min: wire.Quantities = {}


class LimitRangeSpec(wire.Fields):
    limits: list[Limit] = []


class LimitRange(wire.Object):
    spec: LimitRangeSpec = msgspec.field(default_factory=LimitRangeSpec)


class Ordinals(wire.Fields):
    start: wire.Count = 0


class WorkloadSpec(jobs.JobSpec, kw_only=True):
    """A Job's spec with its whole pod template, and the fields of the other controllers."""

    template: wire.Pod
    selector: wire.LabelSelector | None = None
    replicas: wire.Count = 1
    ordinals: Ordinals = msgspec.field(default_factory=Ordinals)
    volume_claim_templates: list[wire.Claim] = []
    suspend: bool = False


class WorkloadStatus(jobs.JobStatus):
    conditions: list[wire.Condition] = []


class Workload(jobs.WireJob, kw_only=True):
    """A Job, Deployment, ReplicaSet or StatefulSet, with all that it takes to make its pods."""

    kind: str
    spec: WorkloadSpec
    status: WorkloadStatus = msgspec.field(default_factory=WorkloadStatus)


class JobTemplate(jobs.JobTemplate):
    spec: WorkloadSpec


class ReplicatedJob(jobs.ReplicatedJob, kw_only=True):
    name: str
    template: JobTemplate
    replicas: wire.Count = 1


class JobSetSpec(jobs.JobSetSpec):
    replicated_jobs: list[ReplicatedJob] = []
    suspend: bool | None = None


class JobSet(jobs.WireJobSet):
    """A JobSet, with all that it takes to make its Jobs."""

    spec: JobSetSpec = msgspec.field(default_factory=JobSetSpec)


class SnapshotHeader(wire.Object):
    """The first item of a file that `lambdag snapshot` wrote."""

    nodes_new_since: str = wire.NOT_YET
    unseen: list[str] = []


# In such a file a controller stands for no pods, as in the live cluster.
WIRE_TYPES_IN_A_SNAPSHOT = {
    (kind.group, kind.name): kind.wire_type
    for kind in (catalog.REPLICA_SETS, catalog.STATEFUL_SETS, JOBS, JOB_SETS)
}
# By API group and kind: other projects have a Node or a Job too.
WIRE_TYPES: dict[tuple[str, str], type[wire.Object]] = {
    **{(kind.group, kind.name): kind.wire_type for kind in catalog.ALL},
    ("lambdag.io", "Snapshot"): SnapshotHeader,
    ("", "Node"): wire.Node,
    ("", "Pod"): wire.Pod,
    ("", "LimitRange"): LimitRange,
    ("scheduling.k8s.io", "PriorityClass"): PriorityClass,
    ("node.k8s.io", "RuntimeClass"): RuntimeClass,
    (catalog.RESOURCE_CLAIMS.group, "ResourceClaimTemplate"): device_wire.ClaimTemplate,
    # A file's controllers also stand for the pods that they lack, so these replace the catalog's.
    ("apps", "Deployment"): Workload,
    ("apps", "ReplicaSet"): Workload,
    ("apps", "StatefulSet"): Workload,
    ("batch", "Job"): Workload,
    (JOB_SETS.group, "JobSet"): JobSet,
}
CLUSTER_SCOPED: tuple[type[wire.Object], ...] = (
    SnapshotHeader,
    wire.Node,
    PriorityClass,
    RuntimeClass,
    *(kind.wire_type for kind in catalog.ALL if not kind.namespaced),
)
