"""A RayCluster stands for its head and workers, and a RayJob or RayService for its cluster."""

import copy
import itertools
import re
from collections.abc import Iterator

import msgspec

from lambdag.inputs.creation_order import After
from lambdag.inputs.jobs.expansion import (
    FINISHED,
    SUSPENDED,
    Child,
    Existing,
    JobKind,
    Made,
    Member,
    Pods,
    file_kind,
    is_active,
    owned_by,
    pod_from,
)
from lambdag.inputs.jobs.workload import JOB_NAME, Workload, WorkloadSpec
from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.errors import BadInput
from lambdag.model.gangs.membership import index_in
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.gangs.spec import checked_count
from lambdag.model.workloads import ray
from lambdag.model.workloads.adapter import one_of
from lambdag.model.workloads.ray import HOST_INDEX, RAY_CLUSTERS, REPLICA_INDEX, REPLICA_NAME

_SUBMISSION_MODES = ("K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode")
_SUBMITTER, _SUBMITTER_SIZE = "ray-job-submitter", ("500m", "200Mi")


class _AutoscalerOptions(wire.Fields):
    resources: wire.Requirements | None = None


class _ClusterSpec(ray.ClusterSpec):
    suspend: bool = False
    autoscaler_options: _AutoscalerOptions = msgspec.field(default_factory=_AutoscalerOptions)


class _RayCluster(ray.WireRayCluster, kw_only=True):
    spec: _ClusterSpec


class _JobSpec(wire.Fields):
    ray_cluster_spec: _ClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: str = ""
    submitter_pod_template: wire.Pod | None = None
    suspend: bool = False


class _JobStatus(wire.Fields):
    ray_cluster_name: str = ""
    job_deployment_status: str = ""


class _RayJob(wire.Object, kw_only=True):
    spec: _JobSpec
    status: _JobStatus = msgspec.field(default_factory=_JobStatus)


class _ServiceSpec(wire.Fields):
    ray_cluster_config: _ClusterSpec
    suspend: bool = False


class _RayService(wire.Object, kw_only=True):
    spec: _ServiceSpec


def _make_cluster(found: _RayCluster, existing: Existing, field: str = "spec") -> Iterator[Made]:
    metadata, spec = found.metadata, found.spec
    if spec.suspend:
        yield SUSPENDED
        return
    pods = list(filter(is_active, existing.pods(found, ray.CLUSTER)))

    def pod_of(template: wire.Pod, node_type: str, group: str) -> wire.Pod:
        labels = {ray.CLUSTER: metadata.name, ray.NODE_TYPE: node_type, ray.GROUP: group}
        return pod_from(template, owned_by(RAY_CLUSTERS, metadata), labels, siblings=pods)

    def labels_of(node_type: str) -> list[dict[str, str]]:
        return [
            p.metadata.labels for p in pods if p.metadata.labels.get(ray.NODE_TYPE) == node_type
        ]

    if not labels_of("head"):
        head = pod_of(spec.head_group_spec.template, "head", ray.HEAD_GROUP)
        if spec.enable_in_tree_autoscaling and head.spec.containers:
            resources = spec.autoscaler_options.resources or _sized("500m", "512Mi")
            head.spec.containers.append(_beside(head, "autoscaler", resources))
        yield Pods(head, f"{field}.headGroupSpec.template", [Member(f"{metadata.name}-head")])
    for number, group in enumerate(spec.worker_group_specs):
        place, name = f"{field}.workerGroupSpecs[{number}]", group.group_name
        checked_count(
            f"{place}: replicas times numOfHosts", group.held_replicas * group.num_of_hosts
        )
        worker = pod_of(group.template, "worker", name)
        if worker.spec.containers:
            waiter = _beside(worker, "wait-gcs-ready", _sized("200m", "256Mi"))
            worker.spec.init_containers.append(waiter)
        own = [each for each in labels_of("worker") if each.get(ray.GROUP) == name]
        members = _workers(f"{metadata.name}-{name}-worker", group, own)
        yield Pods(worker, f"{place}.template", list(members))


def _workers(prefix: str, group: ray.WorkerGroup, own: list[dict[str, str]]) -> Iterator[Member]:
    """Those that the group lacks. `own` has the labels of those that exist."""
    hosts = group.num_of_hosts or 1
    indexed = [each for each in own if REPLICA_INDEX in each]
    taken = {(index_in(each, [REPLICA_INDEX]), index_in(each, [HOST_INDEX])) for each in indexed}
    names = {index_in(each, [REPLICA_INDEX]): each.get(REPLICA_NAME) for each in indexed}
    # Replicas that have begun are filled first. Older releases give their pods no such labels.
    replicas = itertools.chain(sorted(names), (n for n in itertools.count() if n not in names))
    free = ((n, host) for n in replicas for host in range(hosts) if (n, host) not in taken)
    has_names = hosts > 1 and all(REPLICA_NAME in each for each in own)
    unindexed = len(own) - len(indexed)
    for replica, host in itertools.islice(
        free, unindexed, max(group.held_replicas * hosts - len(indexed), 0)
    ):
        labels = {REPLICA_INDEX: str(replica)} | ({HOST_INDEX: str(host)} if hosts > 1 else {})
        if has_names:
            labels[REPLICA_NAME] = names.get(replica) or f"{group.group_name}-new{replica}"
        yield Member(f"{prefix}-{replica}" + (f"-{host}" if hosts > 1 else ""), labels)


