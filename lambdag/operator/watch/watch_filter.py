"""Stands between kopf and its watch of pods, so that kopf handles only the events that matter.

kopf has no public way to skip its first list, or to drop an event before it is parsed, so this
rewrites its request and replaces its stream. docs/speed.md says what each of the two gains.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import Future
from http import HTTPStatus
from typing import Any, cast

import aiohttp
import msgspec

from lambdag.kube.client.api import lines_of
from lambdag.kube.watch.kinds import PartialObject
from lambdag.planner import actions, events

_INITIAL_LIST_PARAMS = ("sendInitialEvents", "resourceVersionMatch")
# While more echoes than this are due, they are read in bulk: each read takes the interpreter from
# the thread that writes the Bindings.
_MANY_ECHOES = 64
_SECONDS_BETWEEN_BULK_READS = 0.01
_QUIET_SECONDS = 1.0  # While pods arrive, a pause would hold them up.


class _WatchEvent(msgspec.Struct):
    type: str
    object: PartialObject


class Echoes:
    """The events that our own writes cause. One that it misses only costs kopf its time."""

    def __init__(self) -> None:
        self.bindings: set[str] = set()  # The uids of pods whose Binding has yet to echo.
        self._versions: dict[str, str] = {}  # By uid: the last that the planner was given.

    def update_from(self, event: events.Event, planned: Sequence[actions.Action]) -> None:
        match event:
            case events.PendingPodSeen(pod):
                self._versions[pod.uid] = pod.version
            case events.BindFailed(pod):
                self.bindings.discard(pod.uid)
            case events.BoundPodGone(uid) | events.AssumedPodGone(uid):
                self.bindings.discard(uid)
            case events.PendingPodsListed(pods):  # So that neither grows for as long as pods run.
                self.bindings &= {pod.uid for pod in pods}
                self._versions.clear()
        self.bindings.update(each.pod.uid for each in planned if isinstance(each, actions.Bind))

    def include(self, event: _WatchEvent) -> bool:
        metadata = event.object.metadata
        if event.type == "DELETED":  # A pod that we bind leaves this watch as if it were deleted.
            is_ours = metadata.uid in self.bindings
            self.bindings.discard(metadata.uid)
            return is_ours
        # The reply to a write of its status has already brought this version.
        return self._versions.get(metadata.uid) == metadata.resource_version


class WatchFilter:
    """A middleware for kopf's HTTP session. It runs on kopf's thread."""

    def __init__(
        self,
        is_ours: Callable[[str], bool],
        first_version: Future[str],
        ask_for_list: Callable[[], Future[str]],
        echoes: Echoes,
    ) -> None:
        self._is_ours = is_ours  # Of a scheduler's name.
        self._ask_for_list = ask_for_list
        self._echoes = echoes
        # The version of a list. It serves every try to watch, until one gives kopf an event.
        self._listed: Future[str] | None = first_version
        self._was_accepted = self._was_refused = False

    @property
    def was_only_refused(self) -> bool:
        """Whether the API server has refused the watch, and has yet to accept it once."""
        return self._was_refused and not self._was_accepted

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
            self._was_accepted = True
            filtered = _FilteredStream(response.content, self._pass_on, self._echoes)
            response.content = cast(aiohttp.StreamReader, filtered)
        elif response.status == HTTPStatus.GONE:
            self._listed = None
        else:
            self._was_refused = True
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
        return self._is_ours(event.object.spec.scheduler_name) and not self._echoes.include(event)


class _FilteredStream:
    def __init__(
        self, content: aiohttp.StreamReader, passes: Callable[[bytes], bool], echoes: Echoes
    ) -> None:
        self._content = content
        self._passes = passes
        self._echoes = echoes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)

    async def iter_chunked(self, _size: int) -> AsyncIterator[bytes]:
        passed_at = -math.inf
        async for lines in lines_of(self._content):
            if passing := list(filter(self._passes, lines)):
                yield b"\n".join([*passing, b""])
                passed_at = time.monotonic()
            elif (
                len(self._echoes.bindings) > _MANY_ECHOES
                and time.monotonic() > passed_at + _QUIET_SECONDS
            ):
                time.sleep(_SECONDS_BETWEEN_BULK_READS)  # noqa: ASYNC251 (kopf has its own loop)
