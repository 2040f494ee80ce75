"""A LeaderWorkerSet stands for the pods of its StatefulSets."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

import msgspec

from lambdag.inputs.creation_order import After
from lambdag.inputs.jobs import exclusive
from lambdag.inputs.jobs.expansion import (
    Existing,
    JobKind,
    Made,
    Member,
    Pods,
    owned_by,
    picked,
    pod_from,
)
from lambdag.inputs.jobs.workload import stateful_labels
from lambdag.model.api import wire
from lambdag.model.gangs.membership import index_in
from lambdag.model.gangs.spec import checked_count
from lambdag.model.workloads import leader_worker_set as lws
from lambdag.model.workloads.adapter import one_of
from lambdag.model.workloads.stateful_set import STATEFUL_SETS

_GROUP_KEY, _SUBGROUP_KEY = f"{lws.PREFIX}/group-key", f"{lws.PREFIX}/subgroup-key"
_FIELD = "spec.leaderWorkerTemplate"
_Size = Annotated[int, msgspec.Meta(ge=1)]


class _SubGroupPolicy(wire.Fields):
    sub_group_size: _Size
    sub_group_policy_type: str = ""


class _Group(lws.GroupTemplate):
    size: _Size = 1
    sub_group_policy: _SubGroupPolicy | None = None
    volume_claim_templates: list[wire.Claim] = []


class _Spec(lws.SetSpec, kw_only=True):
    leader_worker_template: _Group
    replicas: wire.Count = 1


class _LeaderWorkerSet(lws.WireLeaderWorkerSet, kw_only=True):
    spec: _Spec


def _make(found: _LeaderWorkerSet, existing: Existing) -> Iterator[Made]:
    spec, size = found.spec, found.spec.leader_worker_template.size
    checked_count("spec.replicas times the size of a group", spec.replicas * size)
    groups = defaultdict[str, list[wire.Pod]](list)
    for pod in existing.pods(found, lws.NAME):
        if not pod.status.finished:
            groups[pod.metadata.labels.get(lws.GROUP, "")].append(pod)
    annotations = _annotations(found)
    for group in map(str, range(spec.replicas)):
        siblings, stated = groups[group], annotations
        for each in siblings[:1]:  # A group that runs keeps its shape until a rollout reaches it.
            stated = stated | picked(each.metadata.annotations, [lws.SIZE, lws.SUBGROUP_SIZE])
        yield from _group(found, group, stated, siblings)
        if spec.startup_policy == "LeaderReady" or stated.get(lws.EXCLUSIVE):
            own = {lws.NAME: found.metadata.name, lws.GROUP: group}
            yield After(own, [own | {lws.WORKER: "0"}])


def _annotations(found: _LeaderWorkerSet) -> dict[str, str]:
    group = found.spec.leader_worker_template
    stated = picked(found.metadata.annotations, [lws.EXCLUSIVE]) | {lws.SIZE: str(group.size)}
    if policy := group.sub_group_policy:
        field, known = f"{_FIELD}.subGroupPolicy", ("LeaderWorker", "LeaderExcluded")
        stated |= picked(found.metadata.annotations, [lws.SUBGROUP_EXCLUSIVE]) | {
            lws.SUBGROUP_SIZE: str(policy.sub_group_size),
            lws.SUBGROUP_POLICY: one_of(
                f"{field}.subGroupPolicyType", policy.sub_group_policy_type, *known
            ),
        }
    return stated


def _group(
    found: _LeaderWorkerSet, group: str, stated: dict[str, str], siblings: list[wire.Pod]
) -> Iterator[Pods]:
    metadata, source = found.metadata, found.spec.leader_worker_template
    leader = f"{metadata.name}-{group}"
    size, subgroup_size = (index_in(stated, [key]) for key in (lws.SIZE, lws.SUBGROUP_SIZE))
    identity = {lws.NAME: metadata.name, lws.GROUP: group}
    shared = identity | {_GROUP_KEY: exclusive.group_key(metadata.namespace, leader)}
    for each in siblings[:1]:
        shared |= picked(each.metadata.labels, [lws.REVISION])

    def part_of(index: int) -> tuple[bool, int | None]:
        is_excluded = not index and stated.get(lws.SUBGROUP_POLICY) == "LeaderExcluded"
        has_subgroup = subgroup_size and not is_excluded
        return not index, lws.subgroup_of(index, size, subgroup_size) if has_subgroup else None

    taken = {index_in(each.metadata.labels, [lws.WORKER]) for each in siblings}
    missing = (i for i in range(checked_count("the size of a group", size)) if i not in taken)
    for (is_leader, subgroup), indexes in itertools.groupby(missing, part_of):
        own = source.leader_template if is_leader else None
        parent = wire.Metadata(metadata.name if is_leader else leader, namespace=metadata.namespace)
        owned = owned_by(STATEFUL_SETS, parent)
        pod = pod_from(own or source.worker_template, owned, shared, stated, siblings)
        if (node_label := stated.get(lws.EXCLUSIVE)) and is_leader:
            exclusive.make_exclusive(pod, _GROUP_KEY, node_label)
        elif node_label:
            exclusive.keep_together(pod, identity, node_label)
        if subgroup is not None:
            key = exclusive.group_key(leader, str(subgroup))
            pod.metadata.labels |= {lws.SUBGROUP: str(subgroup), _SUBGROUP_KEY: key}
            if node_label := stated.get(lws.SUBGROUP_EXCLUSIVE):
                exclusive.make_exclusive(pod, _SUBGROUP_KEY, node_label)
        names = {index: f"{leader}-{index}" if index else leader for index in indexes}
        members = [Member(n, {lws.WORKER: str(i), **stateful_labels(n)}) for i, n in names.items()]
        field = f"{_FIELD}.{'leaderTemplate' if own else 'workerTemplate'}"
        yield Pods(pod, field, members, source.volume_claim_templates)


KIND = JobKind(lws.LEADER_WORKER_SETS, _LeaderWorkerSet, _make)
