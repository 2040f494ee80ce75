"""A consistent list of one kind, read in pages."""

from http import HTTPStatus
from typing import TypeVar

import msgspec

from lambdag.kube.client.api import Api, ApiError, decode_reply
from lambdag.kube.watch.kinds import Kind

T = TypeVar("T")
PAGE_SIZE = 500
_MAX_RESTARTS = 3


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str
    next_page: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


async def list_all(api: Api, kind: Kind[T]) -> tuple[list[T], str]:
    """The objects, and the version to watch from."""
    for _ in range(_MAX_RESTARTS):
        try:
            return await _read_pages(api, kind)
        except ApiError as error:
            if error.status != HTTPStatus.GONE:  # The snapshot expired between two pages.
                raise
    return await _read_pages(api, kind)


async def _read_pages(api: Api, kind: Kind[T]) -> tuple[list[T], str]:
    objects: list[T] = []
    params = {"limit": str(PAGE_SIZE), "fieldSelector": kind.field_selector}
    while True:
        # To begin again after each 429, a long list on a busy server might never end.
        reply = await api.request("GET", kind.path, params=params, is_patient="continue" in params)
        page = decode_reply(reply, _Page)
        objects.extend(map(kind.read, page.items or ()))
        if not page.metadata.next_page:
            return objects, page.metadata.resource_version
        params["continue"] = page.metadata.next_page
