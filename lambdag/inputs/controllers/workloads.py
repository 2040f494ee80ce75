"""Works out which pods a Deployment, ReplicaSet, StatefulSet or Job still lacks."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from lambdag.inputs.files import kinds, limits
from lambdag.inputs.files.objects import Manifests
from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs import jobs
from lambdag.model.pods.groups import TEMPLATE_HASH
from lambdag.model.values import selectors
from lambdag.model.workloads.succeeded import was_evicted

_Owner = tuple[str, str, str]  # Namespace, kind, name.


class Workloads:
    """Matches the input's pods to their controllers."""

    def __init__(self, objects: Manifests) -> None:
        workloads = [workload for _, workload in objects.of(kinds.Workload)]
        self._known = {_identity(workload) for workload in workloads}
        self._parents = {_identity(each): _controller(each.metadata) for each in workloads}
        self._with_children = set(self._parents.values())
        self._owned: defaultdict[_Owner, list[wire.Pod]] = defaultdict(list)
        self._orphans: defaultdict[str, list[wire.Pod]] = defaultdict(list)
        self._names: set[tuple[str, str]] = set()
        self._live_names: set[tuple[str, str]] = set()
        self._made = 0
        for _, pod in objects.of(wire.Pod):
            namespace = pod.metadata.namespace
            self._names.add((namespace, pod.metadata.name))
            if not pod.status.finished:
                self._live_names.add((namespace, pod.metadata.name))
            if (owner := self._top_owner(pod)) is None:
                self._orphans[namespace].append(pod)
            else:
                self._owned[owner].append(pod)

    def missing_names(self, workload: kinds.Workload) -> list[str]:
        """Names for the pods to create. None is in use, or is given out twice."""
        if workload.metadata.deletion_timestamp or self._is_managed(workload):
            return []
        namespace, name = workload.metadata.namespace, workload.metadata.name
        count = self._missing_count(workload)
        if self._made + count > limits.MAX_WORKLOAD_PODS:
            field = "parallelism" if workload.kind == "Job" else "replicas"
            raise BadInput(
                f"spec.{field}: workloads exceed the limit of {limits.MAX_WORKLOAD_PODS:,} pods"
            )
        names: Iterator[str]
        if workload.kind == "StatefulSet":
            start = workload.spec.ordinals.start
            names = (f"{name}-{ordinal}" for ordinal in range(start, start + count))
            taken = self._live_names
        else:
            # Not web-0: that name may belong to a StatefulSet of the same name.
            names = (f"{name}-new{number}" for number in itertools.count(1))
            taken = self._names
        missing = list(itertools.islice((n for n in names if (namespace, n) not in taken), count))
        self._names.update((namespace, each) for each in missing)
        self._made += len(missing)
        return missing

    def implied_replica_sets(self, workload: kinds.Workload) -> Iterator[kinds.Workload]:
        """The ReplicaSets that a Deployment's running pods name, if the input has none of its own.

        Each is as the Deployment would have made it. A pod that differs is in mid-rollout.
        """
        identity, spec = _identity(workload), workload.spec
        if workload.kind != "Deployment" or identity in self._with_children:
            return
        hashes: dict[str, str | None] = {}
        for pod in self._owned[identity]:
            owner = pod.metadata.controller
            if owner and owner.kind == "ReplicaSet" and pod.spec.node_name and _is_active(pod):
                hashes[owner.name] = pod.metadata.labels.get(TEMPLATE_HASH)
        parent = wire.OwnerReference(workload.kind, workload.metadata.name, controller=True)
        for name, template_hash in hashes.items():
            labels = spec.template.metadata.labels
            labels = labels | {TEMPLATE_HASH: template_hash} if template_hash else labels
            template = replace(spec.template, metadata=wire.Metadata(labels=labels))
            metadata = replace(workload.metadata, name=name, uid="", owner_references=[parent])
            yield replace(
                workload,
                kind="ReplicaSet",
                metadata=metadata,
                spec=replace(spec, template=template),
            )

    def _missing_count(self, workload: kinds.Workload) -> int:
        """How many pods to create. For a StatefulSet, how many ordinals to look at."""
        spec = workload.spec
        if workload.kind == "StatefulSet":
            return spec.replicas
        pods = self._owned[_identity(workload)] + self._adopted(workload)
        active = sum(map(_is_active, pods))
        wanted = _active_job_pods(workload, pods) if workload.kind == "Job" else spec.replicas
        return max(wanted - active, 0)

    def _adopted(self, workload: kinds.Workload) -> list[wire.Pod]:
        selector = selector_of(workload)
        orphans = self._orphans[workload.metadata.namespace] if selector else []
        return [pod for pod in orphans if selectors.matches(selector, pod.metadata.labels)]

    def _is_managed(self, workload: kinds.Workload) -> bool:
        """A ReplicaSet whose Deployment is in the input leaves the counting to it."""
        return workload.kind == "ReplicaSet" and self._parents[_identity(workload)] in self._known

    def _top_owner(self, pod: wire.Pod) -> _Owner | None:
        owner = _controller(pod.metadata)
        if owner is None or owner[1] != "ReplicaSet":
            return owner
        if owner in self._known:
            return self._parents[owner] if self._parents[owner] in self._known else owner
        # The ReplicaSet is not in the input. A Deployment names it <deployment>-<hash>.
        namespace, _, name = owner
        deployment = (namespace, "Deployment", name.rpartition("-")[0])
        return deployment if deployment in self._known else owner


