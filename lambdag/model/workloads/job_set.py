"""JobSets, and so the TrainJobs that make them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs import closeness
from lambdag.model.gangs.jobs import JobSpec
from lambdag.model.gangs.layout import JobId, Layout, PodSet, Template
from lambdag.model.gangs.membership import COMPLETION_INDEX, RANK_KEYS, index_in
from lambdag.model.gangs.spec import Closeness, checked_count
from lambdag.model.pods.pod import Pod
from lambdag.model.values import selectors
from lambdag.model.workloads.adapter import (
    MAX_POD_SETS,
    Adapter,
    JobOwner,
    Position,
    exclusive_policy,
    one_of,
    owner_kind,
)

PREFIX = "jobset.sigs.k8s.io"
NAME, UID, RESTARTS = (
    f"{PREFIX}/{each}" for each in ("jobset-name", "jobset-uid", "restart-attempt")
)
ENTRY, JOB_INDEX = f"{PREFIX}/replicatedjob-name", f"{PREFIX}/job-index"
GLOBAL_INDEX = f"{PREFIX}/job-global-index"
EXCLUSIVE = f"alpha.{PREFIX}/exclusive-topology"
NODE_SELECTOR = f"alpha.{PREFIX}/node-selector"  # The user has labelled nodes for each Job.


class Dependency(wire.Fields):
    name: str = ""
    status: str = ""


class JobTemplate(wire.Object):
    spec: JobSpec = msgspec.field(default_factory=JobSpec)


class ReplicatedJob(wire.Fields):
    name: str = ""
    replicas: int = 1
    depends_on: list[Dependency] | None = None
    template: JobTemplate = msgspec.field(default_factory=JobTemplate)


class _StartupPolicy(wire.Fields):
    startup_policy_order: str = ""


class JobSetSpec(wire.Fields):
    startup_policy: _StartupPolicy | None = None
    replicated_jobs: Sequence[ReplicatedJob] = []


class WireJobSet(wire.Object):
    spec: JobSetSpec = msgspec.field(default_factory=JobSetSpec)


class Start(NamedTuple):
    """When an entry's Jobs are made."""

    stage: str = ""
    depth: int = 0  # The longest chain of entries that it waits for.
    completed: frozenset[str] = frozenset()  # The entries that have completed by then.


class _Entry(NamedTuple):
    name: str
    stage: str = ""
    is_exclusive: bool = False
    job_size: int = 0


class JobSet(JobOwner, frozen=True):
    """A JobSet."""

    entries: tuple[_Entry, ...] = ()


def starts_of(spec: JobSetSpec) -> list[Start]:
    """For each entry. Raises `BadInput`."""
    order = spec.startup_policy.startup_policy_order if spec.startup_policy else ""
    if one_of("spec.startupPolicy.startupPolicyOrder", order, "AnyOrder", "InOrder") == "InOrder":
        return [Start(str(index), index) for index in range(len(spec.replicated_jobs))]
    starts, by_name = list[Start](), dict[str, Start]()
    for index, entry in enumerate(spec.replicated_jobs):
        field, depth, completed = f"spec.replicatedJobs[{index}].dependsOn", 0, set[str]()
        for each in entry.depends_on or ():
            # In an old snapshot the entries have no names.
            if (before := by_name.get(each.name if entry.name else "")) is None:
                raise BadInput(f"{field} names {each.name[:80]!r}, which is no earlier entry")
            if one_of(f"{field}.status", each.status, "Ready", "Complete") == "Complete":
                completed.add(each.name)
            depth, completed = max(depth, before.depth + 1), completed | before.completed
        stage = ",".join(sorted(f"{each.name} {each.status}" for each in entry.depends_on or ()))
        by_name[entry.name] = start = Start(stage, depth, frozenset(completed))
        starts.append(start)
    return starts


def exclusive_key(found: WireJobSet, entry: ReplicatedJob) -> str:
    """The node label for which JobSet's webhook holds back each Job's pods but the first."""
    annotations = found.metadata.annotations | entry.template.metadata.annotations
    return "" if NODE_SELECTOR in annotations else annotations.get(EXCLUSIVE, "")


