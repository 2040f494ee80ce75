"""A JobSet stands for the Jobs that its controller would have at one time."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from lambdag.inputs.creation_order import After
from lambdag.inputs.jobs import exclusive
from lambdag.inputs.jobs.expansion import (
    FINISHED,
    SUSPENDED,
    Child,
    Existing,
    JobKind,
    Made,
    Member,
    Note,
    Pods,
    Status,
    claim_volume,
    is_active,
    owned_by,
    picked,
    pod_from,
)
from lambdag.inputs.jobs.workload import Workload, WorkloadSpec, has_status
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.errors import BadInput, errors_at
from lambdag.model.gangs.membership import COMPLETION_INDEX
from lambdag.model.gangs.sources.job import JOBS
from lambdag.model.gangs.spec import MAX_SIZE
from lambdag.model.values import quantity
from lambdag.model.workloads import job_set
from lambdag.model.workloads.job_set import ENTRY, EXCLUSIVE, JOB_INDEX, NAME, NODE_SELECTOR

MAX_JOBS = 10_000
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"  # It marks the entry that a TrainJob sizes.
_JOB_KEY = f"{job_set.PREFIX}/job-key"
_NODE_LABEL, _NODE_TAINT = (
    f"alpha.{job_set.PREFIX}/{k}" for k in ("namespaced-job", "no-schedule")
)


class _JobTemplate(job_set.JobTemplate, kw_only=True):
    spec: WorkloadSpec


class Entry(job_set.ReplicatedJob, kw_only=True):
    name: str
    template: _JobTemplate
    replicas: wire.Count = 1

    @property
    def pod_count(self) -> int:
        return self.replicas * self.template.spec.pods_at_once

    @property
    def is_trainer(self) -> bool:
        return self.template.metadata.labels.get(STEP) == "trainer"


class _ClaimPolicy(wire.Fields):
    templates: list[wire.Claim] = []


class Spec(job_set.JobSetSpec):
    replicated_jobs: list[Entry] = []
    suspend: bool | None = None
    volume_claim_policies: list[_ClaimPolicy] = []


class _EntryStatus(wire.Named):
    succeeded: int = 0


class _Status(Status):
    restarts: int = 0
    replicated_jobs_status: list[_EntryStatus] = []


class JobSet(job_set.WireJobSet):
    """A JobSet, with all that it takes to make its Jobs."""

    spec: Spec = msgspec.field(default_factory=Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    def __post_init__(self) -> None:
        entries = self.spec.replicated_jobs
        if sum(each.replicas for each in entries) > MAX_JOBS:
            raise BadInput(f"spec.replicatedJobs: over the limit of {MAX_JOBS:,} Jobs")
        if sum(each.pod_count for each in entries) > MAX_SIZE:
            raise BadInput(f"spec.replicatedJobs: over the limit of {MAX_SIZE:,} pods")


def make(found: JobSet, existing: Existing, field: str = "spec") -> Iterator[Made]:
    """`field` is where the JobSet's spec is written."""
    if (is_finished := found.status.has("Completed", "Failed")) or found.spec.suspend:
        yield FINISHED if is_finished else SUSPENDED
        return
    metadata, entries = found.metadata, found.spec.replicated_jobs
    waits = {
        e.name: s.completed for e, s in zip(entries, job_set.starts_of(found.spec), strict=True)
    }
    pods = existing.pods(found, NAME)
    is_new = (completed := _completed(found, existing, pods, waits)) is None
    if completed is None:
        completed = _fullest_phase(entries, waits, field)
    running = {name for name in waits if waits[name] <= completed and name not in completed}
    if others := [n for n in waits if n not in running and (is_new or n not in completed)]:
        now = ", ".join(name for name in waits if name in running) or "the others"
        yield Note("NotConcurrent", f"{', '.join(others)} will not run at the same time as {now}")

    claims = [
        wire.Claim(
            owned_by(KIND.kind, metadata, f"{each.metadata.name}-{metadata.name}"), each.spec
        )
        for policy in found.spec.volume_claim_policies
        for each in policy.templates
    ]
    yield from (Child(catalog.PVCS, each, f"{field}.volumeClaimPolicies") for each in claims)
    run = {job_set.RESTARTS: str(found.status.restarts)}
    run |= {job_set.UID: metadata.uid} if metadata.uid else {}
    if siblings := list(filter(is_active, pods)):
        run = picked(siblings[0].metadata.labels, [job_set.RESTARTS, job_set.UID])
    first, with_pods = 0, {each.metadata.labels.get(ENTRY) for each in pods}
    for number, entry in enumerate(entries):
        place = f"{field}.replicatedJobs[{number}].template.spec"
        is_past = bool(running) and entry.name in completed and entry.name not in with_pods
        first_job = existing.find(JOBS, metadata.namespace, _job_name(found, entry, 0))
        if entry.name not in with_pods and first_job is None:
            earlier = [{NAME: metadata.name, ENTRY: each} for each in _awaited(found.spec, number)]
            yield After({NAME: metadata.name, ENTRY: entry.name}, earlier)
        for index in range(entry.replicas if is_past or entry.name in running else 0):
            labels = run | {job_set.GLOBAL_INDEX: str(first + index)}
            job = _job(found, entry, index, labels, siblings)
            if is_past:
                yield _succeeded_pods(job, f"{place}.template")
            elif existing.find(JOBS, metadata.namespace, job.metadata.name) is None:
                job.spec.template.spec.volumes += [claim_volume(c.metadata.name) for c in claims]
                yield Child(JOBS, job, place)
        first += entry.replicas


