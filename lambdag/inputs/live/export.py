"""Reads a live cluster into the items of a snapshot file."""

import asyncio
import dataclasses
from typing import Any, NamedTuple

import msgspec

from lambdag.config import choice
from lambdag.config.config import API_VERSION, Config
from lambdag.inputs.files import kinds
from lambdag.inputs.live.lister import Lister
from lambdag.inputs.live.release_configs import read_configs
from lambdag.inputs.live.trimming import Trimmer
from lambdag.inputs.progress import Progress
from lambdag.kube import clock
from lambdag.kube.client import credentials
from lambdag.kube.client.api import open_api
from lambdag.kube.watch import kinds as live_kinds
from lambdag.model import catalog
from lambdag.model.api import wire
from lambdag.model.api.kind import ObjectKind
from lambdag.model.api.wire import Json
from lambdag.planner.daemons import RESERVE_SECONDS


class _Item(NamedTuple):
    name: str
    created: str
    text: bytes


class Export(NamedTuple):
    """A snapshot file's items, the kinds that could not be listed, and the configs in it."""

    items: list[bytes]  # In JSON, which takes far less memory than the parsed objects.
    unseen: list[str]
    configs: list[choice.ReleaseConfig]


def export(
    target: credentials.KubeConfig,
    config: Config | None,
    progress: Progress,
    wanted: choice.ReleaseName | None = None,
) -> Export:
    """It records `config`, or else the configs of the wanted release or of all."""

    async def read() -> Export:
        async with open_api(target, is_patient=True) as api:
            lister = Lister(api, target, progress)
            await lister.server()  # A server that cannot be reached fails here, and only once.
            if config is None:
                configs = await read_configs(api, target, wanted)
            else:
                configs = [choice.ReleaseConfig.of(config)]
            return await _read(lister, configs)

    return asyncio.run(read())


async def _read(lister: Lister, configs: list[choice.ReleaseConfig]) -> Export:
    server = await lister.server()
    trimmer = Trimmer(*(choice.read(each).config for each in configs))

    def reading(source: ObjectKind[Any]) -> live_kinds.Kind[_Item | None]:
        served = server.as_served(source)

        def read(raw: wire.Source) -> _Item | None:
            metadata = wire.decode(raw, wire.Object).metadata
            is_succeeded = source is catalog.SUCCEEDED_MEMBERS
            if is_succeeded and not source.convert(wire.decode(raw, source.wire_type)):
                return None
            wire_type = wire.Pod if source.name == "Pod" else source.wire_type
            fields = trimmer.trimmed(wire.decode(served.reshaped(raw), Json), wire_type)
            identity = {"apiVersion": source.api_version, "kind": source.name}
            text = msgspec.json.encode(identity | fields)
            # The two MPIJobs share a title.
            title = source.path if source.is_custom else source.title
            return _Item(f"{title} {metadata.key}", metadata.creation_timestamp or "", text)

        place = source.plural, served.path
        return live_kinds.Kind(
            *place, read, source.field_selector, may_be_absent=source.may_be_absent
        )

    selector = live_kinds.UNFINISHED_PODS.field_selector
    unfinished = dataclasses.replace(kinds.PODS, field_selector=selector)
    found, pods = await lister.nodes(reading(kinds.NODES)), await lister.pods(reading(unfinished))
    found += sorted(pods, key=lambda each: each.created if each else "")
    for source in catalog.ALL:
        found += await lister.objects(source, reading(source))
    for source in kinds.FOR_NEW_PODS:  # It is no loss if these cannot be listed.
        found += await lister.if_allowed(reading(source)) or ()
    # A pod can succeed between two lists. The later copy counts.
    texts = {each.name: each.text for each in found if each}
    header = {
        "apiVersion": API_VERSION,
        "kind": "Snapshot",
        "metadata": {"name": "cluster", "creationTimestamp": clock.timestamp()},
        "nodesNewSince": clock.timestamp(RESERVE_SECONDS),
        "unseen": lister.unseen,
        "hasLocalVolumes": True,
        "server": kinds.RecordedServer.of(server),
        "configs": configs,
    }
    return Export([msgspec.json.encode(header), *texts.values()], lister.unseen, configs)