def selector_of(workload: kinds.Workload) -> selectors.Selector:
    if workload.spec.selector is not None:
        return selectors.from_label_selector(workload.spec.selector)
    if workload.kind == "Job":
        return selectors.from_labels({"job-name": workload.metadata.name})
    return selectors.from_labels(workload.spec.template.metadata.labels)


def template_pod(workload: kinds.Workload) -> wire.Pod:
    """A new pod as the workload's controller would submit it, but for its name."""
    template = workload.spec.template
    labels = dict(template.metadata.labels)
    if workload.kind == "Job":
        labels |= dict.fromkeys(
            ("job-name", "batch.kubernetes.io/job-name"), workload.metadata.name
        )
    metadata = wire.Metadata(
        namespace=workload.metadata.namespace,
        labels=labels,
        annotations=template.metadata.annotations,
        owner_references=[
            wire.OwnerReference(
                *controller_of_new_pods(workload), workload.metadata.uid, controller=True
            )
        ],
    )
    # Admission writes to it, and a plan's digest must be that of the template as it is stored.
    return wire.Pod(metadata, copy.deepcopy(template.spec))


def stateful_labels(pod_name: str) -> dict[str, str]:
    ordinal = pod_name.rpartition("-")[2]
    return {"statefulset.kubernetes.io/pod-name": pod_name, "apps.kubernetes.io/pod-index": ordinal}


def controller_of_new_pods(workload: kinds.Workload) -> tuple[str, str]:
    """The owner's kind and name. For a Deployment, a ReplicaSet with a name no real one has."""
    if workload.kind == "Deployment":
        return "ReplicaSet", f"{workload.metadata.name} (new)"
    return workload.kind, workload.metadata.name


def _active_job_pods(job: kinds.Workload, pods: list[wire.Pod]) -> int:
    spec = job.spec
    if spec.suspend or any(
        c.type in jobs.ENDINGS and c.status == "True" for c in job.status.conditions
    ):
        return 0
    done = sum(pod.status.phase == "Succeeded" and not was_evicted(pod) for pod in pods)
    succeeded = max(job.status.succeeded, done)
    if spec.completions is None:
        return 0 if succeeded else spec.parallelism
    return min(spec.parallelism, spec.completions - succeeded)


def _is_active(pod: wire.Pod) -> bool:
    return not (pod.status.finished or pod.metadata.deletion_timestamp)


def _identity(workload: kinds.Workload) -> _Owner:
    return workload.metadata.namespace, workload.kind, workload.metadata.name


def _controller(metadata: wire.Metadata) -> _Owner | None:
    owner = metadata.controller
    return (metadata.namespace, owner.kind, owner.name) if owner else None
