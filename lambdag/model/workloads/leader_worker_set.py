"""LeaderWorkerSets. Each group is a gang."""

import functools
from collections import Counter
from collections.abc import Mapping

import msgspec

from lambdag.model.api import wire
from lambdag.model.errors import BadInput
from lambdag.model.gangs import closeness
from lambdag.model.gangs.layout import JobId, Layout, Pairs, PodSet, Template
from lambdag.model.gangs.membership import index_in, size_in
from lambdag.model.gangs.spec import Closeness, SubGroupPolicy
from lambdag.model.pods.pod import Pod
from lambdag.model.workloads.adapter import (
    MAX_POD_SETS,
    Adapter,
    AnyOwner,
    Position,
    exclusive_policy,
    one_of,
    owner_kind,
)

PREFIX = "leaderworkerset.sigs.k8s.io"
NAME, GROUP, REVISION = (
    f"{PREFIX}/{each}" for each in ("name", "group-index", "template-revision-hash")
)
SIZE, WORKER = f"{PREFIX}/size", f"{PREFIX}/worker-index"
SUBGROUP, SUBGROUP_SIZE = f"{PREFIX}/subgroup-index", f"{PREFIX}/subgroup-size"
SUBGROUP_POLICY = f"{PREFIX}/subgroup-policy-type"
EXCLUSIVE = f"{PREFIX}/exclusive-topology"
SUBGROUP_EXCLUSIVE = f"{PREFIX}/subgroup-exclusive-topology"


class GroupTemplate(wire.Fields):
    leader_template: wire.Pod | None = None
    worker_template: wire.Pod = msgspec.field(default_factory=wire.Pod)
    restart_policy: str = ""


class SetSpec(wire.Fields):
    startup_policy: str = ""
    leader_worker_template: GroupTemplate = msgspec.field(default_factory=GroupTemplate)


class WireLeaderWorkerSet(wire.Object):
    spec: SetSpec = msgspec.field(default_factory=SetSpec)


class LeaderWorkerSet(AnyOwner, frozen=True, cache_hash=True):
    """What the pods of a group do not show. Sizes are theirs, since a rollout can change them."""

    uid: str
    leader: Template
    worker: Template
    waits_for_leader: bool
    remakes_group: bool
    exclusive_key: str
    subgroup_exclusive_key: str


def _from_wire(found: WireLeaderWorkerSet) -> LeaderWorkerSet:
    group, annotations = found.spec.leader_worker_template, found.metadata.annotations
    start = one_of("spec.startupPolicy", found.spec.startup_policy, "LeaderCreated", "LeaderReady")
    return LeaderWorkerSet(
        found.metadata.uid,
        Template.of(group.leader_template or group.worker_template),
        Template.of(group.worker_template),
        start == "LeaderReady",
        group.restart_policy not in ("None", "Default"),  # The second is the first's old name.
        annotations.get(EXCLUSIVE, ""),
        annotations.get(SUBGROUP_EXCLUSIVE, ""),
    )


LEADER_WORKER_SETS = owner_kind(
    "LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1", WireLeaderWorkerSet, _from_wire
)


