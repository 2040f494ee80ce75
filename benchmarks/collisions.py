"""How often lambdag and kube-scheduler fill the same gap. Exits 1 if they ever do."""

import argparse
import contextlib
import itertools
import random
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np

from benchmarks import workloads
from lambdag.kube.watch.kinds import PartialObject
from lambdag.model.api import wire
from lambdag.model.api.wire import Json
from lambdag.sandbox import manifests
from lambdag.sandbox.client import PODS, Client, RequestFailed
from lambdag.sandbox.control_plane import open_sandbox
from tests import audit
from tests.cluster.live_cluster import LiveCluster
from tests.cluster.release import Release
from tests.helpers import POOL, POOL_TAINT

NODE_COUNT = 30  # In each group.
DEMAND = 1.1  # Of the cores.
RATE = 20  # Pods a second, for each group.
# Paced pods leave the machine idle, so several groups of nodes fill at once.
PACED_GROUPS = 4
GROUP = "example.com/group"
POOL_SHARE = 0.15  # Of the pods. The pool's rows are only there to compare with.


class _WatchEvent(wire.Fields):
    object: PartialObject


class Latencies:
    """The time from each pod's creation to its binding, as a watch sees the two."""

    def __init__(self, client: Client) -> None:
        self.by_name: dict[str, float] = {}
        threading.Thread(
            target=self._watch, args=[client, client.version(PODS)], daemon=True
        ).start()

    def _watch(self, client: Client, version: str) -> None:
        created: dict[str, float] = {}
        with contextlib.suppress(RequestFailed):  # The sandbox has closed.
            while True:  # The API server ends a watch that falls behind.
                for line in client.watch(PODS, version):
                    pod, now = wire.decode(line, _WatchEvent).object, time.monotonic()
                    name, version = pod.metadata.name, pod.metadata.resource_version
                    created.setdefault(name, now)
                    if pod.spec.node_name:
                        self.by_name.setdefault(name, now - created[name])


@dataclass
class Row:
    bound: int = 0
    collisions: int = 0
    latencies: list[float] = field(default_factory=list)  # Of lambdag's pods.
    waited: float = 0  # How many of them waited.


def nodes_of(groups: int, is_split: bool) -> list[Json]:
    nodes = list(workloads.make_nodes(groups * NODE_COUNT))
    for number, node in enumerate(nodes):
        node["metadata"]["labels"][GROUP] = str(number // NODE_COUNT)
    for node in nodes[::2] if is_split else ():
        node["metadata"]["labels"][POOL], node["spec"]["taints"] = "lambda-g", [POOL_TAINT]
    return nodes


def pods_of(nodes: list[Json], seed: int, group: int) -> list[Json]:
    chance, pods = random.Random(seed), []
    own = nodes[group * NODE_COUNT :][:NODE_COUNT]
    wanted = DEMAND * sum(audit.value(each["status"]["allocatable"]["cpu"]) for each in own)
    while wanted > 0:
        ((cores, gibibytes),) = chance.choices(workloads.POD_SHAPES, workloads.POD_WEIGHTS)
        ours = {"tolerations": [POOL_TAINT]}
        spec = chance.choice([ours, {"schedulerName": "default-scheduler"}])
        requests, selector = {"cpu": cores, "memory": f"{gibibytes}Gi"}, {GROUP: str(group)}
        pods.append(manifests.pod(f"p{seed}-{len(pods)}", requests, nodeSelector=selector, **spec))
        wanted -= cores
    return pods


def create_paced(client: Client, by_group: list[list[Json]], seed: int) -> None:
    chance, begun_at = random.Random(seed), time.monotonic()
    arrivals: list[tuple[float, Json]] = []
    for pods in by_group:
        times = itertools.accumulate(chance.expovariate(RATE) for _ in pods)
        arrivals += zip(times, pods, strict=True)

    def each_in_its_time():
        for due, pod in sorted(arrivals, key=lambda each: each[0]):
            time.sleep(max(begun_at + due - time.monotonic(), 0))
            yield pod

    client.create_all(each_in_its_time())


def delete_pods(client: Client) -> None:
    """One request for them all would outlast the API server's time limit on a slow machine."""
    waiting_first = sorted(client.items(PODS), key=lambda pod: "nodeName" in pod["spec"])
    paths = [f"{PODS}/{pod['metadata']['name']}" for pod in waiting_first]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(client.delete_now, paths))


