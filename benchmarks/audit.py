"""Audits a large cluster and one a tenth its size. Exits 1 if a target is missed."""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import commands
from benchmarks.workloads import SERVER
from lambdag.model.api.wire import Json
from lambdag.sandbox import manifests
from tests import networks, objects
from tests.helpers import GPU

PODS_PER_NODE, LEAF, SPINE = 30, 16, 256
MOST_GROWTH = 2  # Of the cost per pod.
MOST_FOR_REPLAY = 5  # The whole audit over the one without its comparison, on the large cluster.
_REPEATS = 3
# Millicores, MiB.
_SHAPES = [
    (1000, 1024),
    (500, 512),
    (250, 4096),
    (100, 2048),
    (500, 2048),
    (100, 256),
    (2000, 4096),
]


def cluster(node_count: int) -> Iterator[Json]:
    """A fifth of the leaves have GPUs. Each node runs only a few apps, and so strands room."""
    chance = random.Random(0)
    apps = [(f"app-{n}", *chance.choice(_SHAPES), n % 50) for n in range(node_count)]
    for number in range(node_count):
        leaf, name = f"leaf{number // LEAF}", f"leaf{number // LEAF}-{number % LEAF}"
        gpus = 8 * (number // LEAF % 5 == 0)
        size = {"cpu": 48, "memory": "128Gi"} | ({GPU: gpus} if gpus else {})
        yield manifests.node(name, size, {objects.ZONE: f"z{number % 3}"})
        if number % LEAF == 0:
            yield networks.hypernode(leaf, 1, pattern=f"^{leaf}-")
        if number % SPINE == 0:
            leaves = range(number // LEAF, -(-min(number + SPINE, node_count) // LEAF))
            yield networks.hypernode(f"spine{number}", 2, children=[f"leaf{n}" for n in leaves])
        usual, cores, gpus = chance.sample(apps, 3), 48_000, gpus and chance.randint(0, gpus)
        for index in range(PODS_PER_NODE):
            app, millicores, mebibytes, extra = chance.choice(usual)
            millicores = min(millicores + extra, cores - 50 * (PODS_PER_NODE - index))
            cores -= millicores
            requests = {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi"}
            requests |= {GPU: 1} if index < gpus else {}
            yield _running(f"{app}-{number}-{index}", app, requests, name, chance)


def _running(name: str, app: str, requests: Json, node: str, chance: random.Random) -> Json:
    created = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(chance.randrange(10**9)))
    metadata = objects.owned_by("ReplicaSet", app) | {"uid": name, "creationTimestamp": created}
    metadata["labels"] = {"app": app}
    pod = manifests.pod(name, requests, metadata, nodeName=node, priority=0)
    pod["spec"]["containers"][0]["env"] = [
        {"name": f"KEY_{n}", "value": "x" * 40} for n in range(10)
    ]
    return pod | {"status": {"phase": "Running"}}


def measure(path: Path, pods: int, *flags: str) -> commands.Cost:
    page = path.with_suffix(".html")
    flags = f"--kubernetes-version=1.{SERVER.release}", *flags
    cost, output = commands.run("audit", path, "-o", "json", "--html", page, *flags)
    if json.loads(output)["pods"] != pods:
        raise SystemExit(f"the audit of {pods:,} pods missed some")
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench-audit", description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    options = parser.parse_args()
    if options.nodes < 30:
        parser.error("--nodes must be at least 30")
    print("| Nodes | Pods | Seconds | Peak MiB | µs per pod | KiB per pod |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        path, costs = Path(folder) / "cluster.json", []
        for nodes in (3, options.nodes // 10, options.nodes):
            commands.write_list(path, cluster(nodes))
            pods = nodes * PODS_PER_NODE
            runs = [measure(path, pods, "--no-replay") for _ in range(_REPEATS)]
            seconds, size = map(statistics.median, zip(*runs, strict=True))
            if nodes == 3:  # What any run costs. Left in, it would flatter the larger cluster.
                base, cells = (seconds, size), "| | |"
            else:
                costs.append((1e6 * (seconds - base[0]) / pods, 1024 * (size - base[1]) / pods))
                cells = "| {:.0f} | {:.1f} |".format(*costs[-1])
            print(f"| {nodes:,} | {pods:,} | {seconds:.1f} | {size:,.0f} {cells}", flush=True)
            if nodes > 3:
                whole, size = measure(path, pods)
                print(f"| With the replay | | {whole:.0f} | {size:,.0f} | | |", flush=True)
    ratios = [large / small for small, large in zip(*costs, strict=True)]
    print("\nRatios: {:.2f} for time, {:.2f} for memory (target: {}).".format(*ratios, MOST_GROWTH))
    print(f"With the replay: {whole / seconds:.2f} times as long (target: {MOST_FOR_REPLAY}).")
    sys.exit(max(ratios) > MOST_GROWTH or whole / seconds > MOST_FOR_REPLAY)


if __name__ == "__main__":
    main()