class LeaderWorkerSetAdapter(Adapter[LeaderWorkerSet]):
    """With `LeaderReady` or an exclusive topology, the workers are a later stage."""

    label = NAME
    kinds = (LEADER_WORKER_SETS,)
    annotations = (SIZE, SUBGROUP_SIZE, SUBGROUP_POLICY, EXCLUSIVE, SUBGROUP_EXCLUSIVE)

    def job_of(self, pod: Pod) -> JobId | None:
        labels = pod.labels
        if GROUP not in labels:
            return None
        run = labels[GROUP], labels.get(REVISION, "")
        return JobId(LEADER_WORKER_SETS, pod.namespace, labels[NAME], "", *run)

    def layout(self, owner: LeaderWorkerSet, pod: Pod) -> Layout:
        stated = pod.annotations
        size = size_in(stated, SIZE)
        if (index := index_in(pod.labels, [WORKER])) >= size:
            raise BadInput(f"the label {WORKER} is {index}, but the group's size is {size}")
        return _layout(
            _as_stated(owner, pod),
            pod.labels[GROUP],
            size,
            size_in(stated, SUBGROUP_SIZE) if SUBGROUP_SIZE in stated else 0,
            stated.get(SUBGROUP_POLICY) == "LeaderExcluded",
        )

    def position(self, owner: LeaderWorkerSet | None, pod: Pod) -> Position:
        index, size = index_in(pod.labels, [WORKER]), index_in(pod.annotations, [SIZE]) or None
        stage = _workers_stage(_as_stated(owner, pod)) if owner and index else ""
        return Position("worker" if index else "leader", (index,), stage, size)

    def closeness(self, owner: LeaderWorkerSet | None, pod: Pod) -> tuple[Closeness, ...]:
        """KAI's segments are cut as subgroups are, so the workers' take in the leader too."""
        stated, annotations = pod.closeness, pod.annotations
        index = index_in(pod.labels, [WORKER])
        if not index and owner and annotations.get(SUBGROUP_POLICY) != "LeaderExcluded":
            of_workers = closeness.stated_in(dict(owner.worker.annotations))
            stated += tuple(each for each in of_workers if each.annotation in closeness.SEGMENT)
        found = closeness.in_slices(stated, max(index - 1, 0))
        return tuple(
            _as_segment(each, index, annotations) if each.annotation in closeness.SEGMENT else each
            for each in found
        )

    def marks_at(self, role: str, index: int) -> dict[str, str]:
        return {WORKER: str(index + 1)}


def _as_segment(stated: Closeness, index: int, annotations: Mapping[str, str]) -> Closeness:
    if not (size := index_in(annotations, [SUBGROUP_SIZE]) or stated.size):
        return stated
    number = subgroup_of(index, index_in(annotations, [SIZE]), size)
    return stated._replace(among="group", size=size, number=number)


def subgroup_of(worker: int, size: int, subgroup_size: int) -> int:
    """Where the workers alone divide evenly, the leader is an extra pod in the first subgroup."""
    is_extra = (size - 1) % subgroup_size == 0
    return max(worker - is_extra, 0) // subgroup_size


def _as_stated(owner: LeaderWorkerSet, pod: Pod) -> LeaderWorkerSet:
    """A pod from before an edit can have an exclusive topology that its owner no longer has."""
    if owner.exclusive_key or EXCLUSIVE not in pod.annotations:
        return owner
    return msgspec.structs.replace(owner, exclusive_key=pod.annotations[EXCLUSIVE])


def _workers_stage(owner: LeaderWorkerSet) -> str:
    return "workers" if owner.waits_for_leader or owner.exclusive_key else ""


@functools.lru_cache(maxsize=1024)
def _layout(
    owner: LeaderWorkerSet, group: str, size: int, subgroup_size: int, excludes_leader: bool
) -> Layout:
    own, stage = ((GROUP, group),), _workers_stage(owner)
    leader: Pairs = own
    workers: dict[Pairs, int] = {own: size - 1}
    policies: tuple[SubGroupPolicy, ...] = ()
    if subgroup_size:
        if size > subgroup_size * MAX_POD_SETS:
            raise BadInput(f"a group has over {MAX_POD_SETS} subgroups")
        counts = Counter(subgroup_of(each, size, subgroup_size) for each in range(1, size))
        leader = own if excludes_leader else (*own, (SUBGROUP, "0"))
        workers = {(*own, (SUBGROUP, str(index))): count for index, count in counts.items()}
        policies = (exclusive_policy("subgroup", (GROUP, SUBGROUP), owner.subgroup_exclusive_key),)
    if owner.exclusive_key:
        whole = exclusive_policy("group", (GROUP,), owner.exclusive_key)
        policies = (msgspec.structs.replace(whole, parts=policies),)
    pod_sets = [PodSet("leader", 1, owner.leader, labels=leader)] + [
        PodSet("worker", count, owner.worker, labels=labels, stage=stage, order=int(bool(stage)))
        for labels, count in workers.items()
    ]
    survivors = None if owner.remakes_group else frozenset(["leader"])
    return Layout(tuple(pod_sets), policies=policies, survivors=survivors)
