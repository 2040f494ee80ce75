"""Stands between kopf and its watch of pods, so that kopf spends its time only on news.

kopf's cost for an event is a large share of a pod's whole cost.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import Future
from http import HTTPStatus
from typing import Any, cast

import aiohttp
import msgspec

from lambdag.kube.client.api import lines_of
from lambdag.kube.watch.kinds import PartialObject

_FROM_NOTHING = ("sendInitialEvents", "resourceVersionMatch")


class _WatchEvent(msgspec.Struct):
    type: str
    object: PartialObject


class WatchFilter:
    """A middleware for kopf's session. Its callbacks run on kopf's thread."""

    def __init__(
        self,
        scheduler_names: Collection[str],
        ask_for_list: Callable[[], Future[str]],
        is_placed: Callable[[str], bool],
    ) -> None:
        self._names = scheduler_names
        self._ask_for_list = ask_for_list
        # The version of a list. It serves every try to watch, until one gives kopf something.
        self._listed: Future[str] | None = None
        self._is_placed = is_placed

    async def __call__(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        url = request.url
        if not (url.path.endswith("/pods") and "watch" in url.query):
            return await send(request)
        if _FROM_NOTHING[0] in url.query:
            # Our own list takes the place of kopf's, and unlike that it also clears ghosts.
            url = url.without_query_params(*_FROM_NOTHING)
            self._listed = self._listed or self._ask_for_list()
            version = await asyncio.shield(asyncio.wrap_future(self._listed))
            request.url = url.update_query(resourceVersion=version)
        response = await send(request)
        if response.status == HTTPStatus.OK:
            response.content = cast(aiohttp.StreamReader, _Sieve(response.content, self._pass_on))
        elif response.status == HTTPStatus.GONE:
            self._listed = None
        return response

    def _pass_on(self, line: bytes) -> bool:
        if is_news := self._is_news(line):
            self._listed = None
        return is_news

    def _is_news(self, line: bytes) -> bool:
        try:
            event = msgspec.json.decode(line, type=_WatchEvent)
        except msgspec.DecodeError:
            return True  # An error's Status.
        if event.type not in ("ADDED", "MODIFIED", "DELETED"):
            return True
        # A pod that is bound leaves this watch as if it were deleted. The mirror tells them apart.
        is_echo = event.type == "DELETED" and self._is_placed(event.object.metadata.uid)
        return event.object.spec.scheduler_name in self._names and not is_echo


class _Sieve:
    def __init__(self, content: aiohttp.StreamReader, passes: Callable[[bytes], bool]) -> None:
        self._content = content
        self._passes = passes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)

    async def iter_chunked(self, _size: int) -> AsyncIterator[bytes]:
        async for lines in lines_of(self._content):
            if passing := list(filter(self._passes, lines)):
                yield b"\n".join([*passing, b""])
