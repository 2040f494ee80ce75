"""Asks the planner what the waiting pods need, and what each existing or new node offers them."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.inputs.prices.node_type import NodeType
from lambdag.inputs.snapshot import Snapshot
from lambdag.model import catalog
from lambdag.model.api.kind import ObjectKind
from lambdag.model.gangs.sources.native import POD_GROUPS
from lambdag.model.pods.pod import Pod
from lambdag.model.prices import Prices
from lambdag.offline.api_server.server import NOW, SimulatedApiServer, batches
from lambdag.offline.capacity import manifests, pricing, room
from lambdag.offline.capacity.network import Network
from lambdag.offline.capacity.pod_classes import classes_of
from lambdag.offline.capacity.problem import PodClass, Problem
from lambdag.offline.capacity.rules import RuleFinder
from lambdag.offline.capacity.templates import Templates
from lambdag.planner import actions, events, queries

# With more pairs of a class and an existing node, the planner fills the existing nodes first.
_MOST_PAIRS = 400


class Survey:
    """The cluster, with one new node of each template for the filters to judge."""

    def __init__(
        self,
        snapshot: Snapshot,
        config: Config,
        types: Sequence[NodeType] | None,
        prices: Prices,
        domain_size: int,
    ) -> None:
        self._server = server = SimulatedApiServer(_without_preemption(snapshot), config)
        self.scheduler, cluster = server.scheduler, server.scheduler.cluster
        self._existing = len(cluster.table)
        # With every node closed each gang fails, and the planner then knows its parts and limits.
        self._attempt(server.waiting_in_order(server.snapshot.pods), open_nodes=0)
        limits = {each.limit.label for each in self._gangs() if each.limit.label}
        self.network = Network(cluster, limits, domain_size)
        templates = Templates(snapshot, config, self.network).all(types)
        self.costs = pricing.costs(templates, prices, config)
        samples = manifests.new_nodes(templates, self.network, {}, in_one_domain=True)
        self._add(manifests.additions(samples))
        self.rows = {each.template: cluster.table.rows[each.name] for each in samples}

    def problem(self) -> Problem | None:
        """None if no pod waits for want of room."""
        classes, cluster = self._classes(), self.scheduler.cluster
        if sum(np.count_nonzero(each.slots[: self._existing]) for each in classes) > _MOST_PAIRS:
            self._attempt((), open_nodes=self._existing)
            placed = self._server.placements
            for each in classes:
                each.pods, each.is_settled = [p for p in each.pods if p.key in placed], True
            classes = self._classes() + [each for each in classes if each.pods]
        if not classes:
            return None
        rules = RuleFinder(cluster, classes, self.rows).all(self._gangs())
        return room.problem_of(cluster, classes, rules, self.rows, self.costs)

    def _attempt(self, pods: Sequence[Pod], open_nodes: int) -> None:
        """Offers these pods, and again those that wait, with only the first nodes open."""
        self._open(0)
        self._open(open_nodes)  # The pods that wait hear of these nodes.
        for each in batches(pods, DEFAULT_BATCH):
            self._server.schedule(each, DEFAULT_BATCH)
        self._open(len(self.scheduler.cluster.table))

    def _open(self, count: int) -> None:
        self._server.send(events.NodesClosed(np.arange(len(self.scheduler.cluster.table)) >= count))

    def _add(self, added: Snapshot) -> None:
        server = self._server
        for node in added.nodes:
            server.send(events.NodeSeen(node))
        for kind, values in added.objects.items():
            for key, value in values.items():
                server.send(events.ObjectSeen(kind, key, value))
        for pod in added.pods:
            server.send(events.BoundPodSeen(pod))
        queries.admit_new_nodes(self.scheduler, NOW)

    def _gangs(self) -> list[queries.GangPart]:
        gangs = dict.fromkeys(pod.gang for pod in queries.queued_pods(self.scheduler) if pod.gang)
        return [part for gang in gangs for part in queries.gang_parts(self.scheduler, gang)]

    def _classes(self) -> list[PodClass]:
        """Of the pods that lack room, with those of their gangs that do not exist yet."""
        failures, queued = self._server.failures, queries.queued_pods(self.scheduler)
        pods = {
            pod.uid: pod
            for pod in queued
            if pod.key not in failures or failures[pod.key].reason == actions.UNSCHEDULABLE
        }
        parts = defaultdict[str, tuple[Hashable, ...]](tuple)
        for number, part in enumerate(self._gangs()):
            for pod in part.pods:
                parts[pod.uid] += (number,)
                pods.setdefault(pod.uid, pod)
        return classes_of(self.scheduler, list(pods.values()), parts)


def _without_preemption(snapshot: Snapshot) -> Snapshot:
    """A gang can also take its policy from its PodGroup, or from that group's class."""
    objects = dict(snapshot.objects)
    changes: dict[ObjectKind[Any], Callable[[Any], object]] = {
        catalog.PRIORITY_CLASSES: lambda each: each._replace(may_preempt=False),
        POD_GROUPS: lambda each: replace(each, preemption_policy=None),
    }
    for kind, disarm in changes.items():
        objects[kind] = {key: each and disarm(each) for key, each in objects.get(kind, {}).items()}
    pods = [replace(pod, may_preempt=False) for pod in snapshot.pods]
    return dataclasses.replace(snapshot, pods=pods, objects=objects)
