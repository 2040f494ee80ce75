"""StatefulSets that make each pod only once the one before it is Ready."""

import functools

from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs.layout import JobId, Layout, PodSet, Template
from lambdag.model.pods import groups
from lambdag.model.pods.pod import Pod
from lambdag.model.workloads.adapter import MAX_POD_SETS, Adapter, Position

STATEFUL_SETS = ObjectKind("StatefulSet", "apps", groups.WireController, groups.replicas_from_wire)


class StatefulSetAdapter(Adapter[groups.Replicas]):
    """In a declared gang, each pod is a stage."""

    infers = False

    def job_of(self, pod: Pod) -> JobId | None:
        owner = pod.controller
        if owner is None or owner.kind != "StatefulSet" or owner.group not in ("apps", ""):
            return None
        return JobId(STATEFUL_SETS, pod.namespace, owner.key.partition("/")[2])

    def layout(self, owner: groups.Replicas, pod: Pod) -> Layout | None:
        return (
            _layout(owner.template, owner.first_ordinal, owner.wanted) if owner.is_ordered else None
        )

    def position(self, owner: groups.Replicas | None, pod: Pod) -> Position:
        return Position("", stage=pod.name.rpartition("-")[2])


@functools.lru_cache(maxsize=256)
def _layout(packed: bytes, first: int, count: int) -> Layout:
    template, ordinals = Template(packed=packed), range(first, first + min(count, MAX_POD_SETS))
    pod_sets = tuple(PodSet("", 1, template, stage=str(each), order=each) for each in ordinals)
    return Layout(pod_sets, may_run_short=True)
