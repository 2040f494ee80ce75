"""A job of Kubeflow's training operator or MPI operator stands for the replicas of its roles."""

from collections.abc import Iterator
from functools import partial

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
    Status,
    owned_by,
    pod_from,
)
from lambdag.inputs.jobs.workload import Workload, WorkloadSpec
from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.workloads import kubeflow
from lambdag.model.workloads.kubeflow import INDEX, JOB_ROLE, NAME, OPERATOR, REPLICA_TYPE

_PREFIXES = {"XGBoostJob": "xgb"}  # Of the map of roles. For the others it follows from the kind.


class _RunPolicy(kubeflow.RunPolicy):
    suspend: bool = False


class _Spec(kubeflow.TrainingSpec):
    run_policy: _RunPolicy = msgspec.field(default_factory=_RunPolicy)
    run_launcher_as_worker: bool = False


class _Status(kubeflow.TrainingStatus):
    conditions: list[wire.Condition] = []


class _TrainingJob(kubeflow.WireTrainingJob, kw_only=True):
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


def _make(operator: str, found: _TrainingJob, existing: Existing) -> Iterator[Made]:
    metadata, spec, kind = found.metadata, found.spec, kubeflow.BY_OPERATOR[operator]
    is_finished = Status(found.status.conditions).has("Succeeded", "Failed")
    if is_finished or spec.run_policy.suspend:
        yield FINISHED if is_finished else SUSPENDED
        return
    prefix = _PREFIXES.get(kind.name, kind.name.lower().removesuffix("job"))
    keys = {key.lower(): key for key in getattr(spec, f"{prefix}_replica_specs")}
    if not keys or keys.keys() != spec.by_role.keys():
        raise BadInput(f"spec.{prefix}ReplicaSpecs: a {kind.name} has all its roles there")
    pods = existing.pods(found, NAME)
    pods = [each for each in pods if each.metadata.labels.get(OPERATOR, operator) == operator]
    names = {each.metadata.name for each in pods}
    is_mpi_operator = operator == kubeflow.MPI_OPERATOR
    first = int(is_mpi_operator and spec.run_launcher_as_worker)
    if spec.launcher_creation_policy == "WaitForWorkersReady":
        job_labels = {NAME: metadata.name, OPERATOR: operator}
        key = JOB_ROLE if is_mpi_operator else REPLICA_TYPE
        if existing.find(JOBS, metadata.namespace, f"{metadata.name}-launcher") is None:
            yield After(job_labels | {key: "launcher"}, [job_labels | {key: "worker"}])
    for role, source in spec.by_role.items():
        field = f"spec.{prefix}ReplicaSpecs.{keys[role]}"
        labels = {NAME: metadata.name, OPERATOR: operator}
        labels[JOB_ROLE if is_mpi_operator else REPLICA_TYPE] = role
        if role == "master":
            labels[JOB_ROLE] = role
        pod = pod_from(source.template, owned_by(kind, metadata), labels, siblings=pods)
        own = [
            each.metadata.labels for each in pods if kubeflow.role_in(each.metadata.labels) == role
        ]
        if is_mpi_operator and role == "launcher":
            pod.metadata.labels |= {INDEX: "0"} if first else {}
            name = f"{metadata.name}-launcher"
            if not own and existing.find(JOBS, metadata.namespace, name) is None:
                job = Workload(
                    owned_by(kind, metadata, name), kind="Job", spec=WorkloadSpec(template=pod)
                )
                yield Child(JOBS, job, field)
            continue
        taken = {each.get(INDEX, "0") for each in own}  # The older launcher has no index.
        members = (
            Member(f"{metadata.name}-{role}-{index}", {INDEX: str(first + index)})
            for index in range(1 if source.replicas is None else source.replicas)
        )
        missing = [m for m in members if m.labels[INDEX] not in taken and m.name not in names]
        yield Pods(pod, f"{field}.template", missing)


KINDS = [
    JobKind(kind, _TrainingJob, partial(_make, operator))
    for operator, kind in kubeflow.BY_OPERATOR.items()
]
