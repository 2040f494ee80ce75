"""Faults in the proxy between lambdag and the API server."""

import contextlib
import threading
import time

from lambdag.sandbox.client import RequestFailed
from tests.cluster.proxy import EXPIRED


class Wire:
    """Each method arms one fault, and returns an event that is set when it has struck."""

    def __init__(self, proxy, observe):
        self._observe = observe
        self._lock = threading.Lock()
        self._on_requests = []
        self._refusals = []
        self._blind_to = None
        self._expired = {}
        proxy.handle_request_with = self._handle

    def drop_reply(self, applies):
        """It counts only if the write landed."""

        def drop(request):
            reply = request.send_upstream()
            reply.read()
            return reply.status < 300

        return self._arm(applies, drop)

    def refuse(self, applies, code, **headers):
        return self._arm(applies, lambda request: request.fail(code, "a fault", **headers) or True)

    def refuse_all(self, applies, code):
        """Until `disarm`."""
        self._refusals = [(applies, code)]

    def delay(self, applies, seconds):
        return self._arm(applies, lambda request: time.sleep(seconds) or request.forward() or True)

    def deliver_late(self, applies, seconds):
        """The client is told that it timed out, and the write arrives afterwards."""

        def deliver(request):
            request.fail(504, "the request timed out")
            request.connection.shutdown(2)
            time.sleep(seconds)
            request.send_upstream().read()
            return True

        return self._arm(applies, deliver)

    def call_after(self, applies, action):
        """Once the request has landed, and before its reply."""

        def interrupt(request):
            request.send_upstream().read()
            action()
            return True

        return self._arm(applies, interrupt)

    def miss_deletions(self, plural, count):
        """Each watch of that kind goes blind at a deletion, and later expires."""
        self._blind_to = plural, count, (struck := threading.Event())
        return struck

    def expire(self, token):
        self._expired[f"Bearer {token}"] = struck = threading.Event()
        return struck

    def disarm(self):
        with self._lock:
            self._on_requests.clear()
            self._refusals = []
            self._blind_to = None

    def _arm(self, applies, fault):
        with self._lock:
            self._on_requests.append((applies, fault, struck := threading.Event()))
        return struck

    def _handle(self, request):
        if struck := self._expired.get(request.headers["Authorization"]):
            struck.set()
            return request.fail(401, "Unauthorized")
        if "watch=true" in request.path:
            return self._watch(request)
        with contextlib.suppress(RequestFailed):  # The API server is restarting.
            self._observe(request)
        for applies, code in self._refusals:
            if applies(request):
                return request.fail(code, "a fault")
        with self._lock:
            if armed := next((each for each in self._on_requests if each[0](request)), None):
                self._on_requests.remove(armed)
        if armed is None:
            return request.forward()
        has_struck = False
        try:
            has_struck = armed[1](request)
        finally:
            armed[2].set() if has_struck else self._on_requests.append(armed)
        return None

    def _watch(self, request):
        missed, fault = 0, None

        def edit(line):
            nonlocal missed, fault
            is_deletion = line.startswith(b'{"type":"DELETED"')
            if fault is None and is_deletion and (armed := self._blind_to):
                fault = armed if request.path.partition("?")[0].endswith(armed[0]) else None
            if fault is None:
                return line
            missed += is_deletion
            if missed < fault[1]:
                return b""
            request.wfile.write(EXPIRED)
            fault[2].set()
            raise ConnectionAbortedError

        request.forward(edit)
        if fault is not None:  # It ended by itself, and must not be resumed past the gap.
            request.wfile.write(EXPIRED)
