"""Asks the API server for its release and its kinds. Any account may, whatever it may list."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from http import HTTPStatus
from typing import Any, NoReturn, TypeVar

import structlog

from lambdag.kube.client.api import Api, ApiError, decode_reply
from lambdag.kube.watch.kinds import Kind
from lambdag.model.api import wire
from lambdag.model.api.server import UNSTATED_RELEASE, Server, release_of
from lambdag.model.errors import BadInput

T = TypeVar("T")
log = structlog.get_logger()

_SECONDS_BETWEEN_LOOKS = 5
# While replicas of two releases take turns to answer, the older one counts for this long.
_OLDER_COUNTS_SECONDS = 300


class _Release(wire.Fields):
    git_version: str = ""
    minor: str = ""
    emulation_minor: str = ""  # The release that it behaves as, during an upgrade.


class _Version(wire.Fields):
    group_version: str


class _Group(wire.Fields):
    versions: list[_Version] = []


class _Groups(wire.Fields):
    groups: list[_Group] | None = None


class _Resources(wire.Fields):
    resources: list[wire.Named] = []


class Discovery:
    """Keeps `server` current for those of these kinds that may be absent.

    It looks for all of them at once, so an idle operator does not ask for each in turn.
    """

    def __init__(
        self,
        api: Api,
        kinds: Iterable[Kind[Any]],
        on_change: Callable[[Server], None] = lambda _: None,
    ) -> None:
        self._api = api
        self._on_change = on_change
        self._wanted = defaultdict[str, list[Kind[Any]]](list)  # By the path of their API version.
        for each in (each for kind in kinds if kind.may_be_absent for each in kind.versions):
            self._wanted[_root(each.path)].append(each)
        self._server: Server | None = None
        self._older_counts_until = -math.inf
        self._is_looking = asyncio.Lock()
        self._has_looked = asyncio.Event()

    async def server(self) -> Server:
        """As of the last look. The first call looks."""
        async with self._is_looking:
            return self._server or await self._look(())

    async def look_again_for(self, kind: Kind[Any]) -> Server:
        """For a kind that is not where it was thought to be."""
        async with self._is_looking:
            return await self._look([each.path for each in kind.versions])

    async def until_served(self, kind: Kind[Any]) -> None:
        """Returns after the next look that finds the kind."""
        while True:
            await self._has_looked.wait()
            if self._server and kind.served_by(self._server):
                return

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            try:
                async with self._is_looking:
                    await self._look(())
            except ApiError as error:  # The informers report a server that is down.
                await asyncio.sleep(error.retry_after)
            ended, self._has_looked = self._has_looked, asyncio.Event()
            ended.set()

    async def _look(self, doubted: Sequence[str]) -> Server:
        before, release = self._server, await self._release()
        if before and self._is_ahead_of_a_replica(release, before.release):
            if not doubted:
                return before
            release = before.release
        known = set(before.served or () if before else ()).difference(doubted)
        self._server = server = Server(release, await self._served(known))
        if server != before:
            self._on_change(server)
        return server

    def _is_ahead_of_a_replica(self, release: int, counted: int) -> bool:
        """A release that goes back shows two behind one address, as in a rolling upgrade."""
        now = time.monotonic()
        is_mixed = now < self._older_counts_until
        if release < counted or (is_mixed and release == counted):
            self._older_counts_until = now + _OLDER_COUNTS_SECONDS
        return is_mixed and release > counted

    async def _release(self) -> int:
        stated = await self._read("/version", _Release) or _Release()
        versions = f"1.{stated.emulation_minor}", f"1.{stated.minor}", stated.git_version
        if release := next(filter(None, map(release_of, versions)), None):
            return release
        if self._server:
            return self._server.release
        log.warning("the server's /version names no release", assumed=f"1.{UNSTATED_RELEASE}")
        return UNSTATED_RELEASE

    async def _served(self, known: set[str]) -> frozenset[str] | None:
        if (groups := (await self._read("/apis", _Groups) or _Groups()).groups) is None:
            return self._server.served if self._server else None
        roots = {f"/apis/{each.group_version}" for group in groups for each in group.versions}
        served: set[str] = set()
        for root in sorted(roots & self._wanted.keys()):
            paths = {each.path for each in self._wanted[root]}
            served |= paths if paths <= known else await self._served_under(root, paths)
        return frozenset(served)

    async def _served_under(self, root: str, paths: set[str]) -> set[str]:
        try:
            resources = decode_reply(await self._api.request("GET", root), _Resources).resources
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return set()
            if all(each.is_custom for each in self._wanted[root]):
                return paths  # They may be served, and must not hold up the other kinds.
            raise
        return paths & {f"{root}/{each.name}" for each in resources}

    async def _read(self, path: str, shape: type[T]) -> T | None:
        """None if the server will not say, or if a gateway before it answers with a page."""
        try:
            return wire.decode(await self._api.request("GET", path), shape)
        except BadInput:
            return None
        except ApiError as error:
            if error.transient or error.status == HTTPStatus.UNAUTHORIZED:
                raise
            return None


def _root(path: str) -> str:
    return path.rpartition("/")[0]
