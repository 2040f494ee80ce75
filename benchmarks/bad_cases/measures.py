"""Places a case's pods with the real planner, and counts what went wrong with code of its own."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from benchmarks.bad_cases.cases import Case, Group, Host
from benchmarks.quality.simulation import SimulatedCluster
from lambdag.kube.watch import kinds
from lambdag.model import catalog
from lambdag.planner import events
from tests.objects import ZONE

_KINDS = {"ReplicaSet": catalog.REPLICA_SETS, "HyperNode": catalog.HYPERNODES}


class Faults(NamedTuple):
    """What went wrong in one run. Each is a percentage, and 0 is best."""

    work: float  # Left pending: the mean of its share of the pods, and of their size.
    pile: float  # Of the pods without requests, on one node beyond its fair share.
    preferences: float  # Of all pods: those that another node with room would suit better.


class Trial:
    """A case, read once to be run many times."""

    def __init__(self, case: Case) -> None:
        self.case, cluster = case, list(case.cluster())
        nodes = (kinds.read_node(each) for each in cluster if each["kind"] == "Node")
        self._nodes = {node.name: node for node in nodes}
        self._running = [kinds.read_pod(each) for each in cluster if each["kind"] == "Pod"]
        self._objects = [
            events.ObjectSeen(kind, *kinds.of(kind).read(each))
            for each in cluster
            if (kind := _KINDS.get(each["kind"]))
        ]
        self._groups = {p["metadata"]["name"]: group for group in case.groups for p in group.pods()}
        pods = (kinds.read_pod(each) for group in case.groups for each in group.pods())
        self._pods = {pod.name: pod for pod in pods}

    def run(self, profile: str, shuffle: int, *, at_once: bool) -> Faults:
        cluster = self._cluster(profile, shuffle)
        pods = [self._pods[name] for name in self.case.arrivals(shuffle)]
        cluster.offer_backlog(pods, at_once=at_once)
        return self._faults(cluster)

    def judge(self, placements: Mapping[str, str]) -> Faults:
        """The faults of having those pods on those nodes, and the others pending."""
        cluster = self._cluster("default", 0)
        for name, node_name in placements.items():
            cluster.start(self._pods[name], node_name)
        return self._faults(cluster)

    def _cluster(self, profile: str, shuffle: int) -> SimulatedCluster:
        nodes = [self._nodes[host.name] for host in self.case.in_order(shuffle)]
        cluster = SimulatedCluster(nodes, profile)
        for event in self._objects:
            cluster.send(event)
        for pod in self._running:
            cluster.start(pod, pod.node_name)
        return cluster

    def _faults(self, cluster: SimulatedCluster) -> Faults:
        hosts = {host.name: host for host in self.case.hosts}
        placed = {
            name: hosts[cluster.placed[name][1]] for name in self._pods if name in cluster.placed
        }
        misplaced = sum(self._could_do_better(name, placed, cluster) for name in placed)
        return Faults(self._pending(placed), self._pile(placed), 100 * misplaced / len(self._pods))

    def _pending(self, placed: Mapping[str, Host]) -> float:
        """A pod's size is the sum of its shares of the cluster's resources."""
        totals = [sum(each) for each in zip(*(h.size for h in self.case.hosts), strict=True)]
        sizes = {
            name: sum(n / total for n, total in zip(group.size, totals, strict=True) if n)
            for name, group in self._groups.items()
        }
        pending = [size for name, size in sizes.items() if name not in placed]
        return 50 * (len(pending) / len(sizes) + sum(pending) / (sum(sizes.values()) or 1))

    def _pile(self, placed: Mapping[str, Host]) -> float:
        counts = Counter(host for name, host in placed.items() if not any(self._groups[name].size))
        cores = {host: host.size.cores for host in self.case.hosts}
        room = {host: cores[host] * self._free_share(host, placed) for host in cores}

        def fair_share(host: Host) -> float:
            return max(each[host] / (sum(each.values()) or 1) for each in (cores, room))

        excess = (n / counts.total() - fair_share(host) for host, n in counts.items())
        return 100 * max([0, *excess])

    def _free_share(self, host: Host, placed: Mapping[str, Host]) -> float:
        """Of CPU or memory, whichever is fuller."""
        sizes = [self._groups[name].size for name, on in placed.items() if on == host]
        sizes += [host.running] if host.running else []
        return 1 - max(sum(size[i] for size in sizes) / host.size[i] for i in (0, 1))

    def _could_do_better(
        self, name: str, placed: Mapping[str, Host], cluster: SimulatedCluster
    ) -> bool:
        """Whether a node with room would meet one more of the pod's preferences, and none less."""
        group = self._groups[name]
        peers = [host for n, host in placed.items() if self._groups[n] is group and n != name]
        unmet = set(self._unmet(group, placed[name], peers))
        return bool(unmet) and any(
            set(self._unmet(group, host, peers)) < unmet
            and cluster.fits(self._pods[name], host.name)
            for host in self.case.hosts
        )

    def _unmet(self, group: Group, host: Host, peers: list[Host]) -> Iterator[str]:
        if host.is_tainted:
            yield "taint"
        if group.zone not in (None, host.zone):
            yield "zone"
        if group.avoids_own_nodes and host in peers:
            yield "anti-affinity"
        if group.spread:
            key, skew = group.spread
            domain = {each: each.zone if key == ZONE else each.name for each in self.case.hosts}
            counts = Counter(map(domain.get, peers))
            if counts[domain[host]] + 1 - min(counts[each] for each in domain.values()) > skew:
                yield "spread"
        # Unstated, but no one wants a whole set on one node. Replicas with GPUs pack by design.
        elif group.is_replica_set and not group.size.gpus and set(peers) == {host}:
            yield "replicas"
