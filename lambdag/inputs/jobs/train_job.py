"""A TrainJob stands for the JobSet that its runtime describes."""

import copy
from collections.abc import Iterator
from typing import Any

import msgspec

from lambdag.inputs.jobs import job_set
from lambdag.inputs.jobs.expansion import (
    FINISHED,
    SUSPENDED,
    Child,
    Existing,
    JobKind,
    Made,
    Note,
    Status,
    file_kind,
    owned_by,
)
from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs.sources.coscheduling import PLUGINS_GROUPS, CoschedulingSource
from lambdag.model.gangs.sources.volcano import VOLCANO_GROUPS, VolcanoSource
from lambdag.model.workloads.adapter import one_of
from lambdag.model.workloads.job_set import JOB_SETS

_VERSION = "trainer.kubeflow.org/v1alpha1"
_NODE = "node"  # The container that trains, and in an MPI runtime the entry of the workers.


class _Mpi(wire.Fields):
    run_launcher_as_node: bool = False


class _MlPolicy(wire.Fields):
    num_nodes: wire.Count = 1
    mpi: _Mpi | None = None


class _GroupPolicy(wire.Fields):
    coscheduling: wire.Json | None = None
    volcano: wire.Json | None = None


class _Template(wire.Object, kw_only=True):
    spec: job_set.Spec


class _RuntimeSpec(wire.Fields):
    template: _Template
    ml_policy: _MlPolicy = msgspec.field(default_factory=_MlPolicy)
    pod_group_policy: _GroupPolicy = msgspec.field(default_factory=_GroupPolicy)


class _Runtime(wire.Object, kw_only=True):
    spec: _RuntimeSpec


class _RuntimeRef(wire.Fields):
    name: str
    kind: str = ""


class _Trainer(wire.Fields):
    num_nodes: wire.Count | None = None
    resources_per_node: wire.Requirements = msgspec.field(default_factory=wire.Requirements)


class _Spec(wire.Fields):
    runtime_ref: _RuntimeRef
    trainer: _Trainer = msgspec.field(default_factory=_Trainer)
    annotations: dict[str, str] = {}  # For the JobSet.
    suspend: bool = False
    runtime_patches: list[Any] = []
    pod_template_overrides: list[Any] = []  # The names of the same in earlier releases.
    pod_spec_overrides: list[Any] = []


class _TrainJob(wire.Object, kw_only=True):
    spec: _Spec
    status: Status = msgspec.field(default_factory=Status)


_RUNTIMES = {
    name: file_kind(name, _VERSION, _Runtime, namespaced=name == "TrainingRuntime")
    for name in ("ClusterTrainingRuntime", "TrainingRuntime")
}


def _make(found: _TrainJob, existing: Existing) -> Iterator[Made]:
    metadata, spec, name = found.metadata, found.spec, found.spec.runtime_ref.name
    kind = one_of("spec.runtimeRef.kind", spec.runtime_ref.kind, *_RUNTIMES)
    if (is_finished := found.status.has("Complete", "Failed")) or spec.suspend:
        yield FINISHED if is_finished else SUSPENDED
    elif existing.find(JOB_SETS, metadata.namespace, metadata.name) is not None:
        return
    elif (runtime := existing.find(_RUNTIMES[kind], metadata.namespace, name)) is None:
        yield Note("MissingRuntime", f"the input has no {kind} {name[:253]} that can be read")
    else:
        for field, patches in (
            ("runtimePatches", spec.runtime_patches),
            ("podTemplateOverrides", spec.pod_template_overrides),
            ("podSpecOverrides", spec.pod_spec_overrides),
        ):
            if patches:
                yield Note("Unsupported", f"spec.{field} is not applied to its pods")
        made = _job_set(found, runtime.spec)
        yield from _pod_group(made, runtime.spec.pod_group_policy)
        field = "its runtime's spec.template.spec"
        yield Child(JOB_SETS, made, field)
        yield from job_set.make(made, existing, field)


def _job_set(found: _TrainJob, runtime: _RuntimeSpec) -> job_set.JobSet:
    spec, trainer, mpi = (
        copy.deepcopy(runtime.template.spec),
        found.spec.trainer,
        runtime.ml_policy.mpi,
    )
    count = runtime.ml_policy.num_nodes if trainer.num_nodes is None else trainer.num_nodes
    resources = trainer.resources_per_node
    of_trainer = wire.Requirements() if mpi and not mpi.run_launcher_as_node else resources
    if not any(each.is_trainer for each in spec.replicated_jobs) and trainer != _Trainer():
        raise BadInput(
            f"spec.trainer: no entry of its runtime has the label {job_set.STEP}: trainer"
        )
    for entry in spec.replicated_jobs:
        if entry.is_trainer:
            _resize(entry, 1 if mpi else count, of_trainer)
        elif mpi and entry.name == _NODE:
            _resize(entry, max(count - 1, 1) if mpi.run_launcher_as_node else count, resources)
    metadata = owned_by(KIND.kind, found.metadata, found.metadata.name)
    metadata.annotations = runtime.template.metadata.annotations | found.spec.annotations
    return job_set.JobSet(metadata, spec)


def _resize(entry: job_set.Entry, count: int, resources: wire.Requirements) -> None:
    spec = entry.template.spec
    entry.replicas, spec.parallelism, spec.completions = 1, count, count
    for container in spec.template.spec.containers:
        if container.name == _NODE:
            container.resources.requests |= resources.requests
            container.resources.limits |= resources.limits


def _pod_group(made: job_set.JobSet, policy: _GroupPolicy) -> Iterator[Child]:
    """Puts the JobSet's pods in the PodGroup that the policy asks for, which counts them all."""
    is_volcano = policy.volcano is not None
    if (stated := policy.volcano if is_volcano else policy.coscheduling) is None:
        return
    entries, name = made.spec.replicated_jobs, made.metadata.name
    for metadata in (each.template.spec.template.metadata for each in entries):
        if is_volcano:
            metadata.annotations[VolcanoSource.key] = name
        else:
            metadata.labels[CoschedulingSource.key] = name
    kind = VOLCANO_GROUPS if is_volcano else PLUGINS_GROUPS
    spec = stated | {"minMember": sum(each.pod_count for each in entries)}
    group = wire.decode({"spec": spec}, kind.wire_type)
    group.metadata = wire.Metadata(name, namespace=made.metadata.namespace)
    yield Child(kind, group)


KIND = JobKind(file_kind("TrainJob", _VERSION, _TrainJob), _TrainJob, _make)
RUNTIME_KINDS = [JobKind(each, _Runtime, lambda *_: ()) for each in _RUNTIMES.values()]
