"""Packs all pods anew and tightly, in a way that does not depend on where they sit today."""

import functools
import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from lambdag.config import scorers
from lambdag.config.config import DEFAULT_BATCH
from lambdag.config.profiles import Profile, tier
from lambdag.filters.static import StaticFilterResult
from lambdag.inputs.progress import Progress
from lambdag.model.pods.pod import NodeConstraints, Pod
from lambdag.model.values.quantity import Resources
from lambdag.offline.audit.replay.plan import movable, plan_replay
from lambdag.offline.audit.replay.replay import Replay
from lambdag.offline.audit.samples import nodes_in_use
from lambdag.offline.audit.today import Today
from lambdag.offline.gangs import with_gangs
from lambdag.planner import queries

_NAME = "repack"
# No preference counts, and no spreading. With so few scorers, it is also the quickest.
_BEST_FIT = Profile(
    (
        tier(scorers.DeviceFragmentation()),
        tier(scorers.MostAllocated(accelerators_only=True)),
        tier(scorers.MostAllocated()),
    )
)
_SIZE_STEP = 4  # Pods within this factor of each other count as equally large.


class Repack:
    """Best fit: first the pods with accelerators, then those with little choice, then the large."""

    def __init__(self, today: Today) -> None:
        snapshot = with_gangs(today.snapshot, today.config, adopts_all=True)
        plan = plan_replay(snapshot, today, movable(today.snapshot, today.scheduler))
        self._pods, self._totals, self._with_cards = plan.arrivals, today.totals, today.with_cards
        config = replace(today.config, profiles={_NAME: _BEST_FIT}, allowed_profiles=())
        plan = plan._replace(nodes=sorted(plan.nodes))
        self._replay = Replay(plan, config.with_default_profile(_NAME), set(plan.nodes))
        self.scheduler = self._replay.scheduler
        self._takes_accelerators = today.scheduler.cluster.takes_accelerators
        self._choice = functools.cache(self._count_choice)

    def run(self, progress: Progress) -> None:
        by_need = defaultdict[bool, list[Pod]](list)
        for pod in self._pods:
            by_need[self._takes_accelerators(pod)].append(pod)
        self._replay.run(self._in_order(by_need[True]), DEFAULT_BATCH, "Repacking", progress)
        in_use, rows = nodes_in_use(self.scheduler), self.scheduler.cluster.table.rows
        self._replay.close(name for name in self._with_cards if not in_use[rows[name]])
        self._replay.run(self._in_order(by_need[False]), DEFAULT_BATCH, "Repacking", progress)
        self._replay.open_all()

    def _in_order(self, pods: Iterable[Pod]) -> list[Pod]:
        """Shapes take turns, or those that need much CPU would fill whole nodes by themselves."""
        by_shape = defaultdict[tuple[int, int, Resources], list[Pod]](list)
        for pod in pods:
            by_shape[self._choice(pod.constraints), self._devices(pod), pod.requests].append(pod)
        keys = {}
        for shape, alike in by_shape.items():
            # By owner, not by name or age, which a move changes.
            alike.sort(key=lambda pod: pod.controller.key if pod.controller else pod.key)
            size = shape[:2], self._size_class(alike[0])
            for index, pod in enumerate(alike):
                keys[pod.uid] = size, (index + 0.5) / len(alike), shape
        pods = (pod for alike in by_shape.values() for pod in alike)
        return sorted(pods, key=lambda pod: keys[pod.uid], reverse=True)

    def _count_choice(self, constraints: NodeConstraints) -> int:
        """The higher, the fewer nodes are allowed."""
        results = queries.static_results(self.scheduler, constraints)
        return -int(np.count_nonzero(results == StaticFilterResult.ELIGIBLE))

    def _devices(self, pod: Pod) -> int:
        cluster = self.scheduler.cluster
        count = sum(n for name, n in pod.requests if cluster.demand.has_accelerator(name))
        requests = cluster.demand.device_requests(pod) if pod.resource_claims else ()
        return count + sum(each.in_order[0][1] for each in requests)

    def _size_class(self, pod: Pod) -> float:
        shares = (n / self._totals[name] for name, n in pod.requests if n and name in self._totals)
        return max((math.log(share, _SIZE_STEP) // 1 for share in shares), default=-math.inf)
