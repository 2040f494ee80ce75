"""A JobSet in a file stands for the Jobs that its controller would create."""

import copy
from collections.abc import Iterator

from lambdag.inputs.files import kinds, limits
from lambdag.inputs.files.objects import Manifests
from lambdag.model.api import wire
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.workloads.job_set import GLOBAL_INDEX
from lambdag.model.workloads.job_set import NAME as JOB_SET_NAME


def add_jobs(objects: Manifests) -> None:
    """Adds the Jobs of each JobSet that has neither a Job nor a pod in the input."""
    if not (job_sets := list(objects.of(kinds.JobSet))):
        return
    started = {
        (found.metadata.namespace, found.metadata.labels.get(JOB_SET_NAME))
        for _, found in objects.of(wire.Object)
    }
    for place, job_set in job_sets:
        metadata = job_set.metadata
        if not (job_set.spec.suspend or (metadata.namespace, metadata.name) in started):
            with errors_at(place):
                for job in _jobs(job_set):
                    objects.add_made(job, place)


def _jobs(job_set: kinds.JobSet) -> Iterator[kinds.Workload]:
    metadata, index = job_set.metadata, 0
    if sum(each.replicas for each in job_set.spec.replicated_jobs) > limits.MAX_JOBS_OF_A_SET:
        raise BadInput(f"spec.replicatedJobs: over the limit of {limits.MAX_JOBS_OF_A_SET:,} Jobs")
    for replicated in job_set.spec.replicated_jobs:
        for replica in range(replicated.replicas):
            spec = copy.deepcopy(replicated.template.spec)
            spec.template.metadata.labels |= {
                JOB_SET_NAME: metadata.name,
                GLOBAL_INDEX: str(index),
                "jobset.sigs.k8s.io/replicatedjob-name": replicated.name,
                "jobset.sigs.k8s.io/job-index": str(replica),
            }
            name = f"{metadata.name}-{replicated.name}-{replica}"
            yield kinds.Workload(
                wire.Metadata(name, namespace=metadata.namespace), kind="Job", spec=spec
            )
            index += 1
