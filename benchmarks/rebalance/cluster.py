"""Asks the planner for moves, and carries them out under an independent count of each node."""

import functools
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from benchmarks.quality.simulation import SimulatedCluster
from lambdag.config.config import Config
from lambdag.kube.watch.kinds import read_pod
from lambdag.model.api.owner import Owner
from lambdag.model.api.wire import Json
from lambdag.model.moves.plan import Move, MovePlan
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events, queries
from lambdag.planner.moves.search.request import FoundMoves, MoveRequest
from lambdag.planner.scheduler import Scheduler
from lambdag.sandbox import manifests
from tests import objects

MOVABLE = "lambdag.io/movable"
STARTED = "2026-01-01T00:00:00Z"
NOW = datetime.fromisoformat(STARTED).timestamp() + 1800
RUNNING: Json = {
    "phase": "Running",
    "startTime": STARTED,
    "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": STARTED}],
}


def ready(pod: Json) -> Json:
    """The pod, made Ready and old enough to move as soon as it has a node."""
    metadata = pod["metadata"] | {"uid": pod["metadata"]["name"], "creationTimestamp": STARTED}
    return pod | {"metadata": metadata, "status": RUNNING}


def ready_pod(manifest: Json) -> Pod:
    return read_pod(ready(manifest))


def replica_set(name: str, template: Json, replicas: int) -> Json:
    """One whose pods are all Ready. Its uid is its name."""
    found = objects.workload("ReplicaSet", name, template, replicas=replicas)
    found["metadata"] |= {"uid": name, "generation": 1}
    counts = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), replicas)
    return found | {"status": counts | {"observedGeneration": 1}}


def replica(name: str, owner: str, requests: Mapping[str, object], **spec: object) -> Json:
    metadata = objects.owned_by("ReplicaSet", owner, owner) | {"labels": {"app": owner}}
    return manifests.pod(name, requests, metadata, **spec)


def task(name: str, requests: Mapping[str, object]) -> Pod:
    """A movable pod with a controller of its own, so that no budget or spread ties it to others."""
    owner = Owner("Task", f"default/{name}", "example.com", f"task-{name}")
    return replace(_task_template(*requests.items()), uid=name, name=name, controller=owner)


@functools.lru_cache(maxsize=4096)
def _task_template(*requests: tuple[str, object]) -> Pod:
    return ready_pod(manifests.pod("task", dict(requests), {"annotations": {MOVABLE: "true"}}))


class MovingCluster(SimulatedCluster):
    """A cluster whose pods run once placed. A replacement has its victim's name and a new uid."""

    def __init__(self, nodes: Sequence[Node], profile: str, config: Config | None = None) -> None:
        super().__init__(nodes, profile, config or Config())
        self.uids: dict[str, str] = {}  # By name, of the pods that run.
        self.search_seconds = 0.0

    def adopt(self, scheduler: Scheduler, pods: Iterable[Pod]) -> None:
        """Goes on with a planner that has loaded the same nodes, and these running pods."""
        self._scheduler = scheduler
        for pod in pods:
            super()._place(pod, pod.node_name)
            self.uids[pod.name] = pod.uid

    def add_node(self, node: Node) -> None:
        self.capacity[node.name], self.used[node.name] = dict(node.allocatable), Counter()
        self.send(events.NodeSeen(node))

    def remove_node(self, name: str) -> None:
        if self.used[name]["pods"]:
            raise AssertionError(f"{name} is not empty")
        del self.capacity[name], self.used[name]
        self.send(events.NodeGone(name))

    def node_of(self, name: str) -> str | None:
        return self.placed[self.uids[name]][1] if name in self.uids else None

    def start(self, pod: Pod, node_name: str) -> None:
        self._place(pod, node_name)

    def stop(self, name: str) -> None:
        """Deletes a pod, whether it runs or waits."""
        self.remove(self.uids.pop(name, name))

    def evict(self, name: str) -> Pod:
        """Returns the replacement, which has no node yet."""
        pod, _ = self.placed[self.uids[name]]
        self.stop(name)
        return replace(pod, uid=f"{pod.uid}+", node_name="")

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

    def _place(self, pod: Pod, node_name: str) -> None:
        super()._place(pod, node_name)
        self.uids[pod.name] = pod.uid
        self.send(events.BoundPodSeen(replace(pod, node_name=node_name)))