def _awaited(spec: Spec, number: int) -> list[str]:
    """The entries that must be Ready, or complete, before this one's Jobs are made."""
    if spec.startup_policy and spec.startup_policy.startup_policy_order == "InOrder":
        return [each.name for each in spec.replicated_jobs[:number]]
    return [each.name for each in spec.replicated_jobs[number].depends_on or ()]


def with_exclusive_rules(pods: Pods) -> Iterator[Made]:
    """A Job's pods, as JobSet's webhook leaves them."""
    metadata = pods.template.metadata
    node_label = metadata.annotations.get(EXCLUSIVE)
    if not node_label or NODE_SELECTOR in metadata.annotations or _JOB_KEY not in metadata.labels:
        yield pods
        return
    leader, follower = (pod_from(pods.template, metadata, {}) for _ in range(2))
    exclusive.make_exclusive(leader, _JOB_KEY, node_label, in_any_namespace=True)
    exclusive.keep_together(follower, picked(metadata.labels, [NAME, ENTRY, JOB_INDEX]), node_label)
    leaders = sum(each.labels.get(COMPLETION_INDEX) == "0" for each in pods.members[:1])
    yield pods._replace(template=leader, members=pods.members[:leaders])
    yield pods._replace(template=follower, members=pods.members[leaders:])
    own = picked(metadata.labels, [_JOB_KEY])
    yield After(own, [own | {COMPLETION_INDEX: "0"}])


def _job_name(found: JobSet, entry: Entry, index: int) -> str:
    return f"{found.metadata.name}-{entry.name}-{index}"