def _sized(cpu: str, memory: str) -> wire.Requirements:
    return wire.Requirements({"cpu": cpu, "memory": memory})


def _beside(pod: wire.Pod, name: str, resources: wire.Requirements) -> wire.Container:
    return wire.Container(name, pod.spec.containers[0].image, resources)


def _make_job(found: _RayJob, existing: Existing) -> Iterator[Made]:
    spec, status = found.spec, found.status
    if (is_finished := status.job_deployment_status in ("Complete", "Failed")) or spec.suspend:
        yield FINISHED if is_finished else SUSPENDED
        return
    mode = one_of("spec.submissionMode", spec.submission_mode, *_SUBMISSION_MODES)
    if spec.cluster_selector:
        name = spec.cluster_selector.get(ray.CLUSTER, "")
    elif spec.ray_cluster_spec is None:
        raise BadInput("spec: it has neither rayClusterSpec nor clusterSelector")
    else:
        cluster = copy.deepcopy(spec.ray_cluster_spec)
        if mode == "SidecarMode" and (head := cluster.head_group_spec.template).spec.containers:
            head.spec.containers.append(_beside(head, _SUBMITTER, _sized(*_SUBMITTER_SIZE)))
        name = status.ray_cluster_name or _cluster_name(_JOBS, found, existing)
        yield from _own_cluster(_JOBS, found, cluster, "spec.rayClusterSpec", existing, name)
    if mode == "K8sJobMode":
        yield from _submitter(found, name, existing)


def _submitter(found: _RayJob, cluster: str, existing: Existing) -> Iterator[Made]:
    """A batch Job, which is made once the cluster is ready."""
    metadata = found.metadata
    if existing.find(JOBS, metadata.namespace, metadata.name) or existing.pods(found, JOB_NAME):
        return
    default = wire.PodSpec(containers=[wire.Container(_SUBMITTER, "", _sized(*_SUBMITTER_SIZE))])
    spec = WorkloadSpec(template=found.spec.submitter_pod_template or wire.Pod(spec=default))
    job = Workload(owned_by(_JOBS, metadata, metadata.name), kind="Job", spec=spec)
    yield Child(JOBS, job, "spec.submitterPodTemplate")
    yield After({JOB_NAME: metadata.name}, [{ray.CLUSTER: cluster}])


def _make_service(found: _RayService, existing: Existing) -> Iterator[Made]:
    if found.spec.suspend:
        yield SUSPENDED
    else:
        spec, name = found.spec.ray_cluster_config, _cluster_name(_SERVICES, found, existing)
        yield from _own_cluster(_SERVICES, found, spec, "spec.rayClusterConfig", existing, name)


def _cluster_name(kind: ObjectKind[object], found: wire.Object, existing: Existing) -> str:
    metadata = found.metadata
    if clusters := existing.children(RAY_CLUSTERS, kind.name, found):
        return str(clusters[0].metadata.name)
    # The input may have a cluster's pods without the cluster.
    pattern = re.compile(rf"{re.escape(metadata.name)}(-raycluster)?-[b-df-hj-np-tv-z2-9]{{5}}")
    begun = filter(pattern.fullmatch, existing.by_label(metadata.namespace, ray.CLUSTER))
    return next(begun, f"{metadata.name}-{kind.name.lower()}")


def _own_cluster(
    kind: ObjectKind[object],
    found: wire.Object,
    spec: _ClusterSpec,
    field: str,
    existing: Existing,
    name: str,
) -> Iterator[Made]:
    metadata = found.metadata
    if existing.children(RAY_CLUSTERS, kind.name, found):
        return
    if existing.find(RAY_CLUSTERS, metadata.namespace, name) is None:
        cluster = _RayCluster(owned_by(kind, metadata, name), spec=spec)
        cluster.metadata.annotations = metadata.annotations
        yield Child(RAY_CLUSTERS, cluster, field)
        yield from _make_cluster(cluster, existing, field)


_JOBS = file_kind("RayJob", RAY_CLUSTERS.api_version, _RayJob)
_SERVICES = file_kind("RayService", RAY_CLUSTERS.api_version, _RayService)
KINDS = [
    JobKind(RAY_CLUSTERS, _RayCluster, _make_cluster),
    JobKind(_JOBS, _RayJob, _make_job),
    JobKind(_SERVICES, _RayService, _make_service),
]
