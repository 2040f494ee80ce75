"""Which pods a replay places anew, and the order in which it takes nodes into use."""

import dataclasses
from collections import Counter
from collections.abc import Set
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lambdag.config.profiles import PROFILE_KEY
from lambdag.filters.static import StaticFilterResult
from lambdag.inputs.snapshot import Snapshot, Values
from lambdag.model import catalog
from lambdag.model.gangs.sources.native import POD_GROUPS
from lambdag.model.pods.pod import Pod
from lambdag.model.values import quantity
from lambdag.model.values.quantity import DEVICES
from lambdag.offline.audit.today import Today
from lambdag.offline.unbinding import unbound
from lambdag.offline.usage import Usage
from lambdag.planner import queries
from lambdag.planner.scheduler import Scheduler


class ReplayPlan(NamedTuple):
    """What a replay starts from, and the pods that it then places."""

    base: Snapshot  # Without the arrivals.
    arrivals: list[Pod]  # In order of creation.
    kept: int  # The pods that stay where they are.
    nodes: list[str]  # In the order in which they are taken into use.
    first_nodes: set[str]  # Those that add up to what the pods ask for, and those of kept pods.


def movable(snapshot: Snapshot, today: Scheduler) -> set[str]:
    return {pod.uid for pod in snapshot.pods if not pod.terminating and _can_move(pod, today)}


def plan_replay(snapshot: Snapshot, today: Today, moving: Set[str]) -> ReplayPlan:
    """`snapshot` is today's, with the gangs of the replay. A gang stays if any member does."""
    pods = [pod for pod in snapshot.pods if not pod.terminating]
    pinned = {pod.gang for pod in pods if pod.node_name and pod.uid not in moving} - {None}
    moving = moving - {pod.uid for pod in pods if pod.node_name and pod.gang in pinned}
    leaving = {pod.uid for pod in snapshot.pods if pod.terminating}
    base = unbound(snapshot, moving | leaving)
    kept = [pod for pod in base.pods if pod.node_name]
    arrivals = sorted((_plain(p) for p in base.pods if p.uid in moving), key=lambda p: p.created)
    nodes = _in_order(snapshot, today.scheduler, today.with_cards)
    first = {pod.node_name for pod in kept if not pod.belongs_to_node}
    first |= _enough_for(pods, moving, nodes, first, today.usage)
    kept = [replace(pod, may_preempt=False) if pod.member or pod.group else pod for pod in kept]
    base = dataclasses.replace(base, pods=kept, objects=_plain_classes(base))
    return ReplayPlan(base, arrivals, len(kept), nodes, first)


def _can_move(pod: Pod, scheduler: Scheduler) -> bool:
    """False if lambdag could not have put the pod where it is, or could put it nowhere else."""
    if pod.belongs_to_node or pod.unsupported or pod.gates:
        return False
    if not pod.node_name:
        return True
    table, results = scheduler.cluster.table, queries.static_results(scheduler, pod.constraints)
    allowed = results == StaticFilterResult.ELIGIBLE.value
    if pod.pvcs or pod.resource_claims:
        if queries.filters_for(scheduler, pod).cause is not None:
            return False
        if pod.pvcs:
            for each in queries.filters_for(scheduler, replace(pod, resource_claims=())).filters:
                if not each.depends_on_pods:
                    each.keep_passing(allowed)
    has_choice = np.count_nonzero(allowed) > 1 or table.node_count == 1
    return bool(allowed[table.rows[pod.node_name]] and has_choice)


def _plain(pod: Pod) -> Pod:
    annotations = {key: text for key, text in pod.annotations.items() if key != PROFILE_KEY}
    return replace(pod, may_preempt=False, annotations=annotations, failure=None)


def _plain_classes(snapshot: Snapshot) -> Values:
    """The objects, with no class through which a PodGroup could let its members preempt."""
    classes = snapshot.objects.get(catalog.PRIORITY_CLASSES, {})
    plain = {name: each and each._replace(may_preempt=False) for name, each in classes.items()}
    groups = {
        key: each and replace(each, preemption_policy=None)
        for key, each in snapshot.objects.get(POD_GROUPS, {}).items()
    }
    return snapshot.objects | {catalog.PRIORITY_CLASSES: plain, POD_GROUPS: groups}


def _in_order(snapshot: Snapshot, scheduler: Scheduler, with_cards: Set[str]) -> list[str]:
    """The node names: without accelerators first, then those in use today, then the oldest."""
    cluster = scheduler.cluster
    pods = cluster.job_counts.pods(len(cluster.table))
    keys = {
        node.name: (
            node.name in with_cards,
            not pods[cluster.table.rows[node.name]],
            node.created,
        )
        for node in snapshot.nodes
        if not node.cordoned
    }
    return sorted(keys, key=keys.__getitem__)


def _enough_for(
    pods: list[Pod], moving: Set[str], nodes: list[str], taken: set[str], usage: Usage
) -> set[str]:
    """Enough of today's nodes for the moving pods. Scarce resources first: they bring CPU too."""
    by_name = {each.name: each for each in usage.nodes}
    moved: dict[str, Counter[str]] = {}
    for pod in (pod for pod in pods if pod.uid in moving and pod.node_name):
        moved.setdefault(pod.node_name, Counter()).update(dict(pod.requests))
    missing = Counter[str]()
    for name, load in moved.items():
        load[DEVICES] = by_name[name].used.get(DEVICES, 0)
        missing.update(load)
    chosen: set[str] = set()

    def take(name: str) -> None:
        chosen.add(name)
        node, load = by_name[name], moved.get(name, Counter())
        missing.subtract({r: size - node.used[r] + load[r] for r, size in node.capacity.items()})

    for name in taken & by_name.keys():
        take(name)
    for resource in sorted(usage.resources, key=(quantity.CPU, quantity.MEMORY).__contains__):
        for name in (each for each in nodes if each in moved and each not in chosen):
            if missing[resource] > 0 and resource in by_name[name].capacity:
                take(name)
    return chosen