def _job(
    found: JobSet, entry: Entry, index: int, labels: dict[str, str], siblings: Sequence[wire.Pod]
) -> Workload:
    metadata, source, name = found.metadata, entry.template.spec, _job_name(found, entry, index)
    identity = {NAME: metadata.name, ENTRY: entry.name, JOB_INDEX: str(index)}
    labels = labels | identity | {_JOB_KEY: exclusive.group_key(metadata.namespace, name)}
    stated = metadata.annotations | entry.template.metadata.annotations
    placement = picked(stated, [EXCLUSIVE, NODE_SELECTOR]) if EXCLUSIVE in stated else {}
    pod = pod_from(source.template, wire.Metadata(), labels, placement, siblings)
    if NODE_SELECTOR in placement:
        pod.spec.node_selector[_NODE_LABEL] = f"{metadata.namespace}_{name}"
        pod.spec.tolerations.append(wire.Toleration(_NODE_TAINT, "Exists", effect="NoSchedule"))
    spec = replace(
        source,
        template=pod,
        selector=wire.LabelSelector(identity),
        completion_mode=source.completion_mode or "Indexed",
        suspend=False,  # The JobSet's own field decides.
    )
    owned = replace(
        owned_by(KIND.kind, metadata, name), annotations=entry.template.metadata.annotations
    )
    return Workload(owned, kind="Job", spec=spec)


def _succeeded_pods(job: Workload, field: str) -> Pods:
    """An entry that still runs may be in one gang with those that have completed."""
    indexes = ({COMPLETION_INDEX: str(each)} for each in range(job.spec.pods_at_once))
    members = [Member(f"{job.metadata.name}-done{n}", i, i) for n, i in enumerate(indexes)]
    pod = pod_from(job.spec.template, owned_by(JOBS, job.metadata), {})
    return Pods(pod, field, members, have_succeeded=True)


def _completed(
    found: JobSet, existing: Existing, pods: list[wire.Pod], waits: Mapping[str, frozenset[str]]
) -> frozenset[str] | None:
    """The entries that have completed. None if the JobSet has not started."""
    counted = {each.name: each.succeeded for each in found.status.replicated_jobs_status}
    of_entry = Counter(pod.metadata.labels.get(ENTRY) for pod in pods)
    succeeded = Counter(pod.metadata.labels.get(ENTRY) for pod in pods if pod.status.finished)
    completed, has_started = set[str](), False
    for entry in found.spec.replicated_jobs:
        name, spec = entry.name, entry.template.spec
        names = (_job_name(found, entry, index) for index in range(entry.replicas))
        jobs = list(filter(None, (existing.find(JOBS, found.metadata.namespace, n) for n in names)))
        if jobs or of_entry[name] or counted.get(name):
            has_started = True
            completed |= waits[name]
            by_pods = succeeded[name] // max(spec.completions or spec.parallelism, 1)
            by_jobs = sum(has_status(each, "Complete") for each in jobs)
            if max(counted.get(name, 0), by_jobs, by_pods) >= entry.replicas:
                completed.add(name)
    return frozenset(completed) if has_started else None


def _fullest_phase(
    entries: list[Entry], waits: Mapping[str, frozenset[str]], field: str
) -> frozenset[str]:
    """The entries that have completed by the time the JobSet needs the most. Ties go to the first.

    Whether its initializers fit says little about a job.
    """
    if len(phases := list(dict.fromkeys(waits.values()))) < 2:
        return frozenset()
    needs = {}
    for number, entry in enumerate(entries):
        with errors_at(f"{field}.replicatedJobs[{number}]"):
            needs[entry.name] = _needs(entry)

    def size(completed: frozenset[str]) -> list[int]:
        running = (needs[n] for n in waits if waits[n] <= completed and n not in completed)
        return [sum(each) for each in zip(*running, strict=True)]

    return max(phases, key=size)


def _needs(entry: Entry) -> tuple[int, ...]:
    """Whether it trains, and then its devices, CPU, memory and pods."""
    spec, amounts = entry.template.spec.template.spec, Counter[str]()
    for own in (each.resources for each in spec.containers):
        amounts.update(quantity.parse_resource_list(own.limits | own.requests, "resources"))
    devices = sum(n for name, n in amounts.items() if "/" in name) + 1000 * len(
        spec.resource_claims
    )
    each_pod = devices, amounts[quantity.CPU], amounts[quantity.MEMORY], 1
    return entry.is_trainer, *(entry.pod_count * each for each in each_pod)


KIND = JobKind(job_set.JOB_SETS, JobSet, make)
