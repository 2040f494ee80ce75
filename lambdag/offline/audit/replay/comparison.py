"""The same pods under lambdag's scoring and under a baseline's."""

import functools
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from lambdag.config.config import DEFAULT_BATCH, Config
from lambdag.inputs.progress import Progress
from lambdag.inputs.snapshot import Snapshot
from lambdag.model.pods.pod import Pod
from lambdag.model.values import units
from lambdag.offline.audit import report
from lambdag.offline.audit.replay.conclusion import conclude
from lambdag.offline.audit.replay.plan import ReplayPlan, movable, plan_replay
from lambdag.offline.audit.replay.replay import Replay
from lambdag.offline.audit.samples import SamplePod, sample_pods, usable_room
from lambdag.offline.gangs import with_gangs
from lambdag.offline.usage import Usage
from lambdag.planner.scheduler import Scheduler

OURS = "default"
_ROUNDS = 3


class _Replayed(NamedTuple):
    cost: report.NodeCost
    unplaced: set[str]


@dataclass(frozen=True)
class Comparer:
    """Replays a cluster's pods under both profiles, and prices the nodes that each takes."""

    usage: Usage
    costs: Mapping[str, float | None]  # By node.
    with_cards: Set[str]
    baseline: str
    progress: Progress

    @functools.cached_property
    def _totals(self) -> dict[str, int]:
        nodes = self.usage.nodes
        return {name: sum(n.capacity.get(name, 0) for n in nodes) for name in self.usage.resources}

    def compare(
        self, snapshot: Snapshot, today: Scheduler, samples: list[SamplePod], currency: str
    ) -> report.Comparison | None:
        """Compares the replays with `today`. None if there is no pod to place."""
        config, moving = today.cluster.config, movable(snapshot, today)
        if not moving:
            return None
        # Both profiles get the same gangs, whichever scheduler has placed the pods until now.
        snapshot = with_gangs(snapshot, config, adopts_all=True)
        running = {pod.uid for pod in snapshot.pods if pod.node_name}
        for _ in range(_ROUNDS):
            plan = plan_replay(snapshot, today, moving, self.usage, self.with_cards)
            ours, theirs = (self._replayed(plan, config, name) for name in (OURS, self.baseline))
            # A pod that runs did fit in its day. It stays, so that both do the same work.
            if not (shut_out := running & (ours.unplaced | theirs.unplaced)):
                break
            moving -= shut_out
        room = usable_room(today, samples, self.usage.resources)
        now = self._node_cost(today, len(moving - running), room)
        profiles = {OURS: ours.cost, self.baseline: theirs.cost}
        repack = self._repacked(plan, config, ours.unplaced, [now, *profiles.values()])
        totals, is_same_work = units.all_in_units(self._totals), ours.unplaced == theirs.unplaced
        conclusion = conclude(
            ours.cost,
            theirs.cost,
            totals,
            currency,
            is_same_work=is_same_work,
            baseline=self.baseline,
        )
        return report.Comparison(*conclusion, len(plan.arrivals), plan.kept, now, profiles, repack)

    def _replayed(self, plan: ReplayPlan, config: Config, profile: str) -> _Replayed:
        config, stage = config.with_default_profile(profile), f"Replaying under {profile}"
        replay = Replay(plan, config, set(plan.nodes))
        replay.run(plan.arrivals, 1, f"{stage}, on every node", self.progress)
        unplaced, samples = replay.unplaced, sample_pods(replay.scheduler, plan.arrivals)
        room = usable_room(replay.scheduler, samples, self.usage.resources)
        replay = Replay(plan, config, plan.first_nodes, unplaced)
        replay.run(plan.arrivals, 1, f"{stage}, on as few as it can", self.progress)
        cost = self._node_cost(replay.scheduler, max(len(unplaced), len(replay.unplaced)), room)
        return _Replayed(cost, unplaced | replay.unplaced)

    def _repacked(
        self, plan: ReplayPlan, config: Config, hopeless: set[str], others: list[report.NodeCost]
    ) -> report.NodeCost:
        """Packs the largest pods first. It could copy one of the `others`, so it is no worse."""

        def size(pod: Pod) -> tuple[bool, float]:
            shares = (n / self._totals[name] for name, n in pod.requests if name in self._totals)
            return bool(pod.resource_claims), max(shares, default=0)

        replay = Replay(plan, config.with_default_profile(OURS), plan.first_nodes, hopeless)
        pods = sorted(plan.arrivals, key=size, reverse=True)
        replay.run(pods, DEFAULT_BATCH, "Repacking", self.progress)
        costs = [self._node_cost(replay.scheduler, len(replay.unplaced), None), *others]
        are_priced = all(each.monthly_cost is not None for each in costs)
        best = min(costs, key=lambda c: (c.unplaced, are_priced and c.monthly_cost, c.nodes_needed))
        return replace(best, room_left=None)

    def _node_cost(
        self, scheduler: Scheduler, unplaced: int, room: report.Amounts | None
    ) -> report.NodeCost:
        table = scheduler.cluster.table
        rows = np.flatnonzero(scheduler.cluster.job_counts.pods(len(table)))
        names = [node.name for row in rows if (node := table.nodes[row])]
        known = [cost for name in names if (cost := self.costs[name]) is not None]
        total = round(sum(known), 2) if len(known) == len(names) else None
        with_cards = sum(name in self.with_cards for name in names)
        return report.NodeCost(len(names), with_cards, total, unplaced, room)
