"""Kept-alive HTTP/1.1 connections for the writes that every pod needs.

aiohttp spends more on a request than the planner does on a pod, so these go round it.
"""

import asyncio
import socket
import ssl
import time
import urllib.parse
from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple, cast

import httptools
from aiohappyeyeballs import start_connection

CONNECT_SECONDS = 10
_HEAD_START_SECONDS = 0.25
_IDLE_SECONDS = 15  # After that, a load balancer may have dropped the connection without a word.
_HEADERS_READ = {n.encode(): n for n in ("content-length", "transfer-encoding", "retry-after")}


class Reply(NamedTuple):
    """A whole HTTP response."""

    status: int
    headers: Mapping[str, str]  # By lowercase name.
    body: bytes


class _Connection(asyncio.Protocol):
    """Carries one request at a time. The parser calls the methods that start with `on_`."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[Reply] | None = None
        self._status = 0
        self._headers: dict[str, str] = {}
        self._parts: list[bytes] = []
        self.used_at = 0.0

    def send(self, request: bytes) -> asyncio.Future[Reply]:
        reply = self._reply = asyncio.get_running_loop().create_future()
        self._status = 0
        if self.transport.is_closing():
            self.fail(ConnectionResetError("the server closed the connection"))
        else:
            self.transport.write(request)
        return reply

    def fail(self, error: Exception) -> None:
        if self._reply is not None and not self._reply.done():
            self._reply.set_exception(error)
        self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.fail(ConnectionError("its reply is not HTTP"))

    def connection_lost(self, error: Exception | None) -> None:
        has_length = "content-length" in self._headers or "transfer-encoding" in self._headers
        if self._status and not has_length and error is None:
            self.on_message_complete()
        if self._reply is not None and not self._reply.done():
            self._reply.set_exception(ConnectionResetError("the server closed the connection"))
        # The parser, and the traceback of a failed reply, both refer back to us. Left in a cycle,
        # the TLS buffers (a quarter of a MiB) would wait for the rare full collection.
        del self._parser
        self._reply = None

    def on_message_begin(self) -> None:
        self._status, self._headers, self._parts = 0, {}, []
        if self._reply is None or self._reply.done():
            self.transport.abort()  # Nobody asked, so the next request must not get this.

    def on_header(self, name: bytes, value: bytes) -> None:
        if known := _HEADERS_READ.get(name.lower()):
            self._headers[known] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        if self._status < 200:  # The real reply follows.
            self._status = 0
        elif self._reply is not None and not self._reply.done():
            self._reply.set_result(Reply(self._status, self._headers, b"".join(self._parts)))
            if not self._parser.should_keep_alive():
                self.transport.abort()


class ConnectionPool:
    """A connection for each request in flight. A failure is an `OSError`, and is not retried."""

    def __init__(
        self, server: str, tls: ssl.SSLContext, headers: Iterable[tuple[str, str]]
    ) -> None:
        url = urllib.parse.urlsplit(server)
        self._tls = tls if url.scheme == "https" else None
        self._address = url.hostname or "", url.port or (443 if self._tls else 80)
        self._tls_name = self._address[0].rstrip(".") if self._tls else None
        self._prefix = url.path
        lines = [f"{name}: {value}" for name, value in (("Host", url.netloc), *headers)]
        self._headers = "\r\n".join(lines)
        self._idle: deque[_Connection] = deque()
        self._is_closed = False

    async def send(self, method: str, path: str, media: str, body: bytes, seconds: float) -> Reply:
        head = (
            f"{method} {self._prefix}{urllib.parse.quote(path)} HTTP/1.1\r\n{self._headers}\r\n"
            f"Content-Type: {media}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        connection = self._take_idle() or await self._connect(min(seconds, CONNECT_SECONDS))
        timer = loop.call_at(deadline, connection.fail, TimeoutError())
        try:
            reply = await connection.send(head.encode() + body)
        except BaseException:
            connection.transport.abort()
            raise
        finally:
            timer.cancel()
        connection.used_at = time.monotonic()
        self._idle.append(connection)
        if self._is_closed:
            self.close()
        return reply

    def close(self) -> None:
        """Closes the idle connections, and the others once their requests end."""
        self._is_closed = True
        while self._idle:
            self._idle.pop().transport.abort()

    def _take_idle(self) -> _Connection | None:
        while self._idle and self._idle[0].used_at + _IDLE_SECONDS < time.monotonic():
            self._idle.popleft().transport.abort()
        while self._idle:
            if not (connection := self._idle.pop()).transport.is_closing():
                return connection
        return None

    async def _connect(self, seconds: float) -> _Connection:
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(seconds):
            addresses = await loop.getaddrinfo(*self._address, type=socket.SOCK_STREAM)
            # One dead host among the server's addresses must not take all the time.
            opened = await start_connection(addresses, happy_eyeballs_delay=_HEAD_START_SECONDS)
            _, connection = await loop.create_connection(
                _Connection, sock=opened, ssl=self._tls, server_hostname=self._tls_name
            )
        return connection
