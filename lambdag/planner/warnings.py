"""Says what is wrong with the cluster's HyperNodes, device pools and PodGroups' classes."""

import math

from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.dra.devices import PoolId
from lambdag.planner.actions import (
    INVALID_DEVICE_POOL,
    INVALID_HYPERNODE,
    INVALID_PRIORITY_CLASS,
    Action,
    ObjectRef,
    Warn,
)
from lambdag.planner.queue.queue import REANNOUNCE_AFTER, Queue


def of_priority_classes(cluster: Cluster, queue: Queue) -> list[Action]:
    """Tells one member of each gang that the class of its PodGroup is ignored, and why."""
    warnings: list[Action] = []
    for gang, problem in cluster.priorities.take_new_problems().items():
        members = [queued.pod for queued in queue.members(gang)] or cluster.gangs[gang].placed()
        warnings += [Warn(pod, INVALID_PRIORITY_CLASS, problem) for pod in members[:1]]
    return warnings


class DevicePoolWarnings:
    """Warns of a DRA pool that is skipped, once for each problem that it has."""

    def __init__(self, cluster: Cluster) -> None:
        self._inventory = cluster.inventory
        self._reported: dict[PoolId, str] = {}

    def review(self) -> list[Action]:
        if (problems := self._inventory.problems()) == self._reported:
            return []
        reported, self._reported = self._reported, dict(problems)
        return [
            Warn(ObjectRef("DevicePool", str(pool)), INVALID_DEVICE_POOL, problem)
            for pool, problem in problems.items()
            if reported.get(pool) != problem
        ]


class HyperNodeWarnings:
    """Warns of an invalid HyperNode when its problems change, and before the Event expires."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._reported_at: dict[Warn, float] = {}

    def next_deadline(self) -> float:
        return min(self._reported_at.values(), default=math.inf) + REANNOUNCE_AFTER

    def review(self, now: float) -> list[Action]:
        nodes = self._cluster.objects.of(catalog.HYPERNODES)
        warnings = [
            Warn(ObjectRef("HyperNode", name, nodes[name].uid), INVALID_HYPERNODE, "; ".join(found))
            for name, found in self._cluster.topology.problems().items()
        ]
        recent = {each: at for each, at in self._reported_at.items() if now < at + REANNOUNCE_AFTER}
        self._reported_at = {each: recent.get(each, now) for each in warnings}
        return [each for each in warnings if each not in recent]
