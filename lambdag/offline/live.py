"""Takes a snapshot of a live cluster, with reads only."""

import asyncio
from http import HTTPStatus
from typing import Any

import structlog

from lambdag.kube import credentials, kinds, writes
from lambdag.kube.api import Api, ApiError, open_api
from lambdag.kube.listing import list_all
from lambdag.model import catalog
from lambdag.offline.snapshot import Snapshot
from lambdag.planner.daemons import HOLD_SECONDS

log = structlog.get_logger()


def read_cluster(target: credentials.Target) -> Snapshot:
    """Pods come in order of creation."""

    async def read() -> Snapshot:
        async with open_api(target) as api:
            return await _read(api)

    return asyncio.run(read())


async def _read(api: Api) -> Snapshot:
    nodes, _ = await list_all(api, kinds.NODES)
    pods, _ = await list_all(api, kinds.UNFINISHED_PODS)
    objects = {kind: await _objects(api, kind) for kind in catalog.ALL}
    pods.sort(key=lambda pod: pod.created)
    return Snapshot(nodes, pods, objects, nodes_new_since=writes.timestamp(HOLD_SECONDS))


async def _objects(api: Api, kind: catalog.ObjectKind[Any]) -> dict[str, Any]:
    try:
        return dict((await list_all(api, kinds.of(kind)))[0])
    except ApiError as error:
        # Rights are checked first, so a kind that is not installed can be forbidden too.
        if not (
            kind.may_be_absent and error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)
        ):
            raise
        if error.status == HTTPStatus.FORBIDDEN:
            log.warning(
                "may not list a kind; going on without it", kind=f"{kind.plural}.{kind.group}"
            )
        return {}
