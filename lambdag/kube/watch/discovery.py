"""Which kinds the API server serves. Any account may ask, even about one that it may not list."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterable
from http import HTTPStatus
from typing import NoReturn

import msgspec

from lambdag.kube.client.api import Api, ApiError, decode_reply
from lambdag.model.api import wire

_SECONDS_BETWEEN_LOOKS = 5


class _Version(wire.Fields):
    group_version: str


class _Group(wire.Fields):
    versions: list[_Version] = []


class _Groups(msgspec.Struct):
    groups: list[_Group]


class _Resources(msgspec.Struct):
    resources: list[wire.Named] = []


class Discovery:
    """Looks for all absent kinds at once, so an idle operator does not ask for each in turn."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._awaited: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)  # By path.

    async def until_served(self, path: str) -> None:
        """Returns after the next look that finds the collection."""
        await self._awaited[path].wait()

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            for path in await self._look(list(self._awaited)):
                self._awaited.pop(path).set()

    async def _look(self, paths: list[str]) -> list[str]:
        with contextlib.suppress(ApiError):  # With no answer, each may be served.
            groups = decode_reply(await self._api.request("GET", "/apis"), _Groups).groups
            roots = {f"/apis/{each.group_version}" for group in groups for each in group.versions}
            return await served(self._api, (each for each in paths if _root(each) in roots))
        return paths


async def served(api: Api, paths: Iterable[str]) -> list[str]:
    """The paths of collections that are served, or may be. It asks once for each API version."""
    by_root = defaultdict[str, list[str]](list)
    for path in paths:
        by_root[_root(path)].append(path)
    found = []
    for root, asked in by_root.items():
        try:
            resources = decode_reply(await api.request("GET", root), _Resources).resources
            found += [f"{root}/{each.name}" for each in resources if f"{root}/{each.name}" in asked]
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                found += asked
    return found


def _root(path: str) -> str:
    return path.rpartition("/")[0]
