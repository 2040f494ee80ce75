"""Takes a snapshot of a live cluster, with reads only."""

import asyncio

from lambdag.inputs.live.lister import Lister
from lambdag.inputs.progress import Progress, silent
from lambdag.inputs.snapshot import Snapshot
from lambdag.kube import clock
from lambdag.kube.client import credentials
from lambdag.kube.client.api import open_api
from lambdag.kube.watch import kinds
from lambdag.model import catalog
from lambdag.planner.daemons import RESERVE_SECONDS


def read_cluster(target: credentials.KubeConfig, progress: Progress = silent) -> Snapshot:
    """A snapshot with the pods in order of creation."""

    async def read() -> Snapshot:
        async with open_api(target) as api:
            return await _read(Lister(api, target, progress))

    return asyncio.run(read())


async def _read(lister: Lister) -> Snapshot:
    nodes, pods = await lister.nodes(kinds.NODES), await lister.pods(kinds.UNFINISHED_PODS)
    objects = {kind: dict(await lister.objects(kind, kinds.of(kind))) for kind in catalog.ALL}
    pods.sort(key=lambda pod: pod.created)
    return Snapshot(nodes, pods, objects, clock.timestamp(RESERVE_SECONDS), unseen=lister.unseen)