def rejected(nodes: list[Json], bound: list[Json]) -> list[Json]:
    """As kubelets would, in order of binding. That was each pod's last write."""
    by_name = {each["metadata"]["name"]: each for each in nodes}
    admitted, losers = defaultdict[str, list[Json]](list), list[Json]()
    for pod in sorted(bound, key=lambda pod: int(pod["metadata"]["resourceVersion"])):
        node, beside = by_name[pod["spec"]["nodeName"]], admitted[pod["spec"]["nodeName"]]
        (losers if audit.overcommitments([node], [*beside, pod]) else beside).append(pod)
    return losers


def measure(is_split: bool, is_paced: bool, pod_count: float) -> Row:
    """Fills the nodes and empties them again, until this many pods have been bound."""
    groups = PACED_GROUPS if is_paced else 1
    row, nodes, seeds = Row(), nodes_of(groups, is_split), itertools.count()
    with open_sandbox() as sandbox:
        cluster, client = LiveCluster(sandbox), sandbox.client
        client.create_all(nodes)
        config = {"pool": "exclusive" if is_split else "shared"}
        release = Release(cluster, {"config": config, "webhook": {"enabled": False}})
        release.start_replica()
        leader = release.wait_for_leader()
        sandbox.start_kube_scheduler()
        latencies = Latencies(client)
        while row.bound < pod_count:
            if row.bound:
                delete_pods(client)
                time.sleep(2)  # Both must see the nodes empty again.
            waits = leader.metric("lambdag_collision_wait_seconds_count")
            by_group = [pods_of(nodes, next(seeds), group) for group in range(groups)]
            if is_paced:
                create_paced(client, by_group, next(seeds))
            else:
                client.create_all(by_group[0])
            cluster.wait_until_all_decided()
            time.sleep(1)  # A pod that was refused while room was held may yet be bound.
            bound = client.items(PODS, fieldSelector="spec.nodeName!=")
            row.waited += leader.metric("lambdag_collision_wait_seconds_count") - waits
            row.bound += len(bound)
            for loser in rejected(nodes, bound):
                row.collisions += 1
                name, spec = loser["metadata"]["name"], loser["spec"]
                print(f"{name} of {spec['schedulerName']} lost {spec['nodeName']}", file=sys.stderr)
            ours = [
                p["metadata"]["name"] for p in bound if p["spec"]["schedulerName"] == "lambda-g"
            ]
            row.latencies += [latencies.by_name[name] for name in ours if name in latencies.by_name]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-collisions", description=__doc__)
    parser.add_argument("--pods", type=int, default=10_000, help="to bind, in each shared row")
    parser.add_argument("--only", choices=["paced", "burst"], help="one way for pods to arrive")
    options = parser.parse_args()
    if options.pods < 1:
        parser.error("--pods must be at least 1")
    print(
        "| Nodes | Pods arrive | Bound | Collisions | lambdag's pods | Of those, waited"
        " | Median latency | 99th percentile |"
    )
    print("|---" * 8 + "|")
    collisions = 0
    for arrival in [options.only] if options.only else ["paced", "burst"]:
        for is_split in (False, True):
            row = measure(
                is_split, arrival == "paced", options.pods * (POOL_SHARE if is_split else 1)
            )
            collisions += row.collisions
            median, worst = 1000 * np.percentile(row.latencies, [50, 99])
            print(
                f"| {'An exclusive pool' if is_split else 'Shared'}"
                f" | {f'At random, {RATE} a second' if arrival == 'paced' else 'In one burst'}"
                f" | {row.bound:,} | {row.collisions} | {len(row.latencies):,}"
                f" | {row.waited / len(row.latencies):.0%} | {median:,.0f} ms | {worst:,.0f} ms |",
                flush=True,
            )
    sys.exit(collisions > 0)


if __name__ == "__main__":
    main()
