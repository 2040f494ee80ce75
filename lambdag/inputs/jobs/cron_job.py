"""A CronJob stands for one run: the one that is active, or else the next."""

from collections.abc import Iterator

from lambdag.inputs.jobs.expansion import (
    Child,
    Existing,
    JobKind,
    Made,
    Note,
    file_kind,
    is_active,
    owned_by,
)
from lambdag.inputs.jobs.workload import JOB_NAME, Workload, WorkloadSpec, has_status
from lambdag.model.api import wire
from lambdag.model.gangs.jobs import ENDINGS
from lambdag.model.gangs.sources.job import JOBS

SCHEDULE_SUSPENDED = Note("Suspended", "its schedule is suspended")


class _JobTemplate(wire.Object, kw_only=True):
    spec: WorkloadSpec


class _Spec(wire.Fields):
    job_template: _JobTemplate
    suspend: bool = False


class _CronJob(wire.Object, kw_only=True):
    spec: _Spec


def _make(found: _CronJob, existing: Existing) -> Iterator[Made]:
    if found.spec.suspend:
        yield SCHEDULE_SUSPENDED
    elif not _is_running(found, existing):
        metadata = owned_by(KIND.kind, found.metadata, f"{found.metadata.name}-next")
        metadata.annotations = found.spec.job_template.metadata.annotations
        job = Workload(metadata, kind="Job", spec=found.spec.job_template.spec)
        yield Child(JOBS, job, "spec.jobTemplate.spec")


def _is_running(found: _CronJob, existing: Existing) -> bool:
    if jobs := existing.children(JOBS, "CronJob", found):
        return not all(has_status(each, *ENDINGS) for each in jobs)
    # The input may have a run's pods without its Job, whose name ends in the minute of the run.
    prefix = f"{found.metadata.name}-"
    return any(
        name.startswith(prefix) and _is_minute(name[len(prefix) :]) and any(map(is_active, pods))
        for name, pods in existing.by_label(found.metadata.namespace, JOB_NAME).items()
    )


def _is_minute(text: str) -> bool:
    return text.isdecimal() and len(text) >= 8


KIND = JobKind(file_kind("CronJob", "batch/v1", _CronJob), _CronJob, _make)
