"""Requests to the API server. Every failure becomes an `ApiError`."""

import asyncio
import contextlib
import random
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from http import HTTPStatus
from typing import TypeVar

import aiohttp
import msgspec

from lambdag.kube import credentials
from lambdag.model.errors import LambdagError
from lambdag.model.text import one_line

T = TypeVar("T")
_MIN_SECONDS_BETWEEN_LOGINS = 5.0
_MAX_RETRY_AFTER = 60.0


class ApiError(LambdagError):
    """`status` is None when no reply came."""

    def __init__(self, message: str, status: int | None = None, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after

    @property
    def unclear(self) -> bool:
        """A write that failed this way may have landed, or may land yet."""
        if self.status == 500 and "failed calling webhook" in str(self):
            return False  # Admission comes before storage.
        return self.status is None or self.status >= 500 or self.status == 408

    @property
    def transient(self) -> bool:
        return self.unclear or self.status == HTTPStatus.TOO_MANY_REQUESTS


class Status(msgspec.Struct):
    code: int = 0
    message: str = ""


class Backoff:
    def __init__(self, first: float, longest: float) -> None:
        self._delay = first
        self._longest = longest

    async def wait(self, error: ApiError | None = None) -> None:
        jittered = self._delay * random.uniform(0.5, 1.0)
        self._delay = min(2 * self._delay, self._longest)
        await asyncio.sleep(max(jittered, error.retry_after if error else 0))


class Api:
    def __init__(
        self, target: credentials.Target, connection: credentials.Connection, request_seconds: float
    ) -> None:
        self.may_write: Callable[[], bool] = lambda: True  # The last check before each write.
        self._timeout = aiohttp.ClientTimeout(total=request_seconds, sock_connect=10)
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
    ) -> bytes:
        """A list is a JSON Patch. Other patches merge: strategically, but for a custom kind."""
        if not (method == "GET" or is_harmless or self.may_write()):
            # Nothing was sent and a later try may work, which is just what this status means.
            raise ApiError("this replica does not hold the Lease", HTTPStatus.TOO_MANY_REQUESTS)
        media = "merge-patch+json" if is_custom else "strategic-merge-patch+json"
        media = "json-patch+json" if isinstance(body, list) else media
        media = media if method == "PATCH" else "json"
        with self._as_api_errors():
            async with await self._send(
                method, path, body, params, self._timeout, media
            ) as response:
                return await response.read()

    @contextlib.asynccontextmanager
    async def stream(
        self, path: str, params: Mapping[str, str], longest_silence: float
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """The lines of a long reply."""
        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=longest_silence)
        with self._as_api_errors():
            async with await self._send("GET", path, None, params, timeout) as response:
                yield _lines(response)

    async def aclose(self) -> None:
        for connection in (self._previous, self._connection):
            if connection is not None:
                await connection.session.close()

    async def _send(
        self,
        method: str,
        path: str,
        body: object,
        params: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,  # noqa: ASYNC109
        media: str = "json",
    ) -> aiohttp.ClientResponse:
        while True:
            connection = self._connection
            response = await connection.session.request(
                method,
                connection.server + path,
                params=params,
                data=None if body is None else msgspec.json.encode(body),
                headers={"Accept": "application/json", "Content-Type": f"application/{media}"},
                timeout=timeout,
                allow_redirects=False,
            )
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                return response
            async with response:
                error = await self._error_from(response)
            if response.status != HTTPStatus.UNAUTHORIZED or not await self._log_in(connection):
                raise error

    async def _log_in(self, rejected: credentials.Connection) -> bool:
        """Tokens expire. Returns whether there are credentials newer than `rejected` to try."""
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
                    await retired.session.close()
        return self._connection is not rejected

    async def _error_from(self, response: aiohttp.ClientResponse) -> ApiError:
        try:
            message = msgspec.json.decode(await response.read(), type=Status).message
        except msgspec.DecodeError:
            message = ""
        if response.status == HTTPStatus.UNAUTHORIZED:
            message = f"the API server at {self.server} rejected our credentials (Unauthorized)"
        seconds = response.headers.get("Retry-After", "")
        return ApiError(
            message or f"{self.server} replied {response.status} {response.reason}",
            response.status,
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
async def open_api(target: credentials.Target, request_seconds: float = 30) -> AsyncIterator[Api]:
    connection = await credentials.connect(target)
    async with contextlib.aclosing(Api(target, connection, request_seconds)) as api:
        yield api


def decode_reply(reply: bytes | msgspec.Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(reply, type=shape)
    except msgspec.DecodeError as error:
        raise ApiError(f"the server's reply is not a Kubernetes API reply: {error}") from None


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    # aiohttp's own line reader refuses lines as long as a large object.
    unfinished = b""
    async for chunk in response.content.iter_any():
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for line in lines:
            yield line
