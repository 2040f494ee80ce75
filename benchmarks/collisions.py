"""How often lambdag and kube-scheduler fill the same gap. Exits 1 if they do on separate pools."""

import argparse
import random
import sys
import time
from collections import Counter

from benchmarks import workloads
from lambdag.model.api.wire import Json
from lambdag.sandbox import manifests
from lambdag.sandbox.client import NODES, PODS
from lambdag.sandbox.control_plane import open_sandbox
from tests import audit
from tests.cluster.live_cluster import LiveCluster
from tests.cluster.release import Release
from tests.helpers import POOL, POOL_TAINT

NODE_COUNT = 30
DEMAND = 1.1  # Of the cores.
# Whether the pools are apart, and pods a second. With no rate, they come as fast as they can.
SETTINGS = [(False, 20), (False, None), (True, None)]


def nodes_of(is_split: bool) -> list[Json]:
    nodes = list(workloads.make_nodes(NODE_COUNT))
    for node in nodes[::2] if is_split else ():
        node["metadata"]["labels"][POOL], node["spec"]["taints"] = "lambda-g", [POOL_TAINT]
    return nodes


def pods_of(nodes: list[Json], seed: int) -> list[Json]:
    chance, pods = random.Random(seed), []
    wanted = DEMAND * sum(audit.value(each["status"]["allocatable"]["cpu"]) for each in nodes)
    while wanted > 0:
        ((cores, gibibytes),) = chance.choices(workloads.POD_SHAPES, workloads.POD_WEIGHTS)
        ours = {"tolerations": [POOL_TAINT]}
        spec = chance.choice([ours, {"schedulerName": "default-scheduler"}])
        requests = {"cpu": cores, "memory": f"{gibibytes}Gi"}
        pods.append(manifests.pod(f"p{len(pods)}", requests, **spec))
        wanted -= cores
    return pods


def rejected(nodes: list[Json], bound: list[Json]) -> list[Json]:
    """As kubelets would, in order of binding. That was each pod's last write."""
    admitted, losers = [], []
    for pod in sorted(bound, key=lambda pod: int(pod["metadata"]["resourceVersion"])):
        beside = [each for each in admitted if each["spec"]["nodeName"] == pod["spec"]["nodeName"]]
        (losers if audit.overcommitments(nodes, [*beside, pod]) else admitted).append(pod)
    return losers


def measure(is_split: bool, rate: int | None, seeds: range) -> Counter[str]:
    counts, nodes = Counter[str](), nodes_of(is_split)
    with open_sandbox() as sandbox:
        cluster, client = LiveCluster(sandbox), sandbox.client
        client.create_all(nodes)
        config = {"pool": "exclusive" if is_split else "shared"}
        release = Release(cluster, {"config": config, "webhook": {"enabled": False}})
        release.start_replica()
        release.wait_for_leader()
        sandbox.start_kube_scheduler()
        for seed in seeds:
            pods, begun_at = pods_of(nodes, seed), time.monotonic()
            if rate is None:
                client.create_all(pods)
            else:
                chance = random.Random(seed)
                for pod in pods:
                    begun_at += chance.expovariate(rate)
                    time.sleep(max(begun_at - time.monotonic(), 0))
                    client.create(pod)
            cluster.wait_until_all_decided()
            bound = client.items(PODS, fieldSelector="spec.nodeName!=")
            counts["bound"] += len(bound)
            counts.update(
                each["spec"]["schedulerName"] for each in rejected(client.items(NODES), bound)
            )
            client.delete_now(PODS)
            time.sleep(2)  # Both must see the nodes empty again.
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-collisions", description=__doc__)
    parser.add_argument("--fills", type=int, default=10, help="for each setting")
    seeds = range(parser.parse_args().fills)
    if not seeds:
        parser.error("--fills must be at least 1")
    print("| Nodes | Pods arrive | Bound | Collisions | Share | lambdag's pod lost |")
    print("|---|---|---|---|---|---|")
    on_separate_pools = 0
    for is_split, rate in SETTINGS:
        counts = measure(is_split, rate, seeds)
        lost = counts["lambda-g"] + counts["default-scheduler"]
        on_separate_pools += lost * is_split
        print(
            f"| {'An exclusive pool' if is_split else 'Shared'}"
            f" | {f'{rate} a second' if rate else 'In one burst'} | {counts['bound']:,} | {lost}"
            f" | {lost / counts['bound']:.1%} | {counts['lambda-g']} |",
            flush=True,
        )
    sys.exit(on_separate_pools > 0)


if __name__ == "__main__":
    main()
