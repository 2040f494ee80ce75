"""Requests to the API server. Every failure becomes an `ApiError`."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from http import HTTPStatus
from http.client import responses
from typing import TypeVar

import aiohttp
import msgspec

from lambdag.kube.client import credentials
from lambdag.kube.client.fast_http import CONNECT_SECONDS, Reply
from lambdag.model.errors import LambdagError
from lambdag.model.values.text import one_line

T = TypeVar("T")
_MIN_SECONDS_BETWEEN_LOGINS = 5.0
_MAX_RETRY_AFTER = 60.0
JSON, PROTOBUF = "application/json", "application/vnd.kubernetes.protobuf"


class ApiError(LambdagError):
    """A failed request. `status` is None when no reply came."""

    def __init__(self, message: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def unclear(self) -> bool:
        """Whether a write that failed this way may have been applied, or may be yet."""
        if self.status == 500 and "failed calling webhook" in str(self):
            return False  # Admission comes before storage.
        return self.status is None or self.status >= 500 or self.status == 408

    @property
    def stale(self) -> bool:
        """Whether the object is gone, or is no longer as we saw it."""
        return self.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)

    @property
    def transient(self) -> bool:
        return self.unclear or self.status == HTTPStatus.TOO_MANY_REQUESTS


class Status(msgspec.Struct):
    """The API server's account of a failure."""

    code: int = 0
    message: str = ""


class Backoff:
    """Waits that double each time, with jitter."""

    def __init__(self, first: float, longest: float) -> None:
        self._delay = first
        self._longest = longest

    async def wait(self, error: ApiError | None = None) -> None:
        jittered = self._delay * random.uniform(0.5, 1.0)
        self._delay = min(2 * self._delay, self._longest)
        await asyncio.sleep(max(jittered, error.retry_after if error else 0))


