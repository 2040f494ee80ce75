"""A loopback proxy in front of the sandbox's API server, for a test to put faults in."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

EXPIRED = b'{"type":"ERROR","object":{"kind":"Status","code":410,"message":"too old"}}\n'


class Request(BaseHTTPRequestHandler):
    """HTTP/1.0: a reply ends when its connection closes."""

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with contextlib.suppress(OSError, urllib3.exceptions.HTTPError):
            self.server.handle_request_with(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    @property
    def is_binding(self):
        return self.path.endswith("/binding")

    def send_upstream(self):
        sandbox = self.server.sandbox
        headers = {name: self.headers[name] for name in self.headers if name != "Accept-Encoding"}
        return self.server.pool.request(
            self.command,
            sandbox.client.server + self.path,
            body=self.body,
            headers=headers,
            preload_content=False,
        )

    def forward(self, edit_line=lambda line: line):
        with contextlib.closing(self.send_upstream()) as upstream:
            self._start_reply(upstream.status)
            for line in upstream:
                self.wfile.write(edit_line(line))

    def fail(self, code, message, **headers):
        self._start_reply(code, **headers)
        self.wfile.write(json.dumps({"kind": "Status", "code": code, "message": message}).encode())

    def _start_reply(self, code, **headers):
        self.send_response(code)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def log_message(self, *_):
        pass


class Proxy(ThreadingHTTPServer):
    """Hands each request to `handle_request_with`, which by default forwards it."""

    request_queue_size = 128

    def __init__(self, sandbox):
        super().__init__(("127.0.0.1", 0), Request)
        self.sandbox = sandbox
        self.pool = urllib3.PoolManager(
            ca_certs=str(sandbox.certificate), retries=False, maxsize=64
        )
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.handle_request_with = Request.forward
        threading.Thread(target=self.serve_forever, daemon=True).start()
