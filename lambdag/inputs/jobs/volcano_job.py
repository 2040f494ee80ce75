"""A Volcano Job stands for the pods of its tasks, and for its PodGroup."""

from collections.abc import Iterator
from typing import Annotated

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
    claim_volume,
    owned_by,
    pod_from,
)
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs.membership import ROLE_KEY
from lambdag.model.gangs.sources.volcano import VOLCANO_GROUPS, VolcanoSource
from lambdag.model.pods.pod import KUBE_SCHEDULER
from lambdag.model.workloads import volcano_job
from lambdag.model.workloads.volcano_job import NAME, VOLCANO_JOBS

_INDEX, _PARTITION = "volcano.sh/task-index", "volcano.sh/partition-id"
_ENDINGS = ("Completing", "Completed", "Terminating", "Terminated", "Failed")


class _PartitionPolicy(wire.Fields):
    partition_size: Annotated[int, msgspec.Meta(ge=1)]
    min_partitions: wire.Count = 0
    network_topology: wire.Json | None = None


class _Task(volcano_job.Task):
    min_available: wire.Count | None = None
    partition_policy: _PartitionPolicy | None = None

    @property
    def minimum(self) -> int:
        if self.min_available is not None:
            return self.min_available
        policy = self.partition_policy
        return (policy and policy.min_partitions * policy.partition_size) or self.replicas


class _Volume(wire.Fields):
    volume_claim_name: str = ""
    volume_claim: wire.ClaimSpec | None = None


class _Spec(volcano_job.VolcanoJobSpec, kw_only=True):
    tasks: Annotated[list[_Task], msgspec.Meta(min_length=1)]
    min_available: wire.Count = 0
    scheduler_name: str = "volcano"
    priority_class_name: str = ""
    network_topology: wire.Json | None = None
    volumes: list[_Volume] = []

    def __post_init__(self) -> None:
        for index, task in enumerate(self.tasks):
            task.name = task.name or f"default{index}"  # As Volcano's webhook names them.


class _State(wire.Fields):
    phase: str = ""


class _Status(wire.Fields):
    state: _State = msgspec.field(default_factory=_State)


class _Job(volcano_job.WireVolcanoJob, kw_only=True):
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


def _make(found: _Job, existing: Existing) -> Iterator[Made]:
    metadata, spec, phase = found.metadata, found.spec, found.status.state.phase
    if phase in (*_ENDINGS, "Aborting", "Aborted"):  # `vcctl job suspend` aborts it.
        yield FINISHED if phase in _ENDINGS else SUSPENDED
        return
    if spec.min_available > sum(each.replicas for each in spec.tasks):
        raise BadInput("spec.minAvailable: it is more than the replicas of all tasks")
    pods = existing.pods(found, NAME)
    group = f"{metadata.name}-{metadata.uid}" if metadata.uid else metadata.name
    for each in pods[:1]:
        group = each.metadata.annotations.get(VolcanoSource.key, group)
    yield Child(VOLCANO_GROUPS, _pod_group(found, group))
    claims = []
    for index, volume in enumerate(spec.volumes):
        if not volume.volume_claim_name and volume.volume_claim is None:
            raise BadInput(f"spec.volumes[{index}]: it has neither volumeClaim nor volumeClaimName")
        claims.append(name := volume.volume_claim_name or f"{metadata.name}-pvc-{index}")
        if not volume.volume_claim_name and volume.volume_claim is not None:
            claim = wire.Claim(owned_by(VOLCANO_JOBS, metadata, name), volume.volume_claim)
            yield Child(catalog.PVCS, claim, f"spec.volumes[{index}]")
    taken = {each.metadata.name for each in pods}
    for number, task in enumerate(spec.tasks):
        marks = {NAME: metadata.name, ROLE_KEY: task.name}
        owned = owned_by(VOLCANO_JOBS, metadata)
        pod = pod_from(task.template, owned, marks, marks | {VolcanoSource.key: group})
        if pod.spec.scheduler_name == KUBE_SCHEDULER:
            pod.spec.scheduler_name = spec.scheduler_name
        pod.spec.priority_class_name = pod.spec.priority_class_name or spec.priority_class_name
        pod.spec.volumes += map(claim_volume, claims)
        members = (_member(metadata.name, task, index) for index in range(task.replicas))
        missing = [each for each in members if each.name not in taken]
        yield Pods(pod, f"spec.tasks[{number}].template", missing)
        yield from _dependencies(found, task)


def _dependencies(found: _Job, task: _Task) -> Iterator[After]:
    """A task waits for the minimum of each task that it names, or of any one."""
    if task.depends_on is None:
        return
    job = {NAME: found.metadata.name}
    awaited = [each for each in found.spec.tasks if each.name in task.depends_on.name]
    is_any = task.depends_on.iteration == "any"
    for tasks in [awaited] if is_any and awaited else ([each] for each in awaited):
        spare = sum(each.replicas for each in tasks) - min(each.minimum for each in tasks)
        earlier = [job | {ROLE_KEY: each.name} for each in tasks]
        yield After(job | {ROLE_KEY: task.name}, earlier, max(spare, 0))


def _member(job: str, task: _Task, index: int) -> Member:
    rank, policy = {_INDEX: str(index)}, task.partition_policy
    partition = {_PARTITION: str(index // policy.partition_size)} if policy else {}
    return Member(f"{job}-{task.name}-{index}", rank | partition, rank)


def _pod_group(found: _Job, name: str) -> wire.Object:
    spec = found.spec
    stated = {
        "minMember": spec.min_available or sum(task.minimum for task in spec.tasks),
        "minTaskMember": {task.name: task.minimum for task in spec.tasks},
        "priorityClassName": spec.priority_class_name,
        "networkTopology": spec.network_topology,
        "subGroupPolicy": [
            {
                "name": task.name,
                "labelSelector": {"matchLabels": {ROLE_KEY: task.name}},
                "matchLabelKeys": [_PARTITION],
                "subGroupSize": policy.partition_size,
                "minSubGroups": policy.min_partitions,
                "networkTopology": policy.network_topology,
            }
            for task in spec.tasks
            if (policy := task.partition_policy)
        ],
    }
    group = wire.decode({"spec": stated}, VOLCANO_GROUPS.wire_type)
    group.metadata = owned_by(VOLCANO_JOBS, found.metadata, name)
    group.metadata.annotations = found.metadata.annotations
    return group


KIND = JobKind(VOLCANO_JOBS, _Job, _make)
