"""Stands between kopf and its watch of pods, so that kopf handles only the events that matter.

kopf has no public way to skip its first list, or to drop an event before it is parsed, so this
rewrites its request and replaces its stream. docs/speed.md says what each of the two gains.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Container, Sequence
from concurrent.futures import Future
from http import HTTPStatus
from typing import Any, cast

import aiohttp
import msgspec

from lambdag.kube.client.api import lines_of
from lambdag.kube.watch.kinds import PartialObject
from lambdag.planner import actions, events

_INITIAL_LIST_PARAMS = ("sendInitialEvents", "resourceVersionMatch")


class _WatchEvent(msgspec.Struct):
    type: str
    object: PartialObject


class SubmittedBindings(set[str]):
    """The uids of pods whose Binding is out. One that is missing only costs kopf an event."""

    def update_from(self, event: events.Event, planned: Sequence[actions.Action]) -> None:
        match event:
            case events.BindFailed(pod):
                self.discard(pod.uid)
            case events.BoundPodGone(uid) | events.AssumedPodGone(uid):
                self.discard(uid)
            case events.PendingPodsListed():
                self.clear()  # So that it does not grow for as long as the pods run.
        self.update(each.pod.uid for each in planned if isinstance(each, actions.Bind))


class WatchFilter:
    """A middleware for kopf's HTTP session. It runs on kopf's thread."""

    def __init__(
        self,
        scheduler_names: Collection[str],
        first_version: Future[str],
        ask_for_list: Callable[[], Future[str]],
        submitted: Container[str],
    ) -> None:
        self._names = scheduler_names
        self._ask_for_list = ask_for_list
        self._submitted = submitted
        # The version of a list. It serves every try to watch, until one gives kopf an event.
        self._listed: Future[str] | None = first_version

    async def __call__(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        url = request.url
        if not (url.path.endswith("/pods") and "watch" in url.query):
            return await send(request)
        if _INITIAL_LIST_PARAMS[0] in url.query:
            # Our own list takes the place of kopf's, and also reveals deletions that were missed.
            url = url.without_query_params(*_INITIAL_LIST_PARAMS)
            self._listed = self._listed or self._ask_for_list()
            version = await asyncio.shield(asyncio.wrap_future(self._listed))
            request.url = url.update_query(resourceVersion=version)
        response = await send(request)
        if response.status == HTTPStatus.OK:
            filtered = _FilteredStream(response.content, self._pass_on)
            response.content = cast(aiohttp.StreamReader, filtered)
        elif response.status == HTTPStatus.GONE:
            self._listed = None
        return response

    def _pass_on(self, line: bytes) -> bool:
        if matters := self._matters(line):
            self._listed = None
        return matters

    def _matters(self, line: bytes) -> bool:
        try:
            event = msgspec.json.decode(line, type=_WatchEvent)
        except msgspec.DecodeError:
            return True  # An error's Status.
        if event.type not in ("ADDED", "MODIFIED", "DELETED"):
            return True
        # A pod that we bind leaves this watch as if it were deleted. Its informer follows it now.
        is_echo = event.type == "DELETED" and event.object.metadata.uid in self._submitted
        return event.object.spec.scheduler_name in self._names and not is_echo


class _FilteredStream:
    def __init__(self, content: aiohttp.StreamReader, passes: Callable[[bytes], bool]) -> None:
        self._content = content
        self._passes = passes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)

    async def iter_chunked(self, _size: int) -> AsyncIterator[bytes]:
        async for lines in lines_of(self._content):
            if passing := list(filter(self._passes, lines)):
                yield b"\n".join([*passing, b""])
