"""An API server and proxies on loopback, which record who came."""

import base64
import contextlib
import json
import select
import socket
import socketserver
import ssl
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from typing import NamedTuple

from tests.login.certificates import CA, SERVER

LOOPBACK = "127.0.0.1"


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, handler, pair=None):
        super().__init__((LOOPBACK, 0), handler)
        self.port = self.server_address[1]
        self.seen = []
        self._tls = pair and _server_context(pair)
        threading.Thread(target=self.serve_forever, args=[None], daemon=True).start()

    def finish_request(self, request, address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        with contextlib.suppress(OSError):
            if self._tls:
                request = self._tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, address)

    def __exit__(self, *_):
        self.socket.shutdown(socket.SHUT_RDWR)  # That wakes the thread, which does not poll.
        self.shutdown()
        self.server_close()

    def take_seen(self):
        seen, self.seen = self.seen, []
        return seen


def _server_context(pair):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile("w") as file:
        print(pair.pem, pair.key_pem, sep="", file=file, flush=True)
        context.load_cert_chain(file.name)
    context.load_verify_locations(cadata=CA.pem)
    context.verify_mode = ssl.CERT_OPTIONAL
    context.sni_callback = lambda connection, name, _: setattr(connection, "asked_for", name)
    return context


class Caller(NamedTuple):
    """What a server can tell of a request."""

    authorization: str | None = None
    certificate: str | None = None
    impersonation: tuple = ()
    server_name: str | None = None
    prefix: str = ""


class _ApiRequest(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.path = self.path.partition("?")[0]
        headers = [(name.lower(), value) for name, value in self.headers.items()]
        shown = isinstance(self.request, ssl.SSLSocket) and self.request.getpeercert()
        self.caller = Caller(
            self.headers["Authorization"],
            shown["subject"][0][0][1] if shown else None,
            tuple(sorted(each for each in headers if each[0].startswith("impersonate-"))),
            getattr(self.request, "asked_for", None),
            self.path.rpartition("/")[0],
        )
        self.server.seen.append((self.path, self.caller))
        code, body, headers = self.server.answer(self) or (200, {}, {})
        self.send_response(code)
        data = json.dumps(body).encode()
        framing = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (framing | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = serve

    def log_message(self, *_):
        pass


class ApiServer(_Server):
    """`answer` gives a request's code, body and headers, or None for an empty success."""

    def __init__(self, pair=SERVER):
        super().__init__(_ApiRequest, pair)
        self.url = f"{'https' if pair else 'http'}://{LOOPBACK}:{self.port}"
        self.answer = lambda _: None


def refusal(code, retry_after=None):
    status = {"kind": "Status", "apiVersion": "v1", "code": code, "message": f"refused with {code}"}
    return code, status, {} if retry_after is None else {"Retry-After": retry_after}


class Tunnel(NamedTuple):
    """What a proxy was asked for."""

    host: str
    login: str | None = None
    saw_a_token: bool = False


class _Relay(socketserver.StreamRequestHandler):
    """Whatever host a client names, it gets the proxy's one port on loopback."""

    def relay(self):
        with socket.create_connection((LOOPBACK, self.server.upstream)) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            other = {self.request: upstream, upstream: self.request}
            while True:
                for ready in select.select(list(other), [], [])[0]:
                    if not (data := ready.recv(65536)):
                        return
                    other[ready].sendall(data)


class _Connect(_Relay):
    def handle(self):
        lines = list(iter(lambda: self.rfile.readline().decode().strip(), ""))
        headers = {name.lower(): value for name, _, value in (n.partition(": ") for n in lines)}
        basic = headers.get("proxy-authorization", "").partition("Basic ")[2]
        login = base64.b64decode(basic).decode() or None
        host = lines[0].split()[1].rpartition(":")[0].strip("[]")
        self.server.seen.append(Tunnel(host, login, "Bearer" in "".join(lines)))
        if login != self.server.login:
            self.wfile.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.relay()


class _Socks(_Relay):
    def handle(self):
        read, login = self.rfile.read, None

        def counted():
            return read(read(1)[0])

        read(1)
        has_login = 2 in counted()
        self.wfile.write(b"\5\2" if has_login else b"\5\0")
        if has_login:
            read(1)
            login = f"{counted().decode()}:{counted().decode()}"
            self.wfile.write(b"\1\0" if login == self.server.login else b"\1\1")
        if login != self.server.login:
            return
        host = socket.inet_ntoa(read(4)) if read(4)[3] == 1 else counted().decode()
        read(2)
        self.server.seen.append(Tunnel(host, login))
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        self.relay()


class Proxy(_Server):
    """An http, https or socks5 proxy, which leads only to the port `upstream`."""

    def __init__(self, scheme, upstream, login=None):
        self.upstream, self.login = upstream, login
        handler = _Socks if scheme == "socks5" else _Connect
        super().__init__(handler, SERVER if scheme == "https" else None)
        self.address = f"{LOOPBACK}:{self.port}"
        self.url = f"{scheme}://{self.address}"
