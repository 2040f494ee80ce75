"""Says what is wrong with the cluster's HyperNodes and device pools."""

import math

from lambdag.cluster.state import Cluster
from lambdag.model import catalog
from lambdag.model.dra.devices import PoolId
from lambdag.planner import actions
from lambdag.planner.queue.queue import REANNOUNCE_AFTER


class DevicePoolWarnings:
    def __init__(self, cluster: Cluster) -> None:
        self._inventory = cluster.inventory
        self._told: dict[PoolId, str] = {}

    def review(self) -> list[actions.Action]:
        if (problems := self._inventory.problems()) == self._told:
            return []
        told, self._told = self._told, dict(problems)
        news = (pool for pool, problem in problems.items() if told.get(pool) != problem)
        return [actions.WarnOfPool(str(pool), problems[pool]) for pool in news]


class HyperNodeWarnings:
    """Each is told when it changes, and again before its event expires."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._told: dict[actions.WarnOfHyperNode, float] = {}

    def next_deadline(self) -> float:
        return min(self._told.values(), default=math.inf) + REANNOUNCE_AFTER

    def review(self, now: float) -> list[actions.Action]:
        hypernodes = self._cluster.objects.of(catalog.HYPERNODES)
        warnings = [
            actions.WarnOfHyperNode(name, hypernodes[name].uid, "; ".join(problems))
            for name, problems in self._cluster.topology.problems().items()
        ]
        recent = {each: at for each, at in self._told.items() if now < at + REANNOUNCE_AFTER}
        self._told = {each: recent.get(each, now) for each in warnings}
        return [each for each in warnings if each not in recent]
