"""Asks the planner for moves, and carries them out under an independent count of each node."""

import functools
import time
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from benchmarks.quality.running import STARTED, RunningCluster, ready_pod
from lambdag.config.config import Config
from lambdag.model.api.owner import Owner
from lambdag.model.moves.plan import Move, MovePlan
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events, queries
from lambdag.planner.moves.search.request import FoundMoves, MoveRequest
from lambdag.planner.scheduler import Scheduler
from lambdag.sandbox import manifests

MOVABLE = "lambdag.io/movable"
NOW = datetime.fromisoformat(STARTED).timestamp() + 1800


def task(name: str, requests: Mapping[str, object]) -> Pod:
    """A movable pod with a controller of its own, so that no budget or spread ties it to others."""
    owner = Owner("Task", f"default/{name}", "example.com", f"task-{name}")
    return replace(_task_template(*requests.items()), uid=name, name=name, controller=owner)


@functools.lru_cache(maxsize=4096)
def _task_template(*requests: tuple[str, object]) -> Pod:
    return ready_pod(manifests.pod("task", dict(requests), {"annotations": {MOVABLE: "true"}}))


class MovingCluster(RunningCluster):
    """A cluster whose running pods the planner may move."""

    def __init__(self, nodes: Sequence[Node], profile: str, config: Config | None = None) -> None:
        super().__init__(nodes, profile, config or Config())
        self.search_seconds = 0.0

    def adopt(self, scheduler: Scheduler, pods: Iterable[Pod]) -> None:
        """Goes on with a planner that has loaded the same nodes, and these running pods."""
        self._scheduler = scheduler
        for pod in pods:
            self._count(pod, pod.node_name)

    def time_planning(self, pod: Pod) -> float:
        """Offers a pod that fits, and returns the seconds until its Binding is asked for."""
        began = time.process_time()
        self.send(events.PendingPodSeen(pod))
        planned = self.send(events.Plan(1))
        seconds = time.process_time() - began
        (bind,) = (action for action in planned if isinstance(action, actions.Bind))
        self.start(pod, bind.node_name)
        return seconds

    def find_moves(self, request: MoveRequest) -> FoundMoves:
        began = time.process_time()
        found = queries.find_moves(self._scheduler, request, NOW)
        self.search_seconds += time.process_time() - began
        if len(found.plan.moves) > request.max_moves:
            raise AssertionError(f"the plan has over {request.max_moves} moves")
        return found

    def carry_out(self, plan: MovePlan, waiting: Sequence[Pod] = ()) -> None:
        """Fails unless each pod moves at most once, and each node has room at its turn."""
        by_uid = {pod.uid: pod for pod in waiting}
        for clearing in plan.clearings:
            for move in clearing.moves:
                self._move(move)
            for each in clearing.placements:
                self.start(by_uid.pop(each.uid), each.node)

    def _move(self, move: Move) -> None:
        pod, source = self.placed.get(move.uid, (None, ""))
        if pod is None or source != move.source or source == move.destination:
            raise AssertionError(f"{move.pod} cannot move from {move.source} to {move.destination}")
        self.start(self.evict(pod.name), move.destination)
