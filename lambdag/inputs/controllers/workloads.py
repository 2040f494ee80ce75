"""Works out which pods a Deployment, ReplicaSet, StatefulSet or Job still lacks."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from lambdag.inputs.controllers.job_groups import JobGroups
from lambdag.inputs.creation_order import POD_NAME, After
from lambdag.inputs.files import kinds, limits
from lambdag.inputs.files.objects import Manifests
from lambdag.inputs.jobs.expansion import (
    FINISHED,
    SUSPENDED,
    Made,
    Member,
    Pods,
    is_active,
    pod_from,
)
from lambdag.inputs.jobs.job_set import with_exclusive_rules
from lambdag.inputs.jobs.workload import JOB_NAME, Workload, has_status, stateful_labels
from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs.jobs import ENDINGS
from lambdag.model.gangs.membership import COMPLETION_INDEX
from lambdag.model.pods.groups import ORDERED, TEMPLATE_HASH, WireReplicationController
from lambdag.model.values import selectors
from lambdag.model.workloads import leader_worker_set
from lambdag.model.workloads.succeeded import was_evicted

_Owner = tuple[str, str, str]  # Namespace, kind, name.


class Workloads:
    """Matches the input's pods to their controllers."""

    def __init__(self, objects: Manifests) -> None:
        workloads = [workload for _, workload in objects.of(Workload)]
        self._known = {_identity(workload) for workload in workloads}
        self._parents = {_identity(each): _controller(each.metadata) for each in workloads}
        self._with_children = set(self._parents.values())
        self._owned: defaultdict[_Owner, list[wire.Pod]] = defaultdict(list)
        self._orphans: defaultdict[str, list[wire.Pod]] = defaultdict(list)
        self._names: set[tuple[str, str]] = set()
        self._live_names: set[tuple[str, str]] = set()
        self._saved_uids = objects.saved_uids
        self._job_groups = JobGroups(objects)
        self._jobs = {
            (found.metadata.namespace, _qualified(kind.group, kind.name), found.metadata.name)
            for _, kind, found in objects.entries.values()
            if kinds.makes_pods(kind, found)
        }
        for _, pod in objects.of(wire.Pod):
            namespace = pod.metadata.namespace
            self._names.add((namespace, pod.metadata.name))
            if not pod.status.finished:
                self._live_names.add((namespace, pod.metadata.name))
            if (owner := self._top_owner(pod)) is None:
                self._orphans[namespace].append(pod)
            else:
                self._owned[owner].append(pod)

    def make(self, workload: Workload, field: str, room: int) -> Iterator[Made]:
        """The pods that it lacks, which may be `room` at most. `field` is where its spec is."""
        metadata, spec = workload.metadata, workload.spec
        if metadata.deletion_timestamp or self._is_managed(workload):
            return
        if workload.kind == "Job" and has_status(workload, *ENDINGS):
            # The end of one run, or of one entry, is no news about the job that it belongs to.
            if self._parents.get(_identity(workload)) not in self._jobs:
                yield FINISHED
            return
        if workload.kind == "Job" and spec.suspend:
            yield SUSPENDED
            return
        if (count := self._missing_count(workload)) > room:
            counted = "parallelism" if workload.kind == "Job" else "replicas"
            raise BadInput(f"{field}.{counted}: {limits.TOO_MANY_PODS}")
        if members := self._members(workload, self._free_names(workload, count)):
            claims = spec.volume_claim_templates
            pods = Pods(_template_pod(workload), f"{field}.template", members, claims)
            if workload.kind == "Job":
                own = self._pods_of(workload)
                yield from self._job_groups.join(pods.template, workload, own, field)
            yield from with_exclusive_rules(pods) if workload.kind == "Job" else [pods]
            if workload.kind == "StatefulSet" and spec.pod_management_policy == ORDERED:
                yield from _in_order(workload, {each.name for each in members})

    def is_short_and_unsupported(self, found: wire.Object) -> bool:
        """Whether it is a ReplicationController that lacks pods. None are made for that kind."""
        metadata = found.metadata
        if not isinstance(found, WireReplicationController) or metadata.uid in self._saved_uids:
            return False
        pods = self._owned[metadata.namespace, "ReplicationController", metadata.name]
        wanted = 1 if found.spec.replicas is None else found.spec.replicas
        return bool(found.spec.template.spec.containers) and len(pods) < wanted

    def _members(self, workload: Workload, names: list[str]) -> list[Member]:
        if workload.kind == "StatefulSet":
            return [Member(name, stateful_labels(name)) for name in names]
        if workload.kind != "Job" or workload.spec.completion_mode != "Indexed":
            return list(map(Member, names))
        taken = {
            pod.metadata.annotations.get(COMPLETION_INDEX)
            for pod in self._pods_of(workload)
            if is_active(pod) or _has_succeeded(pod)
        }
        free = ({COMPLETION_INDEX: n} for n in map(str, itertools.count()) if n not in taken)
        return [Member(name, index, index) for name, index in zip(names, free, strict=False)]

    def _free_names(self, workload: Workload, count: int) -> list[str]:
        """None is in use, or is given out twice."""
        namespace, name = workload.metadata.namespace, workload.metadata.name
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
        return missing

    def implied_replica_sets(self, workload: Workload) -> Iterator[Workload]:
        """The ReplicaSets that a Deployment's running pods name, if the input has none of its own.

        Each is as the Deployment would have made it. A pod that differs is in mid-rollout.
        """
        identity, spec = _identity(workload), workload.spec
        if workload.kind != "Deployment" or identity in self._with_children:
            return
        hashes: dict[str, str | None] = {}
        for pod in self._owned[identity]:
            owner = pod.metadata.controller
            if owner and owner.kind == "ReplicaSet" and pod.spec.node_name and is_active(pod):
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

    def _missing_count(self, workload: Workload) -> int:
        """How many pods to create. For a StatefulSet, how many ordinals to look at."""
        spec = workload.spec
        if workload.kind == "StatefulSet":
            return spec.replicas
        pods = self._pods_of(workload)
        active = sum(map(is_active, pods))
        wanted = _active_job_pods(workload, pods) if workload.kind == "Job" else spec.replicas
        return max(wanted - active, 0)

    def _pods_of(self, workload: Workload) -> list[wire.Pod]:
        selector = selector_of(workload)
        orphans = self._orphans[workload.metadata.namespace] if selector else []
        adopted = [pod for pod in orphans if selectors.matches(selector, pod.metadata.labels)]
        return self._owned[_identity(workload)] + adopted

    def _is_managed(self, workload: Workload) -> bool:
        """Whether it leaves the counting to its Deployment or LeaderWorkerSet in the input."""
        if workload.kind == "StatefulSet":
            kind = leader_worker_set.LEADER_WORKER_SETS
            name = workload.spec.template.metadata.labels.get(leader_worker_set.NAME)
            owner = workload.metadata.namespace, _qualified(kind.group, kind.name), name
            return owner in self._jobs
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


