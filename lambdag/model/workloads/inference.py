"""Which gang a job's pod is in.

A PodGroup wins, then our label or size, then the job itself, and then Kueue's group.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from lambdag.model.api.kind import ObjectKind
from lambdag.model.errors import BadInput
from lambdag.model.gangs import closeness
from lambdag.model.gangs.jobs import Job
from lambdag.model.gangs.layout import JobId, Layout, PodSet, Stage
from lambdag.model.gangs.sources.job import JOBS, JobSource
from lambdag.model.gangs.sources.kueue import SERVING, KueueSource
from lambdag.model.gangs.sources.label import LabelSource, UnlabelledSource
from lambdag.model.gangs.sources.workload import InferredSource, WorkloadSource
from lambdag.model.gangs.spec import GANG_KEY, Closeness, GangId, Membership, topology_of
from lambdag.model.pods.pod import Pod
from lambdag.model.workloads import adapters
from lambdag.model.workloads.adapter import Adapter, AnyOwner, Position, Unreadable
from lambdag.model.workloads.shares import Share, share_of
from lambdag.model.workloads.stateful_set import STATEFUL_SETS

Lookup = Callable[[ObjectKind[Any]], Mapping[str, Any]]
Infers = Callable[[Pod, JobId, Membership], bool]
# Hears what a pod asks for, and says whether any pod of its job has a required topology.
Requires = Callable[[JobId, tuple[Closeness, ...]], bool]
_OURS = (JobSource.name, LabelSource.name, UnlabelledSource.name)


class Reading(NamedTuple):
    """What a pod and its owner say of their job."""

    adapter: Adapter[Any]
    job: JobId
    position: Position
    layout: Layout | None = None
    share: Share | None = None
    is_owner_missing: bool = False
    problem: str = ""  # Why there is no layout, though the owner is there.
    closeness: tuple[Closeness, ...] = ()


def read(pod: Pod, objects: Lookup, requires: Requires) -> Reading | None:
    """None unless the pod is of a known kind of job."""
    controller = pod.controller
    of_job = controller and controller.kind == "Job" and objects(JOBS).get(controller.key)
    if (found := adapters.job_of(pod, is_asked_by_job=bool(of_job and of_job.closeness))) is None:
        return None
    adapter, job = found
    owner, problem = None if job.kind is None else objects(job.kind).get(job.key), ""
    if isinstance(owner, Unreadable):
        problem, owner = owner.cause, None
    elif owner is not None and _is_another_run(pod, job, owner.uid):
        owner = None
    position = adapter.position(owner, pod)
    close = _closeness(adapter, owner, pod, job, position.role)
    reading, is_asked = Reading(adapter, job, position, closeness=close), requires(job, close)
    if problem or (adapter.needs_owner and owner is None):
        return reading._replace(problem=problem, is_owner_missing=not problem)
    try:
        layout, label = adapter.layout(owner, pod), pod.labels.get(GANG_KEY)
        share = share_of(layout, position.role, label, is_asked=is_asked) if layout else None
    except BadInput as error:
        return reading._replace(problem=str(error))
    return reading._replace(layout=layout, share=share)


def resolve(pod: Pod, objects: Lookup, infers: Infers, requires: Requires) -> Pod:
    """The pod, in the gang that follows from its owner as it is now.

    `infers` says whether the pod may be put in a gang that nobody asked for.
    """
    if (reading := read(pod, objects, requires)) is None:
        return pod
    stated = pod.stated_member if pod.job else pod.member
    member = _membership(pod, stated, reading, infers)
    if pod.job is not None and member == pod.member:
        return pod
    return replace(pod, member=member, job=reading.job, stated_member=stated)


def closeness_of_followers(
    member: Pod, pod_set: PodSet, objects: Lookup
) -> Iterator[tuple[Closeness, ...]]:
    """For each pod of a set that the member's job has yet to make, what it will ask for."""
    found, stage = adapters.job_of(member), member.stage
    assert found is not None
    assert stage is not None
    stated = closeness.stated_in(dict(pod_set.template.annotations))
    stated = member.closeness if member.role == pod_set.role else stated
    if not (stated or (member.member and member.member.closeness)):
        yield from itertools.repeat((), pod_set.count)
        return
    (adapter, job), role = found, pod_set.role
    owner = job.kind and objects(job.kind).get(job.key)
    own = (each for each in stage.layout.pod_sets if each.role == role)
    earlier = itertools.takewhile(
        lambda s: (s.stage, s.labels) != (pod_set.stage, pod_set.labels), own
    )
    first = sum(each.count for each in earlier)
    for index in range(first, first + pod_set.count):
        marks = adapter.marks_at(role, index)
        labels, annotations = member.labels | marks, member.annotations | marks
        pod = replace(member, labels=labels, annotations=annotations, closeness=stated)
        # A template's long annotations are cut short, so a fault may be only that.
        yield tuple(each for each in _closeness(adapter, owner, pod, job, role) if not each.problem)


