"""Creates and deletes pods through the chart's own set-up. Exits 1 if lambdag's memory grows."""

import argparse
import random
import sys
from collections.abc import Iterator

import psutil

from benchmarks import workloads
from lambdag.model.api.wire import Json
from lambdag.sandbox import manifests
from lambdag.sandbox.client import PODS
from lambdag.sandbox.control_plane import open_sandbox
from tests import device_manifests as devices
from tests import gpus, objects
from tests.cluster.live_cluster import DEVICE_CLAIMS, LiveCluster
from tests.cluster.release import OPT_IN, Release
from tests.helpers import anti_affinity, eventually

NODES, GPU_NODES = 200, 10
WAVE, GROUP = 500, 10
MOST_GROWTH = 0.10


def wave(number: int) -> Iterator[Json]:
    """No two groups share a label or a shape, so a cache that is never trimmed would grow."""
    chance = random.Random(number)
    for group in range(WAVE // GROUP):
        name = f"w{number}-{group}"
        labels, spec, annotations = {"app": name}, {}, {}
        requests = {"cpu": f"{chance.randint(50, 2000)}m", "memory": f"{chance.randint(1, 4096)}Mi"}
        if group < 5:
            spec["affinity"] = anti_affinity({"app": name})
        elif group < 10:
            spec["topologySpreadConstraints"] = [objects.spread({"app": name})]
        elif group < 13:
            labels["lambdag.io/gang"], annotations["lambdag.io/gang-size"] = name, str(GROUP)
        elif group < 15:
            spec["nodeSelector"] = {"nowhere": name}
        elif group < 20:
            labels[OPT_IN], spec["schedulerName"] = "true", "default-scheduler"
        elif group == 20:
            yield devices.claim(name, devices.want(f'"{name}" != ""'))
            spec["resourceClaims"] = devices.claiming(name)
        metadata = {"labels": labels, "annotations": annotations}
        yield from (manifests.pod(f"{name}-{n}", requests, metadata, **spec) for n in range(GROUP))


class Gauge:
    """A process's resident MiB, with mapped files at their peak.

    The kernel may reclaim those at any time, which would hide as much growth.
    """

    def __init__(self, pid: int) -> None:
        self._process, self._mapped = psutil.Process(pid), 0

    def read(self) -> float:
        memory = self._process.memory_info()
        mapped = getattr(memory, "shared", 0)  # Only Linux tells.
        self._mapped = max(self._mapped, mapped)
        return (memory.rss - mapped + self._mapped) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(prog="make soak", description=__doc__)
    parser.add_argument("--pods", type=int, default=100_000)
    waves = parser.parse_args().pods // WAVE
    if waves < 5:
        parser.error(f"--pods must be at least {5 * WAVE}")
    with open_sandbox() as sandbox:
        cluster, client = LiveCluster(sandbox), sandbox.client
        nodes = list(workloads.make_nodes(NODES))
        slices = [gpus.gpus(each["metadata"]["name"], 2) for each in nodes[:GPU_NODES]]
        client.create_all([*nodes, *slices, devices.device_class()])
        release = Release(cluster)
        leader = release.start_replica()
        release.wait_for_leader()
        follower = release.start_replica()
        release.wait_for_webhook()
        gauges = [Gauge(each.program.process.pid) for each in (leader, follower)]
        sizes = []
        for number in range(waves):
            client.create_all(wave(number))
            eventually(lambda: leader.metric("scheduler_pending_pods", queue="active") == 0)
            cluster.wait_until_all_decided()
            if number % 20 == 0 and (problems := cluster.overcommitments()):
                raise SystemExit(f"overcommitted: {problems[:3]}")
            for path in (PODS, DEVICE_CLAIMS):
                client.delete_now(path)
            for claim in client.items(DEVICE_CLAIMS):
                cluster.release(claim["metadata"]["name"], DEVICE_CLAIMS)
            sizes.append([each.read() for each in gauges])
            print(f"{(number + 1) * WAVE:,} pods: {sizes[-1]} MiB", file=sys.stderr)
        if not leader.leads():
            raise SystemExit("the leader changed, so its state was not kept throughout")
        bound = leader.metric("scheduler_schedule_attempts_total", result="scheduled")
    print(f"| Replica | After {waves // 5 * WAVE:,} pods | After {waves * WAVE:,} | Growth |")
    print("|---|---|---|---|")
    growths = []
    for name, early, late in zip(
        ("Leader", "Follower"), sizes[waves // 5 - 1], sizes[-1], strict=True
    ):
        growths.append(late / early - 1)
        print(f"| {name} | {early:.0f} MiB | {late:.0f} MiB | {growths[-1]:.1%} |")
    print(f"\n{bound:,.0f} pods were bound. The target is {MOST_GROWTH:.0%} at most.")
    sys.exit(max(growths) > MOST_GROWTH)


if __name__ == "__main__":
    main()
