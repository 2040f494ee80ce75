"""The adapters, one for each kind of job."""

from typing import Any

from lambdag.model.gangs.layout import JobId
from lambdag.model.pods.pod import Pod
from lambdag.model.workloads import (
    job_set,
    kubeflow,
    leader_worker_set,
    plain_job,
    ray,
    spark,
    stateful_set,
    volcano_job,
)
from lambdag.model.workloads.adapter import Adapter

# The first that knows a pod wins: a LeaderWorkerSet's pods also belong to StatefulSets.
ALL: tuple[Adapter[Any], ...] = (
    leader_worker_set.LeaderWorkerSetAdapter(),
    job_set.JobSetAdapter(),
    kubeflow.KubeflowAdapter(),
    ray.RayAdapter(),
    spark.SparkAdapter(),
    volcano_job.VolcanoJobAdapter(),
    stateful_set.StatefulSetAdapter(),
)
PLAIN_JOBS = plain_job.PlainJobAdapter()
KINDS = tuple(kind for each in ALL for kind in each.kinds)
ANNOTATIONS = tuple(key for each in ALL for key in each.annotations)
_INFERRING_LABELS = frozenset(each.label for each in ALL if each.infers)


def job_of(pod: Pod, *, is_asked_by_job: bool = False) -> tuple[Adapter[Any], JobId] | None:
    """The pod's job and its adapter, if they could matter to its gang.

    `is_asked_by_job` if its controller is a Job whose own annotations ask to keep it close.
    """
    is_declared = (pod.stated_member if pod.job else pod.member) is not None
    if is_declared or not _INFERRING_LABELS.isdisjoint(pod.labels):
        for each in ALL:
            may_be = (is_declared or each.infers) and (not each.label or each.label in pod.labels)
            if may_be and (job := each.job_of(pod)) is not None:
                return each, job
    job = PLAIN_JOBS.job_of(pod) if is_asked_by_job or PLAIN_JOBS.may_ask(pod) else None
    return job and (PLAIN_JOBS, job)