def _from_wire(found: WireJobSet) -> JobSet:
    pod_sets, policies, entries = list[PodSet](), [], []
    for entry, start in zip(found.spec.replicated_jobs, starts_of(found.spec), strict=True):
        key = exclusive_key(found, entry)
        pod_sets += _pod_sets(entry, start, is_exclusive=bool(key))
        entries.append(_Entry(entry.name, start.stage, bool(key), entry.template.spec.pods_at_once))
        if key or entry.template.spec.pods_at_once > 1:
            own = selectors.from_labels({ENTRY: entry.name})
            policies.append(replace(exclusive_policy(entry.name, (JOB_INDEX,), key), selector=own))
    layout = Layout(
        tuple(pod_sets),
        policies=tuple(policies),
        coordinators=frozenset(["launcher"]),  # As the runtimes of a TrainJob call it.
        may_run_short=True,
    )
    return JobSet(found.metadata.uid, layout, tuple(entries))


def _pod_sets(entry: ReplicatedJob, start: Start, *, is_exclusive: bool) -> Iterator[PodSet]:
    field, spec = f"the entry {entry.name[:80]!r}", entry.template.spec
    job_count = checked_count(f"replicas of {field}", entry.replicas)
    size = checked_count(f"parallelism of {field}", spec.pods_at_once)
    phase, template = ",".join(sorted(start.completed)), Template.of(spec.template)
    first = PodSet(entry.name, 1, template, stage=start.stage, order=2 * start.depth, phase=phase)
    if not (is_exclusive and size):
        yield replace(first, count=job_count * size)
        return
    for index in map(
        str, range(checked_count(f"replicas of {field}", job_count, most=MAX_POD_SETS))
    ):
        yield (own := replace(first, labels=((ENTRY, entry.name), (JOB_INDEX, index))))
        yield replace(own, count=size - 1, stage=_rest_of(entry.name, index), order=own.order + 1)


def _rest_of(entry: str, job_index: str) -> str:
    """Each Job's later pods are a stage of their own, since one Job can be made again alone."""
    return f"rest of {entry} {job_index}"


JOB_SETS = owner_kind("JobSet", "jobset.x-k8s.io/v1alpha2", WireJobSet, _from_wire)


class JobSetAdapter(Adapter[JobSet]):
    """Each restart is a new gang, and so are the entries that wait for others to complete."""

    label = NAME
    kinds = (JOB_SETS,)
    annotations = (GLOBAL_INDEX, EXCLUSIVE, NODE_SELECTOR)

    def job_of(self, pod: Pod) -> JobId:
        labels = pod.labels
        uid, restarts = labels.get(UID, ""), labels.get(RESTARTS, "0")
        return JobId(JOB_SETS, pod.namespace, labels[NAME], uid, run=restarts)

    def position(self, owner: JobSet | None, pod: Pod) -> Position:
        stated, role = pod.labels | pod.annotations, pod.labels.get(ENTRY, "")
        _, stage, is_exclusive, _ = _entry_of(owner, pod)
        if is_exclusive and index_in(stated, [COMPLETION_INDEX]):
            stage = _rest_of(role, pod.labels.get(JOB_INDEX, ""))
        rank = index_in(stated, [GLOBAL_INDEX, JOB_INDEX]), index_in(stated, RANK_KEYS)
        return Position(role, rank, stage)

    def closeness(self, owner: JobSet | None, pod: Pod) -> tuple[Closeness, ...]:
        """An entry's Jobs share one template. As in Kueue, a slice is one Job by default."""
        if not pod.closeness:
            return ()
        stated, size = pod.labels | pod.annotations, _entry_of(owner, pod).job_size
        index = index_in(stated, [JOB_INDEX]) * size + index_in(stated, [COMPLETION_INDEX])
        return closeness.in_slices(pod.closeness, index if size else None, size)

    def marks_at(self, role: str, index: int) -> dict[str, str]:
        return {ENTRY: role, JOB_INDEX: "0", COMPLETION_INDEX: str(index)}


def _entry_of(owner: JobSet | None, pod: Pod) -> _Entry:
    name = pod.labels.get(ENTRY, "")
    return next((e for e in (owner.entries if owner else ()) if e.name == name), _Entry(name))