class Api:
    """A client of the API server, which reads its credentials again when they expire."""

    def __init__(
        self,
        target: credentials.KubeConfig,
        connection: credentials.Connection,
        request_seconds: float,
    ) -> None:
        self.may_write: Callable[[], bool] = lambda: True  # The last check before each write.
        self._seconds = request_seconds
        self._target = target
        self._connection = connection
        self._previous: credentials.Connection | None = None
        self._login_lock = asyncio.Lock()
        self._next_login = 0.0

    @property
    def server(self) -> str:
        return self._connection.server

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        is_custom: bool = False,
        is_harmless: bool = False,
        accept: str = JSON,
    ) -> bytes:
        """Returns the reply's body. A PATCH is a JSON Patch if `body` is a list, else a merge.

        A `body` of bytes is protobuf. `accept` is for a GET.
        """
        if not (method == "GET" or is_harmless or self.may_write()):
            # Nothing was sent and a later try may work, which is just what this status means.
            raise ApiError("this replica does not hold the Lease", HTTPStatus.TOO_MANY_REQUESTS)
        media = "merge-patch+json" if is_custom else "strategic-merge-patch+json"
        media = "json-patch+json" if isinstance(body, list) else media
        media = media if method == "PATCH" else "json"
        media, data = f"application/{media}", None if body is None else msgspec.json.encode(body)
        if isinstance(body, bytes):
            media, data = PROTOBUF, body
        with self._as_api_errors():
            while True:
                connection = self._connection
                if connection.pool and data and not params and method in ("POST", "PATCH"):
                    reply = await connection.pool.send(method, path, media, data, self._seconds)
                else:
                    timeout = aiohttp.ClientTimeout(self._seconds, sock_connect=CONNECT_SECONDS)
                    sending = _send(connection, method, path, params, timeout, media, data, accept)
                    reply = await _read(await sending)
                if reply.status < HTTPStatus.MULTIPLE_CHOICES:
                    return reply.body
                await self._recover_from(reply, connection)

    async def get_if_present(self, path: str) -> bytes | None:
        try:
            return await self.request("GET", path)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, params: Mapping[str, str], longest_silence: float
    ) -> AsyncIterator[AsyncIterator[list[bytes]]]:
        """The lines of a long reply, as many at a time as have come."""
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=longest_silence)
        with self._as_api_errors():
            while True:
                connection = self._connection
                response = await _send(connection, "GET", path, params, timeout)
                if response.status < HTTPStatus.MULTIPLE_CHOICES:
                    break
                await self._recover_from(await _read(response), connection)
            async with response:
                yield lines_of(response.content)

    async def aclose(self) -> None:
        for connection in (self._previous, self._connection):
            if connection is not None:
                await connection.close()

    async def _recover_from(self, reply: Reply, connection: credentials.Connection) -> None:
        """Returns only if the request is worth sending again, with newer credentials."""
        if reply.status != HTTPStatus.UNAUTHORIZED or not await self._log_in(connection):
            raise self._error_from(reply)

    async def _log_in(self, rejected: credentials.Connection) -> bool:
        """Reads the credentials again. Returns whether any are newer than `rejected`."""
        async with self._login_lock:
            if self._connection is rejected and time.monotonic() >= self._next_login:
                try:
                    fresh = await credentials.connect(self._target)
                except LambdagError as error:
                    raise ApiError(str(error), HTTPStatus.UNAUTHORIZED) from None
                finally:
                    self._next_login = time.monotonic() + _MIN_SECONDS_BETWEEN_LOGINS
                # The rejected session stays open for the requests that are still using it.
                retired, self._previous, self._connection = self._previous, rejected, fresh
                if retired is not None:
                    await retired.close()
        return self._connection is not rejected

    def _error_from(self, reply: Reply) -> ApiError:
        try:
            message = msgspec.json.decode(reply.body, type=Status).message
        except msgspec.DecodeError:
            message = ""
        if reply.status == HTTPStatus.UNAUTHORIZED:
            message = f"the API server at {self.server} rejected our credentials (Unauthorized)"
        seconds, phrase = reply.headers.get("retry-after", ""), responses.get(reply.status, "")
        return ApiError(
            message or f"{self.server} replied {reply.status} {phrase}",
            reply.status,
            min(float(seconds), _MAX_RETRY_AFTER) if seconds.isdecimal() else 0,
        )

    @contextlib.contextmanager
    def _as_api_errors(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError) as error:
            cause = "timed out" if isinstance(error, TimeoutError) else one_line(error)
            raise ApiError(f"cannot reach the API server at {self.server}: {cause}") from None


@contextlib.asynccontextmanager
async def open_api(
    target: credentials.KubeConfig, request_seconds: float = 30
) -> AsyncIterator[Api]:
    connection = await credentials.connect(target)
    async with contextlib.aclosing(Api(target, connection, request_seconds)) as api:
        yield api


def decode_reply(reply: bytes | msgspec.Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(reply, type=shape)
    except msgspec.DecodeError as error:
        raise ApiError(f"the server's reply is not a Kubernetes API reply: {error}") from None


async def lines_of(content: aiohttp.StreamReader) -> AsyncIterator[list[bytes]]:
    # aiohttp's own line reader refuses lines as long as a large object.
    unfinished = b""
    async for chunk in content.iter_any():
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield lines


async def _send(
    connection: credentials.Connection,
    method: str,
    path: str,
    params: Mapping[str, str] | None,
    timeout: aiohttp.ClientTimeout,  # noqa: ASYNC109
    media: str = JSON,
    data: bytes | None = None,
    accept: str = JSON,
) -> aiohttp.ClientResponse:
    return await connection.session.request(
        method,
        connection.server + path,
        params=params,
        data=data,
        headers={"Accept": accept, "Content-Type": media},
        timeout=timeout,
        allow_redirects=False,
    )


async def _read(response: aiohttp.ClientResponse) -> Reply:
    async with response:
        return Reply(response.status, response.headers, await response.read())
