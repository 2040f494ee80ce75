"""The HTTP client for writes, against servers on loopback that misbehave."""

import asyncio
import datetime
import gc
import json
import ssl
import weakref

import pytest
import uvloop
from aiohttp import test_utils, web

from lambdag.kube.client import credentials, fast_http
from lambdag.kube.client.api import ApiError, open_api
from lambdag.kube.client.fast_http import ConnectionPool, Reply
from lambdag.operator.admission import certificates

OK = b"HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\n{}"
CLOSE, SILENCE = object(), object()


def exchange(*scripts, path="/pods", seconds=20, prefix="", pause=0):
    """A script is what the server does with one request. Returns outcomes, and what it read."""
    scripts, connections = list(scripts), []

    async def serve(reader, writer):
        connections.append(requests := [])
        try:
            while scripts:
                requests.append(await reader.readuntil(b"\r\n\r\nbody"))
                for part in scripts.pop(0):
                    if part is CLOSE:
                        return
                    if part is not SILENCE:
                        writer.write(part)
                        await asyncio.sleep(0.001)
            await reader.read()
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async def run():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}{prefix}"
            client, outcomes = (
                ConnectionPool(url, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), [("A", "b")]),
                [],
            )
            for _ in range(len(scripts)):
                try:
                    outcomes.append(await client.send("POST", path, "x/y", b"body", seconds))
                except OSError as error:
                    outcomes.append(error)
                await asyncio.sleep(pause)
            client.close()
            return outcomes

    return uvloop.run(run()), connections


def test_one_connection_serves_requests_in_turn():
    outcomes, (requests,) = exchange(
        [OK], [OK[:9], OK[9:30], OK[30:]], prefix="/k8s", path="/a b\r\n"
    )
    assert [(each.status, each.body) for each in outcomes] == [(201, b"{}")] * 2
    first_line, _, *rest = requests[1].split(b"\r\n")
    assert first_line == b"POST /k8s/a%20b%0D%0A HTTP/1.1"
    assert rest == [b"A: b", b"Content-Type: x/y", b"Content-Length: 4", b"", b"body"]


@pytest.mark.parametrize(
    "script",
    [
        [
            b"HTTP/1.1 429 No\r\nRetry-After: 3\r\nTransfer-Encoding: chunked\r\n\r\n",
            b"1\r\n{\r\n",
            b"1\r\n}\r\n0\r\n\r\n",
        ],
        [b"HTTP/1.0 429 No\r\nretry-after: 3\r\n\r\n{", b"}", CLOSE],
        [
            b"HTTP/1.1 100 Continue\r\n\r\n",
            b"HTTP/1.1 429 No\r\nRetry-After: 3\r\nContent-Length: 2\r\n\r\n{}",
        ],
    ],
)
def test_each_way_to_frame_a_reply_is_read(script):
    (reply, following), _ = exchange(script, [OK])
    assert (reply.status, reply.headers["retry-after"], reply.body) == (429, "3", b"{}")
    assert following.status == 201


@pytest.mark.parametrize(
    "script", [[CLOSE], [OK[:-1], CLOSE], [OK[:20], CLOSE], [b"SSH-2.0\r\n"], [SILENCE]]
)
def test_a_broken_reply_is_an_error_and_is_not_sent_again(script):
    (failure, following), connections = exchange(script, [OK], seconds=1)
    assert isinstance(failure, TimeoutError if SILENCE in script else ConnectionError)
    assert isinstance(following, Reply)
    assert list(map(len, connections)) == [1, 1]


@pytest.mark.parametrize(
    "script", [[OK, CLOSE], [OK, OK.replace(b"201", b"500")], [OK, OK[:20]], [OK + OK[:20]]]
)
def test_a_connection_that_was_closed_or_spoke_out_of_turn_is_not_used_again(script):
    outcomes, connections = exchange(script, [OK], pause=0.2)
    assert [each.status for each in outcomes] == [201, 201]
    assert len(connections) == 2


def test_a_connection_that_has_long_been_idle_is_not_used_again(monkeypatch):
    monkeypatch.setattr(fast_http, "_IDLE_SECONDS", 0)
    assert len(exchange([OK], [OK])[1]) == 2


@pytest.mark.parametrize("last", [[OK], [OK, CLOSE], [CLOSE], [b"not HTTP"]])
def test_a_closed_connection_is_freed_with_no_help_from_the_collector(monkeypatch, last):
    alive, made = weakref.WeakSet(), fast_http._Connection.connection_made

    def note(connection, transport):
        alive.add(connection)
        made(connection, transport)

    monkeypatch.setattr(fast_http._Connection, "connection_made", note)
    gc.disable()
    try:
        outcomes, _ = exchange([OK], last)
        assert outcomes[0].status == 201
        for error in outcomes[1:]:
            if isinstance(error, OSError):
                error.__traceback__ = None  # It holds this test's own list of outcomes.
        assert not alive
    finally:
        gc.enable()


def test_writes_and_reads_both_show_the_client_certificate_and_check_the_servers(tmp_path):
    now, files = datetime.datetime.now(datetime.UTC), {}
    for name in ("server", "client"):
        files[name] = tmp_path / f"{name}.pem"
        files[name].write_bytes(b"".join(certificates.make([f"{name}.example"], now)))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=files["client"])
    tls.load_cert_chain(files["server"])
    tls.verify_mode = ssl.CERT_REQUIRED

    async def serve(request):
        return web.Response(
            text=request.transport.get_extra_info("peercert")["subjectAltName"][0][1]
        )

    async def answers(port, server_name):
        cluster = {"server": f"https://127.0.0.1:{port}", "tls-server-name": server_name}
        cluster["certificate-authority"] = str(files["server"])
        user = dict.fromkeys(["client-certificate", "client-key"], str(files["client"]))
        parts = {"cluster": cluster, "user": user, "context": {"cluster": "a", "user": "a"}}
        path = tmp_path / "kubeconfig"
        path.write_text(json.dumps({f"{k}s": [{"name": "a", k: v}] for k, v in parts.items()}))
        async with open_api(credentials.find_target(path, "a")) as api:
            requests = api.request("GET", "/"), api.request("POST", "/", {})
            return await asyncio.gather(*requests, return_exceptions=True)

    async def run():
        server = test_utils.RawTestServer(serve, host="127.0.0.1")
        await server.start_server(ssl=tls)
        try:
            return [await answers(server.port, name) for name in ("server.example", "other")]
        finally:
            await server.close()

    trusted, misnamed = uvloop.run(run())
    assert trusted == [b"client.example"] * 2
    assert [type(each) for each in misnamed] == [ApiError] * 2
    assert all("certificate" in str(each) for each in misnamed)
