"""Takes a snapshot of a live cluster, with reads only."""

import asyncio

from lambdag.kube import credentials, kinds, writes
from lambdag.kube.api import Api, open_api
from lambdag.kube.listing import list_all
from lambdag.model import catalog
from lambdag.offline.snapshot import Snapshot
from lambdag.planner.daemons import HOLD_SECONDS


def read_cluster(target: credentials.Target) -> Snapshot:
    """Pods come in order of creation."""

    async def read() -> Snapshot:
        async with open_api(target) as api:
            return await _read(api)

    return asyncio.run(read())


async def _read(api: Api) -> Snapshot:
    nodes, _ = await list_all(api, kinds.NODES)
    pods, _ = await list_all(api, kinds.UNFINISHED_PODS)
    objects = {kind: dict((await list_all(api, kinds.of(kind)))[0]) for kind in catalog.ALL}
    pods.sort(key=lambda pod: pod.created)
    return Snapshot(nodes, pods, objects, nodes_new_since=writes.timestamp(HOLD_SECONDS))