def _in_order(workload: Workload, new: set[str]) -> Iterator[After]:
    """Each new pod of a StatefulSet follows the ordinals back to the new pod before it."""
    start, earlier = workload.spec.ordinals.start, list[dict[str, str]]()
    for ordinal in range(start, start + workload.spec.replicas):
        own = {POD_NAME: f"{workload.metadata.name}-{ordinal}"}
        if own[POD_NAME] in new:
            yield After(own, earlier)
            earlier = []
        earlier.append(own)


def selector_of(workload: Workload) -> selectors.Selector:
    if workload.spec.selector is not None:
        return selectors.from_label_selector(workload.spec.selector)
    if workload.kind == "Job":
        return selectors.from_labels({JOB_NAME: workload.metadata.name})
    return selectors.from_labels(workload.spec.template.metadata.labels)


def _template_pod(workload: Workload) -> wire.Pod:
    """A new pod as the workload's controller would submit it, but for its name."""
    name, uid = workload.metadata.name, workload.metadata.uid
    labels = (JOB_NAME, f"batch.kubernetes.io/{JOB_NAME}") if workload.kind == "Job" else ()
    owner = wire.OwnerReference(*controller_of_new_pods(workload), uid, controller=True)
    metadata = wire.Metadata(namespace=workload.metadata.namespace, owner_references=[owner])
    return pod_from(workload.spec.template, metadata, dict.fromkeys(labels, name))


def controller_of_new_pods(workload: Workload) -> tuple[str, str]:
    """The owner's kind and name. For a Deployment, a ReplicaSet with a name no real one has."""
    if workload.kind == "Deployment":
        return "ReplicaSet", f"{workload.metadata.name} (new)"
    return workload.kind, workload.metadata.name


def _active_job_pods(job: Workload, pods: list[wire.Pod]) -> int:
    spec = job.spec
    succeeded = max(job.status.succeeded, sum(map(_has_succeeded, pods)))
    if spec.completions is None:
        return 0 if succeeded else spec.parallelism
    return min(spec.parallelism, spec.completions - succeeded)


def _has_succeeded(pod: wire.Pod) -> bool:
    return pod.status.phase == "Succeeded" and not was_evicted(pod)


def _identity(workload: Workload) -> _Owner:
    return workload.metadata.namespace, workload.kind, workload.metadata.name


def _controller(metadata: wire.Metadata) -> _Owner | None:
    if (owner := metadata.controller) is None:
        return None
    group = owner.api_version.rpartition("/")[0]
    return metadata.namespace, _qualified(group, owner.kind), owner.name


def _qualified(group: str, kind: str) -> str:
    """Other projects have a Job or a StatefulSet too."""
    return kind if group in ("", "apps", "batch", "extensions") else f"{kind}.{group}"
