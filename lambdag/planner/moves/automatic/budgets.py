"""The budgets of automatic moves, and the history that they rest on. Times are Unix seconds."""

import functools
import hashlib
import heapq
import math
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from lambdag.cluster.state import Cluster
from lambdag.config.rebalance_settings import RebalanceSettings
from lambdag.model import catalog
from lambdag.model.moves.history import NO_HISTORY, EmptiedNode
from lambdag.model.moves.plan import Move, MovePlan
from lambdag.model.moves.progress import Progress
from lambdag.model.pods.pod import Pod

T = TypeVar("T")

HOUR = 3600
_EMPTIED_NODE_RESTS = 24 * HOUR  # It doubles each time that the node is emptied.
_MOST_DOUBLINGS = 10
_SPARE_NODES_PAUSE = 6 * HOUR
# With these the history stays within the room that a plan leaves in their ConfigMap.
_MOST_MOVES, _MOST_WORKLOADS, _MOST_NODES = 10_000, 5000, 1000


class MoveBudgets:
    """What may still move, given what has."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.history = NO_HISTORY

    @property
    def settings(self) -> RebalanceSettings:
        return self._cluster.config.rebalance

    @property
    def are_switched_off(self) -> bool:
        history, settings = self.history, self.settings
        has_failed = history.failed_plans >= settings.max_failed_plans
        return has_failed and history.failed_with == settings.automatic

    def forget_failures_of_other_goals(self) -> None:
        """A change to the list of goals is how a user switches automatic moves on again."""
        if self.history.failed_plans and self.history.failed_with != self.settings.automatic:
            self.history = replace(self.history, failed_plans=0, failed_with=())

    def moves_left(self, now: float) -> int:
        made = sum(at > now - HOUR for at in self.history.moved_at)
        return max(min(self.settings.max_moves_per_hour, _MOST_MOVES) - made, 0)

    def next_refill(self, now: float) -> float:
        """When a move next ceases to count."""
        return min((at + HOUR for at in self.history.moved_at if at > now - HOUR), default=math.inf)

    def workload_rests_until(self, workload: str) -> float:
        return self.history.workloads.get(workload, -math.inf) + self.settings.workload_rest_seconds

    def resting_nodes(self, now: float) -> dict[str, float]:
        """The emptied nodes that no autoscaler has removed, with the ends of their rests."""
        ends = {
            name: each.at + _EMPTIED_NODE_RESTS * 2.0 ** min(each.times - 1, _MOST_DOUBLINGS)
            for name, each in self.history.emptied.items()
        }
        return {name: end for name, end in ends.items() if end > now and self._cluster.node(name)}

    def spare_nodes_pause_until(self) -> float:
        """If an autoscaler removes the nodes that are made spare, making more only feeds it."""
        made = self.history.made_spare
        lost = (at for name, at in made.items() if self._cluster.node(name) is None)
        return max(lost, default=-math.inf) + _SPARE_NODES_PAUSE

    def workload_of(self, pod: Pod) -> str:
        assert pod.controller is not None
        return self._workload(pod.controller.kind, pod.controller.key)

    def workload_moved_by(self, move: Move) -> str:
        kind, _, name = move.owner.partition("/")
        return self._workload(kind, f"{move.pod.partition('/')[0]}/{name}")

    def count(self, plan: MovePlan, progress: Progress) -> None:
        """Add a plan that has ended, whoever made it."""
        history, ended_at = self.history, math.ceil(progress.ended_at)
        made = [
            (move, math.ceil(each.evicted_at or ended_at))
            for move, each in zip(plan.moves, progress.moves, strict=False)
            if each.state not in ("Waiting", "Skipped")
        ]
        if not made or progress.id == history.last_plan:
            return
        rested_by = ended_at - self.settings.workload_rest_seconds
        workloads = {key: at for key, at in history.workloads.items() if at > rested_by}
        workloads |= {self.workload_moved_by(move): ended_at for move, _ in made}
        history = replace(
            history, last_plan=progress.id, workloads=_latest(workloads, _MOST_WORKLOADS, int)
        )
        if progress.automatic:
            moved_at = [at for at in history.moved_at if at > ended_at - HOUR]
            history = replace(history, moved_at=(*moved_at, *(at for _, at in made)))
            if progress.phase == "Succeeded":
                history = replace(history, failed_plans=0, failed_with=())
            elif not (progress.cancelled or progress.goal_is_gone):
                failed, goals = history.failed_plans + 1, self.settings.automatic
                history = replace(history, failed_plans=failed, failed_with=goals)
        self.history = history
        self._count_nodes(plan, progress.freed, ended_at)

    def _count_nodes(self, plan: MovePlan, freed: tuple[str, ...], now: int) -> None:
        history = self.history
        emptied = {name: each for name, each in history.emptied.items() if self._cluster.node(name)}
        spare = {n: at for n, at in history.made_spare.items() if at > now - _SPARE_NODES_PAUSE}
        for name in freed:
            if plan.goal == "empty-nodes":
                emptied[name] = EmptiedNode(now, emptied[name].times + 1 if name in emptied else 1)
                spare.pop(name, None)  # It is now meant to be removed.
            else:
                spare[name] = now
        self.history = replace(
            history,
            emptied=_latest(emptied, _MOST_NODES, lambda each: each.at),
            made_spare=_latest(spare, _MOST_NODES, int),
        )

    def _workload(self, kind: str, key: str) -> str:
        """A Deployment is one workload across its ReplicaSets."""
        if kind == catalog.REPLICA_SETS.name:
            found = self._cluster.objects.of(catalog.REPLICA_SETS).get(key)
            if found is not None and found.parent:
                return _digest("Deployment", found.parent)
        return _digest(kind, key)


@functools.lru_cache(maxsize=32768)
def _digest(kind: str, key: str) -> str:
    return hashlib.blake2b(f"{kind}/{key}".encode(), digest_size=6).hexdigest()


def _latest(entries: dict[str, T], most: int, time_of: Callable[[T], int]) -> dict[str, T]:
    return dict(heapq.nlargest(most, entries.items(), key=lambda item: time_of(item[1])))