def _membership(
    pod: Pod, stated: Membership | None, reading: Reading, infers: Infers
) -> Membership | None:
    source, share = stated.gang.source if stated else "", reading.share
    # Our label can join several StatefulSets, and a Job has a source of its own. On the other
    # kinds it never merges two jobs.
    kind = reading.job.kind
    is_apart = kind is STATEFUL_SETS or (kind is JOBS and source == JobSource.name)
    is_ours = source in _OURS and not is_apart
    if stated and not is_ours and (source != KueueSource.name or stated.problem):
        return _staged(stated, reading)
    if is_ours or (share and share.is_declared and reading.adapter.infers):
        return _in_job(WorkloadSource.name, pod, stated if is_ours else None, reading)
    if share and reading.adapter.infers and share.layout.total > 1:
        member = _in_job(InferredSource.name, pod, None, reading)
        if infers(pod, reading.job, member):
            return member
    # Nobody asked for a group that Kueue has added by itself, so it must not wait on a guess.
    is_unasked = pod.annotations.get(SERVING) == "true" and not any(
        c.is_required for c in pod.closeness
    )
    return None if stated is None or is_unasked else _staged(stated, reading)


def _staged(stated: Membership, reading: Reading) -> Membership:
    """A gang that the pod names. Its job only adds the stages, and what the pod leaves unsaid."""
    job, position, layout = reading.job, reading.position, reading.layout
    stated = replace(stated, closeness=reading.closeness)
    if layout is None:
        return replace(stated, owner_problem=_owner_problem(reading))
    role, rank = stated.role or position.role, _rank(reading) if position.rank else stated.rank
    return replace(stated, role=role, rank=rank, stage=Stage(job, layout, position.stage))


def _in_job(source: str, pod: Pod, stated: Membership | None, reading: Reading) -> Membership:
    job, position, share = reading.job, reading.position, reading.share
    name = pod.labels.get(GANG_KEY, job.name) + (f"-{job.group}" if job.group else "")
    run = job.group, job.run, share.name if share else ""
    gang = GangId(source, job.namespace, name, job.title, job.uid, "/".join(run))
    if stated is None:
        size = position.size if source == InferredSource.name else None
        stated = Membership(gang, size, topology_of(pod.annotations))
    return replace(
        stated,
        gang=gang,
        role=position.role,
        rank=_rank(reading),
        stage=share and Stage(job, share.layout, position.stage),
        owner_problem=_owner_problem(reading),
        closeness=reading.closeness,
    )


def _closeness(
    adapter: Adapter[Any], owner: object, pod: Pod, job: JobId, role: str
) -> tuple[Closeness, ...]:
    """What the pod's template asks for, and what its owner asks of all its pods."""
    found = adapter.closeness(owner, pod)
    if isinstance(owner, AnyOwner | Job) and owner.closeness:
        selector = [each.key for each in pod.constraints.selector]
        found = closeness.as_decided(owner.closeness, pod.annotations, selector, pod.gates) + found
    return found and closeness.in_template(found, f"{job.name}/{job.group}/{role}")


def _owner_problem(reading: Reading) -> str:
    return reading.problem and f", which cannot be used: {reading.problem}"


def _rank(reading: Reading) -> tuple[int, ...]:
    """The roles go in the order of the layout."""
    role, rank = reading.position.role, reading.position.rank
    pod_sets = reading.layout.pod_sets if reading.layout else ()
    return next((n for n, each in enumerate(pod_sets) if each.role == role), 0), *rank


def _is_another_run(pod: Pod, job: JobId, owner_uid: str) -> bool:
    """Whether the owner's name has since been taken by another object."""
    uid, owner = job.uid, pod.controller
    if (
        not uid
        and owner
        and job.kind
        and (owner.group, owner.kind) == (job.kind.group, job.kind.name)
    ):
        uid = owner.uid
    return bool(uid and owner_uid and uid != owner_uid)
