"""No scheduling: binds the n-th pod to the n-th node, as fast as the API server lets it."""

import asyncio
import sys
from pathlib import Path

import uvloop

from lambdag.kube.client import credentials
from lambdag.kube.client.api import open_api
from lambdag.kube.watch import kinds, listing
from lambdag.kube.writes import writes
from lambdag.operator.writers.binder import CONCURRENT_REQUESTS


async def bind_all(kubeconfig: Path) -> None:
    async with open_api(credentials.find_target(kubeconfig, None)) as api:
        nodes, _ = await listing.list_all(api, kinds.NODES)
        pods, _ = await listing.list_all(api, kinds.PENDING_PODS)
        pairs = zip(pods, nodes, strict=True)

        async def work() -> None:
            for pod, node in pairs:
                await writes.bind(api, pod, node.name, reason="")

        await asyncio.gather(*(work() for _ in range(CONCURRENT_REQUESTS)))
        await asyncio.Event().wait()  # Like a scheduler, it runs until it is stopped.


def main() -> None:
    uvloop.run(bind_all(Path(sys.argv[1])))
