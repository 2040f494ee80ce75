"""Requests to the API server. Every failure becomes an `ApiError`."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from http import HTTPStatus
from http.client import responses
from typing import TypeVar

import aiohttp
import msgspec

from lambdag.kube.client import sessions
from lambdag.kube.client.credentials import Credentials, KubeConfig
from lambdag.kube.client.fast_http import CONNECT_SECONDS, ConnectionPool, Reply
from lambdag.model.errors import LambdagError
from lambdag.model.values.text import one_line

T = TypeVar("T")
_MAX_RETRY_AFTER = 60.0
_MAX_RETRIES = 10  # As in kubectl.
_PATIENCE_SECONDS = 120.0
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


class _Patience:
    """One request's waits for a busy server."""

    def __init__(self) -> None:
        self._retries = 0
        self._seconds = 0.0

    async def wait(self, method: str, reply: Reply) -> bool:
        """Returns whether the request is to be sent again."""
        asked = _retry_after(reply)
        is_busy_read = method == "GET" and reply.status >= 500 and asked is not None
        if not (reply.status == HTTPStatus.TOO_MANY_REQUESTS or is_busy_read):
            return False
        # A gateway before the API server may name no time.
        seconds = min(0.25 * 2**self._retries, 4) if asked is None else asked
        self._retries += 1
        self._seconds += seconds
        if self._retries > _MAX_RETRIES or self._seconds > _PATIENCE_SECONDS:
            return False
        await asyncio.sleep(seconds)
        return True


