"""Takes a snapshot of a live cluster, with reads only."""

import asyncio

from lambdag.kube import credentials, kinds
from lambdag.kube.api import open_api
from lambdag.kube.listing import list_all
from lambdag.offline.snapshot import Snapshot


def read_cluster(target: credentials.Target) -> Snapshot:
    """Pods come in order of creation."""

    async def read() -> Snapshot:
        async with open_api(target) as api:
            nodes, _ = await list_all(api, kinds.NODES)
            pods, _ = await list_all(api, kinds.UNFINISHED_PODS)
        return Snapshot(nodes, sorted(pods, key=lambda pod: pod.created))

    return asyncio.run(read())
