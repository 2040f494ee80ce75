"""List and watch: keeps a consumer in step with one kind, deletions included."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from http import HTTPStatus
from typing import Any, Generic, NoReturn, TypeVar

import msgspec
import structlog

from lambdag.kube.client.api import Api, ApiError, Backoff, Status, decode_reply
from lambdag.kube.watch.discovery import Discovery
from lambdag.kube.watch.kinds import AnyObject, Kind
from lambdag.kube.watch.listing import list_all

T = TypeVar("T")
log = structlog.get_logger()

# The server ends each watch after this long, so a longer silence is a dead connection.
_WATCH_SECONDS = 30
_LONGEST_SILENCE = _WATCH_SECONDS + 10
_SHORTEST_WATCH_SECONDS = 1
_STABLE_AFTER_SECONDS = 30


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Informer(Generic[T]):
    """Calls back for each change to the objects of one kind.

    `on_list` gets the whole collection, and the monotonic time at which the list began. A kind
    that may be absent needs `discovery`, which also says in which version to ask for it.
    """

    def __init__(
        self,
        api: Api,
        kind: Kind[T],
        on_list: Callable[[list[T], float], None],
        on_change: Callable[[T], None],
        on_delete: Callable[[T], None],
        discovery: Discovery | None = None,
    ) -> None:
        self._api = api
        self._kind = kind
        self._served = kind  # Its version that is being listed and watched.
        self._on_list = on_list
        self._on_change = on_change
        self._on_delete = on_delete
        self._discovery = discovery
        self.watching = asyncio.Event()
        self.synced = False  # Unlike `watching`, it holds through a routine renewal.
        self.version = ""  # The consumer has had every change up to this resource version.
        self.may_list_stale = False  # For the next list alone: a later one must not go back.
        self._interruption: asyncio.Timeout | None = None
        self._list_begun_at = -math.inf
        self._listed = asyncio.Event()
        self._refused: Backoff | None = None  # While the kind is forbidden.
        self._has_warned = False
        self._was_found = False  # By the latest list.

    async def run(self) -> NoReturn:
        backoff = Backoff(0.5, 15)
        while True:
            begun_at = time.monotonic()
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None) as self._interruption:
                        await self._list_and_watch()
            except ApiError as error:
                self._interruption = None
                # Listing again, not resuming, means we never act while replaying a long gap.
                self._note_lost()
                log.warning("lost the watch; will list again", kind=self._kind.name, error=error)
                if time.monotonic() - begun_at > _STABLE_AFTER_SECONDS:
                    backoff = Backoff(0.5, 15)
                await backoff.wait(error)

    @property
    def is_forbidden(self) -> bool:
        return self._refused is not None

    def ask_for_list(self) -> None:
        if self._interruption is not None and not self._interruption.expired():
            self._interruption.reschedule(0)

    async def list_again(self) -> None:
        """Returns once the consumer has a consistent list that began after this call."""
        asked_at, self.may_list_stale = time.monotonic(), False
        self.ask_for_list()
        while self._list_begun_at < asked_at:
            self._listed.clear()
            await self._listed.wait()

    async def _list_and_watch(self) -> NoReturn:
        while True:
            begun_at = time.monotonic()
            # It lists even what discovery lacks: that is incomplete while a server starts.
            self._served = await self._find() or self._served
            try:
                await self._list(begun_at)
                while True:
                    await self._watch()
            except ApiError as error:
                if self._kind.may_be_absent and error.status == HTTPStatus.NOT_FOUND:
                    if not await self._is_elsewhere():
                        self._do_without(begun_at)
                        await self._until_served()
                elif self._kind.is_custom and error.status == HTTPStatus.FORBIDDEN:
                    await self._wait_out(error, begun_at)
                else:
                    raise

    async def _find(self, *, afresh: bool = False) -> Kind[T] | None:
        """The version that discovery names, if any."""
        if (discovery := self._discovery) is None:
            return self._kind
        server = await (discovery.look_again_for(self._kind) if afresh else discovery.server())
        return self._kind.served_by(server)

    async def _is_elsewhere(self) -> bool:
        """Whether an upgrade has only moved the kind. Then its objects must not seem gone."""
        afresh = bool(self._kind.other_versions or await self._find())
        found = await self._find(afresh=afresh)
        if self._was_found and self._kind.other_versions and await self._is_in_discovery():
            raise ApiError(f"only some of the API servers serve {self._served.path}")
        return found not in (None, self._served)

    async def _is_in_discovery(self) -> bool:
        assert self._discovery is not None
        server = await self._discovery.server()
        return server.served is not None and self._kind.served_by(server) == self._served

    def _note_lost(self) -> None:
        """Marks the watch as lost, unless its kind is custom: those must not stop other pods."""
        self.synced = self._kind.is_custom
        (self.watching.set if self._kind.is_custom else self.watching.clear)()

    def _do_without(self, begun_at: float) -> None:
        self._was_found = False
        self.synced = True
        self.watching.set()
        self._deliver([], begun_at)

    async def _until_served(self) -> None:
        assert self._discovery is not None
        await self._discovery.until_served(self._kind)

    async def _wait_out(self, refusal: ApiError, begun_at: float) -> None:
        """Takes a forbidden kind to be empty, since its objects would never be updated."""
        if self._refused is None:
            # An API server that is starting refuses everyone, so once is not enough.
            self._note_lost()
            self._refused = Backoff(2, 30)
        else:
            self._do_without(begun_at)
            # RBAC comes first, so a kind can be forbidden that nobody has installed.
            if not self._has_warned and await self._find(afresh=True):
                self._has_warned = True
                log.warning(
                    "may not read a kind; its objects count as absent",
                    kind=self._kind.name,
                    error=refusal,
                    remedy="upgrade the chart, or apply manifests/rbac.yaml",
                )
            await self._until_served()
        await self._refused.wait()

    async def _list(self, begun_at: float) -> None:
        may_be_stale, self.may_list_stale = self.may_list_stale, False
        objects, version = await list_all(self._api, self._served, may_be_stale=may_be_stale)
        if self._refused is not None:
            async with self._open(version):  # The right to list is of no use by itself.
                pass
            if self._has_warned:
                log.info("may now read a kind", kind=self._kind.name)
            self._refused, self._has_warned = None, False
        self._was_found, self.version = True, version
        self._deliver(objects, begun_at)

    def _deliver(self, objects: list[T], begun_at: float) -> None:
        self._on_list(objects, begun_at)
        self._list_begun_at = begun_at
        self._listed.set()

    def _open(self, version: str) -> AbstractAsyncContextManager[AsyncIterator[list[bytes]]]:
        params = {
            "watch": "true",
            "resourceVersion": version,
            "fieldSelector": self._kind.field_selector,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        return self._api.stream(self._served.path, params, _LONGEST_SILENCE)

    async def _watch(self) -> None:
        opened_at = time.monotonic()
        async with self._open(self.version) as stream:
            self.watching.set()
            self.synced = True
            try:
                async for lines in stream:
                    for line in lines:
                        self._apply(decode_reply(line, _WatchEvent))
            finally:
                if not self._kind.is_custom:  # No Binding waits while such a watch is renewed.
                    self.watching.clear()
        if time.monotonic() - opened_at < _SHORTEST_WATCH_SECONDS:
            raise ApiError("the server ended the watch at once")

    def _apply(self, event: _WatchEvent) -> None:
        if event.type == "ERROR":
            status = decode_reply(event.object, Status)
            raise ApiError(status.message, status.code)
        version = decode_reply(event.object, AnyObject).metadata.resource_version
        if event.type == "DELETED":
            self._on_delete(self._served.read(event.object))
        elif event.type != "BOOKMARK":
            self._on_change(self._served.read(event.object))
        self.version = version


async def all_watching(*informers: Informer[Any]) -> None:
    """Returns at a moment when every one of them is connected."""
    while waiting := [informer for informer in informers if not informer.watching.is_set()]:
        await waiting[0].watching.wait()