class Api:
    """A client of the API server, which renews its credentials when they expire.

    A patient request waits out a busy server, within a bound. The operator's are not patient:
    each of its parts has its own backoff, and must know that it is being held up.
    """

    def __init__(self, target: KubeConfig, request_seconds: float, *, is_patient: bool) -> None:
        self.may_write: Callable[[], bool] = lambda: True  # The last check before each write.
        self.server = target.server
        self._seconds = request_seconds
        self._is_patient = is_patient
        self._target = target
        self._session = sessions.open_session(target)
        self._pool: tuple[Credentials, ConnectionPool] | None = None

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        params: Mapping[str, str] | None = None,
        is_custom: bool = False,
        is_harmless: bool = False,
        is_patient: bool = False,
        accept: str = JSON,
        on_start: Callable[[bytes], None] | None = None,
    ) -> bytes:
        """Returns the reply's body. A PATCH is a JSON Patch if `body` is a list, else a merge.

        A `body` of bytes is protobuf. `accept` is for a GET. So is `on_start`, which gets the first
        bytes of a successful reply while the rest is on its way.
        """
        media = "merge-patch+json" if is_custom else "strategic-merge-patch+json"
        media = "json-patch+json" if isinstance(body, list) else media
        media = media if method == "PATCH" else "json"
        media, data = f"application/{media}", None if body is None else msgspec.json.encode(body)
        if isinstance(body, bytes):
            media, data = PROTOBUF, body
        is_fast = not (params or self._target.proxy) and method in ("POST", "PATCH")
        patience = _Patience() if is_patient or self._is_patient else None
        may_log_in = True
        with self._as_api_errors():
            while True:
                credentials = await self._target.credentials()
                # Only now, since a login can take longer than the Lease lasts.
                if not (method == "GET" or is_harmless or self.may_write()):
                    # Nothing was sent and a later try may work, which is what this status means.
                    status = HTTPStatus.TOO_MANY_REQUESTS
                    raise ApiError("this replica does not hold the Lease", status)
                if is_fast and data:
                    pool = self._pool_for(credentials)
                    reply = await pool.send(method, path, media, data, self._seconds)
                else:
                    timeout = aiohttp.ClientTimeout(self._seconds, sock_connect=CONNECT_SECONDS)
                    sending = self._send(
                        credentials, method, path, params, timeout, media, data, accept
                    )
                    reply = await _read(await sending, on_start)
                if reply.status < HTTPStatus.MULTIPLE_CHOICES:
                    return reply.body
                if not (patience and await patience.wait(method, reply)):
                    await self._recover_from(reply, credentials, may_log_in=may_log_in)
                    may_log_in = False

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
            for may_log_in in (True, False):
                credentials = await self._target.credentials()
                response = await self._send(credentials, "GET", path, params, timeout)
                if response.status < HTTPStatus.MULTIPLE_CHOICES:
                    break
                await self._recover_from(await _read(response), credentials, may_log_in=may_log_in)
            async with response:
                yield lines_of(response.content)

    async def aclose(self) -> None:
        if self._pool is not None:
            self._pool[1].close()
        await self._session.close()

    def _pool_for(self, credentials: Credentials) -> ConnectionPool:
        if self._pool is None or self._pool[0] != credentials:
            if self._pool is not None:
                self._pool[1].close()
            headers = sessions.USER_AGENT, ("Accept", JSON), *credentials.headers
            self._pool = credentials, ConnectionPool(self.server, credentials.tls, headers)
        return self._pool[1]

    async def _send(
        self,
        credentials: Credentials,
        method: str,
        path: str,
        params: Mapping[str, str] | None,
        timeout: aiohttp.ClientTimeout,  # noqa: ASYNC109
        media: str = JSON,
        data: bytes | None = None,
        accept: str = JSON,
    ) -> aiohttp.ClientResponse:
        return await self._session.request(
            method,
            self.server + path,
            params=params,
            data=data,
            headers=[("Accept", accept), ("Content-Type", media), *credentials.headers],
            ssl=credentials.tls,
            timeout=timeout,
            allow_redirects=False,
        )

    async def _recover_from(
        self, reply: Reply, credentials: Credentials, *, may_log_in: bool
    ) -> None:
        """Returns only if the request is worth sending again, with newer credentials."""
        is_rejected = reply.status == HTTPStatus.UNAUTHORIZED
        try:
            if is_rejected and may_log_in and await self._target.renew(credentials):
                return
        except LambdagError as error:
            raise ApiError(str(error), HTTPStatus.UNAUTHORIZED) from None
        raise self._error_from(reply)

    def _error_from(self, reply: Reply) -> ApiError:
        try:
            message = msgspec.json.decode(reply.body, type=Status).message
        except msgspec.DecodeError:
            message = ""
        if reply.status == HTTPStatus.UNAUTHORIZED:
            message = f"the API server at {self.server} rejected our credentials (Unauthorized)"
        plain = f"{self.server} replied {reply.status} {responses.get(reply.status, '')}"
        return ApiError(message or plain, reply.status, _retry_after(reply) or 0)

    @contextlib.contextmanager
    def _as_api_errors(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            cause = "timed out" if isinstance(error, TimeoutError) else one_line(error)
            proxy = self._target.proxy
            route = f"{self.server} through {proxy.with_user(None)}" if proxy else self.server
            raise ApiError(f"cannot reach the API server at {route}: {cause}") from None


@contextlib.asynccontextmanager
async def open_api(
    target: KubeConfig, request_seconds: float = 30, *, is_patient: bool = False
) -> AsyncIterator[Api]:
    await target.credentials()
    async with contextlib.aclosing(Api(target, request_seconds, is_patient=is_patient)) as api:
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


def _retry_after(reply: Reply) -> float | None:
    seconds = reply.headers.get("retry-after", "")
    return min(float(seconds), _MAX_RETRY_AFTER) if seconds.isdecimal() else None


async def _read(
    response: aiohttp.ClientResponse, on_start: Callable[[bytes], None] | None = None
) -> Reply:
    async with response:
        parts: list[bytes] = []
        async for part in response.content.iter_any():
            if on_start and not parts and response.status == HTTPStatus.OK:
                on_start(part)
            parts.append(part)
        return Reply(response.status, response.headers, b"".join(parts))
