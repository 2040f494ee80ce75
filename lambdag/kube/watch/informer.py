"""List and watch: keeps a consumer in step with one kind, deletions included."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, Generic, NoReturn, TypeVar

import msgspec
import structlog

from lambdag.kube.client.api import Api, ApiError, Backoff, Status, decode_reply
from lambdag.kube.watch.kinds import Kind, PartialObject
from lambdag.kube.watch.listing import list_all

T = TypeVar("T")
log = structlog.get_logger()

# The server ends each watch after this long, so a longer silence is a dead connection.
_WATCH_SECONDS = 30
_LONGEST_SILENCE = _WATCH_SECONDS + 10
_STABLE_AFTER_SECONDS = 30
_SECONDS_BETWEEN_LOOKS_FOR_A_DEFINITION = 5


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Informer(Generic[T]):
    """Calls back for each change to the objects of one kind.

    `on_list` gets the whole collection, and the monotonic time at which the list began.
    """

    def __init__(
        self,
        api: Api,
        kind: Kind[T],
        on_list: Callable[[list[T], float], None],
        on_change: Callable[[T], None],
        on_delete: Callable[[T], None],
    ) -> None:
        self._api = api
        self._kind = kind
        self._on_list = on_list
        self._on_change = on_change
        self._on_delete = on_delete
        self.watching = asyncio.Event()
        self.synced = False  # Unlike `watching`, it holds through a routine renewal.
        self._interruption: asyncio.Timeout | None = None
        self._list_begun_at = -math.inf
        self._listed = asyncio.Event()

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

    def ask_for_list(self) -> None:
        if self._interruption is not None and not self._interruption.expired():
            self._interruption.reschedule(0)

    async def list_again(self) -> None:
        """Returns once the consumer has a list that began after this call."""
        asked_at = time.monotonic()
        self.ask_for_list()
        while self._list_begun_at < asked_at:
            self._listed.clear()
            await self._listed.wait()

    async def _list_and_watch(self) -> NoReturn:
        while (version := await self._list()) is None:  # noqa: ASYNC110
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS_FOR_A_DEFINITION)
        while True:
            version = await self._watch(version)

    def _note_lost(self) -> None:
        """Marks the watch as lost, unless its kind is custom: those must not stop other pods."""
        self.synced = self._kind.is_custom
        (self.watching.set if self._kind.is_custom else self.watching.clear)()

    async def _list(self) -> str | None:
        """Lists, and returns the version to watch from. None while the kind is not installed."""
        begun_at = time.monotonic()
        version: str | None
        try:
            objects, version = await list_all(self._api, self._kind)
        except ApiError as error:
            if not (self._kind.may_be_absent and error.status == HTTPStatus.NOT_FOUND):
                raise
            objects, version, self.synced = [], None, True
            self.watching.set()
        self._on_list(objects, begun_at)
        self._list_begun_at = begun_at
        self._listed.set()
        return version

    async def _watch(self, version: str) -> str:
        params = {
            "watch": "true",
            "resourceVersion": version,
            "fieldSelector": self._kind.field_selector,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        opened_at = time.monotonic()
        async with self._api.stream(self._kind.path, params, _LONGEST_SILENCE) as stream:
            self.watching.set()
            self.synced = True
            try:
                async for lines in stream:
                    for line in lines:
                        version = self._apply(decode_reply(line, _WatchEvent))
            finally:
                self.watching.clear()
        if time.monotonic() - opened_at < 1:
            raise ApiError("the server ended the watch at once")
        return version

    def _apply(self, event: _WatchEvent) -> str:
        if event.type == "ERROR":
            status = decode_reply(event.object, Status)
            raise ApiError(status.message, status.code)
        version = decode_reply(event.object, PartialObject).metadata.resource_version
        if event.type == "DELETED":
            self._on_delete(self._kind.read(event.object))
        elif event.type != "BOOKMARK":
            self._on_change(self._kind.read(event.object))
        return version


async def all_watching(*informers: Informer[Any]) -> None:
    """Returns at a moment when every one of them is connected."""
    while waiting := [informer for informer in informers if not informer.watching.is_set()]:
        await waiting[0].watching.wait()
