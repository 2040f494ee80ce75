"""The wire types of Kubernetes' own controllers, with all that it takes to make their pods."""

import msgspec

from lambdag.model.api import wire
from lambdag.model.gangs import jobs
from lambdag.model.pods import groups

JOB_NAME = "job-name"  # The label of a Job's pods.


class WorkloadSpec(jobs.JobSpec, kw_only=True):
    """A Job's spec with its whole pod template, and the fields of the other controllers."""

    template: wire.Pod
    selector: wire.LabelSelector | None = None
    completion_mode: str = ""
    scheduling: wire.Json | None = None  # It becomes the spec of its PodGroup.
    replicas: wire.Count = 1
    ordinals: groups.Ordinals = msgspec.field(default_factory=groups.Ordinals)
    volume_claim_templates: list[wire.Claim] = []
    pod_management_policy: str = groups.ORDERED


class _WorkloadStatus(jobs.JobStatus):
    update_revision: str = ""


class Workload(jobs.WireJob, kw_only=True):
    """A Job, Deployment, ReplicaSet or StatefulSet."""

    kind: str
    spec: WorkloadSpec
    status: _WorkloadStatus = msgspec.field(default_factory=_WorkloadStatus)


def has_status(job: jobs.WireJob, *types: str) -> bool:
    return any(each.type in types and each.status == "True" for each in job.status.conditions)


def stateful_labels(pod_name: str) -> dict[str, str]:
    """What a StatefulSet adds to each of its pods."""
    ordinal = pod_name.rpartition("-")[2]
    return {"statefulset.kubernetes.io/pod-name": pod_name, "apps.kubernetes.io/pod-index": ordinal}
