"""Volcano's Jobs."""

import graphlib
from collections.abc import Sequence

import msgspec

from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs.layout import JobId, Layout, PodSet, Template
from lambdag.model.gangs.membership import RANK_KEYS, ROLE_KEY, index_in
from lambdag.model.gangs.spec import checked_count
from lambdag.model.pods.pod import Pod
from lambdag.model.workloads.adapter import Adapter, JobOwner, Position, owner_kind

NAME = "volcano.sh/job-name"


class _Dependencies(wire.Fields):
    name: list[str] = []
    iteration: str = ""


class Task(wire.Fields):
    name: str = ""
    replicas: int = 0
    template: wire.Pod = msgspec.field(default_factory=wire.Pod)
    depends_on: _Dependencies | None = None


class VolcanoJobSpec(wire.Fields):
    tasks: Sequence[Task] = []


class WireVolcanoJob(wire.Object):
    spec: VolcanoJobSpec = msgspec.field(default_factory=VolcanoJobSpec)


def _from_wire(found: WireVolcanoJob) -> JobOwner:
    tasks, depths = found.spec.tasks, dict[str, int]()
    before = {task.name: task.depends_on.name if task.depends_on else [] for task in tasks}
    try:
        for name in graphlib.TopologicalSorter(before).static_order():
            depths[name] = max((depths[each] + 1 for each in before.get(name, ())), default=0)
    except graphlib.CycleError:
        raise BadInput("spec.tasks depend on each other in a cycle") from None
    pod_sets = (
        PodSet(
            task.name,
            checked_count(f"replicas of the task {task.name[:80]!r}", task.replicas),
            Template.of(task.template),
            stage=task.name if before[task.name] else "",
            order=depths[task.name],
        )
        for task in tasks
    )
    return JobOwner(found.metadata.uid, Layout(tuple(pod_sets)))


VOLCANO_JOBS = owner_kind("Job", "batch.volcano.sh/v1alpha1", WireVolcanoJob, _from_wire)


class VolcanoJobAdapter(Adapter[JobOwner]):
    """Its PodGroup is the gang. A task with `dependsOn` is a later stage."""

    label = NAME
    kinds = (VOLCANO_JOBS,)
    infers = False

    def job_of(self, pod: Pod) -> JobId:
        return JobId(VOLCANO_JOBS, pod.namespace, pod.labels[NAME])

    def position(self, owner: JobOwner | None, pod: Pod) -> Position:
        stated = pod.labels | pod.annotations
        role = stated.get(ROLE_KEY, "")
        return Position(role, (index_in(stated, RANK_KEYS),), owner.stage_of(role) if owner else "")
