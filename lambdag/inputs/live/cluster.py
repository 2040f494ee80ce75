"""Takes a snapshot of a live cluster, with reads only."""

import asyncio
import dataclasses

from lambdag.config.choice import ReleaseName
from lambdag.inputs.live.lister import Lister
from lambdag.inputs.live.release_configs import read_configs
from lambdag.inputs.progress import Progress, silent
from lambdag.inputs.snapshot import Snapshot
from lambdag.kube import clock
from lambdag.kube.client import credentials
from lambdag.kube.client.api import open_api
from lambdag.kube.watch import kinds
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.pods.groups import KUBE_SYSTEM
from lambdag.planner.daemons import RESERVE_SECONDS


def read_cluster(
    target: credentials.KubeConfig,
    progress: Progress = silent,
    *,
    with_configs: bool = False,
    wanted: ReleaseName | None = None,
) -> Snapshot:
    """A snapshot with the pods in order of creation. `wanted` narrows the search for configs."""

    async def read() -> Snapshot:
        async with open_api(target, is_patient=True) as api:
            snapshot = await _read(Lister(api, target, progress))
            configs = await read_configs(api, target, wanted) if with_configs else None
            return dataclasses.replace(snapshot, configs=configs)

    return asyncio.run(read())


async def _read(lister: Lister) -> Snapshot:
    nodes, pods = await lister.nodes(kinds.NODES), await lister.pods(kinds.UNFINISHED_PODS)
    objects = {kind: dict(await lister.objects(kind, kinds.of(kind))) for kind in catalog.ALL}
    pods.sort(key=lambda pod: pod.created)
    new_since, uid = clock.timestamp(RESERVE_SECONDS), await _cluster_uid(lister)
    return Snapshot(
        nodes,
        pods,
        objects,
        new_since,
        unseen=lister.unseen,
        cluster_uid=uid,
        is_live=True,
        server=await lister.server(),
    )


async def _cluster_uid(lister: Lister) -> str:
    """Through a list, which is the only right that a reader has."""
    namespaces = kinds.Kind(
        catalog.NAMESPACES.plural,
        catalog.NAMESPACES.path,
        lambda source: wire.decode(source, wire.Object).metadata.uid,
        field_selector=f"metadata.name={KUBE_SYSTEM}",
    )
    return next(iter(await lister.if_allowed(namespaces) or ()), "")
