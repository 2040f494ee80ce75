"""A simulated cluster whose nodes come and go, and whose pods run and can be evicted."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from benchmarks.quality.simulation import CONFIG, SimulatedCluster
from lambdag.config.config import Config
from lambdag.kube.watch.kinds import read_pod
from lambdag.model.api.wire import Json
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod
from lambdag.planner import events
from lambdag.sandbox import manifests
from tests import objects

STARTED = "2026-01-01T00:00:00Z"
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


class RunningCluster(SimulatedCluster):
    """A cluster whose pods run once placed. A replacement has its victim's name and a new uid."""

    def __init__(self, nodes: Sequence[Node], profile: str, config: Config = CONFIG) -> None:
        super().__init__(nodes, profile, config)
        self.uids: dict[str, str] = {}  # By name, of the pods that run.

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

    def _place(self, pod: Pod, node_name: str) -> None:
        self._count(pod, node_name)
        self.send(events.BoundPodSeen(replace(pod, node_name=node_name)))

    def _count(self, pod: Pod, node_name: str) -> None:
        super()._place(pod, node_name)
        self.uids[pod.name] = pod.uid
