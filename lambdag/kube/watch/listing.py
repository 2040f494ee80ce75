"""A list of one kind, read in pages."""

import asyncio
import re
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec

from lambdag.kube.client.api import Api, ApiError, decode_reply
from lambdag.kube.watch.kinds import Kind

T = TypeVar("T")
PAGE_SIZE = 500
_ITEMS_AT_ONCE = 50
_MAX_RESTARTS = 3
# The API server writes the metadata of a built-in kind's list before the items.
_TOKEN_AT_START = re.compile(rb'{[^{}]*"metadata":{[^{}]*"continue":"([\w=-]+)"')
# With the usual version "0", the API server would send all pages as one.
_FROM_CACHE = {"resourceVersion": "1", "resourceVersionMatch": "NotOlderThan"}


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


async def list_all(api: Api, kind: Kind[T], *, may_be_stale: bool = False) -> tuple[list[T], str]:
    """The objects, and the version to watch from.

    A list that may be stale starts from the API server's watch cache. Later pages may read etcd.
    """
    for restarts in range(_MAX_RESTARTS):
        try:
            return await _read_pages(
                api, kind, _FROM_CACHE if may_be_stale and not restarts else {}
            )
        except ApiError as error:
            if error.status != HTTPStatus.GONE:  # The snapshot expired between two pages.
                raise
    return await _read_pages(api, kind, {})


async def _read_pages(api: Api, kind: Kind[T], first: dict[str, str]) -> tuple[list[T], str]:
    """The API server fetches each page while it encodes the one before, and while we read that."""
    objects: list[T] = []
    current = ahead = _Request(api, kind, first)
    try:
        while True:
            if token := await current.next_page():
                ahead = _Request(api, kind, {"continue": token})
            page = await current.page
            items = page.items or []
            for start in range(0, len(items), _ITEMS_AT_ONCE):
                await asyncio.sleep(0)  # For the next request to go out, and its reply to come in.
                objects.extend(map(kind.read, items[start : start + _ITEMS_AT_ONCE]))
            if not token:
                return objects, page.metadata.resource_version
            current = ahead
    finally:
        current.page.cancel()
        ahead.page.cancel()


class _Request:
    """The request for one page. It is sent at once."""

    def __init__(self, api: Api, kind: Kind[Any], which: dict[str, str]) -> None:
        self._next_page = asyncio.Future[str]()
        self.page = asyncio.create_task(self._send(api, kind, which))

    async def next_page(self) -> str:
        """The token of the page after it, as soon as that is known. Empty if there is none."""
        either: list[asyncio.Future[Any]] = [self._next_page, self.page]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if self._next_page.done():
            return self._next_page.result()
        return self.page.result().metadata.next_page

    async def _send(self, api: Api, kind: Kind[Any], which: dict[str, str]) -> _Page:
        params = {"limit": str(PAGE_SIZE), "fieldSelector": kind.field_selector} | which
        # To begin again after each 429, a long list on a busy server might never end.
        reply = await api.request(
            "GET",
            kind.path,
            params=params,
            is_patient="continue" in which,
            on_start=self._see_start,
        )
        return decode_reply(reply, _Page)

    def _see_start(self, start: bytes) -> None:
        if found := _TOKEN_AT_START.match(start):
            self._next_page.set_result(found[1].decode())
