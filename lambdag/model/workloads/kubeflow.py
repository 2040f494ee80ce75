"""The jobs of Kubeflow's training operator, and the MPIJobs of its MPI operator."""

from collections.abc import Mapping
from functools import partial

import msgspec

from lambdag.model.api import wire
from lambdag.model.gangs.layout import JobId, Layout, PodSet, Template
from lambdag.model.gangs.membership import index_in
from lambdag.model.gangs.spec import checked_count
from lambdag.model.pods.pod import Pod
from lambdag.model.workloads.adapter import Adapter, JobOwner, Position, one_of, owner_kind

PREFIX = "training.kubeflow.org"
NAME, OPERATOR = f"{PREFIX}/job-name", f"{PREFIX}/operator-name"
REPLICA_TYPE, JOB_ROLE, INDEX = (
    f"{PREFIX}/{each}" for each in ("replica-type", "job-role", "replica-index")
)
MPI_OPERATOR = "mpi-operator"
_LEADS = ("launcher", "chief", "master")
_RANKED = (*_LEADS, "ps", "worker", "evaluator")


class ReplicaSpec(wire.Fields):
    replicas: int | None = None
    template: wire.Pod = msgspec.field(default_factory=wire.Pod)


class _SchedulingPolicy(wire.Fields):
    min_available: int | None = None


class RunPolicy(wire.Fields):
    scheduling_policy: _SchedulingPolicy | None = None


class _ElasticPolicy(wire.Fields):
    min_replicas: int | None = None


class TrainingSpec(wire.Fields):
    """The spec of any of these kinds. Each has one of the maps."""

    pytorch_replica_specs: dict[str, ReplicaSpec] = {}
    tf_replica_specs: dict[str, ReplicaSpec] = {}
    xgb_replica_specs: dict[str, ReplicaSpec] = {}
    paddle_replica_specs: dict[str, ReplicaSpec] = {}
    jax_replica_specs: dict[str, ReplicaSpec] = {}
    mpi_replica_specs: dict[str, ReplicaSpec] = {}
    run_policy: RunPolicy = msgspec.field(default_factory=RunPolicy)
    elastic_policy: _ElasticPolicy | None = None
    launcher_creation_policy: str = ""

    @property
    def by_role(self) -> dict[str, ReplicaSpec]:
        """In order of rank."""
        stated = self.pytorch_replica_specs | self.tf_replica_specs | self.xgb_replica_specs
        stated |= self.paddle_replica_specs | self.jax_replica_specs | self.mpi_replica_specs
        found = {key.lower(): each for key, each in stated.items()}
        return {role: found[role] for role in (*_RANKED, *found) if role in found}


class _ReplicaStatus(wire.Fields):
    succeeded: int = 0


class TrainingStatus(wire.Fields):
    replica_statuses: dict[str, _ReplicaStatus | None] | None = None


class WireTrainingJob(wire.Object):
    spec: TrainingSpec = msgspec.field(default_factory=TrainingSpec)
    status: TrainingStatus = msgspec.field(default_factory=TrainingStatus)


def _from_wire(found: WireTrainingJob) -> JobOwner:
    spec, pod_sets = found.spec, []
    known = "AtStartup", "WaitForWorkersReady"
    start = one_of("spec.launcherCreationPolicy", spec.launcher_creation_policy, *known)
    for role, each in spec.by_role.items():
        count = checked_count(
            f"replicas of {role[:80]!r}", 1 if each.replicas is None else each.replicas
        )
        is_late = role == "launcher" and start == "WaitForWorkersReady"
        stage, needed = role if is_late else "", min(count, 1) if role in _LEADS else 0
        template = Template.of(each.template)
        pod_sets.append(PodSet(role, count, template, needed, stage=stage, order=int(is_late)))
    policy, elastic = spec.run_policy.scheduling_policy, spec.elastic_policy
    minimum = checked_count(
        "spec.runPolicy.schedulingPolicy.minAvailable", (policy and policy.min_available) or 0
    ) or checked_count("spec.elasticPolicy.minReplicas", (elastic and elastic.min_replicas) or 0)
    layout = Layout(
        tuple(pod_sets),
        minimum or None,
        coordinators=frozenset(["launcher"]),
        # TensorFlow's workers can be asynchronous, and nothing waits for its evaluator.
        may_run_short=bool(spec.tf_replica_specs),
    )
    statuses = (found.status.replica_statuses or {}).items()
    done = tuple((key.lower(), each.succeeded) for key, each in statuses if each and each.succeeded)
    return JobOwner(found.metadata.uid, layout, succeeded=done)


_kind = partial(owner_kind, wire_type=WireTrainingJob, convert=_from_wire)
BY_OPERATOR = {
    f"{name.lower()}-controller": _kind(name, "kubeflow.org/v1")
    for name in ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "MPIJob")
} | {MPI_OPERATOR: _kind("MPIJob", "kubeflow.org/v2beta1")}


def role_in(labels: Mapping[str, str]) -> str:
    return (labels.get(REPLICA_TYPE) or labels.get(JOB_ROLE, "")).lower()


class KubeflowAdapter(Adapter[JobOwner]):
    """It goes by labels alone, since the MPI operator's launcher belongs to a batch Job."""

    label = NAME
    kinds = tuple(BY_OPERATOR.values())

    def job_of(self, pod: Pod) -> JobId:
        operator = pod.labels.get(OPERATOR, "")  # It also tells the two kinds of MPIJob apart.
        return JobId(BY_OPERATOR.get(operator), pod.namespace, pod.labels[NAME], run=operator)

    def position(self, owner: JobOwner | None, pod: Pod) -> Position:
        role = role_in(pod.labels)
        return Position(
            role, (index_in(pod.labels, [INDEX]),), owner.stage_of(role) if owner else ""
        )
