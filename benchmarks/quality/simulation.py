"""Offers pods to the planner, and keeps its own count to check and measure the result."""

import functools
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from benchmarks.workloads import SERVER
from lambdag.config.config import Config
from lambdag.config.profiles import Profile, tier
from lambdag.config.scorers import Balance, LambdaGPhi, LambdaGV3
from lambdag.kube.watch.kinds import read_node, read_pod
from lambdag.model.node import Node
from lambdag.model.pods.pod import Pod
from lambdag.planner import actions, events
from lambdag.planner.scheduler import Scheduler
from lambdag.sandbox import manifests

# Variants that no built-in profile uses.
VARIANTS = {
    "balance-alone": Profile((tier(Balance()),)),
    "v3-deviation": Profile((tier(LambdaGV3(form="deviation")),)),
    "phi-published-entropy": Profile((tier(LambdaGPhi(entropy="published")),)),
    "phi-two-resource": Profile((tier(LambdaGPhi(form="two-resource")),)),
}
CONFIG = Config(profiles=VARIANTS)
# kube-scheduler tuned to pack, and as it comes.
RIVALS = ("kube-packing", "kube-default")
# The Lambda-G proposal's measure. It is apart from the scorer's parameters on purpose.
FULL, IDLE = 0.70, 0.30
Figures = dict[str, float]


def standard_error(values: Sequence[float]) -> float:
    """Of their mean. One value has none."""
    return statistics.stdev(values) / len(values) ** 0.5 if len(values) > 1 else 0.0


def make_node(
    name: str, allocatable: Mapping[str, object], labels: dict[str, str] | None = None
) -> Node:
    return read_node(manifests.node(name, allocatable, labels))


def make_pod(name: str, requests: Mapping[str, object], **fields: object) -> Pod:
    return msgspec.structs.replace(_template(*requests.items()), uid=name, name=name, **fields)


@functools.lru_cache(maxsize=4096)
def _template(*requests: tuple[str, object]) -> Pod:
    return read_pod(manifests.pod("template", dict(requests)))


class SimulatedCluster:
    """A cluster under the real planner, with an independent count of what each node runs."""

    def __init__(self, nodes: Sequence[Node], profile: str, config: Config = CONFIG) -> None:
        self._scheduler = Scheduler(config.with_default_profile(profile))
        self.capacity = {node.name: dict(node.allocatable) for node in nodes}
        self.used: dict[str, Counter[str]] = {node.name: Counter() for node in nodes}
        self.placed: dict[str, tuple[Pod, str]] = {}
        self.send(events.ServerSeen(SERVER))
        self.send(events.NodesListed(nodes))

    def send(self, event: events.Event) -> Sequence[actions.Action]:
        return self._scheduler.handle(event, 0.0)

    def offer(self, *pods: Pod) -> bool:
        """The planner sees them all at once. True if all are placed."""
        for pod in pods:
            self.send(events.PendingPodSeen(pod))
        while planned := self.send(events.Plan(len(pods), skips_backoff=True)):
            for action in planned:
                if isinstance(action, actions.Bind):
                    self._place(action.pod, action.node_name)
        return all(pod.uid in self.placed for pod in pods)

    def offer_backlog(self, pods: Sequence[Pod], *, at_once: bool) -> None:
        for group in [pods] if at_once else [[pod] for pod in pods]:
            self.offer(*group)
        for pod in pods:
            if pod.uid not in self.placed and any(self.fits(pod, name) for name in self.used):
                raise AssertionError(f"{pod.name} fits, but was left pending")

    def start(self, pod: Pod, node_name: str) -> None:
        """Adds a pod that runs there, without asking the planner."""
        self._place(pod, node_name)
        self.send(events.BoundPodSeen(msgspec.structs.replace(pod, node_name=node_name)))

    def remove(self, uid: str) -> None:
        self.send(events.BoundPodGone(uid))
        if uid in self.placed:
            pod, node_name = self.placed.pop(uid)
            self.used[node_name].subtract(dict(pod.requests))

    def occupied(self) -> list[str]:
        return [name for name, used in self.used.items() if used["pods"]]

    def percent(self, resource: str, among: Iterable[str] | None = None) -> float:
        names = list(self.used if among is None else among)
        used = sum(self.used[name][resource] for name in names)
        return 100 * used / sum(self.capacity[name].get(resource, 0) for name in names)

    def shares(self, node_name: str, resources: Iterable[str]) -> dict[str, float]:
        capacity, used = self.capacity[node_name], self.used[node_name]
        return {each: used[each] / capacity[each] for each in resources if each in capacity}

    def stranded(self, resources: Sequence[str]) -> list[str]:
        shares = {name: self.shares(name, resources).values() for name in self.used}
        return [name for name, each in shares.items() if max(each) > FULL and min(each) < IDLE]

    def fits(self, pod: Pod, node_name: str) -> bool:
        capacity, used = self.capacity[node_name], self.used[node_name]
        return all(used[name] + amount <= capacity.get(name, 0) for name, amount in pod.requests)

    def _place(self, pod: Pod, node_name: str) -> None:
        if pod.uid in self.placed or not self.fits(pod, node_name):
            raise AssertionError(f"{pod.name} must not be bound to {node_name}")
        self.placed[pod.uid] = pod, node_name
        self.used[node_name].update(dict(pod.requests))
